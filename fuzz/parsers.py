"""Fuzz the parsers of numbers, dates, durations, headers and delimited text.

Run from the repository's root, outside CI:

    python fuzz/parsers.py --seconds 300 --seed 0

Each input must give a result or an `InputError` within `TIMEOUT_SECONDS` and `MAX_MEMORY_BYTES`. A table
must also have one row for each validated record, and well-formed CSV must give the cells that were
written. The script prints the shortest input of each distinct failure and exits with status 1 if there is
any. An input that hangs ends the run with a traceback; the same seed reproduces it. Requires Unix.
"""

import argparse
import csv
import faulthandler
import io
import random
import resource
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import polars as pl

from fiddle_ate import InputError
from fiddle_ate.io.parsing.columns import convert_to_numbers, mask_missing_codes
from fiddle_ate.io.readers.delimited import SEPARATORS, open_delimited
from fiddle_ate.io.readers.header import find_header_index, is_data_row
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.options.fitting import ReadOptions

TIMEOUT_SECONDS = 10
MAX_MEMORY_BYTES = 1 << 30

NUMBERS = ("1", "0", "-7", "987", "1.040", "12,5", "1,234.50", "1 234,5", "(3.00)", "7-", "12%", "$ -", "1e5")
DATES = ("2021-03-25", "03.04.2021", "3/25/21", "25 Mar 2021", "25MAR2021", "2021-03-25T09:00:00+05:30")
DURATIONS = ("2:08:17.6", "26:30", "59:17,6", "1 days 02:30:00", "-1 day, 23:00:00", "PT26H30M", "-0:00:01")
LABELS = ("y", "t", "NA", "", "#DIV/0!", "Zürich", '5" tall', "a, b", "two\nlines", "Source: registry")
TOKENS = (
    *'0129.,:;-+/ %$€()eETPZ"\\|#\t\r\n\0\x1a\ufeff\u2212\u00a0\uff11\u0663',
    *("99999999999999999999", "1e999", "inf", "nan", "60", "Feb", '""', "\r\n", "9" * 400),
)
REQUIRED_NAMES = (("y", "t"), ("x0", "x1"), ())


def mutate_text(rng: random.Random, text: str, max_edits: int) -> str:
    for _ in range(rng.randint(0, max_edits)):
        start = rng.randint(0, len(text))
        end = start + rng.choice((0, 0, 1, 3))
        replacement = rng.choice(("", rng.choice(TOKENS), rng.choice(TOKENS), text[start:end] * 2))
        text = text[:start] + replacement * (50_000 if rng.random() < 0.001 else 1) + text[end:]
    return text


def generate_cells(rng: random.Random, count: int = 0) -> list[str]:
    examples = rng.sample(rng.choice((NUMBERS, DATES, DURATIONS, LABELS)), rng.randint(1, 3))
    max_edits = rng.choice((0, 1, 3))
    return [mutate_text(rng, rng.choice(examples), max_edits) for _ in range(count or rng.randint(1, 6))]


def format_csv(rows: list[list[str]], **dialect: Any) -> str:
    output = io.StringIO()
    csv.writer(output, **dialect).writerows(rows)
    return output.getvalue()


def generate_rows(rng: random.Random) -> list[list[str]]:
    row_count = rng.randint(1, 8)
    columns = [[name, *generate_cells(rng, row_count)] for name in "ytab"[: rng.randint(2, 4)]]
    return [list(row) for row in zip(*columns, strict=True)]


def generate_file(rng: random.Random) -> tuple[bytes, tuple[str, ...]]:
    text = format_csv(
        generate_rows(rng)[rng.random() < 0.1 :],
        delimiter=rng.choice(SEPARATORS),
        lineterminator=rng.choice(("\n", "\r\n", "\r")),
    )
    content = mutate_text(rng, text, 5).encode(rng.choice(("utf-8", "utf-8", "cp1252", "utf-16")), "ignore")
    return content[: rng.choice((None, None, rng.randint(0, len(content))))], rng.choice(REQUIRED_NAMES)


def check_cells(cells: list[str]) -> None:
    column = mask_missing_codes(pl.Series("value", cells), ["-99"])
    assert len(convert_to_numbers(column, None, ParseContext())) == len(cells)


def check_header(rows: list[list[str]]) -> None:
    for required_names in REQUIRED_NAMES:
        if (index := find_header_index(rows, required_names)) is not None:
            is_data_row(rows[index], required_names)


def check_file(case: tuple[bytes, tuple[str, ...]]) -> None:
    content, required_names = case
    table = open_delimited(content, ReadOptions(), required_names)
    if table.names:
        row_count = len(table.read_columns(table.names, ()))
        assert row_count == len(table.read_columns(table.names[-1:], table.names[-1:]))
        assert row_count == len(table.read_columns.__self__.records.starts)


def check_round_trip(rows: list[list[str]]) -> None:
    rows = [[cell.replace("\ufeff", "") for cell in row] for row in rows]  # polars skips a leading one
    rows.insert(1, ["1"] * len(rows[0]))  # the first row might otherwise be a row of units
    table = open_delimited(format_csv(rows).encode(), ReadOptions(encoding="utf-8"), ("y", "t"))
    actual = table.read_columns(table.names, table.names).fill_null("").rows()
    assert [list(row) for row in actual] == rows[1:]


TARGETS: tuple[tuple[Callable[[random.Random], Any], Callable[[Any], None]], ...] = (
    (generate_cells, check_cells),
    (lambda rng: [generate_cells(rng) for _ in range(rng.randint(0, 4))], check_header),
    (generate_file, check_file),
    (generate_rows, check_round_trip),
)


def get_peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    deadline = time.monotonic() + arguments.seconds
    counts: Counter[str] = Counter()
    failures: dict[str, str] = {}
    while time.monotonic() < deadline and get_peak_memory() <= MAX_MEMORY_BYTES:
        generate, check = rng.choice(TARGETS)
        case = generate(rng)
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            check(case)
            counts[f"{check.__name__}: result"] += 1
        except InputError:
            counts[f"{check.__name__}: InputError"] += 1
        except (Exception, pl.exceptions.PanicException) as error:
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if "polars" not in frame.filename
            ]
            key = f"{check.__name__}: {type(error).__name__} in {frames[-1].name}, line {frames[-1].lineno}"
            counts[key] += 1
            description = f"{case!r}\n    {str(error)[:200]!r}"
            failures[key] = min(failures.get(key, description), description, key=len)
        if get_peak_memory() > MAX_MEMORY_BYTES:
            failures["memory limit exceeded"] = repr(case)
    faulthandler.cancel_dump_traceback_later()
    for key, count in sorted(counts.items()):
        print(f"{count:8,} {key}")
    for key, description in failures.items():
        print(f"{key}\n    {description[:1000]}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

"""Fuzz `fa.load` and printing the loaded study. It runs for a bounded time, outside CI, on Linux.

    python fuzz/fuzz_archive.py --seconds 120 --seed 0

Each input is a saved fixture with one mutation: of its raw bytes, or of its JSON manifest or one array
with valid checksums. It must give a result or an InputError within TIMEOUT_SECONDS and MAX_MEMORY_BYTES.
The first input of each distinct failure is kept in a temporary directory, and the exit status is then 1.
"""

import argparse
import io
import json
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

import fiddle_ate as fa

FIXTURE_DIRECTORY = Path(__file__).resolve().parents[1] / "tests" / "persistence"
MANIFEST = "study.json"
TIMEOUT_SECONDS = 10
MAX_MEMORY_BYTES = 3 * 2**30
NUMBERS = [0, -1, 1, 2, 0.5, 10**8, 10**12, 10**400, 1e308, {"float": "nan"}, {"float": "-inf"}]
OTHER_VALUES = [None, True, "", "text", "\ud800", [], [[]], {}, {"array": "arrays/0.npy"}]


class InputTimeout(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""


def mutate_bytes(content, rng):
    # The structure of a ZIP file is at its ends.
    index = rng.choice(
        [rng.randrange(len(content)), rng.randrange(100), len(content) - rng.randrange(1, 2000)]
    )
    length = rng.choice([1, 2, 4, 8])
    suffix = content[index + rng.choice([0, length, length, len(content)]) :]
    return content[:index] + rng.choice([rng.randbytes(length), b"\xff" * length, b""]) + suffix


def mutate_manifest(content, rng):
    manifest = json.loads(content)
    container = manifest
    while True:
        key = (
            "fields"
            if "fields" in get_keys(container) and rng.random() < 0.95
            else rng.choice(get_keys(container))
        )
        if container is manifest and rng.random() < 0.95:
            key = "content"
        if not get_keys(container[key]) or (key not in ("content", "fields") and rng.random() < 0.25):
            break
        container = container[key]
    action = rng.random()
    if action < 0.15:
        del container[key]
    elif action < 0.3:
        container[key] = container[rng.choice(get_keys(container))]
    else:
        container[key] = rng.choice(rng.choice([NUMBERS, OTHER_VALUES]))
    return json.dumps(manifest).encode()


def get_keys(value):
    if isinstance(value, dict):
        return list(value)
    return range(len(value)) if isinstance(value, list) else []


def mutate_array(content, rng):
    if rng.random() < 0.2:
        index = rng.randrange(content.index(b"\n"))
        return content[:index] + bytes([rng.choice(b"()[]{}'\"\\,9- \n\0")]) + content[index + 1 :]
    array = np.atleast_1d(np.load(io.BytesIO(content)))
    extreme = np.full(array.shape, rng.choice([-1, 0, 2**27, 2**40, np.nan, np.inf]))
    empty = np.empty((2**40, 0))
    variants = [array[1:], array[:0], array.T, array[None], array.astype("U3"), extreme, empty]
    stream = io.BytesIO()
    np.save(stream, rng.choice(variants))
    return stream.getvalue()


def mutate_study(content, rng):
    if rng.random() < 0.15:
        return mutate_bytes(content, rng)
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as destination:
        mutated_name = MANIFEST if rng.random() < 0.6 else rng.choice(source.namelist())
        mutate = mutate_manifest if mutated_name == MANIFEST else mutate_array
        for name in source.namelist():
            member = source.read(name)
            destination.writestr(name, mutate(member, rng) if name == mutated_name else member)
    return stream.getvalue()


def raise_timeout(number, frame):
    raise InputTimeout


def run_input(path):
    """Return "result", "rejected", or the type and location of the failure."""
    signal.alarm(TIMEOUT_SECONDS)
    try:
        repr(fa.load(path))
    except fa.InputError:
        return "rejected"
    except (Exception, InputTimeout) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if "fiddle_ate" in frame.filename
        ]
        return f"{type(error).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
    finally:
        signal.alarm(0)
    return "result"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    paths = sorted(FIXTURE_DIRECTORY.rglob("*.fiddle"))
    for path in paths:
        # Imports and compilation do not count toward the limits.
        repr(fa.load(path))
    signal.signal(signal.SIGALRM, raise_timeout)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    rng = random.Random(arguments.seed)
    input_path = Path(tempfile.mkdtemp(prefix="fuzz-archive-")) / "current.fiddle"
    outcome_counts = Counter(result=0, rejected=0)
    deadline = time.monotonic() + arguments.seconds
    while time.monotonic() < deadline:
        input_path.write_bytes(mutate_study(rng.choice(paths).read_bytes(), rng))
        outcome = run_input(input_path)
        if outcome not in outcome_counts:
            kept_path = input_path.rename(input_path.with_stem(str(outcome_counts.total())))
            print(f"{outcome}: {kept_path}", flush=True)
        outcome_counts[outcome] += 1
    print(dict(outcome_counts))
    return int(bool(outcome_counts.keys() - {"result", "rejected"}))


if __name__ == "__main__":
    sys.exit(main())

"""Run the benchmarks and write their page. Completed parts and draws are cached."""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

from benchmarks import page, parts
from benchmarks.common import PROJECT_ROOT, MissingDataError


def parse_arguments(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument("parts", nargs="*", metavar="PART", help=f"all by default: {', '.join(page.TITLES)}")
    add_argument("--quick", action="store_true", help="smaller inputs and fewer draws")
    add_argument(
        "--fresh",
        choices=["sections", "ours", "peers", "all"],
        help=(
            "first discard these parts' cached sections, and the cached draws in "
            "this scope: none, ours, peers or all"
        ),
    )
    add_argument("--peers-only", action="store_true", help="only take the peers' draws; write no page")
    add_argument(
        "--effort", type=float, metavar="X", help="multiply the time that each method gets for its draws"
    )
    add_argument(
        "--cifar",
        type=Path,
        metavar="PATH",
        help="an .npz file of images, or the directory of CIFAR-10's .bin files",
    )
    add_argument(
        "--page", type=Path, metavar="PATH", help="docs/benchmarks.md by default; under .work with --quick"
    )
    options = parser.parse_args(arguments)
    if unknown_parts := [part for part in options.parts if part not in page.TITLES]:
        parser.error(f"there is no part {unknown_parts[0]!r}; choose from {', '.join(page.TITLES)}")
    return options


def main(arguments=None):
    options = parse_arguments(arguments)
    quick = options.quick
    selected_parts = options.parts or list(page.TITLES)
    failed_parts = []
    page_path = (
        options.page
        or (page.get_output_directory(quick) if quick else PROJECT_ROOT / "docs") / "benchmarks.md"
    )
    for name, value in (("FIDDLE_EFFORT", options.effort), ("FIDDLE_CIFAR", options.cifar)):
        if value is not None:
            os.environ[name] = str(value)
    for part in selected_parts:
        is_stale = options.effort is not None or (part == "cifar" and options.cifar)
        if options.fresh or (is_stale and parts.has_cached_draws(part)):
            parts.clear_cache(part, quick, options.fresh or "sections")
    for part in selected_parts:
        start = time.perf_counter()
        try:
            if options.peers_only:
                parts.run_peer_trials(part, quick)
            else:
                page.update_page(page_path, part, parts.get_section(part, quick), quick)
            print(f"{part}: done in {time.perf_counter() - start:.0f} s", file=sys.stderr)
        except MissingDataError as error:
            print(f"{part}: skipped, since {error}", file=sys.stderr)
        except Exception:  # A failure in one part must not abort the others.
            traceback.print_exc()
            failed_parts.append(part)
    if not options.peers_only and page_path.exists():
        print(f"The page is {page_path}")
    return f"These parts failed and keep their old sections: {', '.join(failed_parts)}" if failed_parts else 0


if __name__ == "__main__":
    sys.exit(main())

"""Run each part in a separate process, to isolate its imports, threads and memory."""

import shutil
from importlib import import_module

from benchmarks import page
from benchmarks.common import create_process_pool
from benchmarks.trials import get_draws_directory, write_atomically


def get_section(part, quick):
    """Return the part's section, from the cache if an earlier run completed it."""
    path = _get_section_path(part, quick)
    if not path.exists():
        write_atomically(path, _run_in_subprocess(_build_section, part, quick))
    return path.read_text(encoding="utf-8")


def run_peer_trials(part, quick):
    _run_in_subprocess(_collect_peer_draws, part, quick)


def has_cached_draws(part):
    return get_draws_directory(part, is_peer=False).exists()


def clear_cache(part, quick, scope):
    """Delete the part's section, and the draws in `scope`: "ours", "peers", "all", or "sections" for none."""
    _get_section_path(part, quick).unlink(missing_ok=True)
    for is_peer in {"sections": [], "ours": [False], "peers": [True], "all": [False, True]}[scope]:
        shutil.rmtree(get_draws_directory(part, is_peer), ignore_errors=True)


def _get_section_path(part, quick):
    return page.get_output_directory(quick) / f"{part}.md"


def _run_in_subprocess(function, *arguments):
    with create_process_pool(1) as pool:
        return pool.submit(function, *arguments).result()


def _build_section(part, quick):
    return page.format_section(part, quick, import_module(f"benchmarks.{part}").main(quick))


def _collect_peer_draws(part, quick):
    module = import_module(f"benchmarks.{part}")
    for trial in module.build_trials(quick) if hasattr(module, "build_trials") else []:
        if trial.is_peer:
            trial.collect_draws()

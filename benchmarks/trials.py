"""Repeated draws of one method on one design. Each draw is cached on disk, so that a run can resume."""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.common import WORK_DIRECTORY


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Draws stop at `max_draws`, or once they have used `budget_seconds`. There is at least one."""

    part: str
    design: str
    method: str
    is_peer: bool
    measure_draw: Callable[[int], dict]  # maps a seed to named metrics, which include "seconds"
    max_draws: int
    budget_seconds: float

    @property
    def cache_path(self):
        stem = re.sub(r"\W+", "-", f"{self.design} {self.method}".lower()).strip("-")
        return get_draws_directory(self.part, self.is_peer) / f"{stem}.json"

    def collect_draws(self):
        """Return each metric as an array over the draws. Seeds count from 0 for every method."""
        draws = json.loads(self.cache_path.read_text()) if self.cache_path.exists() else []
        cached_count = len(draws)
        while len(draws) < self.max_draws and self._has_remaining_budget(draws):
            if len(draws) == cached_count:
                print(f"{self.part}: {self.design}, {self.method.strip('*')}", file=sys.stderr)
            draws.append(self.measure_draw(len(draws)))
            write_atomically(self.cache_path, json.dumps(draws, default=lambda value: value.tolist()))
        return {name: np.array([draw[name] for draw in draws[: self.max_draws]]) for name in draws[0]}

    def _has_remaining_budget(self, draws):
        durations = [draw["seconds"] for draw in draws]
        return (
            not durations
            or sum(durations) + min(durations) / 2 < get_budget_multiplier() * self.budget_seconds
        )


def get_budget_multiplier():
    """Return the multiplier of every time budget, which `--effort` sets."""
    return float(os.environ.get("FIDDLE_EFFORT", 1))


def get_draws_directory(part, is_peer):
    return WORK_DIRECTORY / "draws" / ("peers" if is_peer else "ours") / part


def write_atomically(path, text):
    """Write through a temporary file, so that an interrupted run leaves the old content intact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".draft")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)


def run_trials(trials):
    """Return the metrics by design, then by method."""
    results = {}
    for trial in trials:
        results.setdefault(trial.design, {})[trial.method] = trial.collect_draws()
    return results


def format_mean(values, decimals=3):
    """Format a mean with its Monte Carlo standard error, which is undefined for a single draw."""
    text = f"{np.mean(values):.{decimals}f}"
    if len(values) <= 1:
        return text
    return f"{text} ± {np.std(values, ddof=1) / len(values) ** 0.5:.{decimals}f}"

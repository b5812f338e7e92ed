"""The benchmark command: resuming from its cache, clearing it, and preserving the page's other sections."""

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import page, parts, trials
from benchmarks.common import MissingDataError
from benchmarks.comparison import compute_rmse
from benchmarks.simulation import format_convergence_rate


@pytest.fixture(autouse=True)
def isolate_work_directory(tmp_path, monkeypatch):
    for module in (page, trials):
        monkeypatch.setattr(module, "WORK_DIRECTORY", tmp_path / "work")


def build_trial(measured_seeds, *, is_peer=False, max_draws=3, budget_seconds=100):
    def measure_draw(seed):
        measured_seeds.append(seed)
        return {"value": np.array([seed, 1]), "seconds": 1}

    return trials.Trial(
        part="cifar",
        design="n = 5",
        method="a method",
        is_peer=is_peer,
        measure_draw=measure_draw,
        max_draws=max_draws,
        budget_seconds=budget_seconds,
    )


def test_trial_resumes_and_stops_at_budget():
    measured_seeds = []
    build_trial(measured_seeds).collect_draws()
    metrics = build_trial(measured_seeds, max_draws=50, budget_seconds=5).collect_draws()
    assert measured_seeds == metrics["value"][:, 0].tolist() == [0, 1, 2, 3, 4]
    assert len(build_trial([], is_peer=True, budget_seconds=0).collect_draws()["value"]) == 1


def test_clear_cache_keeps_peer_draws():
    remeasured_seeds = {False: [], True: []}
    for is_peer in remeasured_seeds:
        build_trial([], is_peer=is_peer).collect_draws()
    parts.clear_cache("cifar", quick=False, scope="ours")
    for is_peer, seeds in remeasured_seeds.items():
        build_trial(seeds, is_peer=is_peer).collect_draws()
    assert remeasured_seeds == {False: [0, 1, 2], True: []}


def test_command_replaces_only_completed_sections(tmp_path, monkeypatch):
    results = {"speed": "fast\n\n## A heading inside", "cifar": "images", "scale": "large"}

    def pop_result(function, part, quick):
        if isinstance(result := results.pop(part), Exception):
            raise result
        return result

    monkeypatch.setattr(parts, "_run_in_subprocess", pop_result)
    page_path = tmp_path / "benchmarks.md"
    arguments = ["--page", str(page_path), "scale", "cifar", "speed"]
    assert command.main(arguments) == 0
    original = page_path.read_text()
    assert original.index("fast\n") < original.index("images\n") < original.index("large\n")
    assert command.main(arguments) == 0  # from the cache, since `results` is empty
    results.update(speed=RuntimeError(), cifar=MissingDataError(), scale="larger")
    assert command.main([*arguments, "--fresh", "ours"]).endswith("sections: speed")
    assert page_path.read_text() == original.replace("large\n", "larger\n")


def test_compute_rmse_std_error_matches_simulation():
    rng = np.random.default_rng(0)
    values, std_errors = np.array([compute_rmse(rng.standard_normal((100, 1))) for _ in range(500)]).T
    assert std_errors.mean() == pytest.approx(values.std(), rel=0.1)


def test_format_convergence_rate_recovers_root_n_slope():
    results_by_n = {n: {"mean": {"error": np.full((50, 1), n**-0.5)}} for n in (100, 1000, 10_000)}
    assert format_convergence_rate(results_by_n, "mean") == "-0.50 ± 0.03"

"""Any combination of options gives valid records or an InputError, and keeps the invariances."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from analyses.queries import (
    query_effects,
    query_means,
)
from factories import build_fit_state, build_predictions, simulate_known_study
from pytest import approx

from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.estimands import ESTIMANDS
from fiddle_ate.options.queries import ALTERNATIVES, INTERVALS, SCALES


def simulate_case(seed):
    rng = np.random.default_rng(seed)

    def choose_option(*options):
        return options[rng.integers(len(options))]

    n = choose_option(40, 150, 600, 1500)
    binary = choose_option(False, True)
    study = simulate_known_study(
        seed, n, choose_option(2, 3, 4), binary, missing=choose_option(False, True)
    ) | {
        "x": None,
        "weights": choose_option(None, rng.lognormal(0, choose_option(0.3, 2), n)),
        "cluster": choose_option(None, np.arange(n) // choose_option(2, 10)),
        "learner": choose_option("auto", "auto", "published"),
        "keep": {"g": rng.choice(["a", "b"], n), "z": rng.standard_normal(n)},
    }
    if not binary:
        study |= {"y": study["y"] + 6, "means": study["means"] + 6}
    study["split_means"] = [
        study["means"] * rng.uniform(0.8, 1, (n, 1)) for _ in range(choose_option(0, 2, 3))
    ]
    options = {
        "estimand": choose_option(*ESTIMANDS),
        "by": choose_option(None, None, "g", "z"),
        "level": choose_option(0.5, 0.9, 0.95, 0.999),
        "trim": choose_option(None, None, "auto", 0.08),
        "interval": choose_option(*INTERVALS),
        "extrapolate": choose_option(False, True),
    }
    contrasts = {
        "scale": choose_option(*SCALES[: 2 + binary]),
        "pairs": choose_option(False, True),
        "alternative": choose_option(*ALTERNATIVES),
    }
    return study, options, contrasts


def build_state(study):
    arguments = dict(study)
    shared = study["propensity"], study["observed"]
    splits = [build_predictions(shared[0], means, shared[1]) for means in arguments.pop("split_means")]
    return build_fit_state(**arguments, splits=splits)


def permute_rows(study, order):
    per_row = {name: values[order] for name, values in study.items() if isinstance(values, np.ndarray)}
    keep = {name: values[order] for name, values in study["keep"].items()}
    return study | per_row | {"keep": keep, "split_means": [means[order] for means in study["split_means"]]}


def assert_valid(effect):
    null = 0 if effect.scale == "difference" else 1
    assert effect.conf_low <= effect.estimate <= effect.conf_high
    assert 0 < effect.std_error < np.inf and effect.df >= 1 - 1e-9 and 0 <= effect.p_value <= 1
    if abs(effect.p_value / (1 - effect.level) - 1) > 0.02:
        assert (effect.conf_low <= null <= effect.conf_high) == (effect.p_value > 1 - effect.level)
    if effect.event:
        assert 0 <= effect.arm_mean <= 1 and 0 <= effect.reference_mean <= 1
    open_end = {"greater": "conf_high", "less": "conf_low"}.get(effect.alternative)
    json.dumps(asdict(effect) | {open_end: None}, allow_nan=False)


def check_case(seed):
    study, options, contrasts = simulate_case(seed)
    state = build_state(study)
    try:
        result = query_effects(state, **options, **contrasts)
    except InputError:
        return False
    reordered = build_state(permute_rows(study, np.random.default_rng(0).permutation(len(study["arm"]))))
    permuted = query_effects(reordered, **options, **contrasts)
    joint = query_effects(state, joint=True, **options, **contrasts)
    for effect, permuted_effect, joint_effect in zip(result, permuted, joint, strict=True):
        assert_valid(effect)
        assert_valid(joint_effect)
        assert (permuted_effect.estimate, permuted_effect.std_error) == approx(
            (effect.estimate, effect.std_error)
        )
        assert joint_effect.conf_low <= effect.conf_low and joint_effect.conf_high >= effect.conf_high
        assert joint_effect.p_value >= effect.p_value
    arms = {(mean.group, mean.population, mean.arm): mean.estimate for mean in query_means(state, **options)}
    for effect in (effect for effect in result if effect.reference == "0"):
        assert arms[effect.group, effect.population, effect.arm] == effect.arm_mean
    return True


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_effects_keep_invariants_for_random_options(first):
    assert sum(map(check_case, range(first, first + 30))) >= 15

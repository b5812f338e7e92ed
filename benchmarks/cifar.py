"""The authors' semi-synthetic study on CIFAR-10 images, which the project does not ship."""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.common import MissingDataError, get_data_path, run_standalone
from benchmarks.comparison import (
    LEARNERS,
    NOTATION,
    ORACLES,
    build_method_trials,
    format_better_peers,
    format_design_table,
)
from benchmarks.designs import compute_components, sample_study
from benchmarks.peers import PEERS
from benchmarks.trials import run_trials

ROW_COUNT = 5000
PIXEL_COUNT = 3072
PUBLISHED_RMSE = {
    "Oracle AIPW": "0.009",
    "Oracle IPW": "0.448",
    '**"published"**': "0.030",
    "Plain network": "0.282",
    "GANITE": "1.389",
    "DR forest": "1.664",
    "DML forest": "1.427",
    "Causal forest": "1.878",
    "Causal forest on factors": "1.990",
}


@cache
def load_images():
    """Read an .npz file with an array `images`, or a directory with the binary version's .bin files."""
    configured_path = os.environ.get("FIDDLE_CIFAR")
    path = Path(configured_path) if configured_path else get_data_path("cifar10_test.npz")
    if path.is_file() and path.suffix == ".npz":
        pixels = np.load(path)["images"].reshape(-1, PIXEL_COUNT)
    elif batches := sorted(path.glob("*.bin")):
        pixels = np.vstack(
            [np.fromfile(batch, np.uint8).reshape(-1, 1 + PIXEL_COUNT)[:, 1:] for batch in batches]
        )
    else:
        raise MissingDataError(f"{path} is neither an .npz file of images nor a directory of .bin files")
    if len(pixels) < ROW_COUNT:
        raise MissingDataError(f"{path} has {len(pixels):,} images, and the study draws {ROW_COUNT:,}")
    return pixels


@cache
def _decompose_images():
    z, factors = compute_components(load_images().astype(np.float32), 4)
    factors = factors.astype(float)
    return z, factors, z[:, :5] - factors @ (factors.T @ z[:, :5]) / len(z)


def simulate_study(seed):
    rng = np.random.default_rng(seed)
    z, factors, idiosyncratic = _decompose_images()
    rows = rng.choice(len(z), ROW_COUNT, replace=False)
    f1, f2, f3, f4 = factors[rows].T
    u1, u2, u3, u4, u5 = idiosyncratic[rows].T
    propensity = 0.1 + 0.8 * expit(np.sin(f1) + f2 + f3 + f4 + np.sin(u1) + u2 + u3 + u4 + u5)
    baseline = 10 + f1 + np.sin(f2) + f3 * f4 + u1 * (u2 + np.sin(u3)) + u4 + u5
    effect = f1 * (f2 + 3) + f3 + np.sin(f4) + np.sin(u1) + u2 + u3 * u4 * u5
    return sample_study(rng, z[rows], propensity, baseline, effect, noise=0.25)


def build_trials(quick):
    build_trials_for = partial(build_method_trials, "cifar", f"{len(load_images()):,} images", simulate_study)
    peers = ["Causal forest on factors"] if quick else PEERS
    return [
        *build_trials_for(ORACLES, max_draws=10 if quick else 100, budget_seconds=np.inf),
        *build_trials_for(LEARNERS, max_draws=2 if quick else 100, budget_seconds=130),
        *build_trials_for(peers, max_draws=1 if quick else 100, budget_seconds=10),
    ]


def main(quick):
    """The authors' CIFAR-10 table."""
    results = run_trials(build_trials(quick))
    (metrics_by_method,) = results.values()
    return "\n".join(
        [
            f"Each draw takes {ROW_COUNT:,} of {len(load_images()):,} CIFAR-10 images (Krizhevsky 2009; the "
            f"authors "
            f"use 60,000), with p = {PIXEL_COUNT:,}. Give them with `--cifar PATH`: an `.npz` file with an "
            f"array "
            "`images`, or the directory of the binary version. Treatment and outcome follow the authors' "
            "formulas in four principal components and the first five pixels' remainders, with noise of "
            "0.25. The authors do not say how they scale the pixels, so their figures are a guide only; "
            "ours are standardised. The truth is the mean effect in the rows drawn, while the intervals "
            f"are for the population, so a sound one covers more often than 95% here. {NOTATION}\n",
            format_design_table(metrics_by_method, {"Authors' RMSE": PUBLISHED_RMSE}),
            format_better_peers(results),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)

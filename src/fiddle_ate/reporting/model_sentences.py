"""The sentences on the nuisance models. They are stored with a fit, because the algorithm may change."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fiddle_ate.nuisance.splitting import MAX_FULL_SAMPLE_ROWS
from fiddle_ate.reporting.citations import escape_placeholders
from fiddle_ate.reporting.labels import join_words

if TYPE_CHECKING:
    from fiddle_ate.reporting.metadata import FitMetadata

_LEARNER_NAMES = frozendict(
    {
        "fast-nn": "FAST-NN ${fast}",
        "linear": "a linear model",
        "splines": "regression splines",
        "trees": "boosted trees",
    }
)


def describe_models(metadata: FitMetadata) -> Iterator[str]:
    """Yield the sentences on how the models of a new fit were trained, with citations as `${key}`."""
    if metadata.learner == "published":
        yield (
            "Treatment and outcomes were modelled by a separate FAST-NN ${fast} each, as published: "
            "with the projection learned on other rows, and without cross-fitting or calibration."
        )
        return
    yield f"Treatment and outcomes were modelled by {_describe_learner(metadata)}."
    if ridge_targets := dict.fromkeys(score.target for score in metadata.scores if score.learner == "ridge"):
        yield (
            "A ridge regression on all columns was added for "
            f"{escape_placeholders(join_words(ridge_targets))}."
        )
    if metadata.learner == "auto":
        yield (
            "The bias from the product of the models' errors was assessed under the posterior of a joint "
            "neural network for outcomes and treatment, and by series regression; where material it was "
            "subtracted, and its uncertainty was added to the variance."
        )
    if metadata.level_covariates:
        yield (
            f"The levels of {escape_placeholders(join_words(metadata.level_covariates))} were given random "
            "effects, which were allowed to correlate with treatment and were estimated for each row from "
            "the other rows of its level."
        )
    clustering = " of whole clusters" if metadata.clusters else ""
    pooling = f", and pooled over {metadata.repeats} random splits" if metadata.repeats > 1 else ""
    yield (
        "Columns were selected and predictions cross-fitted ${dml} "
        f"in {metadata.folds} folds{clustering}{pooling} (seed {metadata.seed})."
    )
    if metadata.rows > MAX_FULL_SAMPLE_ROWS:
        yield "The learners were trained on a random sample of the rows, and every row entered the estimate."
    yield "Propensities were calibrated, and the weights normalised within each arm."


def _describe_learner(metadata: FitMetadata) -> str:
    if metadata.learner != "auto":
        return _get_learner_name(metadata.learner)
    learners = dict.fromkeys(score.learner for score in metadata.scores)
    names = [_get_learner_name(learner) for learner in learners if learner not in ("stack", "ridge")]
    return f"a non-negative stack of {join_words(names)}"


def _get_learner_name(learner: str) -> str:
    return _LEARNER_NAMES.get(learner, escape_placeholders(learner))

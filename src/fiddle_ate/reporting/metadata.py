"""The counts, names and settings of a fit, without per-row data."""

from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.data.sample import ExcludedColumn, Outcome
from fiddle_ate.inference.state import FitState
from fiddle_ate.messages.data import missing_values_imputed
from fiddle_ate.nuisance.results import LearnerScore
from fiddle_ate.reporting.citations import escape_placeholders
from fiddle_ate.reporting.model_sentences import describe_models

IMPUTATION_NOTE_CODE = missing_values_imputed.__name__


@dataclass(frozen=True, kw_only=True)
class FitMetadata:
    """The value of `Fit.outline`. Its field names are the keys of `study` in the command's JSON."""

    treatment: str
    arms: tuple[str, ...]  # the control comes first
    arm_rows: tuple[int, ...]
    outcomes: tuple[Outcome, ...]
    missing_outcomes: tuple[int, ...]  # analyzed rows without each outcome
    input_rows: int
    left_out_rows: tuple[tuple[str, int], ...]  # (reason, row count)
    covariates: int  # the input columns in use
    columns: int  # the matrix columns that encode them
    left_out_columns: tuple[ExcludedColumn, ...]
    factors: int
    selected: int
    level_covariates: tuple[str, ...]  # the covariates that got level effects
    always_adjust: tuple[str, ...]  # the covariates that entered every model without selection
    weights: str | None
    cluster: str | None
    clusters: int | None
    learner: str
    folds: int
    repeats: int
    seed: int
    scores: tuple[LearnerScore, ...]
    notes: tuple[str, ...]
    fingerprint: str
    design: str
    # The part of the methods paragraph that describes the algorithm of this fit. `${key}` is a citation.
    model_sentences: tuple[str, ...]

    @property
    def rows(self) -> int:
        return sum(self.arm_rows)

    @classmethod
    def from_state(cls, state: FitState) -> FitMetadata:
        """Summarize a fit that this version of the package made."""
        sample = state.sample
        nuisances = state.nuisances
        active_columns = np.flatnonzero(sample.encoding.scaling.active_mask)
        descriptions = [nuisances.missing_covariates.description] if nuisances.missing_covariates else []
        # A description supersedes the note that names the imputed columns.
        notes = [note for note in sample.notes if not (descriptions and note.code == IMPUTATION_NOTE_CODE)]
        metadata = cls(
            treatment=sample.treatment,
            arms=sample.arms,
            arm_rows=tuple(np.bincount(sample.arm, minlength=len(sample.arms)).tolist()),
            outcomes=sample.outcomes,
            missing_outcomes=tuple(np.isnan(sample.y).sum(0).tolist()),
            input_rows=sample.input_row_count,
            left_out_rows=tuple((rows.reason, len(rows.row_indices)) for rows in sample.excluded_rows),
            covariates=len({sample.encoding.sources[index] for index in active_columns}),
            columns=len(active_columns),
            left_out_columns=sample.excluded_columns,
            factors=nuisances.features.factor_count,
            selected=len(nuisances.features.columns),
            level_covariates=nuisances.level_covariates,
            always_adjust=sample.encoding.always_adjust,
            weights=None if sample.weights is None else sample.weights_name or "weights",
            cluster=None if sample.cluster is None else sample.cluster_name or "cluster",
            clusters=None if sample.cluster is None else int(sample.cluster.max()) + 1,
            learner=nuisances.learner,
            folds=int(nuisances.folds.max()) + 1,
            repeats=len(nuisances.folds),
            seed=int(nuisances.seed),
            scores=nuisances.scores,
            notes=(*descriptions, *notes),
            fingerprint=sample.fingerprint,
            design=state.design.metadata.name,
            model_sentences=(),
        )
        sentences = (*describe_models(metadata), *map(escape_placeholders, descriptions))
        return replace(metadata, model_sentences=sentences)

"""`estimate`, and the stages of a fit that every design shares."""

from collections.abc import Mapping, Sequence
from typing import Any

from fiddle_ate.data.prepare import prepare_dataset
from fiddle_ate.designs.registry import DEFAULT_DESIGN
from fiddle_ate.inference.design import Design, MissingCovariateDesign, cross_fit_design
from fiddle_ate.inference.state import FitState
from fiddle_ate.options.fitting import (
    DEFAULT_MIN_CELL_COUNT,
    ColumnOptions,
    LearnerConfig,
    MissingCovariateMethod,
    ReadOptions,
)
from fiddle_ate.reporting.provenance import Provenance
from fiddle_ate.results import Fit
from fiddle_ate.runtime.progress import open_progress_reporter
from fiddle_ate.runtime.workers import use_executor
lazy from fiddle_ate.nuisance.cross_fitting import fits_level_effects

type Names = str | Sequence[str]


def estimate(
    data: Any,
    outcome: Any,
    treatment: Any,
    covariates: Names | None = None,
    *,
    exclude: Names = (),
    always_adjust: str | int | Sequence[str | int] | None = None,
    categorical: Names = (),
    control: Any = None,
    event: Any = None,
    cluster: Any = None,
    weights: Any = None,
    keep: Names = (),
    missing: Any = (),
    measured: Names = (),
    min_cell_count: int = DEFAULT_MIN_CELL_COUNT,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    learner: Any = "auto",
    folds: int | str = "auto",
    repeats: int | str = "auto",
    seed: int = 0,
    missing_covariates: MissingCovariateMethod = "auto",
    n_jobs: int | None = None,
    progress: Any = "auto",
    client: Any = None,
) -> Fit:
    """Cross-fit the models from which the effects of a discrete treatment are estimated.

    Parameters
    ----------
    data
        A path; a pandas, polars, pyarrow or Dask table; a 2-D array; or a scipy.sparse matrix.
    outcome
        A column name or an array; a list of names for several outcomes.
    treatment
        A column name or an array, with two or more arms.
    covariates
        Names or glob patterns of columns measured before treatment. "*" is every column without another
        role. With arrays for `outcome` and `treatment`, the default is every column.
    exclude
        Names or patterns to remove from `covariates`.
    always_adjust
        Covariates that enter every model without selection or shrinkage: names, patterns, or indices for an
        array. The default is the single names in a `covariates` that also has patterns, as far as the rows
        allow; [] is none.
    categorical
        Numeric columns whose values are category codes.
    control
        The reference arm. It is required unless the levels are 0/1, false/true or no/yes.
    event
        The level of a binary outcome that is coded 1. It is required in the same cases as `control`.
    cluster
        A column or array that identifies groups of dependent rows.
    weights
        A column or array of sampling weights.
    keep
        Further columns to retain for later analyses, for instance for `by`.
    missing
        Codes for missing values, such as -99.
    measured
        Numeric columns whose repeated extremes, such as 999, are measurements and not missing-value codes.
    min_cell_count
        Outputs pool the levels of a covariate that have fewer rows than this.
    sheet, separator, decimal, encoding
        How to read a file whose format is ambiguous.
    learner
        "auto", "fast-nn", "published", or a scikit-learn (regressor, classifier) pair.
    folds, repeats
        The number of folds, and the number of random splits to pool.
    seed
        The seed of every random choice.
    missing_covariates
        "auto" weights the complete rows by their inverse probability, for the covariates whose missing values
        would leave confounding. "indicator" only imputes missing values and marks them by indicators.
    n_jobs
        The number of threads; None for every core. The result does not depend on it.
    progress
        "auto", True, False, or a function of (stage, done, total).
    client
        A `dask.distributed.Client` on which to run the passes over the data and the folds.

    Returns
    -------
    Fit
        The fitted study, whose method `effects` gives the estimates.

    Raises
    ------
    InputError
        If the data or an option is invalid. The message states the cause and a remedy.

    Examples
    --------
    >>> import fiddle_ate as fa
    >>> study = fa.datasets.factor_study(n=2000, p=500)
    >>> effect = fa.estimate(study.x, study.outcome, study.treatment).effects()[0]
    >>> round(effect.estimate)
    5
    """
    arguments = {
        "outcome": outcome,
        "treatment": treatment,
        "covariates": covariates,
        "exclude": exclude,
        "always_adjust": always_adjust,
        "categorical": categorical,
        "control": control,
        "event": event,
        "cluster": cluster,
        "weights": weights,
        "keep": keep,
        "missing": missing,
        "sheet": sheet,
        "separator": separator,
        "decimal": decimal,
        "encoding": encoding,
        "measured": measured,
        "min_cell_count": min_cell_count,
    }
    return fit_design(
        DEFAULT_DESIGN,
        data,
        {"outcome": outcome, "treatment": treatment, "cluster": cluster, "weights": weights, "keep": keep},
        columns=ColumnOptions(
            covariates=covariates,
            exclude=exclude,
            always_adjust=always_adjust,
            categorical=categorical,
            measured=measured,
            control=control,
            event=event,
            min_cell_count=min_cell_count,
        ),
        reading=ReadOptions(
            missing=missing, sheet=sheet, separator=separator, decimal=decimal, encoding=encoding
        ),
        learner=LearnerConfig(
            learner=learner, folds=folds, repeats=repeats, seed=seed, missing_covariates=missing_covariates
        ),
        n_jobs=n_jobs,
        progress=progress,
        client=client,
        recorded_arguments=arguments,
    )


def fit_design(
    design: Design,
    data: Any,
    roles: Mapping[str, Any],
    *,
    columns: ColumnOptions,
    reading: ReadOptions,
    learner: LearnerConfig,
    n_jobs: int | None = None,
    progress: Any = "auto",
    client: Any = None,
    recorded_arguments: Mapping[str, Any] | None = None,
) -> Fit:
    """Prepare the data and cross-fit the nuisance tasks of any design.

    Parameters
    ----------
    design
        The study design.
    data, n_jobs, progress, client
        As for `estimate`.
    roles
        Column names or values for "outcome", "treatment", "cluster", "weights", "keep" and the further roles
        in `design.metadata.roles`.
    columns, reading, learner
        The other options of `estimate`.
    recorded_arguments
        `roles`, `columns` and `reading` as the user wrote them, for the provenance. By default it records
        their normalized values.
    """
    with open_progress_reporter(progress) as report, use_executor(n_jobs, client, report):
        dataset = prepare_dataset(
            data,
            roles,
            role_specs=design.metadata.roles,
            columns=columns,
            reading=reading,
            has_level_effects=fits_level_effects(learner.learner),
        )
        nuisances = cross_fit_design(design, dataset, learner)
        if isinstance(design, MissingCovariateDesign):
            nuisances = design.handle_missing_covariates(dataset, nuisances, learner)
        state = FitState(dataset.sample, nuisances, design.compute_balance(dataset, nuisances), design)
    arguments = recorded_arguments or {**roles, **vars(columns), **vars(reading)}
    if columns.always_adjust is None and (forced_names := dataset.sample.encoding.always_adjust):
        arguments = {**arguments, "always_adjust": forced_names}
    return Fit(state, Provenance.from_call(data, {**arguments, **vars(learner), "n_jobs": n_jobs}))

"""The methods of `Fit` that diagnose a study."""

from fiddle_ate.options.base import Options
from fiddle_ate.options.queries import Names, OverlapOptions, QueryOptions
from fiddle_ate.reporting.sections import registry
from fiddle_ate.reporting.tables.table import MultipartTable, Table
from fiddle_ate.results.base import FitBase
lazy from fiddle_ate.analyses.diagnostics.records import Characteristic, Finding
lazy from fiddle_ate.reporting.tables.diagnostics import BalanceRecord


class DiagnosticMethods(FitBase):
    """Findings, overlap, balance, baseline characteristics, selection and model fit."""

    def findings(
        self,
        estimand: str | None = None,
        *,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> Table[Finding]:
        """Run the diagnostic checks. See `effects` for the options.

        Returns
        -------
        Table
            A `topic` and a `message` for each problem; empty if no check fails.
        """
        options = QueryOptions(
            estimand=self._resolve_estimand(estimand),
            pairs=pairs,
            trim=trim,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
        )
        return self._run_analysis(registry.FINDINGS, options, min_cell_count=min_cell_count)

    def overlap(
        self,
        estimand: str | None = None,
        top: int | None = None,
        *,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> MultipartTable:
        """Summarize the propensity scores and the weights. See `effects` for the other options.

        Parameters
        ----------
        top
            The number of influential rows to list: by default 10, or 0 if the study has summaries only.

        Returns
        -------
        MultipartTable
            `arms`, with propensity scores and effective sample sizes, and the `influential` rows.
        """
        if top is None:
            top = 0 if self._cache.state is None else OverlapOptions.top
        options = OverlapOptions(
            estimand=self._resolve_estimand(estimand),
            top=top,
            pairs=pairs,
            trim=trim,
            reference=reference,
            outcomes=outcomes,
        )
        return self._run_analysis(registry.OVERLAP, options, min_cell_count=min_cell_count)

    def balance(
        self,
        estimand: str | None = None,
        *,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> Table[BalanceRecord]:
        """Compare the arms before and after weighting. See `effects` for the options.

        Returns
        -------
        Table
            The standardized difference of every factor and covariate, sorted by decreasing imbalance.
        """
        options = QueryOptions(
            estimand=self._resolve_estimand(estimand),
            pairs=pairs,
            trim=trim,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
        )
        return self._run_analysis(registry.BALANCE, options, min_cell_count=min_cell_count)

    def baseline(self, *, min_cell_count: int | None = None) -> Table[Characteristic]:
        """Summarize the baseline characteristics by arm.

        Parameters
        ----------
        min_cell_count
            Levels with fewer rows are pooled; by default as in the fit.
        """
        return self._run_analysis(registry.BASELINE, Options(), min_cell_count=min_cell_count)

    def selected(self, *, min_cell_count: int | None = None) -> MultipartTable:
        """Summarize the inputs of the models. See `baseline` for `min_cell_count`.

        Returns
        -------
        MultipartTable
            The `covariates` that were selected for the treatment and the outcome, and the `factors`.
        """
        return self._run_analysis(registry.SELECTION, Options(), min_cell_count=min_cell_count)

    def model_fit(
        self,
        estimand: str | None = None,
        *,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> MultipartTable:
        """Evaluate the nuisance models. See `effects` for the options.

        Returns
        -------
        MultipartTable
            Four `estimators` side by side, the `models`, their `learners` and their `calibration`.
        """
        options = QueryOptions(
            estimand=self._resolve_estimand(estimand),
            pairs=pairs,
            trim=trim,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
        )
        return self._run_analysis(registry.MODEL_FIT, options, min_cell_count=min_cell_count)

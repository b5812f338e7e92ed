"""The result of `estimate`: its properties, predictions and outputs."""

import sys
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from fiddle_ate.inference.state import FitState
from fiddle_ate.io.archive import report_damage
from fiddle_ate.io.output.files import PathLike
from fiddle_ate.options.base import Options
from fiddle_ate.options.fitting import ReadOptions
from fiddle_ate.reporting.context import ReportContext, check_report_options
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.provenance import Provenance
from fiddle_ate.reporting.result_cache import ResultCache, freeze_arrays
from fiddle_ate.reporting.sections.registry import EFFECT_MODEL
from fiddle_ate.reporting.summary import Summary
from fiddle_ate.results.arguments import ReportArguments, SummaryArguments
from fiddle_ate.results.diagnostics import DiagnosticMethods
from fiddle_ate.results.estimates import EstimateMethods
from fiddle_ate.runtime.terminal import escape_for_terminal
from fiddle_ate.runtime.workers import use_executor
lazy from fiddle_ate.analyses.heterogeneity.model import EffectModel
lazy from fiddle_ate.data.non_data_rows import find_non_data_rows
lazy from fiddle_ate.data.transform import transform_covariates
lazy from fiddle_ate.persistence.study_file import read_study, save_study
lazy from fiddle_ate.reporting.html.page import render_report, write_report


class Fit(EstimateMethods, DiagnosticMethods):
    """A fitted study. It is immutable, and holds no reference to the data that it was fitted on.

    Printing it gives the average effect on one screen. Every analysis returns records that print as a
    table and have `to_polars`, `to_pandas`, `to_markdown`, `to_latex` and `to_csv`. An analysis that the
    study's design does not support raises `InputError`.
    """

    def __init__(self, state: FitState, provenance: Provenance) -> None:
        self._set_cache(ResultCache(state=state, provenance=provenance))

    @classmethod
    def _from_cache(cls, cache: ResultCache) -> Fit:
        fit = cls.__new__(cls)
        fit._set_cache(cache)
        return fit

    def _set_cache(self, cache: ResultCache) -> None:
        freeze_arrays(cache.state)
        object.__setattr__(self, "_cache", cache)

    def __repr__(self) -> str:
        with report_damage(self._cache.saved_path):
            return repr(self.summary())

    def _repr_html_(self) -> str:
        with report_damage(self._cache.saved_path):
            return self.summary()._repr_html_()

    @property
    def state(self) -> FitState | None:
        """The per-row arrays of the fit; None for a study saved with `rows=False`."""
        return self._cache.state

    @property
    def outline(self) -> FitMetadata:
        """The counts of rows and columns used and excluded, the settings and the learners' scores."""
        return self._cache.metadata

    @property
    def provenance(self) -> Provenance:
        """The source, options and package versions."""
        return self._cache.provenance

    @property
    def effect_labels(self) -> tuple[tuple[str, str], ...]:
        """The (outcome, contrast) of each column of `predict_effect`."""
        return self._get_effect_model().labels

    def predict_effect(
        self,
        new_data: Any,
        *,
        missing: Any = (),
        sheet: str | int | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> np.ndarray:
        """Predict the average effect given the covariates of each new row.

        Parameters
        ----------
        new_data
            Data of any type that `estimate` takes. Covariates are matched by name.
        missing, sheet, separator, decimal, encoding
            As in `estimate`. By default the missing-value codes are those of the fit.

        Returns
        -------
        numpy.ndarray
            Shape (n_rows,) for two arms and one outcome, else (n_rows, len(effect_labels)). A row without
            any covariate, or a last row of totals, is predicted as NaN.
        """
        options = ReadOptions(
            missing=missing, sheet=sheet, separator=separator, decimal=decimal, encoding=encoding
        )
        given_values = {name: value for name, value in options.get_values().items() if value is not None}
        with use_executor(self.provenance.n_jobs):
            model = self._get_effect_model()
            matrix = transform_covariates(model.encoding, new_data, **given_values)
            effects = model.predict(model.features.compute_values(matrix))
            effects[find_non_data_rows(matrix.source, model.encoding.spec)] = np.nan
            return effects

    def summary(self, *, min_cell_count: int | None = None, **options: Unpack[SummaryArguments]) -> Summary:
        """Summarize the effects, the findings and the exclusions on one screen.

        Parameters
        ----------
        min_cell_count
            Levels of a covariate with fewer rows are pooled; by default as in the fit.
        **options
            Those of `effects`. Any of them replaces the whole query that the study was saved with.
        """
        return Summary.from_context(self.build_report_context(min_cell_count=min_cell_count, **options))

    @overload
    def report(
        self,
        path: None = None,
        *,
        title: str | None = None,
        overwrite: bool = False,
        min_cell_count: int | None = None,
        **options: Unpack[ReportArguments],
    ) -> str: ...
    @overload
    def report(
        self,
        path: PathLike,
        *,
        title: str | None = None,
        overwrite: bool = False,
        min_cell_count: int | None = None,
        **options: Unpack[ReportArguments],
    ) -> Path: ...
    def report(
        self,
        path: PathLike | None = None,
        *,
        title: str | None = None,
        overwrite: bool = False,
        min_cell_count: int | None = None,
        **options: Unpack[ReportArguments],
    ) -> Path | str:
        """Write the study as one self-contained HTML page.

        Parameters
        ----------
        path
            A file name that ends in .html.
        title
            The heading; by default it names the treatment and the outcomes.
        overwrite
            Whether to replace an existing file that is not an unedited report.
        min_cell_count
            Levels of a covariate with fewer rows are pooled; by default as in the fit.
        **options
            Those of `effects`; `cf_y`, `cf_d`, `rho`, `null`, `benchmarks`, `data` and `learner` for the
            sensitivity analysis; and `on`, `quantiles`, `curves` and `df` for heterogeneity. Any of them
            replaces the whole query that the study was saved with.

        Returns
        -------
        Path or str
            `path` or, without one, the page.
        """
        context = self.build_report_context(min_cell_count=min_cell_count, **options)
        if path is None:
            return render_report(context, title)
        return write_report(context, path, title, overwrite=overwrite)

    def save(
        self,
        path: PathLike,
        *,
        rows: bool = True,
        overwrite: bool = False,
        min_cell_count: int | None = None,
        **options: Unpack[ReportArguments],
    ) -> Path:
        """Write the study to one file, for `load` and `fiddle show`.

        Parameters
        ----------
        path
            The file to write.
        rows
            Whether to store the per-row data; if so, a notice goes to standard error. A file without them
            supports `predict_effect`, the average effects, and the report under `options`.
        overwrite
            Whether to replace an existing file that is not a study with the same `rows`.
        min_cell_count, **options
            As in `report`. The options become the default query of the loaded study.

        Returns
        -------
        Path
            `path`.
        """
        context = self.build_report_context(min_cell_count=min_cell_count, **options)
        notice = save_study(context, path, rows=rows, overwrite=overwrite)
        if rows and self._cache.state is not None:
            print(escape_for_terminal(notice), file=sys.stderr)
        return Path(path)

    def build_report_context(
        self, *, min_cell_count: int | None = None, **options: Unpack[ReportArguments]
    ) -> ReportContext:
        """Return the results that `summary`, `report` and `save` share; by default for the saved query."""
        cache = self._cache.replace_min_cell_count(min_cell_count)
        values = dict(options or cache.saved_options)
        check_report_options(values, cache.design)
        return ReportContext(cache=cache, options=values)

    def _get_effect_model(self) -> EffectModel:
        return self._run_analysis(EFFECT_MODEL, Options())


def load(path: PathLike) -> Fit:
    """Open a study that `Fit.save` or `fiddle estimate --save` wrote.

    Raises
    ------
    InputError
        If the file is corrupt, is not a saved study, or comes from a newer version.
    """
    study = read_study(path)
    with report_damage(path):
        cache = ResultCache(
            state=study.state,
            provenance=study.provenance,
            results=dict(study.results),
            saved_metadata=study.metadata,
            saved_options=study.options,
            saved_path=str(path),
            has_unrestricted_diagnostics=study.has_unrestricted_diagnostics,
        )
        return Fit._from_cache(cache)

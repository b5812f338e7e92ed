"""The methods of `Fit` that estimate effects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fiddle_ate.errors import InputError
from fiddle_ate.messages.core import Message, Option
from fiddle_ate.options.queries import (
    CurveOptions,
    EffectOptions,
    HeterogeneityOptions,
    MeanOptions,
    Names,
    QueryOptions,
    SensitivityOptions,
)
from fiddle_ate.reporting.sections import registry
from fiddle_ate.reporting.tables.table import MultipartTable, Table
from fiddle_ate.results.base import FitBase
lazy from fiddle_ate.analyses.heterogeneity.records import EffectCurve
lazy from fiddle_ate.analyses.records import Effect, Mean


class EstimateMethods(FitBase):
    """Average effects, their sensitivity and their heterogeneity."""

    def effects(
        self,
        estimand: str | None = None,
        scale: str = "difference",
        by: Any = None,
        level: float = 0.95,
        joint: bool = False,
        *,
        pairs: bool = False,
        trim: float | str | None = None,
        interval: str = "population",
        alternative: str = "two-sided",
        extrapolate: bool = False,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        groups: Names = None,
        min_cell_count: int | None = None,
    ) -> Table[Effect]:
        """Estimate the effect of each arm against the control.

        Parameters
        ----------
        estimand
            "ate", "att", "atc" or "overlap". The default is the design's first estimand, here "ate".
        scale
            "difference", "ratio" or "odds_ratio".
        by
            A retained column, a list of them to cross, or one label for each row of the input.
        level
            The confidence level.
        joint
            Whether the intervals and p-values hold for all the records at once.
        pairs
            Whether to compare all pairs of arms.
        trim
            The smallest propensity score to keep, or "auto".
        interval
            "population", or "sample" for the effect in the analyzed rows.
        alternative
            "two-sided", "greater" or "less".
        extrapolate
            Whether to estimate despite a positivity violation.
        reference
            The arm to compare with, instead of the control.
        arms, outcomes, groups
            The arms, outcomes and levels of `by` to estimate for; by default all.
        min_cell_count
            Levels of a covariate with fewer rows are pooled in the output; by default as in the fit.

        Returns
        -------
        Table
            One record for each outcome, group and contrast.

        Raises
        ------
        OverlapError
            If the data lack overlap for `estimand`.
        InputError
            If an option is invalid.
        """
        options = EffectOptions(
            estimand=self._resolve_estimand(estimand),
            scale=scale,
            by=by,
            level=level,
            joint=joint,
            pairs=pairs,
            trim=trim,
            interval=interval,
            alternative=alternative,
            extrapolate=extrapolate,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
            groups=groups,
        )
        return self._run_analysis(registry.EFFECTS, options, min_cell_count=min_cell_count)

    def means(
        self,
        estimand: str | None = None,
        *,
        by: Any = None,
        level: float = 0.95,
        joint: bool = False,
        pairs: bool = False,
        trim: float | str | None = None,
        interval: str = "population",
        extrapolate: bool = False,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        groups: Names = None,
        min_cell_count: int | None = None,
    ) -> Table[Mean]:
        """Estimate the mean outcome under each arm. See `effects` for the options."""
        options = MeanOptions(
            estimand=self._resolve_estimand(estimand),
            by=by,
            level=level,
            joint=joint,
            pairs=pairs,
            trim=trim,
            interval=interval,
            extrapolate=extrapolate,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
            groups=groups,
        )
        return self._run_analysis(registry.MEANS, options, min_cell_count=min_cell_count)

    def rows(self, estimand: str | None = None) -> Table[dict[str, Any]]:
        """Return each row's fold, predictions, weights and scores for `estimand`, aligned with the input."""
        options = QueryOptions(estimand=self._resolve_estimand(estimand))
        return self._run_analysis(registry.ROWS, options)

    def sensitivity(
        self,
        estimand: str | None = None,
        *,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        null: float = 0.0,
        benchmarks: Any = (),
        data: Any = None,
        learner: Any = None,
        level: float = 0.95,
        extrapolate: bool = False,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> MultipartTable:
        """Bound the effect under unmeasured confounding. See `effects` for the other options.

        Parameters
        ----------
        cf_y, cf_d
            The shares of the outcome's residual variance and of the weights' variance that the confounder
            explains.
        rho
            The correlation of those two parts; 1 is the worst case.
        null
            The effect that robustness is measured against.
        benchmarks
            Covariates, blocks of them or factors to compare the confounder with, by refitting without them.
        data, learner
            The data of the fit, for a benchmark; and its scikit-learn estimators, if it had any.

        Returns
        -------
        MultipartTable
            `bounds`, with robustness values and E-values, `benchmarks` and `contours`.
        """
        options = SensitivityOptions(
            estimand=self._resolve_estimand(estimand),
            cf_y=cf_y,
            cf_d=cf_d,
            rho=rho,
            null=null,
            benchmarks=benchmarks,
            level=level,
            extrapolate=extrapolate,
            pairs=pairs,
            trim=trim,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
        )
        return self._run_analysis(
            registry.SENSITIVITY, options, data=data, learner=learner, min_cell_count=min_cell_count
        )

    def heterogeneity(
        self,
        on: str | Sequence[str] = (),
        *,
        estimand: str | None = None,
        groups: int = 4,
        data: Any = None,
        level: float = 0.95,
        extrapolate: bool = False,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> MultipartTable:
        """Test whether the effect varies with the covariates. See `effects` for the other options.

        Parameters
        ----------
        on
            The covariates of the best linear projection of the effect.
        groups
            The number of quantile groups of the predicted effect.
        data
            The data of the fit, if `on` names a covariate that it did not retain.

        Returns
        -------
        MultipartTable
            `tests`, `groups`, `ranked`, `curves` and `projection`.
        """
        with _rename_option_in_errors("quantiles", "groups"):
            options = HeterogeneityOptions(
                on=on,
                estimand=self._resolve_estimand(estimand),
                quantiles=groups,
                level=level,
                extrapolate=extrapolate,
                pairs=pairs,
                trim=trim,
                reference=reference,
                arms=arms,
                outcomes=outcomes,
            )
            return self._run_analysis(
                registry.HETEROGENEITY, options, data=data, min_cell_count=min_cell_count
            )

    def effect_curve(
        self,
        covariate: str,
        *,
        estimand: str | None = None,
        df: int | None = None,
        data: Any = None,
        level: float = 0.95,
        extrapolate: bool = False,
        pairs: bool = False,
        trim: float | str | None = None,
        reference: str | None = None,
        arms: Names = None,
        outcomes: Names = None,
        min_cell_count: int | None = None,
    ) -> Table[EffectCurve]:
        """Estimate the effect as a smooth function of a covariate. See `effects` for the other options.

        Parameters
        ----------
        covariate
            A covariate or a factor.
        df
            The degrees of freedom of the curve; 1 is a straight line.
        data
            The data of the fit, if it did not retain `covariate`.

        Returns
        -------
        Table
            A curve with a simultaneous band, for each outcome and contrast.
        """
        options = CurveOptions(
            covariate=covariate,
            estimand=self._resolve_estimand(estimand),
            df=df,
            level=level,
            extrapolate=extrapolate,
            pairs=pairs,
            trim=trim,
            reference=reference,
            arms=arms,
            outcomes=outcomes,
        )
        return self._run_analysis(registry.CURVES, options, data=data, min_cell_count=min_cell_count)


@contextmanager
def _rename_option_in_errors(field_name: str, parameter_name: str) -> Iterator[None]:
    """Name the option `field_name` as `parameter_name` in the message of an InputError."""
    try:
        yield
    except InputError as error:
        if isinstance(message := error.message, Message):
            parts = tuple(
                Option(parameter_name, part.value)
                if isinstance(part, Option) and part.name == field_name
                else part
                for part in message.parts
            )
            error.message = Message(message.code, message.values, parts)
            error.args = (error.message,)
        raise

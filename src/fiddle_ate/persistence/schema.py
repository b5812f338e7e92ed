"""Format 2 of a saved study: every record kind and its fields. docs/saved-studies.md describes the format.

The kinds and the field names below are the format; class names and defaults are not. To rename an attribute,
keep its stored name and map it with a keyword. To add, remove or reinterpret a field, or an option of a
section, increment `FORMAT` and write a migration such as `format_1`.
"""

from dataclasses import dataclass

from fiddle_ate.analyses.diagnostics.records import (
    ArmOverlap,
    Balance,
    CalibrationBin,
    Characteristic,
    EstimatorComparison,
    Factor,
    Finding,
    LearnerFit,
    ModelFit,
    NuisanceFit,
    Overlap,
    PropensityHistogram,
    SelectedCovariate,
    SelectionSummary,
)
from fiddle_ate.analyses.heterogeneity.learner import ConstantRegression
from fiddle_ate.analyses.heterogeneity.model import EffectFunction, EffectModel
from fiddle_ate.analyses.heterogeneity.records import (
    CalibrationTest,
    EffectCurve,
    Heterogeneity,
    ProjectionTerm,
    QuantileEffect,
    RankCurve,
    RankedEffect,
)
from fiddle_ate.analyses.records import Effect, Mean
from fiddle_ate.analyses.sensitivity.records import Benchmark, Bounds, Contour, Sensitivity
from fiddle_ate.data.sample import (
    Category,
    Encoding,
    EncodingSpec,
    ExcludedColumn,
    ExcludedRows,
    Outcome,
    RowLabels,
    Sample,
    Variable,
)
from fiddle_ate.inference.arms.balance_sums import BalanceSums
from fiddle_ate.inference.state import FitState
from fiddle_ate.learners.boosting import BoostedTrees
from fiddle_ate.learners.builtin import OffsetBoostedModel
from fiddle_ate.learners.fastnn.model import FastNN, InputScaler
from fiddle_ate.learners.fastnn.network import Network
from fiddle_ate.learners.linear import TermModel
from fiddle_ate.matrix.standardized import Scaling
from fiddle_ate.messages.core import Message, Option
from fiddle_ate.nuisance.completeness import CompletenessModel, MissingCovariates
from fiddle_ate.nuisance.ensemble import FoldModels
from fiddle_ate.nuisance.regression import Regression
from fiddle_ate.nuisance.results import (
    ErrorDraws,
    Features,
    LearnerScore,
    Nuisances,
    Selection,
    TaskPrediction,
)
from fiddle_ate.options.fitting import ReadOptions
from fiddle_ate.persistence.records import SavedStudy
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.option_values import ArgumentPlaceholder
from fiddle_ate.reporting.provenance import Provenance
from fiddle_ate.reporting.result_cache import ErrorRecord
from fiddle_ate.selection.family import Gaussian
from fiddle_ate.selection.features import FeatureMap

FORMAT = 2
DESIGN_KIND = "design"  # a record whose only field, `name`, is a key of `DESIGNS`


@dataclass(frozen=True)
class SchemaEntry:
    """The class of a record kind, and the attribute that corresponds to each stored field."""

    record_class: type
    attributes: frozendict[str, str]


def _define_record(record_class: type, field_names: str, /, **renamed_attributes: str) -> SchemaEntry:
    attributes = {name: renamed_attributes.get(name, name) for name in field_names.split()}
    return SchemaEntry(record_class, frozendict(attributes))


SCHEMA = frozendict(
    {
        # The study and its metadata
        "study": _define_record(
            SavedStudy,
            "provenance outline options answers analysis has_unrestricted_diagnostics",
            outline="metadata",
            answers="results",
            analysis="state",
        ),
        "provenance": _define_record(Provenance, "source path_digest options versions created n_jobs"),
        "argument_placeholder": _define_record(ArgumentPlaceholder, "text"),
        "fit_metadata": _define_record(
            FitMetadata,
            "treatment arms arm_rows outcomes missing_outcomes input_rows left_out_rows covariates columns "
            "left_out_columns factors selected weights cluster clusters learner folds repeats seed scores "
            "notes fingerprint design model_sentences level_covariates always_adjust",
        ),
        "message": _define_record(Message, "code values parts"),
        "option": _define_record(Option, "name value"),
        "error": _define_record(ErrorRecord, "message supported arms"),
        # The rows and their encoding
        "fit_state": _define_record(FitState, "sample nuisances balance design"),
        "sample": _define_record(
            Sample,
            "treatment arms arm outcomes y encoding weights weights_name cluster cluster_name variables "
            "excluded_rows excluded_columns notes fingerprint role_columns row_labels min_cell_count",
        ),
        "variable": _define_record(Variable, "name values levels is_covariate is_date"),
        "outcome": _define_record(Outcome, "name binary event"),
        "row_labels": _define_record(RowLabels, "row_count names values dtypes is_known"),
        "excluded_rows": _define_record(ExcludedRows, "reason row_indices"),
        "excluded_column": _define_record(ExcludedColumn, "name reason"),
        "encoding": _define_record(
            Encoding,
            "names sources scaling spec read_options role_column_names array_width always_adjust "
            "forced_columns",
        ),
        "encoding_spec": _define_record(
            EncodingSpec, "numeric_columns categories formats incomplete_column_indices units"
        ),
        "category": _define_record(Category, "name levels has_missing_level"),
        "read_options": _define_record(ReadOptions, "missing sheet separator decimal encoding"),
        "scaling": _define_record(Scaling, "center inverse_scale limits"),
        # The results of cross-fitting
        "nuisances": _define_record(
            Nuisances,
            "learner seed folds predictions splits scores selections features "
            "missing_covariates level_covariates assignment_covariates",
        ),
        "missing_covariates": _define_record(
            MissingCovariates, "description model weighting_finding imputation_finding"
        ),
        "completeness_model": _define_record(CompletenessModel, "is_complete probability effects"),
        "task_prediction": _define_record(
            TaskPrediction, "mean uncalibrated_mean mean_errors error_draws debiasing_shift"
        ),
        "error_draws": _define_record(ErrorDraws, "values scale"),
        "learner_score": _define_record(LearnerScore, "role target learner explained weight"),
        "selection": _define_record(Selection, "role target columns fold_counts"),
        "features": _define_record(Features, "weights loadings variance_share columns values selection_mask"),
        "balance_sums": _define_record(BalanceSums, "weightings means noise variances"),
        # The model behind `predict_effect`
        "effect_model": _define_record(EffectModel, "labels functions encoding features"),
        "effect_function": _define_record(EffectFunction, "plugin_model correction binary"),
        "constant_regression": _define_record(ConstantRegression, "value"),
        "regression": _define_record(
            Regression, "scaling factor_weights feature_map fold_models weights intercept"
        ),
        "feature_map": _define_record(
            FeatureMap, "kinds column_indices column_coefficients factor_coefficients"
        ),
        "fold_models": _define_record(
            FoldModels, "feature_indices models output_count lower_bound upper_bound"
        ),
        "fast_nn": _define_record(FastNN, "scaler networks"),
        "input_scaler": _define_record(InputScaler, "feature_indices median tail_threshold center scale"),
        "network": _define_record(Network, "family layer_sizes smoothing_width truncation parameters"),
        "gaussian_family": _define_record(Gaussian, ""),
        "term_model": _define_record(
            TermModel, "packed_terms basis_kinds coefficients lower_bounds upper_bounds level_count"
        ),
        "offset_boosted_model": _define_record(OffsetBoostedModel, "offset_model trees"),
        "boosted_trees": _define_record(
            BoostedTrees, "split_features thresholds leaf_values depth level_count validation_losses"
        ),
        # Averages and diagnostics
        "effect": _define_record(
            Effect,
            "outcome group estimate std_error conf_low conf_high df level joint interval estimand "
            "population by event n n_missing n_clusters n_trimmed share_kept share_without_overlap "
            "extrapolated note small_counts contrast arm reference scale p_value alternative log_std_error "
            "arm_mean reference_mean",
        ),
        "mean": _define_record(
            Mean,
            "outcome group estimate std_error conf_low conf_high df level joint interval estimand "
            "population by event n n_missing n_clusters n_trimmed share_kept share_without_overlap "
            "extrapolated note small_counts arm",
        ),
        "finding": _define_record(Finding, "topic message"),
        "characteristic": _define_record(
            Characteristic, "covariate level arm mean sd count missing rows date"
        ),
        "balance": _define_record(Balance, "estimand contrast covariate kind before after chance flagged"),
        "overlap": _define_record(Overlap, "estimand labels arms histograms influential"),
        "arm_overlap": _define_record(
            ArmOverlap,
            "contrast arm rows effective_rows largest_weight propensity_min propensity_q05 "
            "propensity_median propensity_q95 propensity_max",
        ),
        "propensity_histogram": _define_record(PropensityHistogram, "arm edges shares"),
        "selection_summary": _define_record(SelectionSummary, "covariates factors"),
        "selected_covariate": _define_record(SelectedCovariate, "role target covariate folds of_folds"),
        "factor": _define_record(Factor, "name variance_share columns loadings"),
        "model_fit": _define_record(ModelFit, "estimand models learners calibration estimators"),
        "nuisance_fit": _define_record(NuisanceFit, "role target arm rows explained rmse auc bias slope"),
        "learner_fit": _define_record(LearnerFit, "role target learner explained weight"),
        "calibration_bin": _define_record(
            CalibrationBin, "role target arm rows predicted observed std_error"
        ),
        "estimator_comparison": _define_record(
            EstimatorComparison,
            "outcome contrast raw regression weighting doubly_robust std_error remainder remainder_std_error",
        ),
        # Sensitivity and heterogeneity
        "sensitivity": _define_record(
            Sensitivity, "estimand cf_y cf_d rho level null bounds contours benchmarks"
        ),
        "bounds": _define_record(
            Bounds,
            "outcome contrast estimate std_error lower upper conf_low conf_high robustness_value "
            "robustness_value_ci e_value e_value_ci bias_scale lower_std_error upper_std_error",
        ),
        "contour": _define_record(Contour, "outcome contrast side strengths bound limit"),
        "benchmark": _define_record(
            Benchmark, "name columns outcome contrast cf_y cf_d rho shift lower upper conf_low conf_high"
        ),
        "heterogeneity": _define_record(
            Heterogeneity, "estimand level tests groups ranked curves projection notes"
        ),
        "calibration_test": _define_record(
            CalibrationTest, "outcome contrast rows slope std_error p_value mean_slope mean_std_error"
        ),
        "quantile_effect": _define_record(
            QuantileEffect, "outcome contrast group rows predicted estimate std_error conf_low conf_high"
        ),
        "ranked_effect": _define_record(
            RankedEffect, "outcome contrast weighting estimate std_error conf_low conf_high p_value"
        ),
        "rank_curve": _define_record(RankCurve, "outcome contrast share estimate conf_low conf_high"),
        "projection_term": _define_record(
            ProjectionTerm, "outcome contrast term estimate std_error conf_low conf_high p_value"
        ),
        "effect_curve": _define_record(
            EffectCurve,
            "outcome contrast covariate estimand level rows missing outside p_value x estimate std_error "
            "conf_low conf_high band_low band_high",
        ),
    }
)

"""Messages about learners, nuisance tasks and cross-fitting."""

from fiddle_ate.messages.core import Option, Text, template


@template
def unknown_learner(*, value: str) -> Text:
    return (
        t"{Option('learner')} is {value}. Give 'auto', 'fast-nn', 'published', or a scikit-learn "
        t"(regressor, classifier) pair."
    )


@template
def invalid_sklearn_estimator(*, role: str, value: str, method: str) -> Text:
    return (
        t"The {role} in {Option('learner')} is {value}. It must be a scikit-learn estimator, not its class, "
        t"with fit and {method}. The pair's order is (regressor, classifier)."
    )


@template
def nonfinite_learner_predictions() -> Text:
    return (
        t"The estimators in {Option('learner')} predicted NaN or infinity. Use other estimators, or "
        t"{Option('learner', 'auto')}."
    )


@template
def sample_weight_unsupported(*, estimator: str) -> Text:
    return (
        t"{estimator} in {Option('learner')} cannot be fitted with sample_weight, so it would ignore "
        t"{Option('weights')}. Use an estimator whose fit method takes sample_weight, or "
        t"{Option('learner', 'auto')}."
    )


@template
def too_many_folds(*, unit_count: int, fold_count: int) -> Text:
    return (
        t"There are {unit_count} rows or clusters to split into {fold_count} folds. Give a smaller "
        t"{Option('folds')}."
    )


@template
def published_without_cross_fitting(*, folds: int | str, repeats: int | str) -> Text:
    return (
        t"{Option('folds')} is {folds!r} and {Option('repeats')} is {repeats!r}, but "
        t"{Option('learner', 'published')} has no cross-fitting. Omit both, or use "
        t"{Option('learner', 'fast-nn')}."
    )


@template
def published_task_unsupported(*, column: str) -> Text:
    return (
        t"{Option('learner', 'published')} cannot fit the model of {column!r}, which conditions on a "
        t"continuous variable or has several rows for each unit. Use {Option('learner', 'fast-nn')}."
    )


@template
def duplicate_task_name(*, name: str) -> Text:
    return t"Two nuisance tasks have the name {name!r}. Give each a unique name."


@template
def unknown_task_name(*, name: str) -> Text:
    return t"weighting_tasks or subsampling_task names {name!r}, but no nuisance task has that name."


@template
def invalid_task_shape(*, task: str, field: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> Text:
    return t"{field} of the nuisance task {task!r} has the shape {shape!r}; expected {expected!r}."


@template
def invalid_task_indices(*, task: str, field: str) -> Text:
    return (
        t"{field} of the nuisance task {task!r} holds a value that is not a valid index. Indices are "
        t"integers from 0 that refer to a sample row or an observed level; continuous conditioning has "
        t"two dimensions."
    )


@template
def invalid_subsampling_task(*, task: str) -> Text:
    return (
        t"subsampling_task is {task!r}. It must be a binomial or multinomial task without row_index or "
        t"missing values."
    )


@template
def inconsistent_tree_depth(*, depth: int, leaf_count: int) -> Text:
    return t"A boosted tree of depth {depth} cannot have {leaf_count} leaves."


@template
def projection_column_mismatch(*, projection_column_count: int, column_count: int) -> Text:
    return (
        t"{Option('projection')} was fitted on {projection_column_count} columns that are not X's "
        t"{column_count}. Fit it on the same columns, in the same order."
    )


@template
def invalid_projection(*, value: str) -> Text:
    return t"{Option('projection')} is {value}. Give a DiversifiedProjection or None."


@template
def invalid_hidden_widths(*, value: str) -> Text:
    return t"{Option('hidden')} is {value}. Give a tuple of positive integers, one for each hidden layer."


@template
def invalid_network_parameter(*, parameter: str, value: str, allows_zero: bool, allows_auto: bool) -> Text:
    alternative = "'auto' or " if allows_auto else ""
    sign = "non-negative" if allows_zero else "positive"
    return t"{Option(parameter)} is {value}. Give {alternative}a finite {sign} number."


@template
def single_weighted_class() -> Text:
    return "The rows with positive sample_weight hold only one class. A classifier needs two or more."


@template
def all_sample_weights_zero() -> Text:
    return "Every sample weight is zero. Give some rows a positive weight."

"""Remove the suppressed levels from the model that `predict_effect` uses, for a file that is to be shared."""

from dataclasses import replace

import numpy as np

from fiddle_ate.analyses.heterogeneity.model import EffectModel
from fiddle_ate.data.disclosure import find_suppressed_levels
from fiddle_ate.data.encoding.encoder import count_dummies, list_matrix_column_names
from fiddle_ate.data.sample import POOLED_LEVEL, Sample


def anonymize_model(model: EffectModel, sample: Sample) -> EffectModel:
    """Return the model with neither the label nor the frequency of any suppressed level.

    Predictions for rows of the other levels are unchanged. The matrix keeps its layout: among a category's
    suppressed dummies, the first ones hold those that the model selected, without their labels; the last
    represents the others, with their mean effect on the factors; and those between are inactive.
    """
    scaling = model.encoding.scaling
    center = scaling.center.copy()
    inverse_scale = scaling.inverse_scale.copy()
    weights = model.features.weights.copy()
    loadings = model.features.loadings.copy()
    selected_columns = model.features.columns.copy()
    categories = {category.name: category for category in model.encoding.spec.categories}
    for suppressed in find_suppressed_levels(sample):
        levels = list(suppressed.category.levels)
        *placeholders, pooled_index = np.flatnonzero(suppressed.mask)
        for number, index in enumerate(placeholders, 1):
            levels[index] = f"(suppressed level {number})"
        levels[pooled_index] = POOLED_LEVEL
        categories[suppressed.category.name] = replace(suppressed.category, levels=tuple(levels))
        if count_dummies(suppressed.category) == 1:
            continue

        columns = suppressed.columns
        selected_indices = np.flatnonzero(np.isin(selected_columns, columns))
        selected = selected_columns[selected_indices]
        pooled = np.setdiff1d(columns, selected)
        for values in (center, inverse_scale, weights, loadings):
            selected_values = values[selected]
            values[columns] = 0
            values[columns[: len(selected)]] = selected_values
        selected_columns[selected_indices] = columns[: len(selected)]
        if len(pooled):
            shares = scaling.center[pooled]
            center[columns[-1]] = shares.sum()
            inverse_scale[columns[-1]] = 1
            mean_offsets = (shares * scaling.inverse_scale[pooled]) @ model.features.weights[pooled]
            weights[columns[-1]] = mean_offsets / shares.sum()

    spec = replace(model.encoding.spec, categories=tuple(categories.values()))
    names, _ = list_matrix_column_names(spec)
    scaling = replace(scaling, center=center, inverse_scale=inverse_scale)
    return replace(
        model,
        encoding=replace(model.encoding, names=names, scaling=scaling, spec=spec),
        features=replace(model.features, weights=weights, loadings=loadings, columns=selected_columns),
    )

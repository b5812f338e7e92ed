"""The thresholds by which a column's screening scores make it a candidate for one fold's term search."""

import numpy as np

from fiddle_ate.selection.screening import MAGNITUDE_VECTOR, ColumnScores
from fiddle_ate.selection.stepwise_model import compute_column_penalty

MAX_NEW_COLUMNS = 24  # for one response in one pass
MAX_HETEROSKEDASTIC_COLUMNS = 6
# Adjustments to z-scores and to their threshold.
MAIN_EFFECT_Z_OFFSET = 0.5
INTERACTION_Z_PENALTY = 0.3
STRONG_COLUMN_MARGIN = 2
THRESHOLD_RELAXATION = 0.5
HETEROSKEDASTICITY_MARGIN = 1


def find_significant_columns(
    scores: ColumnScores, selected_columns: np.ndarray, forced_columns: np.ndarray, column_count: int
) -> np.ndarray:
    """Return the other columns that are significant against the residual, of `column_count` in all."""
    main_effect_z = scores.linear[0] + MAIN_EFFECT_Z_OFFSET
    interaction_z = scores.linear[1:].max(0, initial=0) - INTERACTION_Z_PENALTY
    z = np.max([main_effect_z, interaction_z, scores.absolute.max(0)], axis=0)
    z[selected_columns] = 0
    z[forced_columns] = 0
    top_columns = _find_top_indices(z, MAX_NEW_COLUMNS)
    threshold = np.sqrt(compute_column_penalty(column_count, len(np.unique(selected_columns))))
    if z[top_columns[0]] >= threshold + STRONG_COLUMN_MARGIN:
        # A strong column inflates the residual, which masks the weaker ones.
        threshold -= THRESHOLD_RELAXATION
    return top_columns[z[top_columns] > threshold]


def find_heteroskedastic_columns(scores: ColumnScores, column_count: int) -> np.ndarray:
    """Return the columns whose magnitude clearly correlates with that of the residual."""
    z = scores.absolute[MAGNITUDE_VECTOR]
    threshold = np.sqrt(compute_column_penalty(column_count, 0)) + HETEROSKEDASTICITY_MARGIN
    top_columns = _find_top_indices(z, MAX_HETEROSKEDASTIC_COLUMNS)
    return top_columns[z[top_columns] > threshold]


def _find_top_indices(scores: np.ndarray, count: int) -> np.ndarray:
    indices = np.argpartition(-scores, count)[:count]
    return indices[np.argsort(-scores[indices])]

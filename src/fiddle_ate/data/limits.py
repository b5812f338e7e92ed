"""The limits on the size of a study and on the magnitude of its values."""

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages import data as messages
from fiddle_ate.messages import data_roles as role_messages
from fiddle_ate.runtime.memory_limits import require_memory

MIN_ARM_ROWS = 10  # with an observed outcome
MIN_ARM_CLUSTERS = 4
MAX_ROLE_LEVELS = 50
MAX_MAGNITUDE = 1e100  # sums of squares of larger numbers could overflow
FIT_BYTES_PER_ROW = 600
FIT_BYTES_PER_PREDICTION = 60  # a row has one prediction for each arm and outcome


def require_memory_for_fit(row_count: int, arm_count: int, outcome_count: int) -> None:
    """Raise an `InputError` if the per-row arrays of a fit would exceed the available memory."""
    require_memory(
        row_count * (FIT_BYTES_PER_ROW + FIT_BYTES_PER_PREDICTION * arm_count * outcome_count),
        messages.fit_allocation(row_count=row_count),
        messages.smaller_fit_advice(),
    )


def check_magnitude(name: str, values: np.ndarray, parse_context: ParseContext) -> None:
    """Raise an `InputError` that locates the first value of column `name` beyond `MAX_MAGNITUDE`."""
    if len(rows := np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)):
        raise InputError(
            role_messages.value_not_finite(
                column=name,
                value=float(values[rows[0]]),
                location=parse_context.describe_row(rows[0]),
                maximum=MAX_MAGNITUDE,
            )
        )

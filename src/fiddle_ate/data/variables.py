"""Build the variables that a fit retains for later queries."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fiddle_ate.data.covariates import Covariates
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.encoding.encoder import encode_category
from fiddle_ate.data.encoding.fitting import ValueCounts, build_category, infer_text_format
from fiddle_ate.data.encoding.units import strip_unit
from fiddle_ate.data.limits import check_magnitude
from fiddle_ate.data.sample import Variable
from fiddle_ate.io.parsing.columns import convert_to_labels, convert_to_numbers, is_date_column, is_quantity
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages import data as messages

# Within both limits a table is narrow, and every covariate is retained.
MAX_NARROW_TABLE_COLUMNS = 200
MAX_NARROW_TABLE_CELLS = 10_000_000


def decode_covariates(
    covariates: Covariates, requested_names: Sequence[str], table_names: Sequence[str]
) -> dict[str, Variable]:
    """Decode covariates from the matrix, in their original units.

    Parameters
    ----------
    covariates
        The encoded covariates.
    requested_names
        The covariates to decode if the table is wide.
    table_names
        The covariates to decode if the table is narrow.

    Returns
    -------
    dict of str to Variable
        In the order given. Names that are not in the matrix are skipped.
    """
    spec = covariates.spec
    source = covariates.matrix.source
    count = len(spec.numeric_columns) + len(spec.categories)
    is_narrow = count <= MAX_NARROW_TABLE_COLUMNS and count * source.shape[0] <= MAX_NARROW_TABLE_CELLS
    if not is_narrow and not requested_names:
        return {}
    decoder = CovariateDecoder(spec)
    field_by_name = dict(zip(decoder.names[:count], range(count), strict=True))
    names = [name for name in (table_names if is_narrow else requested_names) if name in field_by_name]
    levels = {category.name: category.levels for category in spec.categories}
    values = decoder.decode_source(source, np.array([field_by_name[name] for name in names], int)).T.copy()
    return {
        name: Variable(name, column, levels.get(name, ())) for name, column in zip(names, values, strict=True)
    }


def parse_variable(column: pl.Series, is_categorical: bool, parse_context: ParseContext) -> Variable:
    """Parse a column that is not a covariate by the rules for covariates."""
    name = column.name
    text_format = None
    if is_categorical or not is_quantity(column.dtype):
        value_counts = ValueCounts.from_column(column, is_categorical=is_categorical)
        text_format = (
            infer_text_format(name, value_counts, parse_context) if value_counts.is_free_text else None
        )
        if value_counts.counts["label"].count() and text_format is None:
            category = build_category(name, value_counts)
            codes = encode_category(category, column, parse_context)
            values = np.where(codes < len(category.levels), codes, np.nan)
            return Variable(name, values, category.levels, is_covariate=False)
    pattern = text_format.pattern if text_format else None
    if text_format and text_format.unit:
        column = strip_unit(convert_to_labels(column), *text_format.unit)
    numbers = convert_to_numbers(column, pattern, parse_context, messages.categorical_option_advice())
    values = numbers.to_numpy(writable=True).copy()
    check_magnitude(name, values, parse_context)
    return Variable(name, values, is_covariate=False, is_date=is_date_column(column.dtype, pattern))

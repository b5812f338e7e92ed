"""Messages about opening a file or a table in memory.

A line of a file is passed through `quote_value` and a long list through `format_list`, so that the
values of a message contain no more of the data than its text.
"""

from fiddle_ate.messages.core import Option, Text, template
from fiddle_ate.messages.formatting import quote_value

_ENCODING_EXAMPLES = "such as 'cp1250' or 'shift_jis'"
_REQUIRED_CONTENT = "It needs a header and a row for each unit."
_UNCLOSED_QUOTE_ADVICE = "Check that line for a quotation mark that is not closed."


@template
def data_file_not_found(*, path: str, similar_name: str | None) -> Text:
    advice = (
        f"Did you mean {quote_value(similar_name)}?" if similar_name else "Give the path of a local file."
    )
    return t"There is no file {path!r}. {advice}"


@template
def empty_data_file() -> Text:
    return t"The file is empty. {_REQUIRED_CONTENT}"


@template
def unsupported_data_format(*, suffix: str) -> Text:
    return (
        t"{suffix} files are not read. Save the table as CSV, Parquet, JSON Lines, Excel, Stata, SAS or SPSS."
    )


@template
def unreadable_data_file(*, path: str, cause: str) -> Text:
    return (
        t"{path!r} cannot be read ({cause}). Check that the file is complete, and that its extension "
        t"matches its format."
    )


@template
def undecodable_data_file(*, path: str, cause: str) -> Text:
    return t"{path!r} cannot be read ({cause}). Name its {Option('encoding')}, {_ENCODING_EXAMPLES}."


@template
def undecodable_text(*, cause: str) -> Text:
    return (
        t"The data cannot be read as text ({cause}). If they are text, name their {Option('encoding')}, "
        t"{_ENCODING_EXAMPLES}. If not, give the file the extension of its format."
    )


@template
def zip_without_single_member(*, file_name: str, members: str) -> Text:
    return t"{quote_value(file_name)} contains {members or 'no files'}. Extract it and name one file."


@template
def header_not_found(*, required_columns: str, first_row: str) -> Text:
    return (
        t"The file has no header with {required_columns}: its first row is {first_row}. Add a header, or "
        t"refer to the columns as 'x0', 'x1' and so on."
    )


@template
def unparsable_record(*, line_number: int, cause: str) -> Text:
    return t"The row that starts on line {line_number} cannot be read ({cause}). {_UNCLOSED_QUOTE_ADVICE}"


@template
def quoted_cell_contains_rows(*, line_number: int) -> Text:
    return (
        t"The row that starts on line {line_number} has a quoted cell that contains the rows below it. "
        t"{_UNCLOSED_QUOTE_ADVICE}"
    )


@template
def too_many_cells(*, line_number: int, line: str, expected_count: int, separator: str) -> Text:
    return (
        t"Line {line_number} has more cells than the header's {expected_count}: {line}. Put quotes around "
        t"cells that contain {separator!r}, and give every column a name."
    )


@template
def too_few_cells(
    *, line_number: int, line: str, cell_count: int, expected_count: int, is_truncated: bool
) -> Text:
    advice = (
        "The file is probably truncated: copy it again, or remove that last line."
        if is_truncated
        else "Give it a cell for every column, with NA for a missing value, or remove the line."
    )
    return t"Line {line_number} has {cell_count} of {expected_count} cells: {line}. {advice}"


@template
def invalid_json_line(*, line_number: int, line: str) -> Text:
    return (
        t"Line {line_number} is not a complete JSON object: {line}. Write one object on each line, with a "
        t"key for each column."
    )


@template
def sheet_not_found(*, sheet: str, sheets: str) -> Text:
    return (
        t"There is no sheet {quote_value(sheet)}. Set {Option('sheet')} to one of {sheets}, or to its "
        t"number, counted from 1."
    )


@template
def ambiguous_sheet(*, sheets: str) -> Text:
    return t"The data could be in any of the sheets {sheets}. Choose one with {Option('sheet')}."


@template
def empty_workbook(*, sheets: str) -> Text:
    return t"The workbook has no cells in {sheets}. {_REQUIRED_CONTENT}"


@template
def r_file_without_data_frame(*, file_name: str) -> Text:
    return t"{quote_value(file_name)} contains no data frame. In R, save as.data.frame(x)."


@template
def empty_parquet_directory(*, path: str) -> Text:
    return t"The directory {path!r} contains no Parquet files."


@template
def delta_table_unsupported(*, path: str) -> Text:
    return (
        t"{path!r} is a Delta table, whose files may contain deleted rows. Export it as plain Parquet, or "
        t"pass it as a Dask DataFrame."
    )


@template
def parquet_file_not_found(*, path: str) -> Text:
    return (
        t"There is no file {path!r}. It must exist throughout the fit, and every worker of a cluster must "
        t"find it under that path."
    )


@template
def unreadable_parquet_file(*, path: str, cause: str) -> Text:
    return (
        t"{path!r} cannot be read as Parquet ({cause}). Write or copy it again if it is corrupt, or move it "
        t"out of the directory if it is not part of the data."
    )


@template
def parquet_row_count_mismatch(*, row_count: int, expected_count: int) -> Text:
    return t"it has {row_count:,} rows where its footer declares {expected_count:,}"


@template
def parquet_file_modified(*, path: str) -> Text:
    return t"{path!r} changed while it was being read. Run again once it is complete."


@template
def parquet_columns_differ(
    *, path: str, reference_path: str, absent_columns: str, extra_columns: str
) -> Text:
    differences = [
        f"{verb} {columns}"
        for verb, columns in (("lacks", absent_columns), ("has", extra_columns))
        if columns
    ]
    return (
        t"{path!r} {' and '.join(differences)}, unlike {reference_path!r}. Every file needs the same "
        t"columns: write it again, or move it out of the directory."
    )


@template
def parquet_types_differ(*, path: str, column: str, dtype: str, expected_dtype: str) -> Text:
    return (
        t"{path!r} stores {quote_value(column)} as {dtype}, and other files store it as {expected_dtype}. "
        t"Write the files with one type for each column."
    )


@template
def unsupported_data_type(*, type_name: str) -> Text:
    return (
        t"The data are of type {type_name}. Give the path of a file, a pandas, polars or pyarrow table, a "
        t"2-D array or a scipy.sparse matrix."
    )


@template
def invalid_array_shape(*, shape: tuple[int, ...]) -> Text:
    return (
        t"The data have shape {shape!r}. Give a 2-D array, with a row for each unit and a column for each "
        t"covariate; for images, x.reshape(len(x), -1)."
    )


@template
def invalid_sparse_matrix(*, shape: tuple[int, ...], dtype: str) -> Text:
    return t"The sparse data have shape {shape!r} and type {dtype}. Give a 2-D matrix of real numbers."


@template
def unsupported_dask_collection() -> Text:
    return "The Dask collection is not a table. Give a Dask DataFrame or a 2-D Dask Array."


@template
def dask_columns_differ(*, partition_index: int) -> Text:
    return t"Partitions 0 and {partition_index} of the Dask collection have different columns."


@template
def nondeterministic_dask_partition(*, partition_index: int) -> Text:
    return (
        t"Partition {partition_index} of the Dask collection returned different "
        t"rows when it was computed again, as "
        t"happens after a shuffle or with unseeded random numbers. Write it to Parquet and pass that."
    )


# The remaining templates are the task and the advice of an error about insufficient memory.


@template
def file_read_task(*, file_name: str) -> Text:
    return t"Reading {quote_value(file_name)}"


@template
def decompression_task(*, file_name: str) -> Text:
    return t"Decompressing more of {quote_value(file_name)}"


@template
def json_parsing_task() -> Text:
    return "Parsing JSON Lines"


@template
def frame_conversion_task(*, column_count: int) -> Text:
    return t"A matrix of {column_count:,} covariates"


@template
def convert_to_parquet_advice() -> Text:
    return "Save the data as Parquet, which is read in blocks."

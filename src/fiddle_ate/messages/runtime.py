"""Messages about threads, progress and memory."""

from fiddle_ate.messages.core import Option, Text, template


@template
def invalid_thread_count(*, value: str) -> Text:
    return t"{Option('n_jobs')} is {value}. Give a positive integer, or omit it to use every core."


@template
def invalid_progress_mode(*, value: str) -> Text:
    return t"{Option('progress')} is {value}. Give 'auto', True, False or a function of (stage, done, total)."


@template
def insufficient_memory(*, task: str, required_gb: float, available_gb: float, advice: str) -> Text:
    return t"{task} needs about {required_gb:,.1f} GB of memory, and {available_gb:,.1f} GB is free. {advice}"


@template
def reading_cells_task(*, row_count: int, column_count: int) -> Text:
    return t"Reading {row_count:,} rows of {column_count:,} columns"


@template
def default_memory_advice() -> Text:
    return "Name fewer covariates, or save the data as Parquet, which is read in blocks."

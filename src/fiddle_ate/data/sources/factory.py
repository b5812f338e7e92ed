"""Decide whether the covariates of a table are loaded into memory or streamed."""

from collections.abc import Collection, Sequence

from fiddle_ate.data.sources.in_memory import load_covariates
from fiddle_ate.data.sources.partition_encoder import PartitionEncoder
from fiddle_ate.data.sources.store import CovariateStore, MissingCodes, read_masked_columns
from fiddle_ate.data.sources.streamed import StreamedCovariates
from fiddle_ate.io.table_reader import TableReader


def open_covariates(
    table: TableReader,
    names: Sequence[str],
    *,
    other_names: Sequence[str],
    label_names: Collection[str],
    codes: MissingCodes,
) -> CovariateStore:
    """Open the covariates `names`, and load the columns `other_names`. Read `label_names` as text."""
    label_names = frozenset(label_names)
    if table.partitions is None or not table.partitions.should_stream(len(names)):
        return load_covariates(table, names, other_names=other_names, label_names=label_names, codes=codes)
    return StreamedCovariates(
        table=table,
        partitions=table.partitions,
        names=names,
        frame=read_masked_columns(table, list(dict.fromkeys(other_names)), label_names, codes),
        encoder=PartitionEncoder(label_names, codes, table.parse_context),
    )

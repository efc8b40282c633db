"""`read`: the rows at a location as an Arrow table, through the connectors that a run reads with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pca_ops.api.connections import connections_for
from pca_ops.connectors.connections import Connections
from pca_ops.connectors.filtered import only_keys, with_filters
from pca_ops.connectors.registry import Resources, open_source
from pca_ops.connectors.source import Source, as_chunks
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.columns import Columns
from pca_ops.data.keys import cast_exactly, common_type
from pca_ops.data.selection import Selection
from pca_ops.errors import missing_extra
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.job import FitOptions
from pca_ops.spec.locations import Filterable, SourceLocation, SparkTableLocation
from pca_ops.spec.reading import ReadOptions

if TYPE_CHECKING:
    from os import PathLike

    from pca_ops.spec.mappings import SourceLike


def read(
    source: SourceLike | PathLike[str],
    columns: Sequence[str] | str | None = None,
    filters: Sequence[Sequence[Any]] | None = None,
    engine: Mapping[str, Any] | None = None,
) -> pa.Table:
    """Read a location's rows into memory. Inside an Airflow task, a `conn_id` works.

    :param source: Anything that a job takes as its source, such as the `target` of a run's result.
    :param columns: Names or globs of the columns to return; by default, all.
    :param filters: Conditions that must all hold, such as `[("ds", "==", "2026-01-31"), ("id", "in", [1, 2])]`.
    :param engine: How to reach Spark, for a table in its catalog; by default, the session that this process has.
    """
    options = ReadOptions.parse({"source": source, "columns": columns, "filters": filters, "engine": engine})
    control = Control()
    control.hide(*options.source.secrets(), *options.engine.secrets())
    connections = connections_for(control, options.source, options.engine)
    return control.supervise(lambda: _read(options, connections))


def _read(options: ReadOptions, connections: Connections) -> pa.Table:
    with ExitStack() as exits:
        resources = Resources(connections, Budget.of(FitOptions.parse({})), exits)
        location, filters = connections.identified(options.source), options.filters
        if isinstance(location, Filterable):  # Its connector may skip files by them as it opens.
            filters = [*location.filters, *filters]
            location = location.model_copy(update={"filters": filters})
        source = _open(location, options.engine, resources)
        available = Columns(source.schema, str(source))
        if not source.schema.names:  # Every file is empty, as after a run that cleared its target.
            return pa.table({name: pa.nulls(0) for name in options.columns or []})
        selection = only_keys(available.named(options.columns or ["*"], "columns"))
        source = with_filters(source, filters)

        schema = source.key_schema(selection)
        batches = _batches(source, selection, resources.budget)
        if schema is None:
            held = list(batches)
            schema, batches = _schema_of(held, selection.keys, source), iter(held)
        rows = pa.Table.from_batches((_cast(batch, schema) for batch in batches), schema)
        source.verify()
        return rows


def _open(location: SourceLocation, engine: EngineOptions, resources: Resources) -> Source:
    if not isinstance(location, SparkTableLocation):
        return open_source(location, resources)
    if not find_spec("pyspark"):
        raise missing_extra(f"With no 'conn_id' or 'url', {location} is in Spark's catalog, which", "spark")
    from pca_ops.engines.spark.collected import CollectedTable

    return CollectedTable.open(location, engine, resources)


def _batches(source: Source, selection: Selection, budget: Budget) -> Iterator[pa.RecordBatch]:
    with closing(source.chunks(selection, budget, None)) as pieces:
        for chunk in as_chunks(pieces):
            yield chunk.load()


def _schema_of(batches: list[pa.RecordBatch], names: list[str], source: Source) -> pa.Schema:
    """The columns' types where only their values tell, as in SQLite. With no values, they have none."""
    seen = {name: [pa.null(), *(batch.schema.field(name).type for batch in batches)] for name in names}
    return pa.schema({name: common_type(kinds, name, str(source)) for name, kinds in seen.items()})


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([cast_exactly(batch[field.name], field) for field in schema], schema)

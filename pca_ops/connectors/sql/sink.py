"""A table as a target: rows wait in a spool, then replace the partition's in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Source
from pca_ops.connectors.sql.partition import TablePartition
from pca_ops.connectors.sql.session import PARTITION_INDEX, Column, Session, Where
from pca_ops.connectors.sql.source import SqlSource
from pca_ops.connectors.sql.text import TableName
from pca_ops.connectors.target import Replacement
from pca_ops.control import Control, log
from pca_ops.data.arrays import is_list
from pca_ops.data.output import SIDE_TABLES, VERSION_COLUMN, Layout, differences
from pca_ops.data.spool import Spool
from pca_ops.errors import OptionError, PCAError, TargetError, listed
from pca_ops.spec.partition import Partition

_SPOOL_MEMORY = 48_000_000
_SIDE_COLUMNS = {
    "variance": {VERSION_COLUMN, "component", "explained_variance", "explained_variance_ratio"}
    | {"cumulative_ratio", "singular_value"},
    "loadings": {VERSION_COLUMN, "component", "feature", "loading"},
}

Connect = Callable[[], Session]


class TableSink:
    """Connects for each step, since a connection left idle through a long fit may be cut."""

    def __init__(self, connect: Connect, table: str, partition: Partition, control: Control) -> None:
        self._connect, self._partition, self._control = connect, partition, control
        self.table = TableName.parse(table)

    def addresses(self) -> set[tuple[object, ...]]:
        with closing(self._connect()) as session:
            return {session.address(table) for table in [self.table, *map(self.table.with_suffix, SIDE_TABLES)]}

    def is_read_by(self, source: Source) -> bool:
        return isinstance(source, SqlSource) and bool(source.tables_read() & self.addresses())

    def check(self, replacement: Replacement) -> None:
        layout = replacement.layout
        with closing(self._connect()) as session:
            self._check(session, layout)

    @contextmanager
    def writer(self, replacement: Replacement) -> Iterator[_Writer]:
        with closing(Spool(_SPOOL_MEMORY)) as spool:
            yield _Writer(self, replacement, spool)

    def clear(self, replacement: Replacement) -> None:
        with closing(self._connect()) as session, session.transaction(self.table):
            if columns := self._check(session, None):
                if set(replacement.score_columns).isdisjoint(columns):
                    raise self._foreign(self.table, "it has no column of scores")
                TablePartition(session, self.table, columns, self._partition).delete()

    def replace(self, replacement: Replacement, batches: Iterator[pa.RecordBatch]) -> None:
        layout, model = replacement.layout, replacement.model
        assert layout
        assert model
        sides = {self.table.with_suffix(suffix): rows() for suffix, rows in replacement.side_tables.items()}
        with closing(self._connect()) as session, session.transaction(self.table):
            if not self._check(session, layout):
                session.create(self.table, layout.schema, list(self._partition))
            for table, rows in sides.items():
                if not session.columns(table):
                    session.create(table, rows.schema, [])
            partition = TablePartition(session, self.table, session.columns(self.table) or {}, self._partition)
            partition.delete()
            if not self._describes(session, model.number, *sides.values()):
                for table, rows in sides.items():
                    version = Where(f"{VERSION_COLUMN} = :version", {"version": model.number})
                    session.execute(f"DELETE FROM {session.quote(table)} WHERE {version.sql}", version.parameters)
                    session.insert(table, rows.schema, [rows], version)
            partition.insert(layout.schema, batches)
            recorded = not self._partition or session.partition_columns(self.table)
            self._control.check()
        if not recorded:
            self._record_partitioning()

    def _record_partitioning(self) -> None:
        """For a table that was made beforehand. Apart from the rows, since only its owner may be able to."""
        try:
            with closing(self._connect()) as session, session.transaction(self.table):
                if not session.partition_columns(self.table):
                    session.index(self.table, list(self._partition))
        except PCAError as error:
            log.warning(
                "Nothing stops a run without 'partition' from replacing all of table %s. Have its owner index %s, "
                "under a name that starts with %s. %s",
                *(self.table, listed(list(self._partition)), PARTITION_INDEX, self._control.scrub(str(error))),
            )

    def _describes(
        self, session: Session, number: int | None, variance: pa.RecordBatch, loadings: pa.RecordBatch
    ) -> bool:
        """Whether the side tables already hold this version. Refuses if they hold another model's, still in use."""
        version = {"version": number}

        def fetch(columns: str, table: TableName, rest: str = "", limit: int | None = None) -> list[tuple[float, ...]]:
            sql = f"SELECT {columns} FROM {session.quote(table)} WHERE {VERSION_COLUMN} = :version {rest}"
            return session.fetch(sql, version, limit)

        stored = fetch("explained_variance", self.table.with_suffix("variance"), "ORDER BY component")
        variances = np.array(stored, float).ravel()
        if len(stored) == len(variance) and np.allclose(variances, variance["explained_variance"], rtol=1e-5, atol=0):
            ((count, total),) = fetch("COUNT(*), SUM(loading * component)", self.table.with_suffix("loadings"))
            if count != len(loadings):
                return False
            if np.isclose(float(total), np.dot(loadings["loading"], loadings["component"]), 1e-4, 1e-4):
                return True
        if stored and fetch("1", self.table, limit=1):
            raise TargetError(
                f"Other partitions of table {self.table} come from version {number} of another model, so "
                f"{self.table.with_suffix('variance')} cannot describe both. Give each model its own table."
            )
        return False

    def _check(self, session: Session, layout: Layout | None) -> dict[str, Column] | None:
        """The table's columns, if it exists and can take this output."""
        self._check_limits(session, layout.schema.names if layout else list(self._partition))
        for suffix, expected in _SIDE_COLUMNS.items():
            side = self.table.with_suffix(suffix)
            if (found := session.columns(side)) and set(found) != expected:
                raise self._foreign(side, differences(list(found), sorted(expected)))
        if not (columns := session.columns(self.table)):
            return None
        if absent := [name for name in (VERSION_COLUMN, *self._partition) if name not in columns]:
            raise self._foreign(self.table, differences([], absent))
        if not set(partitioned_by := session.partition_columns(self.table)) <= set(self._partition):
            raise TargetError(
                f"Table {self.table} is partitioned by {listed(partitioned_by)}, so this run would erase other "
                "partitions. Give those columns in 'partition'."
            )
        partition = TablePartition(session, self.table, columns, self._partition)
        partition.check_spelling()
        if not layout or not layout.values:
            return columns
        if how := differences(list(columns), layout.schema.names):
            raise self._foreign(self.table, how)
        for value in layout.values:
            if not columns[value.name].holds_scores:
                raise self._foreign(self.table, f"its {value.name!r} is {columns[value.name].type}, not a float")
            if is_list(value.type) and self._partition:
                self._check_vector_width(session, partition.where, value)
        return columns

    def _check_vector_width(self, session: Session, where: Where, vector: pa.Field) -> None:
        sql = f"SELECT {session.as_text(vector.name)} FROM {session.quote(self.table)} WHERE NOT ({where.sql})"
        for (other,) in session.fetch(sql, where.parameters, limit=1):
            width = str(other).count(",") + 1
            if width != vector.type.list_size:
                raise self._foreign(self.table, f"its other partitions have width {width}, not {vector.type.list_size}")

    def _check_limits(self, session: Session, names: list[str]) -> None:
        if len(names) > session.max_columns:
            raise OptionError(
                f"The output has {len(names):,} columns, and this database takes {session.max_columns:,}. "
                "Set emit='vector' to write the scores as one column."
            )
        for name in [self.table.with_suffix("variance").name, *names]:
            if len(name.encode()) > session.max_name_bytes:
                raise OptionError(
                    f"The name {name!r} is over this database's {session.max_name_bytes} bytes. Shorten it."
                )

    def _foreign(self, table: TableName, how: str) -> TargetError:
        return TargetError(
            f"Table {table} does not have the shape of this run's output: {how}. It is left alone. Check 'keys', "
            "'partition' and 'n_components', or drop the table, or use another."
        )


@dataclass(frozen=True)
class _Writer:
    sink: TableSink
    replacement: Replacement
    spool: Spool
    kept: list[Callable[[], pa.RecordBatch]] = field(default_factory=list)

    def write(self, batch: pa.RecordBatch) -> None:
        self.kept.append(self.spool.keep_batch(batch))

    def publish(self) -> None:
        self.sink.replace(self.replacement, (fetch() for fetch in self.kept))

"""A partitioned table's record of its partitions, and of the model that wrote each."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from pca_ops.connectors.sql.driver import PrivilegeError
from pca_ops.connectors.sql.partition import PartitionRows
from pca_ops.connectors.sql.statement import EVERY_ROW, Among, Sql
from pca_ops.connectors.sql.table import Table
from pca_ops.data.arrays import repeated
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.errors import TargetError
from pca_ops.model.version import ModelStamp
from pca_ops.spec.partition import Partition, Spellings

RECORDS_SUFFIX = "pca_runs"  # No longer than "variance", so that it lowers no limit on a table's name.
_PARTITION = "partition_values"
RECORDS_SCHEMA = pa.schema(
    {
        _PARTITION: pa.string(),
        "model_family": pa.string(),
        "model_features": pa.string(),
        VERSION_COLUMN: pa.int64(),
        "model_identity": pa.string(),
    }
)
_DELETED_AT_ONCE = 500


@dataclass(frozen=True)
class _Record:
    key: str  # the partition, as it is stored
    partition: Partition
    model: ModelStamp


class Records:
    """A record binds only while the target holds rows of its partition and version, so a user may delete rows freely.

    A role need not be allowed to create, read or change the records: `is_hidden` and `write` tell.
    """

    def __init__(self, table: Table, target: Table) -> None:
        self.table, self._target = table, target
        self._records: list[_Record] = []
        self._spent: list[_Record] = []  # those found to describe no row, or only rows that the run replaces
        self._spellings: dict[str, Spellings] = {}
        self.is_hidden = False
        self._target_had_rows = target.has_rows()
        if table.columns and self._target_had_rows:
            self.is_hidden = True
            with self._if_allowed():
                self._records = [self._record(*row) for row in table.values(RECORDS_SCHEMA.names)]
                self.is_hidden = False

    def partition_columns(self) -> list[str]:
        """Every column by which a run has partitioned the target, as long as the target has it."""
        names = dict.fromkeys(name for record in self._records for name in record.partition)
        return [name for name in names if name in self._target.columns]

    def spellings(self, column: str) -> Spellings:
        """How runs have written this column's values. Their rows may be gone since."""
        if column not in self._spellings:
            texts = (record.partition.texts[column] for record in self._records if column in record.partition)
            self._spellings[column] = Spellings(column, texts)
        return self._spellings[column]

    def model_of(self, partition: Partition) -> ModelStamp | None:
        """The version that wrote this partition's rows."""
        own = (record for record in self._records if record.partition.label == partition.label)
        return next((record.model for record in own if self._has_rows(record, EVERY_ROW)), None)

    def models(self, among: Sql, number: int | None) -> list[ModelStamp]:
        """The versions that wrote some rows: one for each family and set of features, and each with this number."""
        found: dict[object, ModelStamp] = {}
        for record in self._records:
            model = record.model
            kind = (model.family, model.features, model.identity if model.number == number else None)
            if kind in found:
                continue
            if self._has_rows(record, among):
                found[kind] = model
            else:
                self._spent.append(record)
        return list(found.values())

    def create(self) -> None:
        """Create the table of records, if the role may."""
        with self._if_allowed():
            self.table.create(RECORDS_SCHEMA)

    def write(self, partitions: Sequence[Partition], model: ModelStamp) -> bool:
        """Record a run, and forget what no longer holds. Returns whether there is a record of the run now."""
        if not self.table.columns or self.is_hidden:
            return False
        with self._if_allowed():
            self._forget_spent({partition.label for partition in partitions if partition})
            for partition in filter(None, partitions):
                key = json.dumps(dict(partition), sort_keys=True, default=str)
                values = (key, model.family, model.features, model.number, model.identity)
                row = pa.RecordBatch.from_arrays([repeated(value, 1) for value in values], schema=RECORDS_SCHEMA)
                self.table.replace(self.table.matching({_PARTITION: key}), RECORDS_SCHEMA, [row])
            return True
        return False

    def _forget_spent(self, replaced: set[str]) -> None:
        if not self._target_had_rows or not replaced:
            self.table.delete(EVERY_ROW)
            return
        own = [record for record in self._records if record.partition.label in replaced]
        keys = list({record.key for record in [*self._spent, *own]})
        for start in range(0, len(keys), _DELETED_AT_ONCE):
            some = Among(keys[start : start + _DELETED_AT_ONCE])
            self.table.delete(Sql(self.table.dialect.quote(_PARTITION), some))

    def _has_rows(self, record: _Record, among: Sql) -> bool:
        if not record.partition.keys() <= self._target.columns.keys():
            return False
        try:
            rows = PartitionRows(self._target, record.partition)
        except TargetError:  # The column has since been given a type that cannot hold the value.
            return False
        version = self._target.matching({VERSION_COLUMN: record.model.number})
        return self._target.has_rows(Sql(rows.where, " AND ", version, " AND ", among))

    def _record(self, key: str, family: str, features: str, number: int, identity: str) -> _Record:
        try:
            values = {self.table.dialect.spelled(name): value for name, value in dict(json.loads(key)).items()}
            return _Record(key, Partition.parse(values), ModelStamp(family, features, int(number), identity))
        except (TypeError, ValueError):
            raise TargetError(f"Table {self.table} has a row that no run wrote, {key!r:.80}. Delete it.") from None

    @contextmanager
    def _if_allowed(self) -> Iterator[None]:
        with suppress(PrivilegeError), self.table.dialect.savepoint():
            yield

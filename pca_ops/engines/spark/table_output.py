"""A catalog table as Spark's target: rows wait in a table of their own, then overwrite the partition's."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import BinaryType, LongType, StructField, StructType

from pca_ops.connectors.lease import Lease, leased
from pca_ops.connectors.source import Source
from pca_ops.connectors.target import Replacement, Writer
from pca_ops.control import log
from pca_ops.data.keys import cast_exactly
from pca_ops.data.output import VERSION_COLUMN, Findings, Scorer
from pca_ops.engines.base import Staged
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.catalog import Table, arrow_type, identifier, spark_type
from pca_ops.engines.spark.leftovers import is_abandoned, staging_name
from pca_ops.engines.spark.rows import SparkRows
from pca_ops.engines.spark.table_check import check_table
from pca_ops.engines.spark.table_lock import TableClaims
from pca_ops.engines.spark.table_models import recording
from pca_ops.engines.spark.table_partition import TablePartition
from pca_ops.engines.spark.tasks import INDEX, REPORT, Task, with_no_report
from pca_ops.errors import OptionError, StorageError
from pca_ops.linalg.rows import merge_optional
from pca_ops.spec.partition import Partition

_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"
_setting_in_use = threading.Lock()  # Runs on several threads may share one session.


class TableOutput:
    """Spark empties a plain table before it overwrites it, but replaces a partition only once the new one is written.

    So without option 'partition', the table is partitioned by model version.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._cluster = table, table.cluster

    def is_read_by(self, source: Source) -> bool:
        return False  # The engine has compared their names and files.

    def check(self, replacement: Replacement) -> None:
        check_table(self._table, replacement)

    def writer(self, replacement: Replacement) -> AbstractContextManager[Writer]:
        raise OptionError(f"Only Spark's executors write to {self._table}. Set option 'engine' to Spark.")

    def clear(self, replacement: Replacement) -> None:
        if self._table.exists():
            with self._locked() as lease:
                self.check(replacement)
                self._empty(replacement.partition, lease)

    @contextmanager
    def stage(self, rows: SparkRows, scorer: Scorer, replacement: Replacement) -> Iterator[Staged]:
        # Numbered, since Spark would take a dot in a column's name for a struct's field.
        fields = [StructField(f"c{index}", spark_type(field)) for index, field in enumerate(scorer.schema)]
        schema = StructType([*fields, StructField(INDEX, LongType()), StructField(REPORT, BinaryType())])
        output = [pa.field(field.name, arrow_type(field.dataType)) for field in fields]
        inputs = rows.begin("Transforming")
        task = Task(inputs.reader, rows.selection, rows.budget, partial(_score, scorer, output), output)
        name = self._table.parts[-1].lower()
        for other in self._table.siblings("pca_staged_"):
            if is_abandoned(other.parts[-1], name):
                _discard(other)
        staging = self._table.sibling(staging_name(name))
        try:
            with self._cluster.running():
                writer = self._cluster.map(inputs.frame, task, schema).write
                writer.option("parquet.enable.dictionary", False).saveAsTable(staging.sql)  # Scores never repeat.
                staged = self._cluster.session.table(staging.sql)
            reports = staged.where(f"{INDEX} IS NOT NULL").selectExpr(INDEX, REPORT)
            findings = rows.finish(self._cluster.gather(reports, inputs.tasks, Findings.merge))
            scores = staged.where(f"{INDEX} IS NULL").drop(INDEX, REPORT).toDF(*scorer.schema.names)
            count = rows.tally.read - rows.tally.dropped - (findings.dropped if findings else 0)
            yield Staged(findings, partial(self._publish, scores, count, replacement))
        finally:
            _discard(staging)

    def _publish(self, scores: DataFrame, count: int, replacement: Replacement) -> None:
        model, partition = replacement.model, replacement.partition
        assert model, "rows come from a stored version"
        with self._locked() as lease:
            if not self._table.exists():
                with self._cluster.running():
                    empty = scores.limit(0).write.partitionBy(*(partition or [VERSION_COLUMN]))
                    empty.mode("ignore").saveAsTable(self._table.sql)
            self.check(replacement)
            own = self._in_table(partition)
            earlier = []
            if not partition and self._table.partition_columns():
                earlier = self._cluster.sql(f"SELECT DISTINCT {VERSION_COLUMN} FROM {self._table.sql}")
            with recording(self._table, model), self._overwriting("dynamic", lease):
                scores.selectExpr(*own.columns()).write.insertInto(self._table.sql, overwrite=True)
            for (number,) in earlier:
                if number != model.number:
                    self._empty(Partition({VERSION_COLUMN: number}), lease)
            # A Spark Connect server may carry on with the overwrite of a run that was killed.
            if (stored := own.count()) != count:
                raise StorageError(
                    f"This run wrote {count:,} rows to {self._table}, which now has {stored:,} in their place. "
                    "Something else wrote there meanwhile. Run it again."
                )

    def _empty(self, partition: Partition, lease: Lease) -> None:
        """By overwriting with no rows, which every table format can do."""
        own = self._in_table(partition)
        values = [f"{identifier(name)} = {value}" for name, value in own.literals().items()]
        where = f"PARTITION ({', '.join(values)})" if values else ""
        nulls = ", ".join("NULL" for name in own.types if name not in partition)
        with self._overwriting("static", lease):
            self._cluster.session.sql(f"INSERT OVERWRITE {self._table.sql} {where} SELECT {nulls} LIMIT 0").collect()

    def _in_table(self, partition: Partition) -> TablePartition:
        return TablePartition(self._table, partition, dict(self._table.read().dtypes))

    def _locked(self) -> AbstractContextManager[Lease]:
        return leased(TableClaims(self._table), self._table, self._cluster.control)

    @contextmanager
    def _overwriting(self, mode: str, lease: Lease) -> Iterator[None]:
        settings = self._cluster.session.conf
        with _setting_in_use:
            lease.check()
            before = str(settings.get(_OVERWRITE_MODE))
            settings.set(_OVERWRITE_MODE, mode)
            try:
                with self._cluster.running():
                    yield
            finally:
                settings.set(_OVERWRITE_MODE, before)
        lease.check()  # Had it been lost during the overwrite, only a retry would put that right.


def _discard(staging: Table) -> None:
    try:
        staging.drop()
    except Exception as error:
        log.warning("Cannot drop the staged rows in %s (%s).", staging, type(error).__name__)


def _score(scorer: Scorer, output: list[pa.Field], rows: LocalRows) -> Generator[pa.RecordBatch, None, Findings | None]:
    findings = None
    named = [field.with_name(name) for field, name in zip(output, scorer.schema.names, strict=True)]
    with closing(rows.scored(scorer)) as results:
        for batch, found in results:
            yield with_no_report(list(map(cast_exactly, batch.columns, named)), output)
            findings = merge_optional(Findings.merge, findings, found)
    return findings

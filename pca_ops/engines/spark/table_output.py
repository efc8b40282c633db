"""A catalog table as Spark's target: rows wait in a table of their own, then overwrite the partition's."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import BinaryType, LongType, StructField, StructType

from pca_ops.connectors.source import Source
from pca_ops.connectors.target import Replacement, Writer
from pca_ops.control import log
from pca_ops.data.arrays import is_list
from pca_ops.data.keys import cast_exactly
from pca_ops.data.output import VERSION_COLUMN, Scorer, differences
from pca_ops.engines.base import Staged
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.catalog import Table, arrow_type, identifier, spark_type
from pca_ops.engines.spark.leftovers import is_abandoned, staging_name
from pca_ops.engines.spark.rows import SparkRows
from pca_ops.engines.spark.table_partition import TablePartition
from pca_ops.engines.spark.tasks import INDEX, REPORT, Task, with_no_report
from pca_ops.errors import OptionError, TargetError, listed
from pca_ops.fitting.monitor import Outliers
from pca_ops.linalg.rows import merge_optional
from pca_ops.spec.partition import Partition

_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"
_WRITE_BEFORE_DELETING = ("delta", "iceberg", "hive")
_setting_in_use = threading.Lock()  # Runs on several threads may share one session.


class TableOutput:
    """Spark empties a plain table before it overwrites it, but replaces a partition only once the new one is written.

    So without option 'partition', the table is partitioned by model version.
    """

    def __init__(self, table: Table, partition: Partition) -> None:
        self._table, self._cluster, self._partition = table, table.cluster, partition
        self._partitioned_by = list(partition) or [VERSION_COLUMN]

    def is_read_by(self, source: Source) -> bool:
        return False

    def check(self, replacement: Replacement) -> None:
        layout = replacement.layout
        fields = [field for field in layout.schema if field.type != pa.null()] if layout else []
        if layout:
            _refuse_equal_names(layout.schema.names)
        ours = {field.name: spark_type(field).simpleString() for field in fields}
        if not self._table.exists():
            self._check_can_be_created()
            return
        theirs = dict(self._table.read().dtypes)
        if absent := [name for name in (VERSION_COLUMN, *self._partition) if name not in theirs]:
            raise self._foreign(differences([], absent))
        self._check_overwrite_is_safe()
        partition = TablePartition(self._table, self._partition, theirs)
        partition.check()
        if not layout or not layout.values:
            return
        if how := differences(list(theirs), layout.schema.names):
            raise self._foreign(how)
        for name, kind in ours.items():
            if name not in self._partition and theirs[name] != kind:
                raise self._foreign(f"its {name!r} is {theirs[name]}, and this run's is {kind}")
        if self._partition and is_list(layout.values[0].type):
            self._check_vector_width(layout.values[0], partition.condition())

    def writer(self, replacement: Replacement) -> AbstractContextManager[Writer]:
        raise OptionError(f"Only Spark's executors write to {self._table}. Set option 'engine' to Spark.")

    def clear(self, replacement: Replacement) -> None:
        self.check(replacement)
        if self._table.exists():
            if set(replacement.score_columns).isdisjoint(self._table.read().columns):
                raise self._foreign("it has no column of scores")
            self._empty(self._partition)

    @contextmanager
    def stage(self, rows: SparkRows, scorer: Scorer, replacement: Replacement) -> Iterator[Staged]:
        # Numbered, since Spark would take a dot in a column's name for a struct's field.
        fields = [StructField(f"c{index}", spark_type(field)) for index, field in enumerate(scorer.schema)]
        schema = StructType([*fields, StructField(INDEX, LongType()), StructField(REPORT, BinaryType())])
        output = [pa.field(field.name, arrow_type(field.dataType)) for field in fields]
        feed = rows.begin("Transforming")
        task = Task(feed.reader, rows.selection, rows.budget, partial(_score, scorer, output), output)
        self._drop_abandoned()
        staging = self._table.sibling(staging_name(self._table.parts[-1].lower()))
        try:
            with self._cluster.running():
                writer = self._cluster.map(feed.frame, task, schema).write
                writer.option("parquet.enable.dictionary", False).saveAsTable(staging.sql)  # Scores never repeat.
                staged = self._cluster.session.table(staging.sql)
            reports = staged.where(f"{INDEX} IS NOT NULL").selectExpr(INDEX, REPORT)
            outliers = rows.finish(self._cluster.gather(reports, feed.tasks, Outliers.merge))
            scores = staged.where(f"{INDEX} IS NULL").drop(INDEX, REPORT).toDF(*scorer.schema.names)
            yield Staged(outliers, partial(self._publish, scores, scorer))
        finally:
            self._drop(staging)

    def _publish(self, scores: DataFrame, scorer: Scorer) -> None:
        if not self._table.exists():
            with self._cluster.running():
                empty = scores.limit(0).write.partitionBy(*self._partitioned_by)
                empty.mode("ignore").saveAsTable(self._table.sql)
        self.check(Replacement(self._partition, scorer.layout))
        types = dict(self._table.read().dtypes)
        literals = TablePartition(self._table, self._partition, types).literals()
        columns = [
            f"CAST({literals[name]} AS {types[name]})" if name in literals else identifier(name) for name in types
        ]
        versions = f"SELECT DISTINCT {VERSION_COLUMN} FROM {self._table.sql}"
        by_version = not self._partition and self._table.partition_columns()
        earlier = self._cluster.sql(versions) if by_version else []
        with self._overwriting("dynamic"):
            scores.selectExpr(*columns).write.insertInto(self._table.sql, overwrite=True)
        for (version,) in earlier:
            if version != scorer.version.number:
                self._empty(Partition({VERSION_COLUMN: version}))

    def _empty(self, partition: Partition) -> None:
        """By overwriting with no rows, which every table format can do."""
        types = dict(self._table.read().dtypes)
        literals = TablePartition(self._table, partition, types).literals()
        values = [f"{identifier(name)} = {value}" for name, value in literals.items()]
        where = f"PARTITION ({', '.join(values)})" if values else ""
        nulls = ", ".join("NULL" for name in types if name not in partition)
        with self._overwriting("static"):
            self._cluster.session.sql(f"INSERT OVERWRITE {self._table.sql} {where} SELECT {nulls} LIMIT 0").collect()

    @contextmanager
    def _overwriting(self, mode: str) -> Iterator[None]:
        settings = self._cluster.session.conf
        with _setting_in_use:
            before = str(settings.get(_OVERWRITE_MODE))
            settings.set(_OVERWRITE_MODE, mode)
            try:
                with self._cluster.running():
                    yield
            finally:
                settings.set(_OVERWRITE_MODE, before)

    def _check_can_be_created(self) -> None:
        schema, parts = self._table.schema_sql, self._table.parts
        with self._cluster.running():
            if schema and not self._cluster.session.catalog.databaseExists(schema):
                raise TargetError(f"The schema {schema} of the target {self._table} does not exist. Create it.")
            catalog = parts[0] if len(parts) > 2 else self._cluster.session.catalog.currentCatalog()
        if catalog == "spark_catalog" and not re.fullmatch(r"\w+", parts[-1], re.ASCII):
            raise OptionError(f"Spark cannot create the {self._table}. Name it with letters, digits and _ alone.")

    def _check_overwrite_is_safe(self) -> None:
        details = self._table.details()
        if "Provider" not in details:
            raise self._foreign("it is a view")
        if "partitionoverwritemode=static" in details.get("Storage Properties", "").lower():
            raise self._foreign("its option partitionOverwriteMode=static would erase it before each write")
        found = self._table.partition_columns()
        whole = not found and not self._partition and details["Provider"].lower() in _WRITE_BEFORE_DELETING
        if set(found) != set(self._partitioned_by) and not whole:
            raise TargetError(
                f"The target {self._table} is partitioned by {listed(found)}, and Spark overwrites it safely only "
                f"if it is by {listed(self._partitioned_by)}. Check 'partition', or let the run create the table."
            )

    def _check_vector_width(self, vector: pa.Field, own: str) -> None:
        query = f"SELECT size({identifier(vector.name)}) FROM {self._table.sql} WHERE NOT ({own}) LIMIT 1"
        for (width,) in self._cluster.sql(query):
            if width != vector.type.list_size:
                raise self._foreign(f"its other partitions have width {width}, not {vector.type.list_size}")

    def _drop_abandoned(self) -> None:
        schema = self._table.schema_sql
        for row in self._cluster.sql(f"SHOW TABLES {schema and f'IN {schema}'} LIKE 'pca_staged_*'"):
            if is_abandoned(row.tableName, self._table.parts[-1].lower()):
                self._drop(self._table.sibling(row.tableName))

    def _drop(self, staging: Table) -> None:
        """Outside `running`, since it must also follow a stop."""
        try:
            self._cluster.session.sql(f"DROP TABLE IF EXISTS {staging.sql} PURGE").collect()
        except Exception as error:
            log.warning("Cannot drop the staged rows in %s (%s).", staging, type(error).__name__)

    def _foreign(self, how: str) -> TargetError:
        return TargetError(
            f"The target {self._table} does not have the shape of this run's output: {how}. It is left alone. Check "
            "'keys', 'partition' and 'n_components', and the case of its names, or drop the table, or use another."
        )


def _refuse_equal_names(names: list[str]) -> None:
    counts = Counter(name.lower() for name in names)
    if alike := [name for name in names if counts[name.lower()] > 1]:
        raise OptionError(f"A Spark table cannot hold {listed(alike)}, which differ only in case. Rename the source's.")


def _score(scorer: Scorer, output: list[pa.Field], rows: LocalRows) -> Generator[pa.RecordBatch, None, Outliers | None]:
    outliers = None
    named = [field.with_name(name) for field, name in zip(output, scorer.schema.names, strict=True)]
    with closing(rows.scored(scorer)) as results:
        for batch, found in results:
            yield with_no_report(list(map(cast_exactly, batch.columns, named)), output)
            outliers = merge_optional(Outliers.merge, outliers, found)
    return outliers

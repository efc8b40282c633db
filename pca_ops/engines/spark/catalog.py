"""Tables in Spark's catalog: their names, their types and what the catalog says of them."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import ArrayType, DataType

from pca_ops.connectors.sql.text import name_parts
from pca_ops.data.arrays import is_list, plain_type
from pca_ops.engines.spark.cluster import Cluster, readable
from pca_ops.errors import OptionError

_MOST_DIGITS = 38
_UNSIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}


@dataclass(frozen=True)
class Table:
    """A name in Spark's catalog."""

    cluster: Cluster
    parts: tuple[str, ...]

    @classmethod
    def named(cls, cluster: Cluster, text: str) -> Self:
        """The table that a user's name stands for, whether or not it exists."""
        parts = name_parts(text)
        if not parts or not all(parts):
            raise OptionError(f"Cannot read the table name {text!r}. Write name, schema.name or catalog.schema.name.")
        return cls(cluster, tuple(parts))

    def __str__(self) -> str:
        return f"table {'.'.join(self.parts)}"

    @property
    def sql(self) -> str:
        return ".".join(map(identifier, self.parts))

    @property
    def schema_sql(self) -> str:
        """Empty for the session's current schema."""
        return ".".join(map(identifier, self.parts[:-1]))

    def sibling(self, name: str) -> Self:
        return replace(self, parts=(*self.parts[:-1], name))

    def siblings(self, prefix: str) -> list[Self]:
        """The tables of its schema whose names start with a prefix of letters, digits and _."""
        where = f"IN {self.schema_sql}" if self.schema_sql else ""
        return [self.sibling(row.tableName) for row in self.cluster.sql(f"SHOW TABLES {where} LIKE '{prefix}*'")]

    def drop(self) -> None:
        """Remove it with its files. This works also once the run has been stopped."""
        try:
            self.cluster.session.sql(f"DROP TABLE IF EXISTS {self.sql} PURGE").collect()
        except PySparkException as error:
            raise readable(error) from None

    def properties(self) -> dict[str, str]:
        return {row.key: row.value for row in self.cluster.sql(f"SHOW TBLPROPERTIES {self.sql}")}

    def exists(self) -> bool:
        with self.cluster.running():
            return self.cluster.session.catalog.tableExists(self.sql)

    def read(self) -> DataFrame:
        self.cluster.sql(f"REFRESH TABLE {self.sql}")  # A session remembers the files that a table had.
        with self.cluster.running():
            return self.cluster.session.table(self.sql)

    def details(self) -> dict[str, str]:
        """The catalog's entries, such as Provider and Location."""
        rows = [(row[0], row[1]) for row in self.cluster.sql(f"DESCRIBE TABLE EXTENDED {self.sql}")]
        names = [name for name, _ in rows]
        heading = "# Detailed Table Information"
        return dict(rows[names.index(heading) + 1 :]) if heading in names else {}

    def partition_columns(self) -> list[str]:
        with self.cluster.running():
            return [column.name for column in self.cluster.session.catalog.listColumns(self.sql) if column.isPartition]


def identifier(name: str) -> str:
    if "${" in name:
        raise OptionError(f"Spark would take part of the name {name!r} for a variable. Rename it.")
    return f"`{name.replace('`', '``')}`"


def literal(text: str) -> str:
    """Escapes $ too, since Spark expands ${...} even inside quotes."""
    return "'" + re.sub(r"['\\$]", lambda found: f"\\u{ord(found[0]):04x}", text) + "'"


def arrow_type(kind: DataType) -> pa.DataType:
    """A type that Arrow lacks is opaque, so that a column which the job does not use is no obstacle."""
    try:
        return to_arrow_type(kind, timezone="UTC")
    except PySparkException:
        return pa.binary()


def spark_type(field: pa.Field) -> DataType:
    kind = plain_type(field.type)
    if is_list(kind):
        return ArrayType(spark_type(field.with_type(kind.value_type)))
    if not pa.types.is_time(kind) and getattr(kind, "precision", 0) <= _MOST_DIGITS:
        with suppress(PySparkException):
            return from_arrow_type(_UNSIGNED.get(kind, kind), prefer_timestamp_ntz=True)
    raise OptionError(
        f"Column {field.name!r} is {field.type}, which a Spark table cannot hold. Convert it, or write Parquet."
    )

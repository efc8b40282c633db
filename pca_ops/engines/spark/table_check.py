"""Describes a catalog table to the rule for all targets, and refuses one that Spark cannot overwrite safely."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from pca_ops.connectors.target import HeldColumn, Replacement, TargetState, check_replacement, wrong_shape
from pca_ops.data.arrays import is_list
from pca_ops.data.output import VERSION_COLUMN, Layout
from pca_ops.engines.spark.catalog import Table, identifier, spark_type
from pca_ops.engines.spark.table_models import recorded_models
from pca_ops.engines.spark.table_partition import TablePartition
from pca_ops.errors import OptionError, TargetError, listed

_WRITE_BEFORE_DELETING = ("delta", "iceberg", "hive")


def check_table(table: Table, replacement: Replacement) -> None:
    """Raise unless the run can create the table, or replace its partition there."""
    if replacement.layout:
        _check_columns_fit_a_table(replacement.layout)
    if not table.exists():
        _check_can_be_created(table)
        return
    details = table.details()
    if "Provider" not in details:
        raise wrong_shape(table, "it is a view")
    types, partition_columns = dict(table.read().dtypes), table.partition_columns()
    ours = list(replacement.partition)
    theirs = [name for name in partition_columns if name != VERSION_COLUMN]
    state = TargetState(
        str(table),
        {name: _column(kind) for name, kind in types.items()},
        has_fixed_columns=True,
        partitioned_by=ours if set(theirs) == set(ours) else theirs,  # Their order makes no difference.
        needs_same_partitioning=True,
        has_other_partitions=False,
    )
    check_replacement(state, replacement)
    _check_overwrite_is_safe(table, details, partition_columns, ours)
    if ours:
        _check_other_partitions(state, TablePartition(table, replacement.partition, types), replacement)


def _check_other_partitions(state: TargetState, partition: TablePartition, replacement: Replacement) -> None:
    """Reads all rows' versions only if the table's record alone would refuse the run."""
    table, own = partition.table, partition.condition()
    recorded = recorded_models(table)
    state = replace(
        state,
        has_other_partitions=True,
        spellings=partition.spellings_held(),
        vector_width=_vector_width(table, replacement.layout, own),
        other_models=list(recorded.values()),
        has_format_1_rows=not recorded,
    )
    try:
        check_replacement(state, replacement)
    except TargetError:
        held = table.cluster.sql(f"SELECT DISTINCT {VERSION_COLUMN}, ({own}) FROM {table.sql}")
        others = [number for number, is_own in held if not is_own]
        state = replace(
            state,
            has_other_partitions=bool(others),
            other_models=[recorded[number] for number in others if number in recorded],
            own_model=next((recorded.get(number) for number, is_own in held if is_own), None),
            has_format_1_rows=any(number not in recorded for number in others),
        )
        check_replacement(state, replacement)


def _column(kind: str) -> HeldColumn:
    return HeldColumn(kind, lambda field: field.type == pa.null() or spark_type(field).simpleString() == kind)


def _vector_width(table: Table, layout: Layout | None, own: str) -> int | None:
    if not layout or not layout.values or not is_list(layout.values[0].type):
        return None
    query = f"SELECT size({identifier(layout.values[0].name)}) FROM {table.sql} WHERE NOT ({own}) LIMIT 1"
    return next((width for (width,) in table.cluster.sql(query)), None)


def _check_columns_fit_a_table(layout: Layout) -> None:
    counts = Counter(name.lower() for name in layout.schema.names)
    if alike := [name for name in layout.schema.names if counts[name.lower()] > 1]:
        raise OptionError(f"A Spark table cannot hold {listed(alike)}, which differ only in case. Rename the source's.")
    for field in layout.schema:
        if field.type != pa.null():
            spark_type(field)


def _check_can_be_created(table: Table) -> None:
    schema, catalog = table.schema_sql, table.cluster.session.catalog
    with table.cluster.running():
        if schema and not catalog.databaseExists(schema):
            raise TargetError(f"The schema {schema} of the target {table} does not exist. Create it.")
        catalog_name = table.parts[0] if len(table.parts) > 2 else catalog.currentCatalog()
    if catalog_name == "spark_catalog" and not re.fullmatch(r"\w+", table.parts[-1], re.ASCII):
        raise OptionError(f"Spark cannot create the {table}. Name it with letters, digits and _ alone.")


def _check_overwrite_is_safe(table: Table, details: dict[str, str], found: list[str], partition: list[str]) -> None:
    if "partitionoverwritemode=static" in details.get("Storage Properties", "").lower():
        raise wrong_shape(table, "its option partitionOverwriteMode=static would erase it before each write")
    if not found and details["Provider"].lower() in _WRITE_BEFORE_DELETING:
        return
    needed = partition or [VERSION_COLUMN]
    if set(found) != set(needed):
        raise TargetError(
            f"The target {table} is partitioned by {listed(found)}, and Spark overwrites it safely only "
            f"if it is by {listed(needed)}. Check 'partition', or let the run create the table."
        )

"""What a Delta or Iceberg target holds, and whether a run may replace some of it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import partial

import pyarrow as pa

from pca_ops.connectors.lake.files import model_of
from pca_ops.connectors.lake.snapshot import DataFile, PartitionValues, Shape, Snapshot
from pca_ops.connectors.lake.source import SnapshotSource
from pca_ops.connectors.lake.table import LakeTable
from pca_ops.connectors.lake.types import storable, unannotated
from pca_ops.connectors.target import HeldColumn, Replacement, TargetState, check_replacement
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.keys import holds
from pca_ops.errors import OptionError, TargetError
from pca_ops.model.version import ModelStamp
from pca_ops.spec.filters import Filter
from pca_ops.spec.partition import Partition, check_spellings

MODEL_PROPERTY = "pca_ops.model"  # It speaks for the files that have lost their names to a compaction.


@dataclass(frozen=True)
class Survey:
    """A table at one moment, with a run's partitions in view."""

    head: Snapshot | None
    own: list[DataFile]  # the files that the run replaces

    @classmethod
    def checked(
        cls,
        table: LakeTable,
        head: Snapshot | None,
        replacements: Sequence[Replacement],
        budget: Budget,
        control: Control,
    ) -> Survey:
        """Raises TargetError unless the run may replace these partitions, which have one layout and one model."""
        if not head:
            return cls(None, [])
        first, shape = replacements[0], head.shape
        state = _empty_state(shape, first.partition, table)
        check_replacement(state, first)  # Only then do the run's values have types.

        replaced = {_identity(partition_values(each.partition, shape, table), shape) for each in replacements}
        own: list[DataFile] = []
        others: list[DataFile] = []
        for file in head.files:
            (own if _identity(file.partition, shape) in replaced else others).append(file)
        spellings = _spellings(head)
        recorded = recorded_model(head)
        state = replace(
            state,
            has_other_partitions=bool(others),
            spellings=spellings,
            other_models={model for file in others if (model := model_of(file.path) or recorded)},
            own_model=(model_of(own[0].path) or recorded) if own else None,
        )
        if others and first.layout and first.layout.values and pa.types.is_fixed_size_list(first.layout.values[0].type):
            sources = (SnapshotSource(table, replace(head, files=[file]), budget, control) for file in others)
            state = replace(state, vector_width=_list_length(sources, first.layout.values[0].name))
        check_replacement(state, first)
        for column, held in spellings.items():
            check_spellings([each.partition for each in replacements], column, held, table)
        return cls(head, own)


def partition_values(partition: Partition, shape: Shape, table: object) -> PartitionValues:
    """A run's partition in the types of the table's columns."""
    if not partition:
        return {}
    from pca_ops.data.filtering import typed_values  # Arrow's kernels take long to load.

    values = {}
    for column, text in partition.texts.items():
        kind = shape.schema.field(column).type
        try:
            values[column] = typed_values(Filter(column, "==", (text,)), kind)[0]
        except OptionError:
            raise TargetError(
                f"The partition column {column!r} of {table} is {kind}, which cannot hold {text!r}."
            ) from None
    return values


def recorded_model(head: Snapshot) -> ModelStamp | None:
    """A version of the model that last wrote to the table."""
    if MODEL_PROPERTY not in head.properties:
        return None
    try:
        recorded = json.loads(head.properties[MODEL_PROPERTY])
        return ModelStamp(**{field.name: recorded[field.name] for field in fields(ModelStamp)})
    except (ValueError, KeyError, TypeError):
        raise TargetError(f"No run wrote the property {MODEL_PROPERTY!r} of {head.folder}. Remove it.") from None


def _empty_state(shape: Shape, partition: Partition, table: LakeTable) -> TargetState:
    partitioned_by = shape.partition_by
    if set(partitioned_by) == set(partition):  # A table's log, unlike nested folders, knows no order among them.
        partitioned_by = list(partition)
    return TargetState(
        str(table).removeprefix("the "),
        {field.name: HeldColumn(str(unannotated(field.type)), partial(_takes, field)) for field in shape.schema},
        has_fixed_columns=True,
        partitioned_by=partitioned_by,
        needs_same_partitioning=True,
        has_other_partitions=False,
    )


def _takes(column: pa.Field, ours: pa.Field) -> bool:
    return ours.type == pa.null() or holds(storable(column.type), storable(ours.type))


def _identity(partition: PartitionValues, shape: Shape) -> tuple[object, ...]:
    return tuple(partition[column].as_py() for column in shape.partition_by)


def _spellings(head: Snapshot) -> dict[str, set[str]]:
    """In any other type, a value has one spelling."""
    texts = [column for column in head.shape.partition_by if head.shape.schema.field(column).type == pa.string()]
    return {column: {str(file.partition[column].as_py()) for file in head.files} for column in texts}


def _list_length(sources: Iterable[SnapshotSource], column: str) -> int | None:
    """Neither format has lists of a fixed length, so only a row tells."""
    for source in sources:
        with closing(source.peek(column)) as batches:
            lists = (value for batch in batches for value in batch[column] if value.is_valid)
            if (length := next(map(len, lists), None)) is not None:
                return length
    return None

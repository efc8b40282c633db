"""What every target offers, and the one rule for whether a run may replace its rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import pyarrow as pa

from pca_ops.connectors.source import Source
from pca_ops.data.output import SCORE_COLUMNS, VERSION_COLUMN, Layout, differences
from pca_ops.errors import TargetError, listed
from pca_ops.model.version import ModelStamp
from pca_ops.spec.partition import Partition


@dataclass(frozen=True)
class Replacement:
    """What a run is about to write in place of a partition's rows, as far as that is known yet."""

    partition: Partition
    layout: Layout | None = None
    model: ModelStamp | None = None
    may_change_features: bool = False  # The run itself fitted the version, or asked for it by number.
    score_columns: Collection[str] = SCORE_COLUMNS  # A target with none of these is not this stage's.
    side_tables: Mapping[str, Callable[[], pa.Table]] = field(default_factory=dict)  # variance and loadings
    format_1_stamp: Callable[[], ModelStamp | None] = lambda: None  # that of the store's last version in that format


class Writer(Protocol):
    """Takes a run's rows. Leaving its context without `publish` changes nothing."""

    def write(self, batch: pa.RecordBatch) -> None: ...

    def publish(self) -> None:
        """Check the target again under its lock, and replace the partition's rows."""


class Target(Protocol):
    """Where a run's rows go."""

    def is_read_by(self, source: Source) -> bool:
        """Whether the source's rows depend on this target's, other than by their paths."""

    def check(self, replacement: Replacement) -> None:
        """Describe the target to `check_replacement`, and refuse what its storage cannot do safely."""

    def writer(self, replacement: Replacement) -> AbstractContextManager[Writer]: ...

    def clear(self, replacement: Replacement) -> None:
        """Remove the partition's rows, or all rows without a partition."""


@dataclass(frozen=True)
class Part:
    """One of a run's many partitions. Its replacement and its rows are those of a run that wrote only this one."""

    replacement: Replacement
    batches: Callable[[], Iterator[pa.RecordBatch]]  # The rows wait in a spool, and can be read again.


@runtime_checkable
class TakesManyPartitions(Protocol):
    """A target for `partition=["ds"]`. Any other is refused before a row is read."""

    def replace_partitions(self, parts: Sequence[Part]) -> None:
        """Replace these partitions and no others, in one commit where the storage has commits.

        There is at least one, and all have one schema and one model. Under the target's lock, check the first as a
        run of its own, and the others for their spelling. Write one at a time, so that memory stays bounded.
        """


@dataclass(frozen=True)
class HeldColumn:
    """A column that a target has."""

    type: str  # as its storage names it
    takes: Callable[[pa.Field], bool]  # whether values of this field can go in; exact keys are checked as they do
    is_filled: bool = False  # The storage gives it a value where a run does not.


@dataclass(frozen=True)
class TargetState:
    """What an existing target says of itself, with one run's partition in view."""

    name: str  # for messages, such as "table scores"
    columns: Mapping[str, HeldColumn]  # with the partition's
    has_fixed_columns: bool  # A table's outlast its rows. Those of files bind only while other partitions remain.
    partitioned_by: list[str] | None  # None where nothing tells; empty where it is known not to be partitioned
    needs_same_partitioning: bool  # In a table a run may add a column to `partition`. Folders must nest alike.
    has_other_partitions: bool
    spellings: Mapping[str, Collection[str]] = field(default_factory=dict)  # texts in each partition column
    digits_are_numbers: bool = False  # Its readers take 01 and 1 for one value.
    vector_width: int | None = None  # of the other partitions' list of scores, where the type does not tell
    other_models: Collection[ModelStamp] = ()  # those that wrote the other partitions, where that is recorded
    own_model: ModelStamp | None = None  # the one that wrote the run's partition
    has_format_1_rows: bool = False  # Another partition is known to be from before models were recorded.


def check_replacement(target: TargetState, replacement: Replacement) -> None:
    """Raise TargetError unless the run can replace its partition without losing, doubling or mixing rows."""
    _check_is_ours(target, replacement)
    _check_partitioning(target, replacement.partition)
    shape_binds = target.has_fixed_columns or target.has_other_partitions
    if shape_binds and replacement.layout and replacement.layout.values:
        _check_shape(target, replacement.layout)
    if replacement.model and target.has_other_partitions:
        _check_model(target, replacement.model, replacement)


def wrong_shape(name: object, how: str) -> TargetError:
    """The error for a target whose columns are not this run's."""
    return TargetError(
        f"The target {name} does not have the shape of this run's output: {how}. It is left alone. Use the same "
        "'keys', 'partition' and 'n_components' as for its other rows, or remove it, or use another target."
    )


def _check_is_ours(target: TargetState, replacement: Replacement) -> None:
    if VERSION_COLUMN not in target.columns:
        raise wrong_shape(target.name, differences([], [VERSION_COLUMN]))
    if not replacement.layout and target.columns.keys().isdisjoint(replacement.score_columns):
        raise wrong_shape(target.name, "it has no column of scores")


def _check_partitioning(target: TargetState, partition: Partition) -> None:
    theirs, ours = target.partitioned_by, list(partition)
    if theirs is not None:
        agrees = theirs == ours if target.needs_same_partitioning else set(theirs) <= set(ours)
        if not agrees:
            raise TargetError(
                f"The target {target.name} is partitioned by {listed(theirs)}, and this run by {listed(ours)}, so it "
                "would erase other partitions or mix with them. Give the same columns in 'partition', or use "
                "another target."
            )
    if absent := [column for column in partition if column not in target.columns]:
        raise wrong_shape(target.name, differences([], absent))
    for column in partition:
        held = target.spellings.get(column, ())
        partition.refuse_other_spellings(column, held, target.name, target.digits_are_numbers)


def _check_shape(target: TargetState, layout: Layout) -> None:
    written = layout.schema.names
    needed = [name for name, column in target.columns.items() if name in written or not column.is_filled]
    if how := differences(needed, written):
        raise wrong_shape(target.name, how)
    for ours in layout.schema:
        theirs = target.columns[ours.name]
        if ours.name not in layout.partition and not theirs.takes(ours):
            raise wrong_shape(target.name, f"its {ours.name!r} is {theirs.type}, and this run's is {ours.type}")
    width = getattr(layout.values[0].type, "list_size", None)
    if width and target.vector_width not in (None, width):
        raise wrong_shape(target.name, f"its other partitions have width {target.vector_width}, not {width}")


def _check_model(target: TargetState, model: ModelStamp, replacement: Replacement) -> None:
    way_out = "Restore the model's store, or give each model its own target."
    if target.has_format_1_rows and not model.began_in_format_1:
        raise TargetError(f"Other partitions of {target.name} are older than this model's first version. {way_out}")
    for other in target.other_models:
        if not model.is_related_to(other):
            raise TargetError(
                f"Other partitions of {target.name} come from version {other.number} of another model, so their "
                f"scores would not mean the same as this run's. {way_out}"
            )
    held_normalized = {other.is_normalized for other in target.other_models}
    if held_normalized - {model.is_normalized} or (target.has_format_1_rows and model.is_normalized):
        raise TargetError(
            f"Other partitions of {target.name} were written with another 'normalize' in 'output', so their scores "
            "would be on another scale than this run's. Use the same for every partition, or another target."
        )
    held_features = {stamp.features for stamp in (*target.other_models, target.own_model) if stamp}
    is_known = bool(target.other_models)
    # Rows of format 1 do not name their model, but no version of a later format can have written them.
    if target.has_format_1_rows and not is_known and (own := replacement.format_1_stamp()):
        is_pinned = model.number is not None and replacement.may_change_features
        if own.family != model.family and not is_pinned:
            raise TargetError(
                f"The model's version was copied from another store, and the other partitions of {target.name} do not "
                "name their model. If that store wrote them, transform once with 'model_version' set to the copy's "
                "number. If not, retire the copy, or use another target."
            )
        held_features.add(own.features)
        is_known = True
    if is_known and model.features not in held_features and not replacement.may_change_features:
        raise TargetError(
            f"Version {model.number} of the model has other features than the versions that wrote {target.name}. "
            f"If that change is meant, run once with model_version={model.number}. If not, retire that version, or "
            "give each job its own model."
        )

"""The encoder: from an Arrow batch to a checked block of numbers, with its keys."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_vector, to_matrix, to_vector
from pca_ops.data.groups import to_groups
from pca_ops.data.levels import to_categories
from pca_ops.data.partitions import HeldPartitions
from pca_ops.data.selection import Selection, check_width
from pca_ops.data.sparse import to_sparse
from pca_ops.errors import DataError, listed
from pca_ops.linalg.labels import Labels
from pca_ops.linalg.rows import Array, Block, gaps_in
from pca_ops.linalg.sparse import SparseRows
from pca_ops.model.features import ListColumn, Part
from pca_ops.model.grouping import GROUP

# A source that can deliver its columns of numbers as one list column, for speed, gives that column this name.
PACKED = "\x00features"


@dataclass(frozen=True)
class Encoded:
    """A batch's features and keys, less the rows that `missing` drops."""

    block: Block
    keys: pa.RecordBatch
    gaps: Array | None  # if there were any: how many values each feature lacked, and how many of those are filled
    partitions: HeldPartitions | None = None  # where each row is in its own, those of the dropped rows too

    @property
    def is_as_read(self) -> bool:
        """Whether the block has just the values that were read. A sparse one loses its gaps."""
        return self.gaps is None or not (self.block.sparse or (self.gaps[0] != self.gaps[1]).any())


def encode(
    batch: pa.RecordBatch,
    selection: Selection,
    start: int,
    where: str,
    values: Array | SparseRows | None = None,
    labels: Labels | None = None,
) -> Encoded:
    """`start` numbers the first row. `values` are the features, where they come apart from the batch.

    `labels` gathers those of a sparse column, over all batches of a source.
    """
    _check_partition(batch, selection, where)
    dtype, sparse = f"f{selection.float_type.byte_width}", None
    column = selection.features.sparse if values is None else None  # A pivot gives its rows apart from the batch.
    if column:
        assert labels is not None
        values = to_sparse(batch.column(column.column), column, selection.float_type, labels)
    if isinstance(values, SparseRows):
        sparse, values = values, np.empty((values.matrix.shape[0], 0), dtype)
    elif values is None:
        parts = [_matrix(batch, part, selection.float_type, start, where) for part in selection.features.parts]
        values = parts[0] if len(parts) == 1 else np.hstack([np.empty((batch.num_rows, 0)), *parts], dtype=dtype)
    weights = to_vector(batch.column(selection.weight), pa.float64()) if selection.weight else None
    named = zip(selection.schema.categories, selection.features.categories, strict=True)
    categories = {name: to_categories(batch.column(column)) for name, column in named}
    if groups := selection.features.groups:
        categories[GROUP] = to_groups([batch.column(column) for column in groups])
    block = Block(values, np.arange(start, start + len(values)), weights, categories=categories, sparse=sparse)
    block, gaps = checked(block, selection, where)
    if column and block.sparse and labels is not None:
        block = replace(block, sparse=block.sparse.under(labels))
    keys = batch.select(selection.keys)
    if selection.keys and len(block.values) < len(values):
        keys = keys.take(from_vector(block.positions - start))
    return Encoded(block, keys, gaps, HeldPartitions.of(batch, selection.split_by) if selection.split_by else None)


def checked(block: Block, selection: Selection, where: str) -> tuple[Block, Array | None]:
    """Apply the rules for weights, infinities and gaps. Also gives the counts of `Encoded.gaps`."""
    if block.weights is not None:
        _check_weights(block.weights, block.positions, selection, where)
    if block.sparse:
        return _checked_sparse(block, block.sparse, selection, where)
    values = block.values
    rows, features = gaps_in(values)
    if not len(rows):
        return block, None
    complete, gaps = _apply_gap_rules(block, values[rows, features], rows, features, selection, where)
    return replace(block.where(complete), has_gaps=bool(gaps[1].any())), gaps


def _checked_sparse(block: Block, stored: SparseRows, selection: Selection, where: str) -> tuple[Block, Array | None]:
    """A gap that is filled becomes 0, so it is left out. Only then do a row's values under one label add up."""
    if not len(places := np.flatnonzero(~np.isfinite(stored.values))):
        return replace(block, sparse=stored.summed()), None
    rows, features, found = stored.row_numbers()[places], stored.columns[places], stored.values[places]
    if selection.features.sparse:  # The whole column has one rule, and a row counts as one gap.
        features = np.zeros(len(rows), int)
        counted = np.isinf(found) | (np.diff(rows, prepend=-1) > 0)
        rows, features, found = rows[counted], features[counted], found[counted]
    complete, gaps = _apply_gap_rules(block, found, rows, features, selection, where)
    return replace(block, sparse=stored.without(places).summed()).where(complete), gaps


def _apply_gap_rules(
    block: Block, found: Array, rows: Array, features: Array, selection: Selection, where: str
) -> tuple[Array, Array]:
    """Given the values that are not finite and their places: which rows are kept, and the counts of `Encoded.gaps`."""

    def refusal(what: str, which: Array, advice: str) -> DataError:
        known = selection.features.names or selection.features.columns
        names = [known[index] for index in np.unique(features[which])]
        first_row = block.positions[rows[which].min()] + 1
        return DataError(f"{what} in {listed(names)}, first in row {first_row:,} of {where}. {advice}")

    if (infinite := np.isinf(found)).any():
        raise refusal("Infinity", infinite, "Replace it with a number or NULL.")
    if (refused := (selection.gap_rules == "error")[features]).any():
        advice = "Set missing='drop' to leave such rows out, or missing='mean' to fill them, or use 'prepare'."
        if block.sparse or selection.pivot:
            advice = "Set missing='drop' to leave such rows out, or give {'missing': 0} in 'prepare'."
        raise refusal("NULL or NaN", refused, advice)
    complete = np.ones(len(block.values), bool)
    complete[rows[(selection.gap_rules == "drop")[features]]] = False
    to_fill = features[complete[rows]]
    return complete, np.stack([np.bincount(some, minlength=selection.width) for some in (features, to_fill)])


def sized_by(batch: pa.RecordBatch, selection: Selection) -> Selection:
    """The selection, with each unknown length taken from the batch's first list in that column, if it has one."""
    for part in selection.features.lists:
        if part.length or part.column not in batch.schema.names:
            continue
        if not len(lists := _storage(batch.column(part.column)).drop_null()):
            continue
        if not len(lists[0]):
            raise DataError(f"The list column {part.column!r} starts with an empty list. Use NULL for no value.")
        selection = selection.with_length(part.column, len(lists[0]))
        check_width(selection.width)
    return selection


def never_sized(selection: Selection, where: object) -> DataError:
    """The error for a list column whose length no row has told."""
    column = next(part.column for part in selection.features.lists if not part.length)
    return DataError(f"The list column {column!r} is NULL in every row of {where}.")


def _matrix(batch: pa.RecordBatch, part: Part, kind: pa.DataType, start: int, where: str) -> Array:
    if isinstance(part, ListColumn):
        return _list_matrix(batch.column(part.column), part, kind, start, where)
    if batch.schema.get_field_index(PACKED) >= 0:
        return _list_matrix(batch.column(PACKED), ListColumn(PACKED, len(part.columns)), kind, start, where)
    return to_matrix(batch.select(part.columns), kind)


def _storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _list_matrix(column: pa.Array, part: ListColumn, kind: pa.DataType, start: int, where: str) -> Array:
    column, width = _storage(column), part.length or 1
    lengths = to_vector(column.value_lengths(), pa.float64())
    present = ~np.isnan(lengths)
    if (wrong := present & (lengths != width)).any():
        row = int(wrong.argmax())
        raise DataError(
            f"The list column {part.column!r} has {lengths[row]:.0f} values in row {start + row + 1:,} of "
            f"{where}, where {width} are expected. Every list needs the same length."
        )
    values = to_vector(column.flatten(), kind).reshape(-1, width)
    if present.all():
        return values
    padded = np.full((len(column), width), np.nan, f"f{kind.byte_width}")
    padded[present] = values
    return padded


def _check_weights(weights: Array, positions: Array, selection: Selection, where: str) -> None:
    valid = np.isfinite(weights) & (weights >= 0)
    if not valid.all():
        row = int(valid.argmin())
        held = "no value" if np.isnan(weights[row]) else f"{weights[row]:g}"
        raise DataError(
            f"The weight column {selection.weight!r} holds {held} in row {positions[row] + 1:,} of {where}. "
            "Every weight must be a number, zero or more."
        )


def _check_partition(batch: pa.RecordBatch, selection: Selection, where: str) -> None:
    for name, text in selection.partition.texts.items():
        for found in batch.column(name).unique().to_pylist():
            if not selection.partition.matches(name, found):
                raise DataError(
                    f"Column {name!r} of {where} holds {str(found)!r}, but the run's partition is {text!r}. "
                    "Option 'partition' does not filter: select that partition's rows in 'source'."
                )

"""Groups in Arrow: from their columns to labels, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_strings, from_vector, plain_type
from pca_ops.data.levels import to_categories
from pca_ops.errors import DataError, OptionError, listed
from pca_ops.linalg.categories import Categories, Level
from pca_ops.linalg.rows import Array
from pca_ops.model.grouping import Grouping, combined
from pca_ops.model.groups import REASONS, GroupedProjection

SCOPE_COLUMN = "model_scope"
_MOST_NEW = 1_000_000  # groups that a run counts
_SIDE_COLUMNS = {
    *(SCOPE_COLUMN, "model_version", "component", "feature", "loading"),
    *("explained_variance", "explained_variance_ratio", "cumulative_ratio", "singular_value"),
}
# The types that a group's column keeps in the variance and loadings tables. Any other is written as text.
_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
}


@dataclass(frozen=True)
class Unmodelled:
    """The rows whose group has no model."""

    rows: int
    dropped: int
    new: set[Level]  # those of their groups that the fit never saw

    def merge(self, other: Unmodelled) -> Unmodelled:
        """May change this one."""
        if len(self.new) < _MOST_NEW:
            self.new.update(other.new)
        return Unmodelled(self.rows + other.rows, self.dropped + other.dropped, self.new)


def no_model_for(model: GroupedProjection, labels: Sequence[Level]) -> DataError:
    """The error for rows that `otherwise` does not let the pooled model score."""
    reason = next((REASONS[name] for name, own in model.left_out.items() if labels[0] in own), "are new since the fit")
    return DataError(
        f"The group {model.grouping.name(labels[0])!r} has no model, like all that {reason}. Refit with more rows or a "
        "lower 'min_rows', or give 'group_by' otherwise='pooled'."
    )


def check_group_columns(columns: Sequence[str]) -> None:
    """Refuse a name that the variance and loadings tables have a use for."""
    if taken := [name for name in columns if name.lower() in _SIDE_COLUMNS]:
        raise OptionError(
            f"Option 'group_by': the variance and loadings tables have a column {listed(taken)} of their own. Rename "
            "the source's."
        )


def to_groups(columns: Sequence[pa.Array]) -> Categories:
    """Each row's group. A boolean counts as 0 or 1, which is how SQLite and MySQL give it."""
    plain = [column.cast(pa.int8()) if plain_type(column.type) == pa.bool_() else column for column in columns]
    return combined(list(map(to_categories, plain)))


def grouping_of(columns: Sequence[str], read: pa.Schema) -> Grouping:
    """The grouping by these columns, as a source gave them."""
    return Grouping(list(columns), [_type_name(read.field(column).type) for column in columns])


def group_columns(grouping: Grouping, labels: Sequence[Level]) -> list[pa.Array]:
    """One row for each group, and a last one of NULLs."""
    rows = [grouping.levels(label) for label in labels]
    columns = []
    for index, name in enumerate(grouping.types):
        levels = [*(row[index] for row in rows), None]
        texts = pa.concat_arrays([from_strings([level or "" for level in levels]), pa.nulls(1, pa.string())])
        texts = texts.take(from_vector(np.array([len(levels) if own is None else at for at, own in enumerate(levels)])))
        try:
            columns.append(texts.cast(_TYPES[name]))
        except pa.ArrowInvalid:  # The type cannot hold a value, as where it changed within a window.
            columns.append(texts)
    return columns


def scope_column(is_pooled: Array) -> pa.Array:
    """Which model each row is of."""
    return from_strings(["group", "pooled"]).take(from_vector(is_pooled.view(np.int8)))


def _type_name(kind: pa.DataType) -> str:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "timestamp"
    tests = {
        "integer": pa.types.is_integer,
        "float": pa.types.is_floating,
        "boolean": pa.types.is_boolean,
        "date": pa.types.is_date,
    }
    return next((name for name, test in tests.items() if test(kind)), "text")

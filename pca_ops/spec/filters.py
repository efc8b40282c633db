"""Conditions on a source's rows, written as for `pandas.read_parquet`."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args
from uuid import UUID

from pydantic import PlainSerializer, PlainValidator

from pca_ops.errors import listed
from pca_ops.spec.base import from_text
from pca_ops.spec.values import plain_value

Comparison = Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not"]
_SQL_SPELLINGS = {"=": "==", "<>": "!="}
_SINGLE_VALUES = (str, bytes, int, float, Decimal, date)
_EXAMPLE = "[['ds', '>=', '2026-01-25'], ['country', 'in', ['DE', 'AT']]]"


@dataclass(frozen=True)
class Filter:
    """One condition. `values` is the list of `in` and `not in`, is empty for `is` and `is not`, and else holds one."""

    column: str
    comparison: Comparison
    values: tuple[Any, ...]

    @classmethod
    def parse(cls, condition: Any) -> Filter:
        """Read `[column, comparison, value]`."""
        if isinstance(condition, Filter):
            return condition
        if not isinstance(condition, list | tuple) or len(condition) != 3 or not isinstance(condition[0], str):
            raise ValueError(f"should be a list of conditions that must all hold, such as {_EXAMPLE}")
        column, spelling, value = condition
        comparison: Any = " ".join(str(spelling).lower().split())
        comparison = _SQL_SPELLINGS.get(comparison, comparison)
        if comparison not in get_args(Comparison):
            raise ValueError(f"{spelling!r} is no comparison. Known: {listed(get_args(Comparison), 10)}")
        return cls(column, comparison, _values(column, comparison, _plain(value)))

    def as_written(self) -> list[Any]:
        """What `parse` reads."""
        if self.comparison in ("in", "not in"):
            return [self.column, self.comparison, list(self.values)]
        return [self.column, self.comparison, next(iter(self.values), None)]


def _plain(value: Any) -> Any:
    """Python's own form of a value, or its text where that keeps more: a `datetime` has no nanoseconds."""
    if getattr(getattr(value, "dtype", None), "kind", None) == "M" and value.ndim:
        value = list(value)
    if isinstance(value, list | tuple | set):
        return list(map(_plain, value))
    if type(value).__name__ == "datetime64" and value != value.astype("datetime64[us]"):
        return str(value)
    if isinstance(value, UUID | time) or (hasattr(value, "nanosecond") and value.nanosecond):
        return str(value)
    return plain_value(value)


def _values(column: str, comparison: Comparison, value: Any) -> tuple[Any, ...]:
    if comparison in ("is", "is not"):
        if from_text(value) is not None:
            raise ValueError(f"{comparison!r} tests column {column!r} for NULL, so its value is None. Use == or !=")
        return ()
    if comparison in ("in", "not in"):
        values = from_text(value)
        if not isinstance(values, list | tuple):
            raise ValueError(f"{comparison!r} on column {column!r} takes a list, not {value!r:.60}")
    elif value is None:
        raise ValueError(f"a comparison with NULL holds for no row. Write [{column!r}, 'is', None], or 'is not'")
    else:
        values = [value]
    for entry in values:
        if entry is not None and not isinstance(entry, _SINGLE_VALUES):
            raise ValueError(f"column {column!r} is compared with text, a number or a date, not {entry!r:.60}")
        if isinstance(entry, str) and "{{" in entry:
            raise ValueError("it holds a {{ template }}, which only the Airflow operator renders")
    return tuple(values)


def _filters(value: Any) -> list[Filter]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"should be a list of conditions that must all hold, such as {_EXAMPLE}")
    return [Filter.parse(condition) for condition in value]


Filters = Annotated[
    list[Filter],
    PlainValidator(_filters, json_schema_input_type=list[tuple[str, str, Any]]),
    PlainSerializer(lambda filters: [condition.as_written() for condition in filters]),
]

"""SQL that keeps its values apart from its text, so that each driver can bind them in its own way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

_MARKERS = {"qmark": " ? ", "numeric": " :{} ", "named": " :p{} ", "format": " %s ", "pyformat": " %(p{})s "}


@dataclass(frozen=True)
class Value:
    """One bound value."""

    value: object


@dataclass(frozen=True)
class Among:
    """`IN (values)` or `NOT IN (values)`. There may be no values."""

    values: Sequence[object]
    negated: bool = False


class Sql:
    """A statement or a piece of one, such as `Sql("SELECT * FROM t WHERE id = ", Value(7))`."""

    def __init__(self, *pieces: str | Value | Among | Sql) -> None:
        self.parts: list[str | Value | Among] = []
        for piece in pieces:
            self.parts += piece.parts if isinstance(piece, Sql) else [piece]

    def without_values(self) -> str:
        """The text with NULL for each value, for a parser to read."""
        stand_ins = {Value: " NULL ", Among: " IN (NULL) "}
        return "".join(part if isinstance(part, str) else stand_ins[type(part)] for part in self.parts)


EVERY_ROW = Sql("1 = 1")


def with_markers(statement: Sql | str, paramstyle: str) -> tuple[str, Any]:
    """The text and the values that a DB-API cursor of this `paramstyle` executes."""
    parts = [piece for part in Sql(statement).parts for piece in _spelled_out(part)]
    values = [part.value for part in parts if isinstance(part, Value)]
    markers = (_MARKERS[paramstyle].format(number) for number in count(1))
    percent = "%%" if values and paramstyle in ("format", "pyformat") else "%"
    text = "".join(part.replace("%", percent) if isinstance(part, str) else next(markers) for part in parts)
    if paramstyle in ("named", "pyformat"):
        return text, {f"p{number}": value for number, value in enumerate(values, start=1)}
    return text, values


def _spelled_out(part: str | Value | Among) -> list[str | Value]:
    if not isinstance(part, Among):
        return [part]
    operator = " NOT IN " if part.negated else " IN "
    if not part.values:
        return [operator, "(SELECT NULL FROM (SELECT 1 AS one) nothing WHERE 1 = 0) "]
    return [operator, *_row(part.values), " "]


def _row(value: object) -> list[str | Value]:
    if not isinstance(value, list | tuple):
        return [Value(value)]
    members: list[str | Value] = []
    for member in value:
        members += [", ", *_row(member)]
    return ["(", *members[1:], ")"]


def all_of(conditions: Iterable[Sql]) -> Sql:
    """A condition that holds where each of these does."""
    combined = EVERY_ROW
    for condition in conditions:
        combined = Sql(combined, " AND (", condition, ")")
    return combined


def any_of(first: Sql, *others: Sql) -> Sql:
    """A condition that holds where one of these does."""
    combined = first
    for condition in others:
        combined = Sql("((", combined, ") OR (", condition, "))")
    return combined


def negation(condition: Sql) -> Sql:
    """A condition that holds wherever this one does not, also where it is NULL."""
    return Sql("CASE WHEN ", condition, " THEN 1 ELSE 0 END = 0")

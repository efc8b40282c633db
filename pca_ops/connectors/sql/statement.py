"""SQL that keeps its values apart from its text, so that each driver can bind them in its own way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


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

"""A SELECT that is built from the inside out, and matrices whose columns are its expressions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from pca_ops.export.matrix import Matrix, Operand, Operation
from pca_ops.export.sql_dialects import SqlDialect
from pca_ops.linalg.rows import Array

SOURCE = "src"  # the table's alias
_ALIAS = re.compile(r"\bv\d+\b")
_TEMPLATES: dict[Operation, str] = {
    "Add": "({} + {})",
    "Sub": "({} - {})",
    "Mul": "({} * {})",
    "Div": "({} / {})",
    "Pow": "POWER({}, {})",
    "Abs": "ABS({})",
    "Sign": "SIGN({})",
    "Sqrt": "SQRT({})",
    "Log": "LN({})",
    "Exp": "EXP({})",
    "Less": "{} < {}",
    "LessOrEqual": "{} <= {}",
    "Greater": "{} > {}",
    "IsNaN": "{} IS NULL",
    "Where": "CASE WHEN {} THEN {} ELSE {} END",
}


@dataclass
class _Subquery:
    columns: dict[str, str] = field(default_factory=dict)  # expressions, by alias
    is_fenced: bool = False


class Query:
    """Only the innermost subquery holds a name or a level, so the others can be searched for aliases."""

    def __init__(self, dialect: SqlDialect, table: str, most_named: int) -> None:
        """A matrix that is wider than `most_named` is written out at each use, as subqueries have few columns."""
        self.dialect, self._table, self._most_named = dialect, table, most_named
        self._subqueries, self._numbers = [_Subquery()], count(1)

    def read(self, expression: str, is_costly: bool = False) -> str:
        """The alias of an expression on the table's own columns."""
        self._subqueries[0].is_fenced |= is_costly
        return self._add(self._subqueries[0], expression)

    def name(self, expressions: list[str], is_costly: bool) -> list[str]:
        """Aliases for these, from one more subquery."""
        if len(expressions) > self._most_named:
            return expressions
        self._subqueries.append(subquery := _Subquery(is_fenced=is_costly))
        return [text if _ALIAS.fullmatch(text) else self._add(subquery, text) for text in expressions]

    def select(self, columns: dict[str, str]) -> str:
        """The whole statement. Each subquery passes on only what those around it use."""
        selects = [([f"{text} AS {self.dialect.name(name)}" for name, text in columns.items()], False)]
        used = list(columns.values())
        for subquery in reversed(self._subqueries):
            aliases = sorted(set(_ALIAS.findall(" ".join(used))), key=lambda alias: int(alias[1:]))
            used = [subquery.columns.get(alias, alias) for alias in aliases]
            items = [
                alias if alias == text else f"{text} AS {alias}" for alias, text in zip(aliases, used, strict=True)
            ]
            selects.append((items, subquery.is_fenced))
        source = statement = f"{self._table} AS {SOURCE}"
        for depth, (items, is_fenced) in reversed(list(enumerate(selects))):
            margin = "\n" + "  " * depth
            lines = ["SELECT", f",{margin}".join(f"  {item}" for item in items), f"FROM {source}"]
            if is_fenced and self.dialect.fence:
                lines.append(self.dialect.fence)
            statement = margin.join(lines)
            source = f"({margin}{statement}{margin[:-2]}) AS step_{len(selects) - depth}"
        return statement

    def _add(self, subquery: _Subquery, expression: str) -> str:
        alias = f"v{next(self._numbers)}"
        subquery.columns[alias] = expression
        return alias


@dataclass(frozen=True, eq=False)
class Expressions(Matrix):
    """One expression for each column."""

    query: Query
    texts: list[str]

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.texts)

    def apply(self, operation: Operation, *others: Operand) -> Expressions:
        operands = [self._texts_of(operand) for operand in (self, *others)]
        width = max(map(len, operands))
        columns = zip(*(texts * (width // len(texts)) for texts in operands), strict=True)
        return self._like([_TEMPLATES[operation].format(*column) for column in columns])

    def columns(self, start: int, stop: int) -> Expressions:
        return self._like(self.texts[start:stop])

    def beside(self, others: Sequence[Matrix]) -> Expressions:
        return self._like([text for part in (self, *others) for text in self._texts_of(part)])

    def filled(self, gaps: Matrix, values: Array) -> Expressions:
        choices = zip(np.isnan(values), self.texts, self._texts_of(gaps.where(values, self)), strict=True)
        return self._like([as_it_is if stays else with_fill for stays, as_it_is, with_fill in choices])

    def row_sums(self) -> Expressions:
        return self._like([_sum(self.texts)])

    def times(self, weights: Array) -> Expressions:
        return self._like([_sum((self * column).texts) for column in weights.T])

    def rows_of(self, table: Array) -> Expressions:
        (codes,) = self.texts
        branches = (enumerate(self._texts_of(column)) for column in table.T)
        return self._like([case(codes, {str(code): value for code, value in pairs}, "NULL") for pairs in branches])

    def named(self) -> Expressions:
        return self._like(self.query.name(self.texts, is_costly=False))

    def computed_once(self) -> Expressions:
        return self._like(self.query.name(self.texts, is_costly=True))

    def _like(self, texts: list[str]) -> Expressions:
        return Expressions(self.query, texts)

    def _texts_of(self, operand: Operand) -> list[str]:
        if isinstance(operand, Matrix):
            assert isinstance(operand, Expressions)
            return operand.texts
        return list(map(self.query.dialect.number, np.atleast_1d(operand).tolist()))


def case(subject: str, branches: Mapping[str, object], otherwise: object) -> str:
    """Chooses by the subject's value."""
    if not branches:
        return str(otherwise)
    return (
        f"CASE {subject} {' '.join(f'WHEN {key} THEN {value}' for key, value in branches.items())} ELSE {otherwise} END"
    )


def _sum(terms: list[str]) -> str:
    """In halves, as databases limit the depth of an expression."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else terms[0]

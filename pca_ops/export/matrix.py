"""A matrix that is not computed, but written down for another tool to compute."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, Self

from pca_ops.linalg.rows import Array

# They work value by value, and have ONNX's names.
Arithmetic = Literal["Add", "Sub", "Mul", "Div", "Pow", "Abs", "Sign", "Sqrt", "Log", "Exp"]
Operation = Literal[Arithmetic, "Less", "LessOrEqual", "Greater", "IsNaN", "Where"]
type Operand = Matrix | Array | float  # An array has one value for each column.


class Matrix(ABC):
    """Any number of rows. NaN, which is NULL in SQL, spreads through arithmetic and meets no condition."""

    width: int

    @abstractmethod
    def apply(self, operation: Operation, *others: Operand) -> Self:
        """This matrix is the first operand. One of a single column stands for every column."""

    @abstractmethod
    def columns(self, start: int, stop: int) -> Self: ...

    @abstractmethod
    def beside(self, others: Sequence[Matrix]) -> Self:
        """These columns, followed by the others'."""

    @abstractmethod
    def filled(self, gaps: Matrix, values: Array) -> Self:
        """With each column's value where `gaps` holds. A column whose value is NaN stays as it is."""

    @abstractmethod
    def row_sums(self) -> Self: ...

    @abstractmethod
    def times(self, weights: Array) -> Self:
        """The product with a matrix that has a row for each of these columns."""

    @abstractmethod
    def rows_of(self, table: Array) -> Self:
        """The table's row for each of these codes."""

    def named(self) -> Self:
        """The same values, about to be used several times."""
        return self

    def computed_once(self) -> Self:
        """The same values, which cost too much to be computed for each use."""
        return self

    def where(self, met: Operand, otherwise: Operand) -> Self:
        """Chooses by this condition."""
        return self.apply("Where", met, otherwise)

    def __add__(self, other: Operand) -> Self:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Self:
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> Self:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Self:
        return self.apply("Div", other)

    def __abs__(self) -> Self:
        return self.apply("Abs")

    def __lt__(self, other: float) -> Self:
        return self.apply("Less", other)

    def __le__(self, other: float) -> Self:
        return self.apply("LessOrEqual", other)

    def __gt__(self, other: float) -> Self:
        return self.apply("Greater", other)

"""Filters on a column that holds times, numbers or booleans as text, whose order and spelling are not theirs."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from pca_ops.errors import OptionError
from pca_ops.spec.filters import Filter
from pca_ops.spec.values import moment

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_NUMBER = re.compile(r"-?([0-9]+|[0-9]*\.[0-9]+(e[-+]?[0-9]+)?|[0-9]+e[-+][0-9]+|inf|infinity)|nan", re.IGNORECASE)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")

Reader = Callable[[Any], Any]  # Gives what a value means, in a form that sorts. Raises ValueError for anything else.


def as_number(value: Any) -> tuple[bool, Decimal]:
    """With all of its digits, and with NaN above every other."""
    if not _NUMBER.fullmatch(str(value).strip()):
        raise ValueError(f"should be a number, not {value!r}")
    number = Decimal(str(value))
    return (True, Decimal(0)) if number.is_nan() else (False, number)


def as_boolean(value: Any) -> bool:
    """From any of its usual spellings."""
    if str(value).lower() not in _BOOLEANS:
        raise ValueError(f"should be true or false, not {value!r}")
    return _BOOLEANS[str(value).lower()]


@dataclass(frozen=True)
class ByMeaning(Filter):
    """Compares a column's texts by what they mean. On a column of any other type, it is an ordinary filter."""

    read: Reader

    @classmethod
    def of(cls, condition: Filter, read: Reader) -> ByMeaning:
        return cls(condition.column, condition.comparison, condition.values, read)

    def holds_for(self, texts: list[str]) -> list[bool]:
        """For a comparison with at least one value."""
        try:
            wanted = [self.read(value) for value in self.values if value is not None]
        except ValueError as error:
            raise OptionError(f"Option 'filters': the value for column {self.column!r} {error}.") from None
        try:
            held = list(map(self.read, texts))
        except ValueError as error:
            raise OptionError(
                f"Option 'filters': to be compared, the text in column {self.column!r} {error}."
            ) from None
        if compare := ORDERS.get(self.comparison):
            return [compare(value, wanted[0]) for value in held]
        listed = set(wanted)
        if self.comparison in ("==", "in"):
            return [value in listed for value in held]
        return [value not in listed and None not in self.values for value in held]


def by_meaning(condition: Filter) -> ByMeaning | None:
    """The filter as it applies to a column of text, unless that is letter by letter."""
    if isinstance(condition, ByMeaning):
        return condition
    if any(isinstance(value, datetime) for value in condition.values):
        return ByMeaning.of(condition, moment)
    return None


def on_folders(condition: Filter, texts: Collection[str]) -> Filter:
    """The filter for a column that only these folders' names give. They show which type it had."""
    read = _reader_of(texts)
    if read is as_number and condition.comparison not in ORDERS and len(set(map(read, texts))) < len(texts):
        return condition  # Where 007 stands beside 7, they are names.
    if read and _reads_all(read, condition.values):
        return ByMeaning.of(condition, read)
    if condition.comparison in ORDERS and isinstance(condition.values[0], int | float | Decimal):
        raise OptionError(
            f"Option 'filters' compares column {condition.column!r} with the number {condition.values[0]}, and not "
            "all of its folders' names are numbers. List the wanted ones with 'in', or give the value as text."
        )
    return condition


def _reader_of(texts: Collection[str]) -> Reader | None:
    if all(map(_DATE.match, texts)) and _reads_all(moment, texts):
        return moment
    return next((read for read in (as_number, as_boolean) if _reads_all(read, texts)), None)


def _reads_all(read: Reader, values: Collection[Any]) -> bool:
    try:
        for value in values:
            if value is not None:
                read(value)
    except ValueError:
        return False
    return True

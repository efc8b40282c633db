"""A partition: how its values are spelled, which column types can hold them, and when it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote

from pydantic import PlainSerializer, PlainValidator

from pca_ops.errors import DataError, TargetError
from pca_ops.spec.calendar import is_time_unit, time_of
from pca_ops.spec.values import moment, natural_order, plain_value

PartitionValue = str | int | bool | date
TimeType = Literal["date", "timestamp", "timestamptz"]

_WHOLE_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,18}\s*")
_BELOW_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")


class Partition(Mapping[str, PartitionValue]):
    """The values, by column, that mark the rows which a run replaces. With none, a run replaces all rows."""

    def __init__(self, values: Mapping[str, PartitionValue] | None = None) -> None:
        self._values = dict(values or {})

    @classmethod
    def parse(cls, given: Any) -> Self:
        """From the option `partition`."""
        if not isinstance(given, Mapping):
            raise ValueError("should map each column to its value, such as {'ds': '2026-01-31'}, or list columns")
        return cls({str(column): _checked(str(column), plain_value(value)) for column, value in given.items()})

    @classmethod
    def from_label(cls, label: str) -> Self:
        """The partition whose `label` this is, with its values as text."""
        pairs = (pair.partition("=") for pair in label.split(","))
        return cls({unquote(column): unquote(text) for column, _, text in pairs})

    def __getitem__(self, column: str) -> PartitionValue:
        return self._values[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Partition({self._values!r})"

    def only(self, columns: Iterable[str]) -> Partition:
        """The values of those of these columns that it has."""
        wanted = set(columns)
        return Partition({column: value for column, value in self.items() if column in wanted})

    @cached_property
    def texts(self) -> dict[str, str]:
        """Each value as a folder's name or a text column spells it."""
        return {column: value_text(value) for column, value in self.items()}

    @property
    def hive_path(self) -> str:
        """Its folders, such as ds=2026-01-31/region=north."""
        return "/".join(self._encoded_pairs(self))

    @property
    def label(self) -> str:
        """One name whatever the columns' order, such as ds=2026-01-31,region=north. Each part is percent-encoded."""
        return ",".join(self._encoded_pairs(sorted(self)))

    @property
    def name(self) -> str:
        """Its label, for people."""
        return unquote(self.label)

    def other_spellings(self, column: str) -> list[str]:
        """The texts that people most often also write for this column's date, time, hour or boolean."""
        text = self.texts[column]
        meant = _meaning(text, as_number=is_time_unit(column))
        spellings = []
        if isinstance(meant, bool):
            spellings = [str(meant), str(meant).lower(), str(int(meant))]
        elif isinstance(meant, int):
            spellings = [str(meant), f"{meant:02}"]
        elif meant:
            spellings = [meant.isoformat(separator) + zone for separator in "T " for zone in ("", "Z", "+00:00")]
            if meant.time() == time():
                spellings += [f"{meant:%Y-%m-%d}", f"{meant:%Y%m%d}"]
        return [spelling for spelling in dict.fromkeys(spellings) if spelling != text]

    def refuse_other_spellings(
        self, column: str, held: Iterable[object], holder: object, digits_are_numbers: bool = False
    ) -> None:
        """Raise if `held` has this column's value in another spelling, since its rows would then be there twice.

        With `digits_are_numbers`, 01 and 1 are one value in any column, as they are to the readers of a folder.
        """
        text = self.texts[column]
        as_number = digits_are_numbers or is_time_unit(column)
        meant = _meaning(text, as_number)
        if meant is None:
            return
        common = self.other_spellings(column)
        for other in sorted(set(map(str, held)) - {text}):
            if other in common or _meaning(other, as_number) == meant:
                raise TargetError(
                    f"The partition {column}={text!r} is already in {holder} as {other!r}, so its rows "
                    "would be there twice. Write it that way in 'partition'."
                )

    def as_time(self, column: str, time_type: TimeType) -> date | None:
        """The value for a column of this type, or None where it cannot hold it unchanged. A timestamp is in UTC."""
        try:
            when = moment(self[column])
        except ValueError:
            return None
        if _BELOW_MICROSECONDS.search(self.texts[column]):  # Python drops those digits.
            return None
        if time_type == "date":
            return when.date() if when.time() == time() else None
        return when if time_type == "timestamptz" else when.replace(tzinfo=None)

    def matches(self, column: str, found: object) -> bool:
        """Whether a value from the source's column of this name is the partition's, in whatever type it has there."""
        text = self.texts[column]
        with suppress(ValueError, ArithmeticError):
            if isinstance(found, date):
                return moment(found) == moment(text)
            if isinstance(self[column], bool):
                return str(found).lower() in (text, str(int(text == "true")))
            if isinstance(found, bool):
                return value_text(found) == text.lower()
            if isinstance(found, int | float | Decimal):
                return found == Decimal(text)
        return found is not None and str(found) == text

    @cached_property
    def time(self) -> datetime | None:
        """When it begins, from all of its columns together; None if they name no date."""
        return time_of(self.texts)

    @property
    def order(self) -> list[tuple[int, str]]:
        """Sorts partitions of one time, such as the shards of a day, by their values."""
        return natural_order(self.name)

    def _encoded_pairs(self, columns: Iterable[str]) -> list[str]:
        return [f"{quote(column, safe='')}={quote(self.texts[column], safe='')}" for column in columns]


class PartitionColumns(Partition):
    """Columns with no values. Each row is in the partition of its own, so the run has none."""

    def __init__(self, columns: Sequence[object]) -> None:
        super().__init__()
        names = [name for name in columns if isinstance(name, str) and name.strip() and "{{" not in name]
        if len(set(names)) < len(columns):
            raise ValueError("as a list, it names each column once, such as ['ds']")
        self.columns = tuple(names)


class Spellings:
    """The texts that a partition's column holds, looked up by what they mean."""

    def __init__(self, column: str, held: Iterable[object], digits_are_numbers: bool = False) -> None:
        self._column, self._texts = column, set(map(str, held))
        self._as_number = digits_are_numbers or is_time_unit(column)
        self._by_meaning: dict[object, set[str]] = {}
        for text in self._texts:
            self._by_meaning.setdefault(_meaning(text, self._as_number), set()).add(text)

    def alike(self, partition: Partition) -> set[str]:
        """Those that mean the partition's value, but spell it otherwise."""
        text = partition.texts[self._column]
        if (meant := _meaning(text, self._as_number)) is None:
            return set()
        common = self._texts.intersection(partition.other_spellings(self._column))
        return (self._by_meaning.get(meant, set()) | common) - {text}


def check_spellings(
    partitions: Sequence[Partition],
    column: str,
    held: Iterable[object],
    holder: object,
    digits_are_numbers: bool = False,
) -> None:
    """`Partition.refuse_other_spellings` for many partitions, without comparing each with all that is held."""
    spellings = Spellings(column, held, digits_are_numbers)
    for partition in partitions:
        partition.refuse_other_spellings(column, spellings.alike(partition), holder, digits_are_numbers)


def refuse_two_spellings(partitions: Sequence[Partition]) -> None:
    """Raise if one source has a date, an hour or a boolean in two spellings, which would make two partitions of one."""
    for column in partitions[0] if partitions else ():
        first_spellings: dict[object, str] = {}
        for text in sorted({partition.texts[column] for partition in partitions}):
            meant = _meaning(text, is_time_unit(column))
            if meant is not None and (first := first_spellings.setdefault(meant, text)) != text:
                raise DataError(f"Column {column!r} of the source holds both {first!r} and {text!r}. Spell them alike.")


def value_text(value: PartitionValue) -> str:
    """A partition's value as text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _meaning(text: str, as_number: bool) -> datetime | bool | int | None:
    """What two spellings of one value have in common."""
    if re.match(r"(19|20)\d\d-?\d\d-?\d\d(?!\d)", text):  # Python would take a ninth digit for the T.
        with suppress(ValueError):
            return moment(text).replace(tzinfo=None)
    if as_number and _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    return {"true": True, "false": False}.get(text.lower())


def _checked(column: str, value: Any) -> PartitionValue:
    if "{{" in column:
        raise ValueError(f"the name {column!r} holds a template, and only values are rendered")
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if not isinstance(value, PartitionValue) or str(value).strip() in ("", "None", "__HIVE_DEFAULT_PARTITION__"):
        raise ValueError(f"column {column!r} needs text, a whole number or a date, not {value!r}")
    if re.search(r"\{\{.*}}", str(value)):
        raise ValueError(f"column {column!r} holds the template {value!r}, which only the Airflow operator renders")
    return value


def _option(given: Any) -> Partition:
    if isinstance(given, PartitionColumns):
        return given
    if isinstance(given, list | tuple) and given:
        return PartitionColumns(given)
    return Partition.parse(given)


def _as_written(partition: Partition) -> Any:
    return list(partition.columns) if isinstance(partition, PartitionColumns) else dict(partition)


PartitionOption = Annotated[
    Partition,
    PlainValidator(_option, json_schema_input_type=dict[str, str | int | bool] | list[str]),
    PlainSerializer(_as_written),
]

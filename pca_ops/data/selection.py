"""Which of a source's columns play which part."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property

import pyarrow as pa

from pca_ops.data.arrays import element_type, is_list, is_numeric
from pca_ops.errors import DataError, OptionError, listed, suggestion
from pca_ops.model.projection import Projection
from pca_ops.spec.job import FitOptions
from pca_ops.spec.values import PartitionValue

MAX_FEATURES = 100_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@dataclass(frozen=True)
class Selection:
    feature_columns: list[str]
    is_list: bool  # one column holds every feature
    list_width: int | None  # None until a model or a row has told
    float32: bool
    missing: str
    weight: str | None = None
    keys: list[str] = field(default_factory=list)
    partition: dict[str, PartitionValue] = field(default_factory=dict)  # only the columns that the source has

    @property
    def list_column(self) -> str | None:
        return self.feature_columns[0] if self.is_list else None

    @property
    def features(self) -> list[str]:
        if self.is_list:
            return [f"{self.list_column}[{index}]" for index in range(self.list_width or 0)]
        return self.feature_columns

    @property
    def width(self) -> int:
        return (self.list_width or 1) if self.is_list else len(self.feature_columns)

    @property
    def row_bytes(self) -> int:
        return self.width * (4 if self.float32 else 8)

    @property
    def float_type(self) -> pa.DataType:
        return pa.float32() if self.float32 else pa.float64()

    @property
    def other_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, *self.partition, *([self.weight] if self.weight else [])]))

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.feature_columns, *self.other_columns]))


class Columns:
    """A source's columns, to choose from by name."""

    def __init__(self, schema: pa.Schema, where: str) -> None:
        self._names: list[str] = schema.names
        self._types = dict(zip(self._names, schema.types, strict=True))
        self._where = where

    def select(
        self,
        options: FitOptions,
        model: Projection | None,
        keys: Sequence[str] = (),
        partition: dict[str, PartitionValue] | None = None,
        weighted: bool = True,
    ) -> Selection:
        """The model's features if there is a model, else those that the options name."""
        partition = partition or {}
        keys = [name for name in self._exact(keys, "keys") if name not in partition]
        weight = self._exact([options.weight], "weight")[0] if options.weight and weighted else None
        if model:
            names = [model.list_column] if model.list_column else model.features
            if absent := [name for name in names if name not in self._types]:
                raise DataError(
                    f"The model needs the features {listed(absent)}, which {self._where} lacks. Restore them, or "
                    "refit with mode='fit_transform'."
                )
        else:
            names = self.match(options, [*keys, *partition])

        lists = self._check_numeric(names)
        if weight and self._check_numeric([weight]):
            raise DataError(f"The weight column {weight!r} holds lists. It needs one number a row.")
        if model and bool(lists) != bool(model.list_column):
            raise DataError(f"Column {(lists or names)[0]!r} is a list in only one of the model and {self._where}.")
        if lists and len(names) > 1:
            raise DataError(f"The list column {lists[0]!r} must be the only feature. Name it alone in 'features'.")
        float32 = {element_type(kind) for kind in {self._types[name] for name in names}} - {pa.null()} == {pa.float32()}
        width = len(model.features) if model and lists else None
        present = {name: value for name, value in partition.items() if name in self._types}
        selection = Selection(names, bool(lists), width, float32, options.missing, weight, keys, present)
        self._check_unique(selection.columns)
        return selection

    def match(self, options: FitOptions, reserved: Collection[str]) -> list[str]:
        """The names that `features` gives and `exclude` leaves."""
        if not options.features:
            raise OptionError(f"Option 'features' is required to fit. {self._columns_are()}")
        matched = self._expand(options.features, "features", globs_must_match=True)
        left_out = {*reserved, options.weight, *self._expand(options.exclude, "exclude", globs_must_match=False)}
        names = [name for name in matched if name not in left_out]
        if not names:
            raise OptionError("No feature is left once 'exclude', 'keys', 'partition' and 'weight' are taken out.")
        check_width(len(names))
        return names

    def among(self, patterns: Sequence[str]) -> list[str]:
        """The columns that these names and globs give, where some may give none."""
        found = ([pattern] if pattern in self._types else self._glob(pattern) for pattern in self._split(patterns))
        return [name for names in found for name in names]

    def _glob(self, pattern: str) -> list[str]:
        matches = re.compile(translate(pattern)).match
        return [name for name in self._names if matches(name) and not _PANDAS_INDEX.fullmatch(name)]

    def _expand(self, patterns: Sequence[str], option: str, globs_must_match: bool) -> list[str]:
        names: list[str] = []
        for pattern in self._split(patterns):
            if pattern in self._types or not set(pattern) & set("*?["):
                names += self._exact([pattern], option)
                continue
            found = self._glob(pattern)
            if globs_must_match and not found:
                raise DataError(f"Option {option!r}: {pattern!r} matches nothing. {self._columns_are()}")
            names += found
        return list(dict.fromkeys(names))

    def _exact(self, names: Sequence[str], option: str) -> list[str]:
        names = self._split(names)
        for name in names:
            if name not in self._types:
                hint = suggestion(name, self._names)
                raise DataError(f"Option {option!r}: there is no column {name!r}.{hint} {self._columns_are()}")
        return names

    def _split(self, entries: Sequence[str]) -> list[str]:
        """'a, b' is two names, unless a column is called that."""
        parts = ([entry] if entry in self._types else map(str.strip, entry.split(",")) for entry in entries)
        return list(dict.fromkeys(name for part in parts for name in part if name))

    def _check_numeric(self, names: list[str]) -> list[str]:
        """Returns those that hold lists."""
        kinds = {self._types[name] for name in names}
        if bad_kinds := {kind for kind in kinds if not is_numeric(kind)}:
            bad = [name for name in names if self._types[name] in bad_kinds]
            raise not_numeric(bad, f"{self._types[bad[0]]}", self._where)
        list_kinds = {kind for kind in kinds if is_list(kind)}
        return [name for name in names if self._types[name] in list_kinds] if list_kinds else []

    def _check_unique(self, names: list[str]) -> None:
        if len(self._types) < len(self._names):
            counts = Counter(self._names)
            if twice := [name for name in names if counts[name] > 1]:
                raise DataError(f"More than one column is called {listed(twice)} in {self._where}. Rename them apart.")

    def _columns_are(self) -> str:
        return f"The columns of {self._where} are {listed(self._names, 12)}."


def not_numeric(names: list[str], holds: str, where: str) -> DataError:
    return DataError(
        f"Not numeric in {where}: {listed(names)} ({holds}). "
        "Convert such columns, list them in 'keys', or leave them out with 'exclude'."
    )


def check_width(width: int) -> None:
    if width > MAX_FEATURES:
        raise DataError(f"There are {width:,} features, and the limit is {MAX_FEATURES:,}. Select fewer.")

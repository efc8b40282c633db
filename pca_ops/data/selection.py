"""Which of a source's columns play which part."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import translate
from functools import cached_property
from typing import Self

import pyarrow as pa

from pca_ops.data.arrays import element_type, is_list, is_numeric
from pca_ops.errors import DataError, OptionError, listed, suggestion
from pca_ops.model.features import FeatureSchema, ListColumn
from pca_ops.spec.model_options import ModelOptions
from pca_ops.spec.partition import Partition

MAX_FEATURES = 100_000
BY_NAME = b"pca_ops.by_name"  # In a field's metadata: no glob matches the column.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_MOST_NAMED = 8


@dataclass(frozen=True)
class Selection:
    """The columns that a run reads, and what for."""

    features: FeatureSchema
    float32: bool
    missing: str
    weight: str | None = None
    keys: list[str] = field(default_factory=list)  # with those of the partition's columns that the source has
    partition: Partition = field(default_factory=Partition)  # only the columns that the source has

    @property
    def feature_columns(self) -> list[str]:
        return self.features.columns

    @property
    def list_columns(self) -> list[str]:
        return [part.column for part in self.features.lists]

    @property
    def width(self) -> int:
        return self.features.width

    @property
    def row_bytes(self) -> int:
        return self.width * (4 if self.float32 else 8)

    @property
    def float_type(self) -> pa.DataType:
        return pa.float32() if self.float32 else pa.float64()

    @property
    def other_columns(self) -> list[str]:
        """The keys and the weight."""
        if self.weight and self.weight not in self.keys:
            return [*self.keys, self.weight]
        return self.keys

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.feature_columns, *self.other_columns]))

    def with_length(self, column: str, length: int) -> Self:
        """The same selection, with the length of a list column filled in."""
        return replace(self, features=self.features.with_length(column, length))


class Columns:
    """A source's columns, to choose from by name."""

    def __init__(self, schema: pa.Schema, where: str) -> None:
        self._schema, self._where = schema, where
        self._names: list[str] = schema.names
        self._types = dict(zip(self._names, schema.types, strict=True))

    def select(
        self,
        options: ModelOptions,
        stored: FeatureSchema | None,
        keys: Sequence[str] = (),
        partition: Partition | None = None,
    ) -> Selection:
        """A stored model's features if there is one, else those that the options name."""
        partition = partition or Partition()
        keys = self._exact(keys, "keys")
        weight = self._weight(options.weight) if options.weight else None
        features = self._as_stored(stored) if stored else self._schema_of(self.match(options, [*keys, *partition]))
        kinds = {element_type(kind) for kind in {self._types[name] for name in features.columns}}
        present = partition.only(self._types)
        keys = list(dict.fromkeys([*keys, *present]))
        selection = Selection(features, kinds - {pa.null()} == {pa.float32()}, options.missing, weight, keys, present)
        self._check_unique(selection.columns)
        return selection

    def match(self, options: ModelOptions, reserved: Collection[str]) -> list[str]:
        """The names that `features` gives, less those that are excluded, `reserved` or the weight."""
        if not options.features:
            raise OptionError(f"Option 'features' is required to fit. {self._columns_are()}")
        matched = self._expand(options.features, "features", globs_must_match=True)
        excluded = set(self._expand(options.exclude, "exclude", globs_must_match=False))
        other_roles = {*reserved, options.weight}
        if both := [name for name in self._split(options.features) if name in other_roles - excluded]:
            raise OptionError(
                f"Option 'features' names {listed(both)}, and so does 'keys', 'partition' or 'weight'. A column has "
                "one role: take it out of one of the two, or select it twice under two names in a query."
            )
        names = [name for name in matched if name not in excluded and name not in other_roles]
        if not names:
            raise OptionError("No feature is left once 'exclude', 'keys', 'partition' and 'weight' are taken out.")
        check_width(len(names))
        return names

    def among(self, patterns: Sequence[str]) -> list[str]:
        """The columns that these names and globs give, where some may give none."""
        found = ([pattern] if pattern in self._types else self._glob(pattern) for pattern in self._split(patterns))
        return [name for names in found for name in names]

    def _schema_of(self, names: list[str]) -> FeatureSchema:
        lists = self._lists_among(names)
        if not lists:
            return FeatureSchema.of_numbers(names)
        if len(names) > 1:
            raise DataError(f"The list column {lists[0]!r} must be the only feature. Name it alone in 'features'.")
        return FeatureSchema((ListColumn(lists[0]),))

    def _as_stored(self, stored: FeatureSchema) -> FeatureSchema:
        if absent := [name for name in stored.columns if name not in self._types]:
            raise DataError(
                f"The model needs the features {listed(absent)}, which {self._where} lacks."
                f"{self._likely_renames(absent, stored)} Restore them, or refit with mode='fit_transform'."
            )
        if changed := set(self._lists_among(stored.columns)) ^ {part.column for part in stored.lists}:
            raise DataError(f"Column {min(changed)!r} is a list in only one of the model and {self._where}.")
        return stored

    def _likely_renames(self, absent: list[str], stored: FeatureSchema) -> str:
        from difflib import get_close_matches

        unused = {name.lower(): name for name in self._types.keys() - set(stored.columns)}
        nearest = {name: get_close_matches(name.lower(), unused, n=1, cutoff=0.5) for name in absent[:_MOST_NAMED]}
        return "".join(f" Is {name!r} now {unused[found[0]]!r}?" for name, found in nearest.items() if found)

    def _weight(self, name: str) -> str:
        weight = self._exact([name], "weight")[0]
        if self._lists_among([weight]):
            raise DataError(f"The weight column {weight!r} holds lists. It needs one number a row.")
        return weight

    @cached_property
    def _open_to_globs(self) -> list[str]:
        fields = (field for field in self._schema if BY_NAME not in (field.metadata or {}))
        return [field.name for field in fields if not _PANDAS_INDEX.fullmatch(field.name)]

    def named(self, patterns: Sequence[str], option: str) -> list[str]:
        """The columns that these names and globs give. Each must give one."""
        names = self._expand(patterns, option, globs_must_match=True)
        self._check_unique(names)
        return names

    def _glob(self, pattern: str) -> list[str]:
        return list(filter(re.compile(translate(pattern)).match, self._open_to_globs))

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

    def _lists_among(self, names: list[str]) -> list[str]:
        """Those that hold lists. Refuses any that hold neither numbers nor lists of them."""
        kinds = {self._types[name] for name in names}
        if not all(map(is_numeric, kinds)):
            raise not_numeric({n: str(self._types[n]) for n in names if not is_numeric(self._types[n])}, self._where)
        if not any(map(is_list, kinds)):
            return []
        return [name for name in names if is_list(self._types[name])]

    def _check_unique(self, names: list[str]) -> None:
        if len(self._types) < len(self._names):
            counts = Counter(self._names)
            if twice := [name for name in names if counts[name] > 1]:
                raise DataError(f"More than one column is called {listed(twice)} in {self._where}. Rename them apart.")

    def _columns_are(self) -> str:
        return f"The columns of {self._where} are {listed(self._names, 12)}."


def not_numeric(holdings: dict[str, str], where: str) -> DataError:
    """The error for feature columns that hold something else, given what each holds."""
    by_holding: dict[str, list[str]] = {}
    for name, holding in holdings.items():
        by_holding.setdefault(holding, []).append(name)
    groups = [f"{listed(names)} ({holding})" for holding, names in by_holding.items()]
    return DataError(
        f"Not numeric in {where}: {'; '.join(groups[:_MOST_NAMED])}. "
        "Convert such columns, list them in 'keys', or leave them out with 'exclude'."
    )


def check_width(width: int) -> None:
    """Refuse more features than the limit."""
    if width > MAX_FEATURES:
        raise DataError(f"There are {width:,} features, and the limit is {MAX_FEATURES:,}. Select fewer.")

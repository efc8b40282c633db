"""Choosing a source's columns by the names and globs in a job's options."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import cached_property

import pyarrow as pa

from pca_ops.data.arrays import element_type, is_list, is_numeric, plain_type
from pca_ops.data.groups import check_group_columns
from pca_ops.data.selection import BY_NAME, MAX_FEATURES, Selection, check_width, not_numeric
from pca_ops.data.sparse import is_vector, sparse_value_type
from pca_ops.errors import DataError, OptionError, listed, suggestion
from pca_ops.model.features import FeatureSchema, ListColumn, NumberColumns, Part, SparseColumn
from pca_ops.spec.model_options import ModelOptions, Pivot
from pca_ops.spec.partition import Partition, PartitionColumns
from pca_ops.spec.prepare import Rule, is_glob, missing_by_column

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_MOST_NAMED = 8


def check_sparse(options: ModelOptions) -> None:
    """Refuse an option that sparse features cannot have."""
    if obstacle := options.obstacle_to_sparse():
        raise OptionError(f"The features are sparse, and {obstacle}.")


class Columns:
    """A source's columns, to choose from by name."""

    def __init__(self, schema: pa.Schema, where: str, most_features: int = MAX_FEATURES) -> None:
        self._schema, self._where, self._most_features = schema, where, most_features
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
        partition = Partition() if partition is None else partition
        split_by = partition.columns if isinstance(partition, PartitionColumns) else ()
        for name in split_by:
            self._require(name, "partition")
        if stored and stored.sparse and not keys:
            keys = stored.sparse.keys
        keys = self._exact(keys, "keys")
        weight = self._weight(options.weight) if options.weight else None
        sources = self.sources(options.prepare)
        known = self.renamed(sources)
        if options.pivot:
            long = self._long_table(options.pivot, options, keys, [*partition, *split_by])
            schema = stored or long
        else:
            schema = known._as_stored(stored) if stored else known.features(options, [*keys, *partition, *split_by])
        if schema.sparse:
            check_sparse(options)
        features = schema.renamed(sources)
        if twice := [column for column, count in Counter(features.all_columns).items() if count > 1]:
            raise OptionError(f"Option 'prepare' takes two features from {listed(twice)}. A column can hold only one.")
        by_column = missing_by_column(options.prepare, schema.columns)
        types = {self._types[name] for name in features.columns}
        kinds = {sparse_value_type(kind) or element_type(kind) for kind in types} - {pa.null()}
        if options.pivot and not options.pivot.values:
            kinds = {pa.int64()}
        present = partition.only(self._types)
        selection = Selection(
            features,
            float32=bool(kinds) and kinds <= {pa.float32(), pa.float16()},
            missing=options.missing,
            weight=weight,
            keys=list(dict.fromkeys([*keys, *schema.groups, *present, *split_by])),
            partition=present,
            split_by=split_by,
            missing_by_column={sources.get(column, column): missing for column, missing in by_column.items()},
            model_names={sources[name]: name for name in schema.all_columns if name in sources},
            pivot=options.pivot,
        )
        self._check_unique([*selection.columns, *selection.feature_sources])
        return selection

    def sources(self, rules: Mapping[str, Rule]) -> dict[str, str]:
        """The column of each feature that a rule takes `from` another."""
        sources = {}
        for name, rule in rules.items():
            if not rule.source or rule.source == name:
                continue
            if "*" in name:
                raise OptionError(f"Option 'prepare': 'from' names the column of one feature, and {name!r} is a glob.")
            self._require(rule.source, "prepare")
            sources[name] = rule.source
        return sources

    def less_old_renames(self, rules: Mapping[str, Rule], stored: Mapping[str, Rule]) -> dict[str, Rule]:
        """The rules, less any `from` of a model's `stored` rules whose column now has the feature's own name."""
        rules = dict(rules)
        for name, rule in rules.items():
            is_old = rule.source and name in stored and rule.source == stored[name].source
            if is_old and rule.source not in self._types and name in self._types:
                rules[name] = rule.model_copy(update={"source": None})
        return rules

    def renamed(self, sources: Mapping[str, str]) -> Columns:
        """The columns under the features' names. No glob then matches one under its own."""
        if not sources:
            return self
        fields = []
        for column in self._schema:
            names = [name for name, source in sources.items() if source == column.name]
            fields += [column.with_name(name) for name in names]
            if column.name not in sources:
                fields.append(column.with_metadata({BY_NAME: b"1"}) if names else column)
        return Columns(pa.schema(fields), self._where, self._most_features)

    def features(self, options: ModelOptions, reserved: Collection[str]) -> FeatureSchema:
        """Those that the options name, with the numbers first. `reserved` are the columns with other roles."""
        if options.pivot:
            raise OptionError("The model reads a long table, and its 'pivot' takes the place of 'features'. Remove it.")
        if not options.features and not options.categorical:
            raise OptionError(f"Option 'features' is required to fit. {self._columns_are()}")
        groups = self._groups(options.group_by.columns) if options.group_by else []
        reserved = [*reserved, *groups]
        categories = self._chosen("categorical", options, reserved)
        names = [name for name in self._chosen("features", options, reserved) if name not in categories]
        if not names and not categories:
            raise OptionError("No feature is left once 'exclude', 'keys', 'partition' and 'weight' are taken out.")
        check_width(len(names), self._most_features)
        self._check_scalar(categories)
        schema = FeatureSchema(self._parts(names), tuple(categories), tuple(groups))
        self._check_rules(options.prepare, schema)
        return schema

    def named(self, patterns: Sequence[str], option: str) -> list[str]:
        """The columns that these names and globs give. Each must give one."""
        names = self._expand(patterns, option, globs_must_match=True)
        self._check_unique(names)
        return names

    def among(self, patterns: Sequence[str]) -> list[str]:
        """The columns that these names and globs give, where some may give none."""
        found = ([pattern] if pattern in self._types else self._glob(pattern) for pattern in self._split(patterns))
        return [name for names in found for name in names]

    def _parts(self, names: list[str]) -> tuple[Part, ...]:
        if sparse := self._sparse_among(names):
            if others := [name for name in names if name != sparse.column]:
                raise DataError(
                    f"Column {sparse.column!r} holds sparse rows, so it must be the only feature. Leave out "
                    f"{listed(others)}."
                )
            return (sparse,)
        lists = self._lists_among(names)
        parts: list[Part] = list(map(ListColumn, lists))
        if numbers := [name for name in names if name not in lists]:
            parts.insert(0, NumberColumns(numbers))
        return tuple(parts)

    def _sparse_among(self, names: list[str]) -> SparseColumn | None:
        """The first that holds maps or vectors."""
        kinds = {kind for kind in {self._types[name] for name in names} if sparse_value_type(kind)}
        for name in names if kinds else []:
            if self._types[name] in kinds:
                return SparseColumn(name, is_vector(self._types[name]))
        return None

    def _long_table(self, pivot: Pivot, options: ModelOptions, keys: list[str], partition: list[str]) -> FeatureSchema:
        read = [pivot.columns, *filter(None, [pivot.values])]
        for name in read:
            self._require(name, "pivot")
        if not keys:
            raise OptionError(f"Option 'pivot' needs 'keys': the columns that identify a row. {self._columns_are()}")
        if both := [name for name in read if name in (*keys, *partition, options.weight)]:
            raise OptionError(
                f"Option 'pivot' names {listed(both)}, and so does 'keys', 'partition' or 'weight'. A column has one "
                "role."
            )
        self._check_scalar([*keys, *read], "pivot")
        self._lists_among(read[1:])
        for name, rule in options.prepare.items():
            if rule.source or (not fnmatchcase(pivot.feature_column, name) and name != pivot.feature_column):
                raise OptionError(
                    f"Option 'prepare' has one rule for all features of a pivot, under {pivot.feature_column!r}, and "
                    "takes no 'from'."
                )
        schema = FeatureSchema((SparseColumn(pivot.feature_column, keys=keys),))
        self._check_rules(options.prepare, schema)
        return schema

    def _chosen(self, option: str, options: ModelOptions, reserved: Collection[str]) -> list[str]:
        """The columns that an option names, less those that are excluded, `reserved` or the weight."""
        patterns = getattr(options, option) or []
        matched = self._expand(patterns, option, globs_must_match=True)
        excluded = set(self._expand(options.exclude, "exclude", globs_must_match=False))
        other_roles = {*reserved, options.weight} - excluded
        if both := [name for name in self._split(patterns) if name in other_roles]:
            raise OptionError(
                f"Option {option!r} names {listed(both)}, and so does 'keys', 'group_by', 'partition' or 'weight'. "
                "A column has one role: take it out of one of the two, or give the feature another name with 'from' in "
                "'prepare'."
            )
        return [name for name in matched if name not in excluded and name not in other_roles]

    def _check_rules(self, rules: Mapping[str, Rule], schema: FeatureSchema) -> None:
        """A rule that could do nothing is most likely a mistake."""
        columns = schema.all_columns
        for name, rule in rules.items():
            if name in schema.categories and (unfit := sorted(rule.given().keys() - {"from", "max_levels"})):
                raise OptionError(
                    f"Option 'prepare': {unfit[0]!r} has no meaning for {name!r}, which is categorical. NULL is one of "
                    "its levels."
                )
            if name in schema.columns and "max_levels" in rule.given():
                raise OptionError(f"Option 'prepare': 'max_levels' needs {name!r} to be in 'categorical'.")
            if name not in columns and not (is_glob(name) and any(fnmatchcase(column, name) for column in columns)):
                raise OptionError(f"Option 'prepare': {name!r} matches no feature.{suggestion(name, columns)}")

    def _groups(self, names: Sequence[str]) -> list[str]:
        if not (groups := self._exact(names, "group_by")):
            raise OptionError("Option 'group_by' names no column.")
        self._check_scalar(groups, "group_by")
        check_group_columns(groups)
        return groups

    def _check_scalar(self, columns: Collection[str], option: str = "categorical") -> None:
        if nested := [name for name in columns if pa.types.is_nested(plain_type(self._types[name]))]:
            raise DataError(f"Option {option!r} takes one value a row, and {listed(nested)} has more.")

    def _as_stored(self, stored: FeatureSchema) -> FeatureSchema:
        if absent := [name for name in stored.all_columns if name not in self._types]:
            raise DataError(
                f"The model needs the features {listed(absent)}, which {self._where} lacks."
                f"{self._likely_renames(absent, stored)} Restore them, name their new columns with 'from' in "
                "'prepare', or refit with mode='fit_transform'."
            )
        if stored.sparse:
            if self._sparse_among(stored.columns) != stored.sparse:
                held = "vectors" if stored.sparse.is_vector else "maps"
                raise DataError(
                    f"Column {stored.sparse.column!r} held {held} at the fit, and does not in {self._where}."
                )
        elif changed := set(self._lists_among(stored.columns)) ^ {part.column for part in stored.lists}:
            raise DataError(f"Column {min(changed)!r} is a list in only one of the model and {self._where}.")
        self._check_scalar(stored.categories)
        if stored.groups:
            self._groups(stored.groups)
        return stored

    def _likely_renames(self, absent: list[str], stored: FeatureSchema) -> str:
        from difflib import get_close_matches

        unused = {name.lower(): name for name in self._types.keys() - set(stored.all_columns)}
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

    def _glob(self, pattern: str) -> list[str]:
        return list(filter(re.compile(translate(pattern)).match, self._open_to_globs))

    def _expand(self, patterns: Sequence[str], option: str, globs_must_match: bool) -> list[str]:
        names: list[str] = []
        for pattern in self._split(patterns):
            if pattern in self._types or not is_glob(pattern):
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
            self._require(name, option)
        return names

    def _require(self, name: str, option: str) -> None:
        if name not in self._types:
            hint = suggestion(name, self._names)
            raise DataError(f"Option {option!r}: there is no column {name!r}.{hint} {self._columns_are()}")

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

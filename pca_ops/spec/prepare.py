"""The option `prepare`: a rule for each name or glob."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from pca_ops.errors import OptionError
from pca_ops.spec.base import Options, from_text

GapRule = Literal["error", "drop", "mean"]


def _gap_rule(value: Any) -> GapRule | float:
    if value in ("error", "drop", "mean"):
        rule: GapRule = value
        return rule
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise ValueError(f"should be 'error', 'drop', 'mean' or a number, not {value!r}")


Missing = Annotated[GapRule | float, PlainValidator(_gap_rule, json_schema_input_type=GapRule | float)]
Bound = Annotated[float | None, BeforeValidator(from_text)]


class Rule(Options):
    """How a column is made ready."""

    missing: Missing | None = Field(None, description="error, drop, mean, or a number to fill in.")
    clip: tuple[Bound, Bound] | None = Field(None, description="[low, high]; either may be null.")
    transform: Literal["log", "log1p", "sqrt", "asinh", "unit"] | None = Field(
        None, description="Applied after filling with a number and clipping; unit scales a list to length 1."
    )
    source: str | None = Field(None, alias="from", min_length=1, description="The source column that holds it.")
    max_levels: int = Field(100, ge=1, description="The most frequent levels to keep; the rest are pooled as one.")

    @model_validator(mode="after")
    def _clip_is_in_order(self) -> Self:
        low, high = self.clip or (None, None)
        if low is not None and high is not None and low > high:
            raise ValueError(f"'clip' is [low, high], and {low:g} is above {high:g}")
        return self

    @property
    def fill(self) -> float | None:
        """The number that fills gaps, if one does."""
        return self.missing if isinstance(self.missing, float) else None

    @property
    def effects(self) -> dict[str, Any]:
        """What it does to a column's values, by key. Unlike the other keys, these cannot change after a fit."""
        clip = self.clip if self.clip != (None, None) else None
        effects = {"missing": self.fill, "clip": clip, "transform": self.transform}
        return {key: value for key, value in effects.items() if value is not None}

    @property
    def key_that_moves_zero(self) -> str | None:
        """The key, if any, by which an absent value of a sparse row would not stay 0."""
        low, high = self.clip or (None, None)
        if self.missing == "mean" or self.fill:
            return "missing"
        if (low or 0) > 0 or (high or 0) < 0:
            return "clip"
        return "transform" if self.transform == "log" else None

    def given(self) -> dict[str, Any]:
        """As users write it, in plain JSON."""
        values = {"from" if name == "source" else name: getattr(self, name) for name in sorted(self.model_fields_set)}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


def _each_from_text(rules: Any) -> Any:
    if not isinstance(rules, Mapping):
        raise ValueError("should map each name or glob to a rule, such as {'spend_*': {'transform': 'log1p'}}")
    return {str(name): from_text(rule) for name, rule in rules.items()}


Rules = Annotated[dict[str, Rule], BeforeValidator(_each_from_text, json_schema_input_type=dict[str, Rule])]


def rules_for(rules: Mapping[str, Rule], columns: list[str]) -> dict[str, Rule]:
    """The rule of each of these columns that has one. An exact name wins over a glob, and a longer glob over a shorter.

    A rule that gives only `from` is added to the glob's, so that a rename changes nothing else.
    """
    names = set(columns)
    globs = sorted((name for name in rules if name not in names and is_glob(name)), key=_literal_length, reverse=True)
    found = {}
    for column in columns if rules else []:
        own = rules.get(column)
        if own and own.model_fields_set != {"source"}:
            found[column] = own
        elif shared := _glob_rule(rules, globs, column):
            found[column] = shared.model_copy(update={"source": own.source}) if own else shared
        elif own:
            found[column] = own
    return found


def missing_by_column(rules: Mapping[str, Rule], columns: list[str]) -> dict[str, str]:
    """What a gap leads to in the columns whose rule says: error, drop, or mean where it is filled with anything."""
    given = {column: rule.missing for column, rule in rules_for(rules, columns).items() if rule.missing is not None}
    return {column: missing if isinstance(missing, str) else "mean" for column, missing in given.items()}


def is_glob(name: str) -> bool:
    """Whether a name has wildcards."""
    return bool(set(name) & set("*?["))


def _glob_rule(rules: Mapping[str, Rule], globs: list[str], column: str) -> Rule | None:
    matching = [glob for glob in globs if fnmatchcase(column, glob)]
    for rival in matching[1:]:
        if _literal_length(rival) == _literal_length(matching[0]) and rules[rival] != rules[matching[0]]:
            raise OptionError(
                f"Option 'prepare': both {matching[0]!r} and {rival!r} match {column!r}. Give it a rule of its own."
            )
    return rules[matching[0]] if matching else None


def _literal_length(glob: str) -> int:
    return len(re.sub(r"\[.*?]", "?", glob).replace("*", ""))

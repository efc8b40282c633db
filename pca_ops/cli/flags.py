"""One flag for each of a job's options. How a flag is written follows from its option's type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self, get_origin

import click

from pca_ops.errors import OptionError
from pca_ops.spec.base import Options, from_text
from pca_ops.spec.job import Job
from pca_ops.spec.kinds import LOCATIONS, described, in_reading_order, stands_alone, written_types


def job_flags() -> list[click.Parameter]:
    """The flags of `pca-ops run`."""
    return [parameter for flag in _FLAGS for parameter in flag.parameters()]


def overridden(options: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A job file's options, with the flags that were given in their place."""
    options = dict(options)
    for flag in _FLAGS:
        if given.get(f"no_{flag.option}"):
            options[flag.option] = "false"
        elif given[flag.option] not in (None, ()):
            options[flag.option] = flag.value(given[flag.option], options.get(flag.option))
    return options


def mapping_of(option: str, entries: tuple[str, ...]) -> Any:
    """The value of an option whose flag takes NAME=VALUE, for another command that has that flag."""
    return _Flag.of(option).value(entries, None)


@dataclass(frozen=True)
class _Flag:
    option: str
    is_switch: bool = False  # --scale, --scale keep, --no-scale
    takes_names: bool = False  # --keys id --keys ds
    takes_pairs: bool = False  # --partition ds=2026-01-31
    takes_type: bool = False  # --kernel rbf
    takes_true: bool = False  # --monitor

    @classmethod
    def of(cls, option: str) -> Self:
        if option in LOCATIONS:
            return cls(option)
        types = [get_origin(kind) or kind for kind in written_types(option)]
        groups = [kind for kind in types if isinstance(kind, type) and issubclass(kind, Options)]
        return cls(
            option,
            is_switch=bool in types,
            takes_names=list in types,
            takes_pairs=dict in types or bool(groups),
            takes_type=any("type" in group.model_fields for group in groups),
            takes_true=any(map(stands_alone, groups)),
        )

    @property
    def name(self) -> str:
        return self.option.replace("_", "-")

    def parameters(self) -> list[click.Option]:
        settings: dict[str, Any] = {"metavar": "VALUE", "help": described(self.option)}
        if self.takes_pairs:
            settings |= {"metavar": "NAME=VALUE", "multiple": True}
        elif self.takes_names:
            settings |= {"metavar": "NAMES", "multiple": True}
        if self.is_switch or self.takes_true:
            settings |= {"is_flag": False, "flag_value": "true"}
        parameters = [click.Option([f"--{self.name}"], **settings)]
        if self.is_switch:
            negation = click.Option([f"--no-{self.name}"], is_flag=True, help=f"The same as --{self.name} false.")
            parameters.append(negation)
        return parameters

    def value(self, given: Any, in_file: Any) -> Any:
        """The option's value. Pairs add to the job file's mapping, and anything else replaces the file's value."""
        if not (self.takes_names or self.takes_pairs):
            return given
        if not self.takes_names or (self.takes_pairs and any(map(_is_pair, given))):
            return self._merged(given, in_file)
        if self.option == "partition" and not isinstance(from_text(given[0]), list):  # It takes no lone name.
            return [name.strip() for entry in given for name in entry.split(",")]
        if len(given) == 1:
            return given[0]  # It may be a whole list, as text.
        return list(given)

    def _merged(self, entries: tuple[str, ...], in_file: Any) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        if isinstance(in_file, dict):
            merged |= in_file
        elif in_file and self.takes_type:
            merged["type"] = in_file
        for entry in entries:
            merged |= self._pairs(entry)
        return merged

    def _pairs(self, entry: str) -> dict[str, Any]:
        if isinstance(parsed := from_text(entry), dict):
            return parsed
        key, equals, value = entry.partition("=")
        # As in a job file, a partition's 7 is a number and its 007 is text.
        if self.option == "partition" and value.isdecimal() and str(int(value)) == value:
            return {key: int(value)}
        if equals:
            return {key: value}
        if self.takes_type:
            return {"type": entry}
        if self.takes_true and entry == "true":
            return {}
        raise OptionError(f"Flag --{self.name} takes NAME=VALUE, not {entry!r}.")


def _is_pair(entry: str) -> bool:
    return "=" in entry or isinstance(from_text(entry), dict)


_FLAGS = [_Flag.of(option) for option in in_reading_order(Job.model_fields)]

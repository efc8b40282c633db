"""Job files: YAML in which a value stays as typed until its option says what it is."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from pca_ops.errors import OptionError, suggestion
from pca_ops.spec.job import Job
from pca_ops.spec.kinds import check_alone
from pca_ops.spec.schema import DAG_KEY, TEMPLATE_PATTERN, DagSettings

MAX_BYTES = 1_000_000
_MAX_VALUES = 200_000
_MAX_CHARACTERS = 5 * MAX_BYTES  # once every alias is written out
_MAX_DEPTH = 20
_INTEGER = r"0|-?[1-9]\d*"
_ANY_JSON = re.compile(rf"true|false|({_INTEGER})(\.\d+)?(e[-+]?\d+)?")
# No option types these mappings' values. YAML's own rules would turn NO into false and 010 into 8.
_SELF_TYPED = {"parameters": _ANY_JSON, "storage_options": _ANY_JSON, "partition": re.compile(_INTEGER)}
_TAKE_ANY_TEXT = ("source", "target", "model", "partition", "features", "exclude", "keys", "weight")

# Text that is pasted from a web page or a document holds these, where YAML needs a plain space or quote.
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
_PASTED_IN_VALUE = re.compile(rf"^-?({_ODD_SPACE}|[\u2018\u201c\u201e])|:({_ODD_SPACE})|({_ODD_SPACE})$")
_PASTED_IN_LINE = re.compile(rf"^[ -]*({_ODD_SPACE})|^[^#]*?[\]}}\"':]({_ODD_SPACE})")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def read_job_file(path: str | Path, only: str | None = None) -> dict[str, Any]:
    """The options in a job file, not yet validated. With `only`, mistakes under other keys do not count."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is larger than 1 MB; name many columns with a glob")
        root = yaml.compose(content, yaml.SafeLoader)
        if isinstance(root, yaml.ScalarNode):
            _check_characters(root)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("it should hold one 'option: value' a line")
        if only:
            root.value = [(key, value) for key, value in root.value if key.value in (only, "<<")]
        options: dict[str, Any] = _Reader().value(root, None, 0)
        if not only:
            _check_names(options)
        return options
    except yaml.MarkedYAMLError as error:
        problem = _pasted_space(content) or _syntax_problem(error)
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at byte {error.position}. Save it as UTF-8"
    except RecursionError:
        problem = "it nests too deeply"
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    raise OptionError(f"Cannot read the job file {path}: {problem}.")


def check_unrendered(options: dict[str, Any]) -> None:
    """Check as much of a job as can be checked before its templates are rendered."""
    stand_ins = (f"rendered_{number}" for number in count())

    def without_templates(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: without_templates(entry) for name, entry in value.items()}
        if isinstance(value, list):
            return [without_templates(entry) for entry in value]
        if isinstance(value, str) and re.search(TEMPLATE_PATTERN, value):
            return next(stand_ins)
        return value

    plain = without_templates(options)
    templated = {name for name in options if plain[name] != options[name]}
    if "partition" in templated and isinstance(plain["partition"], str):
        plain["partition"] = {plain["partition"]: plain["partition"]}
    unknowable = templated.difference(_TAKE_ANY_TEXT)
    if not unknowable:
        Job.parse(plain)
        return
    for name in plain:
        if name not in unknowable:
            check_alone(name, plain[name])


def _check_names(options: dict[str, Any]) -> None:
    """Refuse an unknown name, and say so where a known one stands at the wrong level."""
    known = [*Job.model_fields, DAG_KEY]
    for name in options:
        if name in known or not re.fullmatch(r"[\w .-]*", name):  # The job's own check keeps a stray password back.
            continue
        if name in DagSettings.model_fields:
            raise OptionError(f"{name!r} is a setting of the DAG. Indent it under '{DAG_KEY}:'.")
        raise OptionError(f"Unknown option {name!r}.{suggestion(name, [*known, *DagSettings.model_fields])}")
    if isinstance(settings := options.get(DAG_KEY), dict):
        for name in settings:
            if name in Job.model_fields:
                raise OptionError(f"{name!r} is an option of the job. Write it unindented, outside '{DAG_KEY}:'.")


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """The library's own text quotes the line, which may hold a password."""
    line = error.problem_mark.line + 1 if error.problem_mark else "?"
    cause = re.sub(r"(alias|anchor|handle) '.*", r"\1", str(error.problem))
    return f"line {line}: {cause}. Indent with spaces, and quote values that start with *, @ or {{{{"


def _pasted_space(content: bytes) -> str | None:
    for number, line in enumerate(content.decode(errors="replace").splitlines(), start=1):
        if found := _PASTED_IN_LINE.search(line):
            return _pasted_problem(number, found)
    return None


def _pasted_problem(line: int, found: re.Match[str]) -> str:
    character = next(filter(None, found.groups()))
    name = unicodedata.name(character).lower()
    return f"line {line} holds a {name} (U+{ord(character):04X}), as pasted text often does. Type a plain one instead"


def _check_characters(node: yaml.ScalarNode) -> None:
    line = node.start_mark.line + 1
    if not node.style and (found := _PASTED_IN_VALUE.search(node.value)):
        raise ValueError(_pasted_problem(line, found))
    if found := _UNSTORABLE.search(node.value):
        raise ValueError(f"line {line} holds the character U+{ord(found[0]):04X}, which no database stores")


class _Reader:
    """Turns YAML's nodes into values, within limits that keep one file from stalling Airflow."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def value(self, node: yaml.Node, typed: re.Pattern[str] | None, depth: int) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise ValueError(f"it holds more than {_MAX_VALUES:,} values")
        if depth > _MAX_DEPTH:
            raise ValueError("it nests too deeply")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, typed, depth)
        if not isinstance(node, yaml.ScalarNode):
            return [self.value(item, typed, depth + 1) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        text = self._text(node)
        if typed and not node.style and typed.fullmatch(text.lower()):
            return _typed_value(node)
        return text

    def _text(self, node: yaml.ScalarNode) -> str:
        self._characters += len(node.value)
        if self._characters > _MAX_CHARACTERS:
            raise ValueError(f"its aliases come to more than {_MAX_CHARACTERS:,} characters")
        _check_characters(node)
        return str(node.value)

    def _mapping(self, node: yaml.MappingNode, typed: re.Pattern[str] | None, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"line {line}: put quotes around a value that starts with {{{{")
            name = self._text(key)
            if name in own:
                raise ValueError(f"line {line}: {name!r} is given twice")
            if name == "<<" and isinstance(value, yaml.MappingNode):
                inherited |= self.value(value, typed, depth + 1)
            else:
                own[name] = self.value(value, typed or _SELF_TYPED.get(name), depth + 1)
        return inherited | own


def _typed_value(node: yaml.ScalarNode) -> Any:
    value = json.loads(node.value.lower())
    too_large = math.isinf(value) if isinstance(value, float) else not -(2**63) <= value < 2**64
    if too_large:
        raise ValueError(f"line {node.start_mark.line + 1}: a number does not fit in 64 bits. Put quotes around it")
    return value

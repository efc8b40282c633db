"""Job files: YAML in which a value stays as typed until its option says what it is."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import yaml

from pca_ops.errors import OptionError

MAX_BYTES = 1_000_000
_MAX_VALUES = 200_000
_INTEGER = r"0|-?[1-9]\d*"
_ANY_JSON = re.compile(rf"true|false|({_INTEGER})(\.\d+)?(e[-+]?\d+)?")
# No option types these mappings' values. YAML's own rules would turn NO into false and 010 into 8.
_SELF_TYPED = {"parameters": _ANY_JSON, "storage_options": _ANY_JSON, "partition": re.compile(_INTEGER)}


def read_job_file(path: str | Path, only: str | None = None) -> dict[str, Any]:
    """The options in a job file, not yet validated. With `only`, mistakes under other keys do not count."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is larger than 1 MB; name many columns with a glob")
        root = yaml.compose(content, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("it should hold one 'option: value' a line")
        if only:
            root.value = [(key, value) for key, value in root.value if key.value in (only, "<<")]
        options: dict[str, Any] = _Reader().value(root, None)
        return options
    except yaml.MarkedYAMLError as error:
        # The library's own text quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        cause = re.sub(r"(alias|anchor|handle) '.*", r"\1", str(error.problem))
        problem = f"line {line}: {cause}. Indent with spaces, and quote values that start with * or {{{{"
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at byte {error.position}. Save it as UTF-8"
    except RecursionError:
        problem = "it nests too deeply"
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    raise OptionError(f"Cannot read the job file {path}: {problem}.")


class _Reader:
    def __init__(self) -> None:
        self._values = 0

    def value(self, node: yaml.Node, typed: re.Pattern[str] | None) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise ValueError(f"it holds more than {_MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, typed) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, typed)
        if node.tag.endswith(":null"):
            return None
        if typed and not getattr(node, "style", None) and typed.fullmatch(node.value.lower()):
            return json.loads(node.value.lower())
        return node.value

    def _mapping(self, node: yaml.MappingNode, typed: re.Pattern[str] | None) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"line {line}: put quotes around a value that starts with {{{{")
            if key.value in own:
                raise ValueError(f"line {line}: {key.value!r} is given twice")
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                inherited |= self.value(value, typed)
            else:
                own[key.value] = self.value(value, typed or _SELF_TYPED.get(key.value))
        return inherited | own

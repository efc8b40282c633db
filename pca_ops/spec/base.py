"""Strict validation with readable errors, for values that may arrive as rendered text."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from pca_ops.errors import OptionError, listed, suggestion


def from_text(value: Any) -> Any:
    """Undo a template's rendering of None, a list or a mapping."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text == "None":
        return None
    if text[:1] + text[-1:] in ("[]", "{}", "()"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError):
                return parse(text)
    return value


class Options(BaseModel):
    """A group of options. An option set to None counts as not given."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        return validated(cls.model_validate, values)

    @model_validator(mode="before")
    @classmethod
    def _known_names_only(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return given_only(values, [field.alias or name for name, field in cls.model_fields.items()])


def given_only(values: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The options that are not None, with rendered text undone. An unknown name is an error."""
    for name in values:
        if not re.fullmatch(r"[\w .-]*", str(name)):  # It may be a piece of a URL, with its password.
            raise ValueError(
                "a value stands where an option's name should. Put a space after each colon, and "
                "quotes around a value with a comma"
            )
        if name not in known:
            hint = suggestion(str(name), known) or f" Known: {listed(list(dict.fromkeys(known)), 40)}."
            raise ValueError(f"unknown option {name!r}.{hint}")
    parsed = {name: from_text(value) for name, value in values.items()}
    return {name: value for name, value in parsed.items() if value is not None}


def validated[T](validate: Callable[[Any], T], value: Any) -> T:
    """What `validate` makes of the value, or an OptionError. Pydantic's own text could repeat a password."""
    try:
        return validate(value)
    except ValidationError as error:
        problems = [_problem(detail) for detail in error.errors()]
    except ValueError as error:
        problems = [_problem({"loc": (), "msg": str(error), "type": "value_error"})]
    raise OptionError(" ".join(dict.fromkeys(problems)))


def _problem(detail: Mapping[str, Any]) -> str:
    where = ".".join(str(part) for part in detail["loc"])
    text = detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if detail["type"] == "missing":
        return f"Option {where!r} is required."
    if detail["type"] == "model_type":
        text = "should be a mapping of options"
    elif detail["type"] != "value_error" and detail["loc"][0] not in ("source", "target", "model", "engine"):
        text += f", not {detail['input']!r:.60}"
    text += "" if text.endswith((".", "?")) else "."
    return f"Option {where!r}: {text}" if where else text[0].upper() + text[1:]

"""How single option values are read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cache
from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, PlainValidator, TypeAdapter, ValidationError

_SMALLEST_MEMORY = 16_000_000
_TAG = re.compile(r"[a-z][a-z0-9_.-]{0,63}(?<!\.)")


def _names(value: Any) -> list[str]:
    if isinstance(value, Mapping | set):
        raise ValueError("should be a list of column names")
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in names):
        raise ValueError("should be a list of column names, each as text")
    return list(dict.fromkeys(str(name) for name in names))


def count_or_fraction(value: Any) -> int | float:
    text = str(value).strip()
    with suppress(ValueError):
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 < number < 1:
            return number
        # 1.0 could mean one component or all of the variance, and 1.000 could be a thousand.
        if (text.isdigit() and number >= 1) or (number > 1 and text == f"{number:.0f}.0"):
            return int(number)
    raise ValueError(f"should be a whole count such as 8, or a fraction below 1 such as 0.95, not {value!r}")


def _components(value: Any) -> int | float | Literal["auto", "all"]:
    match str(value).strip().lower():
        case "auto":
            return "auto"
        case "all":
            return "all"
    try:
        return count_or_fraction(value)
    except ValueError as error:
        raise ValueError(f"{error}. It may also be 'auto' or 'all'") from None


def _scale(value: Any) -> bool | Literal["keep"]:
    if str(value).lower() == "keep":
        return "keep"
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(value)
    raise ValueError(f"should be true, false or 'keep', not {value!r}")


def is_tag(name: object) -> bool:
    """Whether it can name a tag. Capitals cannot, since some disks do not tell them from small letters."""
    return isinstance(name, str) and name != "latest" and bool(_TAG.fullmatch(name))


def _tag(value: Any) -> str:
    if is_tag(value):
        return str(value)
    raise ValueError(
        f"should start with a small letter, hold up to 64 of a-z, 0-9, '_', '-' and '.', and not be 'latest' or end "
        f"in a dot, unlike {value!r}"
    )


def _version(value: Any) -> int | str:
    text = str(value).strip()
    if isinstance(value, str) and (text == "latest" or is_tag(text)):
        return text
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise ValueError(f"should be a version number from 1, 'latest', or a tag such as 'prod', not {value!r}")


def moment(value: Any) -> datetime:
    """A date or time in UTC. One without a zone is read as UTC."""
    if not isinstance(value, date):
        try:
            value = datetime.fromisoformat(str(value).strip())
        except ValueError:
            raise ValueError(f"should be a date such as 2026-01-31, or an ISO 8601 time, not {value!r}") from None
    when = value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        return datetime.fromisoformat(when.replace(tzinfo=when.tzinfo or UTC).isoformat()).astimezone(UTC)
    except OverflowError:
        raise ValueError(f"should lie within the years 1 to 9999 in UTC, not {when}") from None


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts part-2 before part-10."""
    return [(int(part) if index % 2 else -1, part) for index, part in enumerate(re.split(r"([0-9]+)", text))]


def plain_value(value: Any) -> Any:
    """Python's own form of a NumPy or pandas value. SQLite would bind a NumPy number as bytes, and match no row."""
    if type(value).__module__ == "numpy" and value.dtype.kind == "M" and value.dtype != "datetime64[D]":
        value = value.astype("datetime64[us]")  # Nanoseconds would turn into an integer.
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | range):
        return list(map(plain_value, value))
    return value.to_pydatetime() if hasattr(value, "to_pydatetime") else value


@cache
def _sizes() -> TypeAdapter[ByteSize]:
    return TypeAdapter(ByteSize)


def _memory(value: Any) -> int:
    with suppress(ValidationError):
        size = int(_sizes().validate_python(value)) if "," not in str(value) else 0
        if size >= _SMALLEST_MEMORY:
            return size
    raise ValueError(f"should be a size of at least 16MB, such as '512MB' or '2GB', not {value!r}")


Names = Annotated[list[str], BeforeValidator(_names, json_schema_input_type=list[str | int] | str)]
Components = Annotated[
    int | float | Literal["auto", "all"], PlainValidator(_components, json_schema_input_type=float | str)
]
Scale = Annotated[bool | Literal["keep"], PlainValidator(_scale, json_schema_input_type=bool | Literal["keep"])]
Tag = Annotated[str, PlainValidator(_tag)]
VersionChoice = Annotated[int | str, PlainValidator(_version, json_schema_input_type=int | str)]
Moment = Annotated[datetime, PlainValidator(moment, json_schema_input_type=str)]
Memory = Annotated[int, PlainValidator(_memory, json_schema_input_type=str | int)]

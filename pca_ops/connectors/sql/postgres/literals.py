"""Values as PostgreSQL's literals. The driver stops streaming when a statement has bound values."""

from __future__ import annotations

import json
import math
from decimal import Decimal
from numbers import Real

from pca_ops.connectors.sql.statement import Among, Sql, Value
from pca_ops.errors import OptionError


def with_literals(statement: Sql | str) -> str:
    """The statement as one text."""
    return "".join(map(_text, Sql(statement).parts))


def _text(part: str | Value | Among) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Value):
        return f" {_literal(part.value)} "
    if not part.values:  # An empty array takes the type of whatever it is compared with.
        return " <> ALL('{}') " if part.negated else " = ANY('{}') "
    return f" NOT IN {_row(part.values)} " if part.negated else f" IN {_row(part.values)} "


def _row(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_row, value))})"
    return _literal(value)


def _literal(value: object) -> str:
    """Text is left untyped, so that it compares with a date or a uuid as it does in psql."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return f"({value})"
    text = _input_form(value)
    if "\0" in text:
        raise OptionError("A value holds a NUL character, which PostgreSQL's text cannot.")
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _input_form(value: object) -> str:
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(_array_element, value)) + "}"
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return json.dumps(value) if isinstance(value, dict) else str(value)


def _array_element(value: object) -> str:
    if value is None:
        return "NULL"
    return '"' + _input_form(value).replace("\\", "\\\\").replace('"', '\\"') + '"'

"""What differs between the databases that a model is written for. In each template, `{0}` is an expression."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from sqlglot import exp

from pca_ops.errors import ModelError, OptionError, listed

INVALID = "1.5e308"  # stands for a value that cannot be read, and so gives a row no scores
_PLAIN_TEXT = re.compile(r"[ \w.,+=/<>()-]*", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class SqlDialect:
    """The defaults are those that most databases share."""

    syntax: str  # sqlglot's name for it
    float_literal: str = "{0}"  # where one with an exponent would be a decimal
    as_float: str = "CAST({0} AS DOUBLE)"
    without_nan: str = "NULLIF({0}, CAST('NaN' AS DOUBLE))"
    casts_booleans: bool = True  # to floats
    as_text: str
    exact: str = "{0}"  # a text that equals only the very same text, whatever its column's collation
    hex_literal: str | None = None  # where a setting or a variable could change what a quoted text means
    type_name: str = "TYPEOF({0})"
    as_list: str = "{0}"
    element: str  # `{1}` counts from 0, and `{2}` from 1
    list_length: str
    fence: str = ""  # keeps the planner from copying a subquery's expressions into each of their uses
    most_columns: int = 9900  # in a subquery, less a few for lengths
    names_have_case: bool = False  # even in quotes
    unquotable: str = "\x00"  # what no name can hold

    def number(self, value: float) -> str:
        """A float64, in full."""
        if math.isnan(value):
            return "NULL"
        text = repr(float(value)) if abs(value) > 1e-250 else "0.0"  # PostgreSQL fails where a product underflows.
        return self.float_literal.format(text if "e" in text else f"{text}e0")

    def name(self, name: str) -> str:
        """A column's name, or one part of a table's."""
        if not name or re.search(self.unquotable, name):
            raise ModelError(f"The name {name!r} cannot be written in SQL for {self.syntax}.")
        return exp.to_identifier(name, quoted=True).sql(self.syntax)

    def check_distinct(self, names: list[str]) -> None:
        """Refuse two names that this database would take for one column."""
        if self.names_have_case:
            return
        seen: dict[str, str] = {}
        for name in names:
            if (first := seen.setdefault(name.lower(), name)) != name:
                raise ModelError(f"In SQL for {self.syntax}, {first!r} and {name!r} are one column. Rename either.")

    def text(self, level: str) -> str:
        """What `exact` of this text equals."""
        if self.hex_literal:
            is_plain = _PLAIN_TEXT.fullmatch(level)
            return self.exact.format(f"'{level}'") if is_plain else self.hex_literal.format(level.encode().hex())
        if "\x00" in level:
            raise ModelError(f"The level {level!r} cannot be written in SQL for {self.syntax}.")
        return exp.Literal.string(level).sql(self.syntax)


@dataclass(frozen=True, kw_only=True)
class _Postgres(SqlDialect):
    def text(self, level: str) -> str:
        """In an E string, a backslash means the same under every setting."""
        quoted = super().text(level)
        return "E" + quoted.replace("\\", "\\\\") if "\\" in level else quoted


_POSTGRES = _Postgres(
    syntax="postgres",
    float_literal="{0}::float8",
    as_float="CAST({0} AS DOUBLE PRECISION)",
    without_nan="NULLIF({0}, 'NaN')",
    casts_booleans=False,
    as_text="CAST({0} AS TEXT)",
    exact='{0} COLLATE "C"',
    type_name="CAST(PG_TYPEOF({0}) AS TEXT)",
    as_list="CAST(TRANSLATE(CAST({0} AS TEXT), '[]', '{{}}') AS DOUBLE PRECISION[])",  # an array, a vector or JSON
    element="{0}[{2}]",
    list_length="CARDINALITY({0})",
    fence="OFFSET 0",
    names_have_case=True,
    most_columns=1600,
)
_MYSQL = SqlDialect(
    syntax="mysql",
    without_nan="{0}",
    as_text="CONVERT({0} USING utf8mb4)",
    exact="CAST({0} AS BINARY)",
    hex_literal="X'{0}'",
    type_name="IF(CHARSET({0}) = 'binary', 'numeric', 'text')",
    element="NULLIF(JSON_UNQUOTE(JSON_EXTRACT({0}, '$[{1}]')), 'null')",
    list_length="JSON_LENGTH({0})",
    fence="LIMIT 18446744073709551615",
    most_columns=1600,
)
DIALECTS = {
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "sqlite": SqlDialect(
        syntax="sqlite",
        as_float=f"CASE WHEN TYPEOF({{0}}) IN ('text', 'blob') THEN {INVALID} ELSE CAST({{0}} AS REAL) END",
        without_nan="{0}",
        as_text="CAST({0} AS TEXT)",
        exact="{0} COLLATE BINARY",
        element="JSON_EXTRACT({0}, '$[{1}]')",
        list_length="JSON_ARRAY_LENGTH({0})",
        fence="LIMIT -1 OFFSET 0",
        most_columns=1900,
    ),
    "duckdb": SqlDialect(
        syntax="duckdb",
        as_text="CAST({0} AS TEXT)",
        exact="ENCODE({0})",
        hex_literal="UNHEX('{0}')",
        as_list="CAST({0} AS DOUBLE[])",
        element="{0}[{2}]",
        list_length="LEN({0})",
    ),
    "snowflake": SqlDialect(
        syntax="snowflake",
        float_literal="{0}::DOUBLE",
        casts_booleans=False,
        as_text="CAST({0} AS TEXT)",
        exact="COLLATE({0}, 'utf8')",
        type_name="TYPEOF(TO_VARIANT({0}))",
        as_list="CAST({0} AS ARRAY)",
        element="{0}[{1}]",
        list_length="ARRAY_SIZE({0})",
        names_have_case=True,
    ),
    "bigquery": SqlDialect(
        syntax="bigquery",
        as_float="CAST({0} AS FLOAT64)",
        without_nan="IF(IS_NAN({0}), NULL, {0})",
        casts_booleans=False,
        as_text="CAST({0} AS STRING)",
        exact="COLLATE({0}, '')",
        element="{0}[SAFE_OFFSET({1})]",
        list_length="ARRAY_LENGTH({0})",
        unquotable=r"[\x00-\x1f`\\]",
    ),
    "spark": SqlDialect(
        syntax="spark",
        as_text="CAST({0} AS STRING)",
        exact="CAST({0} AS BINARY)",
        hex_literal="X'{0}'",
        element="GET({0}, {1})",
        list_length="ARRAY_SIZE({0})",
        unquotable=r"\x00|\$\{",
    ),
}


def dialect_named(name: str) -> SqlDialect:
    """Raises OptionError for one that is not known."""
    if name not in DIALECTS:
        raise OptionError(f"Option 'dialect' should be one of {listed(list(DIALECTS), 20)}, not {name!r}.")
    return DIALECTS[name]

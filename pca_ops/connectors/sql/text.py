"""Reading users' SQL and table names, just far enough to find parameters and identifiers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pca_ops.errors import OptionError, suggestion

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_STANDARD = r"\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|\"[^\"]*\"|`[^`]*`|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"
_MYSQL = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|`[^`]*`"
_NAME_PART = r'"((?:[^"]|"")+)"|`([^`]+)`|([^."`]+)'


@dataclass(frozen=True)
class TableName:
    """Names are taken as written, case included. Quotes are needed only around a name that holds a dot."""

    schema: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(rf"(?:(?:{_NAME_PART})\.)?(?:{_NAME_PART})", text):
            raise OptionError(f'Cannot read the table name {text!r}. Write name, schema.name or schema."a.name".')
        *schema, name = [
            quoted.replace('""', '"') or ticked or bare for quoted, ticked, bare in re.findall(_NAME_PART, text)
        ]
        return cls(schema[0] if schema else None, name)

    def with_suffix(self, suffix: str) -> TableName:
        return TableName(self.schema, f"{self.name}_{suffix}")

    def __str__(self) -> str:
        parts = filter(None, (self.schema, self.name))
        return ".".join(double_quoted(part) if re.search('[."`]', part) else part for part in parts)


def double_quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def rewrite(
    sql: str,
    parameters: Mapping[str, Any],
    bind: Callable[[str, bool], str],
    plain: Callable[[str], str] = str,
    mysql: bool = False,
) -> str:
    """One statement without its closing semicolon, with `bind(name, follows IN)` in place of each `:name`.

    Quoted text and comments are left alone; `plain` gets everything that is not a parameter.
    """
    comment, quoted = (rf"{_COMMENT}|#[^\n]*", _MYSQL) if mysql else (_COMMENT, _STANDARD)
    tokens = rf"(?P<blank>{comment}|\s+)|{quoted}|::|(?P<in>\bin\s*)?(?<![\w:]):(?P<name>[^\W\d]\w*)|\w+|."
    pieces, ended = [], False
    for token in re.finditer(tokens, sql, re.DOTALL | re.IGNORECASE):
        name = token["name"]
        if token[0] == ";" or (ended and token["blank"]):
            ended = True
        elif ended:
            raise OptionError("Option 'sql' holds more than one statement. Give a single query.")
        elif not name:
            pieces.append(plain(token[0]))
        elif name in parameters:
            pieces.append((token["in"] or "") + " " + bind(name, bool(token["in"])) + " ")
        else:
            raise OptionError(f"The query uses :{name}, which 'parameters' lacks.{suggestion(name, parameters)}")
    return "".join(pieces) + "\n"  # The line break ends a trailing comment.


def names_read(sql: str) -> set[TableName]:
    """The names that stand where a table can: after FROM, JOIN or a comma. In lower case."""
    code = re.sub(rf"{_COMMENT}|'[^']*'", " ", sql, flags=re.DOTALL).lower()
    code = re.sub(r"\[([^\]]+)]", lambda found: double_quoted(found[1]), code)  # SQLite's and SQL Server's quotes
    part = r'(?:"(?:[^"]|"")+"|`[^`]+`|\w+)'
    after_from = re.split(r"\bfrom\b", code, maxsplit=1)[-1]
    found = re.findall(rf"(?:\bfrom\b|\bjoin\b|,)[\s(]*({part}(?:\.{part})?)", f"from {after_from}")
    return {TableName.parse(name) for name in found}

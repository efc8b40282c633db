"""Table names as users write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pca_ops.errors import OptionError

_QUOTES = frozenset('"`')


@dataclass(frozen=True)
class TableName:
    """Names are taken as written, case included. Quotes are needed only around a name that holds a dot."""

    schema: str | None
    name: str
    catalog: str | None = None  # the first of three parts

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name`, `schema.name` or `database.schema.name`."""
        parts = name_parts(text)
        if len(parts) not in (1, 2, 3) or not all(parts):
            raise OptionError(
                f'Cannot read the table name {text!r}. Write name, schema.name, database.schema.name or "a.name".'
            )
        return cls.of(parts)

    @classmethod
    def of(cls, parts: Sequence[str]) -> Self:
        """The name that has these one to three parts."""
        catalog, schema = [None, None, *parts[:-1]][-2:]
        return cls(schema, parts[-1], catalog)

    @property
    def parts(self) -> list[str]:
        """The database and the schema, where they are given, and the name."""
        return [part for part in (self.catalog, self.schema, self.name) if part]

    def with_suffix(self, suffix: str) -> TableName:
        """The name of a table that goes with this one."""
        return TableName(self.schema, f"{self.name}_{suffix}", self.catalog)

    def __str__(self) -> str:
        return ".".join(double_quoted(part) if set(part) & {".", *_QUOTES} else part for part in self.parts)


def name_parts(text: str) -> list[str]:
    """The parts of a dotted name. Where it cannot be read, there are none, or one is empty."""
    return text.split(".") if _QUOTES.isdisjoint(text) else _quoted_parts(text)


def double_quoted(name: str) -> str:
    """A name in standard SQL's quotes."""
    return '"' + name.replace('"', '""') + '"'


def _quoted_parts(text: str) -> list[str]:
    """The parts of a name of which some are quoted, or none if its quotes are misplaced."""
    from sqlglot import TokenError, Tokenizer, TokenType

    class NameTokenizer(Tokenizer):
        """Outside its quotes a name may hold anything, so nothing there starts a string or a comment."""

        IDENTIFIERS = ['"', "`"]  # noqa: RUF012
        QUOTES = COMMENTS = []  # noqa: RUF012

    try:
        quoted = [token for token in NameTokenizer().tokenize(text) if token.token_type == TokenType.IDENTIFIER]
    except TokenError:
        return []
    parts, position = [], 0
    for token in quoted:
        *bare, touching = text[position : token.start].split(".")
        if touching or text[token.end + 1 : token.end + 2] not in ("", "."):
            return []
        parts += [*bare, token.text]
        position = token.end + 2
    return parts + text[position:].split(".") if position <= len(text) else parts

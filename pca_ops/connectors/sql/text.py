"""Table names as users write them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from pca_ops.errors import OptionError

_QUOTES = frozenset('"`')


@dataclass(frozen=True)
class TableName:
    """Names are taken as written, case included. Quotes are needed only around a name that holds a dot."""

    schema: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name` or `schema.name`."""
        parts = name_parts(text)
        if len(parts) not in (1, 2) or not all(parts):
            raise OptionError(f'Cannot read the table name {text!r}. Write name, schema.name or schema."a.name".')
        return cls(parts[0], parts[1]) if len(parts) == 2 else cls(None, parts[0])

    @property
    def parts(self) -> list[str]:
        """The schema, if one is given, and the name."""
        return [self.schema, self.name] if self.schema else [self.name]

    def with_suffix(self, suffix: str) -> TableName:
        """The name of a table that goes with this one."""
        return TableName(self.schema, f"{self.name}_{suffix}")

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

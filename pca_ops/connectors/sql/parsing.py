"""A user's query, read with sqlglot. It runs as it was written: only its parameters are replaced."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import sqlglot
from sqlglot import Token, TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from pca_ops.connectors.sql.dialect import Query
from pca_ops.connectors.sql.statement import Among, Sql, Value
from pca_ops.connectors.sql.text import TableName
from pca_ops.errors import OptionError, suggestion

_BYTE_ORDER_MARK = "\ufeff"
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_SEPARATORS = {TokenType.L_PAREN, TokenType.COMMA, TokenType.R_PAREN}


@dataclass(frozen=True)
class _Binding:
    """What takes the place of the tokens from `first` to `last`."""

    first: int
    last: int
    bound: Value | Among


def parse_query(text: str, parameters: Mapping[str, object], syntax: str) -> Query:
    """One statement, with a value in place of each `:name`. `syntax` is sqlglot's name for the dialect."""
    text = text.lstrip(_BYTE_ORDER_MARK)
    text, tokens = _one_statement(text, syntax)
    pieces: list[str | Value | Among] = []
    position = 0
    for binding in _bindings(text, tokens, parameters):
        pieces += [text[position : tokens[binding.first].start], binding.bound]
        position = tokens[binding.last].end + 1
    pieces.append(text[position:] + "\n")  # The line break ends a trailing comment.
    return Query(Sql(*pieces), has_limit=_has_limit(tokens))


def tables_named(text: str, syntax: str) -> set[TableName]:
    """The tables that a statement names. Where it cannot be parsed, every name in it counts as one."""
    with suppress(SqlglotError, RecursionError):
        tree = sqlglot.parse_one(text, read=syntax)
        if syntax == "snowflake":  # A database's catalog is found only under the name that is stored.
            tree = normalize_identifiers(tree, syntax)
        if not isinstance(tree, exp.Command):
            tables = {TableName(t.db or None, t.name, t.catalog or None) for t in tree.find_all(exp.Table) if t.name}
            # In SQLite, `id IN scores` reads a table.
            fields = (test.args.get("field") for test in tree.find_all(exp.In))
            return tables | {TableName(f.table or None, f.name) for f in fields if isinstance(f, exp.Column)}
    tokens = sqlglot.tokenize(text, syntax)
    names = [token.text for token in tokens if token.token_type == TokenType.IDENTIFIER or token.text.isidentifier()]
    return {TableName(None, name) for name in names} | {TableName(*pair) for pair in pairwise(names)}


def _one_statement(text: str, syntax: str) -> tuple[str, list[Token]]:
    """The text and the tokens that come before the closing semicolon."""
    try:
        tokens = sqlglot.tokenize(text, syntax)
    except SqlglotError:
        raise OptionError("Option 'sql' has a quote or a comment that does not end.") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        text = text[: tokens.pop().start]
    if not tokens:
        raise OptionError("Option 'sql' holds no statement. Give a query.")
    if any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise OptionError("Option 'sql' holds more than one statement. Give a single query.")
    return text, tokens


def _bindings(text: str, tokens: list[Token], parameters: Mapping[str, object]) -> Iterator[_Binding]:
    kinds = [token.token_type for token in tokens]
    for index, (colon, following) in enumerate(pairwise(tokens)):
        name = text[colon.end + 1 : following.end + 1]
        after_word = text[colon.start - 1 : colon.start].replace("_", "a").isalnum()  # as in the slice a[i:j]
        if colon.token_type != TokenType.COLON or after_word or not name.isidentifier():
            continue
        if name not in parameters:
            raise OptionError(f"The query uses :{name}, which 'parameters' lacks.{suggestion(name, parameters)}")
        yield _binding(kinds, index, name, parameters[name])


def _binding(kinds: list[TokenType], colon: int, name: str, value: object) -> _Binding:
    first, last = colon, colon + 1
    while kinds[first - 1 : first] == [TokenType.L_PAREN] and kinds[last + 1 : last + 2] == [TokenType.R_PAREN]:
        first, last = first - 1, last + 1
    if kinds[first - 1 : first] == [TokenType.IN]:
        negated = kinds[first - 2 : first - 1] == [TokenType.NOT]
        return _Binding(first - 2 if negated else first - 1, last, Among(_members(name, value), negated))
    if _is_one_of_several_members(kinds, first, last) and _members(name, value) != [value]:
        raise OptionError(f"The list :{name} must be all that IN holds. Write IN :{name}, and join others with OR.")
    return _Binding(colon, colon + 1, Value(value))


def _is_one_of_several_members(kinds: list[TokenType], first: int, last: int) -> bool:
    """Whether these tokens stand as `x` does in `IN (1, x, 3)`."""
    if not set(kinds[first - 1 : first] + kinds[last + 1 : last + 2]) <= _SEPARATORS:
        return False
    depth = 0
    for index in range(first - 1, 0, -1):
        depth += _DEPTH.get(kinds[index], 0)
        if depth > 0:
            return kinds[index - 1] == TokenType.IN
    return False


def _has_limit(tokens: list[Token]) -> bool:
    depth = 0
    for token in tokens:
        depth += _DEPTH.get(token.token_type, 0)
        if token.token_type in (TokenType.LIMIT, TokenType.FETCH) and depth == 0:
            return True
    return False


def _members(name: str, value: object) -> list[object]:
    """What a value means after IN. A template renders a list as text, in Python's form or in JSON's."""
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str) or not value.strip().startswith(("[", "(", "{")):
        return [value]
    text = value.strip()
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(members := read(text), list | tuple | set):
                return list(members)
    if text.startswith("[") and text.endswith("]"):
        raise OptionError(
            f"Parameter {name!r} looks like a list, but cannot be read as one: {value!r:.80}. Give a list of numbers "
            "or quoted texts. To match this very text, put it in a list."
        )
    return [value]

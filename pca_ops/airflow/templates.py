"""How the operator's options are rendered. Airflow's own rules would change the type of some values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jinja2 import Environment, TemplateNotFound, TemplateSyntaxError, Undefined, nodes
from jinja2.environment import TemplateExpression

from pca_ops.errors import OptionError, listed, suggestion


def rendered(text: str, context: Mapping[str, Any], env: Environment, native: bool) -> Any:
    """The text with its templates filled in.

    A lone `{{ expression }}` gives its own value if that is a list, or under native rendering. Airflow would go on to
    read any text as Python, and so turn "1.10" into 1.1 and "20260131" into an integer.
    """
    if not _is_template(text, env):
        return text
    expression = _lone_expression(env.parse(text))
    if expression is None:
        return "".join(map(str, env.overlay(finalize=materialized).from_string(text).generate(context)))
    value = materialized(_value_of(expression, context, env))
    if native or isinstance(value, list):
        return value
    return str(value)


def materialized(value: Any) -> Any:
    """The value with a list in place of each lazy sequence, such as a mapped task's output."""
    if type(value) is dict:
        return {name: materialized(entry) for name, entry in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple | range):
        return [materialized(entry) for entry in value]
    return value


def query_file(source: Any) -> str | None:
    """The name of the file that holds a source's query, if one does."""
    if isinstance(source, Mapping) and isinstance(sql := source.get("sql"), str) and sql.endswith(".sql"):
        return sql
    return None


def with_query_loaded(source: Any, env: Environment) -> Any:
    """The source with the text of its `.sql` file in place of the file's name."""
    name = query_file(source)
    if not name:
        return source
    try:
        if not env.loader:
            raise TemplateNotFound(name)
        query, _, _ = env.loader.get_source(env, name)
    except TemplateNotFound:
        folders = getattr(env.loader, "searchpath", [])
        raise OptionError(f"Option 'source': there is no file {name!r}. Looked in: {listed(folders)}.") from None
    except UnicodeDecodeError:
        raise OptionError(f"Option 'source': cannot read the file {name!r}. Save it as UTF-8.") from None
    return {**source, "sql": query.removeprefix("\N{BYTE ORDER MARK}")}


def check_syntax(option: str, value: Any, env: Environment) -> None:
    """Refuse a template that no run could render. Nothing is evaluated."""
    for text in _texts(value):
        if not _is_template(text, env):
            continue
        try:
            template = env.parse(text)
        except TemplateSyntaxError as error:
            raise OptionError(
                f"Option {option!r} holds a template with a mistake in its line {error.lineno}: {error.message}."
            ) from None
        for used in template.find_all(nodes.Filter):
            if used.name not in env.filters:
                hint = suggestion(used.name, env.filters)
                raise OptionError(f"Option {option!r} holds a template with the unknown filter {used.name!r}.{hint}")


def _is_template(text: str, env: Environment) -> bool:
    return any(start in text for start in (env.variable_start_string, env.block_start_string, env.comment_start_string))


def _lone_expression(template: nodes.Template) -> nodes.Expr | None:
    match template.body:
        case [nodes.Output(nodes=[expression])]:
            return expression
    return None


def _value_of(expression: nodes.Expr, context: Mapping[str, Any], env: Environment) -> Any:
    assignment = nodes.Assign(nodes.Name("result", "store"), expression, lineno=1)
    value = TemplateExpression(env.from_string(nodes.Template([assignment])), undefined_to_none=False)(context)
    if isinstance(value, Undefined):
        return str(value)  # This raises, unless the DAG allows undefined names.
    return value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        for entry in value:
            yield from _texts(entry)

"""What each of a job's options takes. The command line and the written-out signatures follow from this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import ValidationError, create_model
from pydantic_core import PydanticUndefined

from pca_ops.spec.base import Options
from pca_ops.spec.job import Job

LOCATIONS = ("source", "target", "model")
_MOST_USED = (*LOCATIONS, "mode", "features", "exclude", "keys", "n_components")


def in_reading_order(names: Iterable[str]) -> list[str]:
    """The options that nearly every job gives, and then the others."""
    names = list(names)
    return [name for name in _MOST_USED if name in names] + [name for name in names if name not in _MOST_USED]


def written_types(name: str) -> list[Any]:
    """The types in which users write an option, without None."""
    field = Job.model_fields[name]
    return list(dict.fromkeys(_members(field.annotation, field.metadata)))


def stands_alone(group: type[Options]) -> bool:
    """Whether a group of options is switched on by a bare `true`, as `monitor` is."""
    try:
        group.model_validate(True)
    except ValidationError:
        return False
    return True


def described(name: str) -> str:
    """An option's description, with its default where that is a single value."""
    field = Job.model_fields[name]
    if isinstance(field.default, bool):
        return f"{field.description} Default: {str(field.default).lower()}."
    if isinstance(field.default, str | int):
        return f"{field.description} Default: {field.default}."
    return str(field.description)


def check_alone(name: str, value: Any) -> None:
    """Refuse a value that the option takes in no job."""
    fields: dict[str, Any] = {}
    if field := Job.model_fields.get(name):
        fields[name] = (field.annotation, field)
    create_model("OneOption", __base__=Options, **fields).parse({name: value})


def _members(annotation: Any, metadata: Iterable[Any] = ()) -> Iterator[Any]:
    for note in metadata:
        written = getattr(note, "json_schema_input_type", Any)
        if written is not Any and written is not PydanticUndefined:
            annotation = written
    if get_origin(annotation) is Annotated:
        yield from _members(annotation.__origin__, annotation.__metadata__)
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _members(member)
    elif annotation is not NoneType:
        yield annotation

"""Write the spec's options into the signatures and docstrings of the operator, `run` and `fit`.

Editors and Airflow's `.partial()` see only parameters that are written out. `make schema` runs this.
"""

import re
import textwrap
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pca_ops.spec import mappings
from pca_ops.spec.base import Options
from pca_ops.spec.job import FitOptions, Job
from pca_ops.spec.kinds import LOCATIONS, described, in_reading_order, stands_alone, written_types
from pca_ops.spec.values import Moment

PACKAGE = Path(__file__).parents[1] / "pca_ops"
WIDTH = 120
JOB_OPTIONS = in_reading_order(Job.model_fields)
FIT_OPTIONS = [name for name in in_reading_order(FitOptions.model_fields) if name != "monitor"]  # It judges a run.


def type_names(option: str) -> list[str]:
    """The members of an option's type, as they are spelled in a signature."""
    if option in LOCATIONS:
        return [f"mappings.{option.title()}Like", "PathLike[str]"]
    names = [name for member in written_types(option) for name in _spellings(member)]
    if Moment in get_args(Job.model_fields[option].annotation):
        names.insert(0, "date")
    return list(dict.fromkeys(names))


def _spellings(member: Any) -> list[str]:
    if get_origin(member) is Literal:
        return ["Literal[" + ", ".join(f'"{word}"' for word in get_args(member)) + "]"]
    if get_origin(member) is list:
        return ["Sequence[Any]"]
    if get_origin(member) is dict:
        return ["Mapping[str, Any]"]
    if not issubclass(member, Options):
        return [member.__name__]
    typed_dict = f"{member.__name__}Mapping"
    mapping = f"mappings.{typed_dict}" if hasattr(mappings, typed_dict) else "Mapping[str, Any]"
    if "type" in member.model_fields:
        return [mapping, *_spellings(member.model_fields["type"].annotation)]
    if stands_alone(member):
        return [mapping, "Literal[True]"]
    return [mapping]


def function_parameter(option: str) -> str:
    return f"    {option}: {' | '.join(type_names(option))} | None = None,\n"


def operator_parameter(option: str) -> str:
    names = " | ".join(name for name in type_names(option) if name != "str")
    if Job.model_fields[option].is_required():
        return f"        {option}: {names} | XComArg,\n"
    if not names:
        return f"        {option}: Late = None,\n"
    return f"        {option}: {names} | Late = None,\n"


def documentation(option: str) -> str:
    text = f":param {option}: {described(option)}"
    return textwrap.fill(text, WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"


def replaced(text: str, within: str, after: str, before: str, lines: list[str]) -> str:
    """Put the lines between the first `after` that follows `within`, and the next line that starts with `before`."""
    pattern = rf"({re.escape(within)}.*?{re.escape(after)}\n).*?(^ *{re.escape(before)})"
    changed, found = re.subn(
        pattern, lambda match: match[1] + "".join(lines) + match[2], text, count=1, flags=re.DOTALL | re.MULTILINE
    )
    if not found:
        raise SystemExit(f"Cannot find the place between {after!r} and {before!r} in {within!r}.")
    return changed


def sources() -> dict[Path, str]:
    """Each file that spells the options out, as it should be."""
    operator_file, functions_file = PACKAGE / "airflow" / "operator.py", PACKAGE / "api" / "functions.py"

    operator, within = operator_file.read_text(), "class PCAOperator"
    operator = replaced(operator, "", "OPTIONS = (", ")", [f'    "{option}",\n' for option in JOB_OPTIONS])
    operator = replaced(operator, within, "*,", "assets:", [*map(operator_parameter, JOB_OPTIONS)])
    operator = replaced(operator, within, "next task.\n", ":param assets:", [*map(documentation, JOB_OPTIONS)])

    functions = functions_file.read_text()
    for within, last_words, options in [("def run(", "default.\n", JOB_OPTIONS), ("def fit(", "matrix.", FIT_OPTIONS)]:
        functions = replaced(functions, within, "*,", "**unknown", [*map(function_parameter, options)])
        functions = replaced(functions, within, last_words, ":param unknown:", [*map(documentation, options)])
    return {operator_file: operator, functions_file: functions}


if __name__ == "__main__":
    for path, text in sources().items():
        path.write_text(text)

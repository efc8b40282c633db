"""Draw a report as one HTML page with inline SVG. It needs no numeric library."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pca_ops.errors import OptionError
from pca_ops.report import axes, wording
from pca_ops.report.content import Report
from pca_ops.report.history import PastRun, TaskTry, refits

_TEMPLATES = Path(__file__).with_name("templates")
_STYLE = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
_SCRIPT = (_TEMPLATES / "follow.js").read_text(encoding="utf-8")


def _allowed(inline_text: str) -> str:
    return f"'sha256-{b64encode(sha256(inline_text.encode()).digest()).decode()}'"


# A file has no script and fetches nothing. The tab has one script, which asks Airflow for the task's state.
_FILE_POLICY = f"default-src 'none'; style-src {_allowed(_STYLE)}; base-uri 'none'; form-action 'none'"
TAB_POLICY = f"{_FILE_POLICY}; script-src {_allowed(_SCRIPT)}; connect-src 'self'"


def render(report: Report) -> str:
    """Draw a page that stands alone."""
    return _render("report.html", report=report, task=None, history=[], policy=_FILE_POLICY)


def render_tab(report: Report, task: TaskTry, history: Sequence[PastRun]) -> str:
    """Draw the page for Airflow's tab, which also names the task's try and plots its other runs."""
    return _render("report.html", report=report, task=task, history=history, policy=TAB_POLICY)


def render_notice(title: str, text: str, task: TaskTry | None, history: Sequence[PastRun] = ()) -> str:
    """Draw a page for Airflow's tab that says why there is no report."""
    return _render("notice.html", title=title, text=text, task=task, history=history, policy=TAB_POLICY)


def write(report: Report, path: Path) -> None:
    """Write the page that stands alone to a file, and create its folder."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render(report), encoding="utf-8")
    except OSError as error:
        raise OptionError(f"Cannot write the report to {path}: {error.strerror}. Choose another path.") from None


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=wording.percent,
        counted=wording.counted,
        component_names=wording.component_names,
        grouped="{:,}".format,
    )
    environment.globals.update(
        axes=axes, refits=refits, component_range=wording.component_range, style=_STYLE, script=_SCRIPT
    )
    return environment

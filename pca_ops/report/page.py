"""Render a summary as one HTML page: inline SVG, no script, nothing fetched. It needs no numeric library."""

from __future__ import annotations

from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pca_ops.errors import OptionError
from pca_ops.report import axes
from pca_ops.report.summary import Summary

_TEMPLATES = Path(__file__).with_name("templates")
_STYLE = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}'; "
    "base-uri 'none'; form-action 'none'"
)


def render(summary: Summary) -> str:
    return _environment().get_template("report.html").render(summary=summary)


def render_notice(title: str, text: str) -> str:
    """A page that says why there is no report."""
    return _environment().get_template("notice.html").render(title=title, text=text)


def write(summary: Summary, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render(summary), encoding="utf-8")
    except OSError as error:
        raise OptionError(f"Cannot write the report to {path}: {error.strerror}. Choose another path.") from None


def percent(share: float) -> str:
    """Never rounded to all or to nothing."""
    if 0 < share < 0.001:
        return f"{100 * share:.2g}%" if share >= 1e-6 else "<0.0001%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, counted=counted, grouped="{:,}".format)
    environment.globals.update(axes=axes, style=_STYLE, policy=CONTENT_SECURITY_POLICY)
    return environment

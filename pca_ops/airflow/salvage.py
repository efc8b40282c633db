"""What a broken job file still says of its DAG, so that the DAG keeps its id and its schedule."""

from __future__ import annotations

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pca_ops.errors import OptionError
from pca_ops.spec.jobfile import MAX_BYTES, read_job_file
from pca_ops.spec.schema import DAG_KEY, DagSettings

# The line that starts with `dag`, and the indented lines, comments and empty lines after it.
_DAG_BLOCK = re.compile(r"^[^\S\n]*dags?\b(.*(?:\n(?:[^\S\n].*|#.*|$))*)", re.MULTILINE | re.IGNORECASE)
_SETTING = re.compile(r"""\b(\w+)[^\S\n]*:[^\S\n]*("[^"\n]*"|'[^'\n]*'|\[[^\]\n]*]|[^\s{][^,}\n]*)""")
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_QUOTES = "\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK} \t\r\N{NO-BREAK SPACE}"


def intended_settings(path: Path) -> dict[str, Any]:
    """The DAG's settings as the file seems to mean them, under their right names. Their values are not checked."""
    written = _parsed_settings(path) or _scanned_settings(path)
    settings = {}
    for key, value in written.items():
        for name in get_close_matches(key.strip().lower().removeprefix("dag_"), DagSettings.model_fields, n=1):
            if name == key or name not in written:
                settings[name] = value
    return settings


def _parsed_settings(path: Path) -> dict[str, Any]:
    with suppress(OptionError):
        if isinstance(settings := read_job_file(path, only=DAG_KEY).get(DAG_KEY), dict):
            return settings
    return {}


def _scanned_settings(path: Path) -> dict[str, Any]:
    """Read the settings one by one, from a file that is not valid YAML."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            block = _DAG_BLOCK.search(file.read(MAX_BYTES).replace("\0", ""))
    except OSError:
        return {}
    if not block:
        return {}
    settings: dict[str, Any] = {}
    for key, value in _SETTING.findall(_COMMENT.sub("", block[1])):
        if value.startswith("["):
            settings.setdefault(key, [entry.strip(_QUOTES) for entry in value.strip("[]").split(",")])
        else:
            settings.setdefault(key, value.strip(_QUOTES))
    return settings

"""Reports to draw, and their pages, parsed without a browser."""

import json
import re
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

from pca_ops.report import page
from pca_ops.report.content import Report
from pca_ops.report.history import PastRun, TaskTry


def format_1(name):
    """What release 0.1.0 left in XCom, for the run "refit" or "refused"."""
    return json.loads((Path(__file__).parents[1] / "fixtures" / "reports" / f"format-1-{name}.json").read_text())


def changed(report, **changes):
    """A copy. A mapping changes the fields of that part."""
    values = report.model_dump()
    for name, value in changes.items():
        values[name] = {**values[name], **value} if isinstance(value, dict) else value
    return Report.read(values)


def history_of(reports):
    dates = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days) for days in range(len(reports))]
    tries = [
        TaskTry("daily", "reduce", f"scheduled__{date.isoformat()}", date, -1, None, 1, "success", True)
        for date in dates
    ]
    return [PastRun(task, report) for task, report in zip(tries, reports, strict=True)]


def tab_of(reports):
    history = history_of(reports)
    return page.render_tab(history[-1].report, history[-1].task, history)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self._tables, self._cell = [], [], [], None
        self.feed(html)
        self.text = " ".join("".join(self.texts).split())
        self.ids = {attributes["id"] for _, attributes in self.elements if "id" in attributes}
        assert not re.search(r"\b(nan|inf|None)\b", html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        if tag == "table":
            self._tables.append((attributes.get("id") or attributes["class"], []))
        elif tag == "tr":
            self._tables[-1][1].append([])
        elif tag in ("th", "td"):
            self._cell = ""

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self._tables[-1][1][-1].append(self._cell)
            self._cell = None

    def handle_data(self, text):
        self.texts.append(text)
        if self._cell is not None:
            self._cell += text

    def rows(self, table):
        """The cells that hold text, in the first table with this id or class."""
        return [[cell for cell in row if cell] for row in next(rows for name, rows in self._tables if name == table)]

    def numbers(self, plot, kind, attribute):
        """One attribute of a plot's marks of one class."""
        found, inside = [], False
        for tag, attributes in self.elements:
            if tag == "svg":
                inside = attributes.get("id") == plot
            elif inside and attributes.get("class") == kind and attribute in attributes:
                found.append(float(attributes[attribute].rstrip("%")))
        return np.array(found)

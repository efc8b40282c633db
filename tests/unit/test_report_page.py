"""The page itself: its history, its axes, and old and damaged reports."""

import copy
import itertools
import random

import numpy as np
import pytest

from pca_ops.report import axes, page, wording
from pca_ops.report.content import Report
from tests.support.pages import Page, changed, format_1, tab_of


@pytest.fixture(scope="module")
def report():
    return Report.read(format_1("refit"))


def test_what_the_first_release_left_in_xcom_still_shows(report):
    refused = Report.read(format_1("refused"))
    shown = Page(page.render(report)).text
    assert "2 of 3 components changed meaning: pc_1 and pc_2." in shown
    assert "Features: 6 shared" in shown
    assert "No drift" in shown
    assert "Due to" not in shown
    shown = Page(tab_of([report, refused]))
    assert "The gate stopped this run" in shown.text
    assert "the most frequent first: f_3" in shown.text
    assert [row[1:4] for row in shown.rows("runs")[1:]] == [["2", "60", "100.0%"], ["2", "60", "3.3%"]]


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 3},
        {"scree": []},
        {"scree": [{"number": 0, "share": 0.5, "cumulative": 0.5}]},
        {"scores": [[float("nan")]]},
        {"scores": [[0.0] * 501]},
        {"model": "x" * 1000},
        {"n_features": "<script>"},
        {"drift": "text"},
        {"alignment": {"method": "match"}},
    ],
)
def test_a_damaged_report_is_refused(report, damage):
    for whole in (format_1("refit"), report.model_dump()):
        with pytest.raises(ValueError, match=r"validation error|not a report"):
            Report.read({**whole, **damage})


def test_any_one_wrong_value_is_refused_or_drawn(report):
    whole = changed(report, left_out=[{"number": 4, "share": 0.001, "cumulative": 1}], scores=[[1], [2]]).model_dump(
        mode="json"
    )
    whole["components"] = whole["components"][:1]
    whole["drift"] |= {"causes": [{"feature": "a", "rows": 2}], "explained": 0.5, "gaps": [["a", 0.5]]}

    def paths(value):
        children = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
        return [(), *((key, *rest) for key in children for rest in paths(value[key]))]

    drawn = 0
    for path, wrong in itertools.product(paths(whole)[1:], [None, 0, 1, 2**31 - 1, []]):
        value = part = copy.deepcopy(whole)
        for key in path[:-1]:
            part = part[key]
        part[path[-1]] = wrong
        try:
            damaged = Report.read(value)
        except ValueError:
            continue
        assert len(tab_of([damaged, damaged])) < 100_000, path
        drawn += 1
    assert drawn > 100


def test_the_history_plots_each_runs_figures_and_marks_refits(report):
    generator = np.random.default_rng(0)
    rows, outliers, explained = generator.integers(1, 10**7, 30), generator.random(30) / 10, generator.random(30)
    reports = [
        changed(
            report,
            version=1 + day // 10,  # Another task refits on day 10, and this one on day 20.
            run={"rows_read": int(rows[day]), "fitted": day == 20},
            drift={"fraction": outliers[day], "explained": explained[day]},
        )
        for day in range(30)
    ]
    shown = Page(tab_of([*reports[:9], None, *reports[10:]]))
    for plot, attribute, figures, sign in [
        ("rows-by-run", "height", rows, 1),
        ("outliers-by-run", "cy", outliers, -1),
        ("explained-by-run", "cy", explained, -1),
    ]:
        assert sign * np.corrcoef(shown.numbers(plot, "main", attribute), np.delete(figures, 9))[0, 1] > 0.99999
    days = shown.numbers("outliers-by-run", "main", "cx")
    assert list(shown.numbers("outliers-by-run", "refit", "x1")) == [days[9], days[19]]
    assert len(shown.numbers("outliers-by-run", "trend", "x1")) == 27  # The line breaks at the gap.


def test_without_monitor_the_history_has_the_rows_and_says_what_is_missing(report):
    shown = Page(tab_of([changed(report, drift=None)] * 2))
    assert {"rows-by-run", "explained-by-run", "outliers-by-run"} - shown.ids == {"outliers-by-run"}
    assert "Set the option monitor" in shown.text


def test_a_score_axis_has_short_labels_that_its_title_turns_back_into_the_values():
    generator = random.Random(0)
    for _ in range(300):
        spread = 10 ** generator.uniform(-20, 20)
        low = generator.uniform(-1, 1) * spread * 10 ** generator.uniform(-1, 10)
        axis = axes.score_axis([low, low + spread], axes.ACROSS, "x")
        assert len(axis.ticks) >= 2
        for value, label in axis.ticks:
            assert len(label) <= 6
            from_title = eval(axis.title.replace("−", "-"), {"x": value})
            assert from_title == pytest.approx(float(label.replace("−", "-")), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [([3], "pc_3"), ([1, 2], "pc_1 and pc_2"), ([1, 3, 4, 5, 9], "pc_1, pc_3 to pc_5 and pc_9")],
)
def test_components_are_named_in_ranges(numbers, text):
    assert wording.component_names(numbers) == text

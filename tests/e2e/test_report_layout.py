"""How a crowded report looks in Chromium, from a phone's width to a desktop's."""

import itertools

import numpy as np
import pytest

from pca_ops.report.content import Report
from tests.support.browser import chromium
from tests.support.pages import changed, format_1, tab_of

MEASURE_TEXT = """() => [...document.querySelectorAll("main *")]
    .filter(element => [...element.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim()))
    .filter(element => element.getClientRects().length && !element.closest(".scrolls"))
    .map(element => ({
        text: element.textContent,
        size: parseFloat(getComputedStyle(element).fontSize) * (element.getScreenCTM?.().a ?? 1),
        plot: element.ownerSVGElement?.id,
        ...element.getBoundingClientRect().toJSON(),
    }))"""


@pytest.mark.parametrize("n_components", [8, 40, 1500])
def test_all_text_is_large_enough_on_the_screen_and_apart(n_components):
    numbers = sorted({*np.geomspace(1, n_components, 56).round(), *range(n_components - 7, n_components + 9)})
    if n_components <= 64:
        numbers = range(1, n_components + 9)
    bars = [{"number": int(number), "share": 0.1 / number, "cumulative": 0.9} for number in numbers]
    name = "value_rolling_30_days_" * 8
    crowded = changed(
        Report.read(format_1("refit")),
        model=name,
        n_components=n_components,
        scree=bars[:-8],
        left_out=bars[-8:],
        scores=[[1e9, 1e9 + 1], [-1e-7, 1e-7]],
        components=[{"share": 0.5, "loadings": [{"feature": name, "value": -0.5}]}],
        run={"rows_read": 123_456_789_012},
        drift={"drifted": True, "refused": True, "causes": [{"feature": name, "rows": 123_456_789}]},
        alignment={"similarity": [0.5] * min(n_components, 64), "components_per_bar": -(-n_components // 64)},
    )
    with chromium() as browser:
        tab = browser.new_page()
        tab.set_content(tab_of([crowded] * 30))
        tab.click("summary")
        for width in (375, 800, 1400):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            texts = tab.evaluate(MEASURE_TEXT)
            assert min(text["size"] for text in texts) >= 12
            assert [text for text in texts if text["left"] < 0 or text["right"] > width] == []
            labels = [text for text in texts if text["plot"]]
            assert len(labels) > 50
            assert [(a, b) for a, b in itertools.combinations(labels, 2) if overlap(a, b)] == []


def overlap(first, second):
    across = min(first["right"], second["right"]) - max(first["left"], second["left"])
    down = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
    return across > 0 and down > 2  # A line's box is a little taller than its digits.

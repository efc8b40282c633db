"""From values to places in a plot, with round ticks whose labels are short."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

Span = Sequence[float]  # Where an axis starts and ends: in percent across a plot, and in pixels up it.
Tick = tuple[float, str]
ACROSS = (0, 100)


@dataclass(frozen=True)
class Axis:
    """Call it with a value to get that value's place."""

    low: float
    high: float
    span: Span
    ticks: list[Tick]
    title: str = ""
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        if self.logarithmic:
            part = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            part = (value - self.low) / (self.high - self.low)
        start, end = self.span
        return round(start + part * (end - start), 2)


def score_axis(values: Sequence[float], span: Span, name: str) -> Axis:
    """Cover any values. Digits that all labels would share, and a large or small unit, move into the title."""
    low, high = min(values), max(values)
    margin = max(0.06 * (high - low), 1e-12 * abs(high), 1e-200)
    if high == low:
        margin = max(abs(high), 1) / 2
    low, high = low - margin, high + margin
    step = _round_step((high - low) / 7)
    ticks = _multiples(step, low, high)

    title, offset, unit = name, 0.0, 1.0
    if abs(ticks[0]) > 100 * step:
        offset = ticks[0]
        title = f"({name} {-offset:+.15g})".replace(" -", " − ").replace(" +", " + ")
    if not 0.01 <= step <= 100:
        unit = 10.0 ** math.floor(math.log10(step))
        title = f"{title} / {unit:g}"
    return Axis(low, high, span, [(tick, _label(round((tick - offset) / unit, 2))) for tick in ticks], title)


def share_axis(largest: float, span: Span, title: str = "") -> Axis:
    """Start at zero and take five steps, so that two such axes have the same grid lines."""
    step = _round_step(max(largest, 1e-9) / 5)
    return Axis(0, 5 * step, span, [(index * step, f"{100 * index * step:.3g}%") for index in range(6)], title)


def close_share_axis(shares: Sequence[float], span: Span) -> Axis:
    """Cover only the shares' own range, so that a fall of a few points shows, but at least four points."""
    low, high = max(min(shares) - 0.02, 0), min(max(shares) + 0.02, 1)
    step = max(_round_step((high - low) / 4), 0.01)
    low, high = math.floor(low / step) * step, min(math.ceil(high / step) * step, 1)
    return Axis(low, high, span, [(tick, f"{tick:.0%}") for tick in _multiples(step, low, high)])


def count_axis(largest: int, span: Span) -> Axis:
    """Start at zero, with labels such as 20k and 1.5M."""
    step = _round_step(max(largest / 5, 1))
    high = max(math.ceil(largest / step), 1) * step
    return Axis(0, high, span, [(tick, _short_count(tick)) for tick in _multiples(step, 0, high)])


def cosine_axis(values: Sequence[float], span: Span) -> Axis:
    """End at one, and reach below zero only if a value does."""
    ticks = _multiples(0.5, -1 if min(values) < 0 else 0, 1)
    return Axis(ticks[0], 1, span, [(tick, _label(tick)) for tick in ticks], "Cosine")


def component_axis(first: int, last: int) -> Axis:
    """Give each component the same room."""
    most_labels = 16 if last < 100 else 8
    step = max(1, int(_round_step((last - first + 1) / most_labels)))
    ticks = [(tick, f"{tick:.0f}") for tick in _multiples(step, first, last)]
    return Axis(first - 0.6, last + 0.6, ACROSS, ticks, "Component")


def log_component_axis(last: int) -> Axis:
    """Give the first of very many components the most room."""
    factors = (1, 2, 5) if last < 2000 else (1,)
    numbers = [factor * 10**power for power in range(len(str(last))) for factor in factors]
    ticks: list[Tick] = [(number, f"{number:,}") for number in numbers if number <= last]
    return Axis(0.9, last * 1.1, ACROSS, ticks, "Component (log scale)", logarithmic=True)


def run_axis(dates: Sequence[datetime]) -> Axis:
    """Space runs evenly, and label up to three: by the day, or by the time if all are of one day."""
    pattern = "%H:%M" if dates[0].date() == dates[-1].date() else "%b %d"
    last = len(dates) - 1
    labelled = {0, last}
    if last > 3:
        labelled.add(last // 2)
    return Axis(-0.6, last + 0.6, ACROSS, [(place, dates[place].strftime(pattern)) for place in sorted(labelled)])


def histogram(values: Sequence[float], axis: Axis, bins: int) -> list[tuple[float, float]]:
    """Return each bin's centre, and its share of the values."""
    width = (axis.high - axis.low) / bins
    counts = [0] * bins
    for value in values:
        counts[min(int((value - axis.low) / width), bins - 1)] += 1
    return [(axis.low + (index + 0.5) * width, count / len(values)) for index, count in enumerate(counts)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))


def _multiples(step: float, low: float, high: float) -> list[float]:
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [index * step for index in range(first, last + 1)]


def _label(value: float) -> str:
    return f"{value:g}".replace("-", "−")


def _short_count(count: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return f"{count:g}"

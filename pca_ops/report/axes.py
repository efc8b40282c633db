"""From values to pixels, with round ticks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

Pixels = Sequence[float]  # where an axis starts and ends


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    pixels: Pixels
    ticks: list[tuple[float, str]]
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        low, high, at = (math.log(part) if self.logarithmic else part for part in (self.low, self.high, value))
        return round(self.pixels[0] + (at - low) / (high - low) * (self.pixels[1] - self.pixels[0]), 1)


def linear_axis(values: Sequence[float], pixels: Pixels) -> Axis:
    low, high = min(values), max(values)
    margin = max(0.06 * (high - low), 1e-12 * abs(high), 1e-200) if high > low else max(abs(high), 1) / 2
    low, high = low - margin, high + margin
    step = _round_step((high - low) / 7)
    digits = max(6, math.ceil(math.log10(max(abs(low), abs(high)) / step)) + 1)
    ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    shown = ticks[:: 2 if digits > 6 else 1]  # Long labels need the room.
    return Axis(low, high, pixels, [(tick, f"{tick:.{digits}g}".replace("-", "−")) for tick in shown])


def share_axis(largest: float, pixels: Pixels) -> Axis:
    """Always five steps, so that two such axes have the same grid lines."""
    step = _round_step(max(largest, 1e-9) / 5)
    return Axis(0, 5 * step, pixels, [(index * step, f"{100 * index * step:.3g}%") for index in range(6)])


def cosine_axis(values: Sequence[float], pixels: Pixels) -> Axis:
    ticks = [-1, -0.5, 0, 0.5, 1] if min(values) < 0 else [0, 0.5, 1]
    return Axis(ticks[0], 1, pixels, [(tick, f"{tick:g}".replace("-", "−")) for tick in ticks])


def component_axis(count: int, pixels: Pixels, logarithmic: bool = False) -> Axis:
    if logarithmic:
        factors = (1, 2, 5) if count < 2000 else (1,)
        numbers = [factor * 10**power for power in range(len(str(count))) for factor in factors]
        return Axis(0.9, count * 1.1, pixels, [(n, f"{n:,}") for n in numbers if n <= count], logarithmic=True)
    step = max(1, int(_round_step(count / 16)))
    return Axis(0.4, count + 0.6, pixels, [(n, str(n)) for n in range(1, count + 1) if n == 1 or n % step == 0])


def histogram(values: Sequence[float], axis: Axis, bins: int = 30) -> list[tuple[float, float]]:
    """Each bin's centre, and its share of the values."""
    width, counts = (axis.high - axis.low) / bins, [0] * bins
    for value in values:
        counts[min(int((value - axis.low) / width), bins - 1)] += 1
    return [(axis.low + (index + 0.5) * width, count / len(values)) for index, count in enumerate(counts)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))

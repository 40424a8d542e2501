"""From values to positions on a chart, with round ticks."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

_WIDE = 6
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # the position of `low`
    end: float
    log: bool = False
    whole: bool = False  # whether ticks fall only on integers
    labels: tuple[tuple[float, str], ...] = ()  # its ticks, where they are not numbers

    def at(self, values: np.ndarray | float) -> np.ndarray:
        scale = np.log10 if self.log else np.asarray
        share = (scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return np.round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        if self.labels:
            return [(float(self.at(value)), label) for value, label in self.labels]
        values = self._powers() if self.log else self._multiples()
        values = [value for value in values if self.low <= value <= self.high]
        return [
            (float(self.at(value)), _label(value, value if self.log else max(map(abs, values)))) for value in values
        ]

    def _multiples(self) -> list[float]:
        rough = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        step = max(step, 1) if self.whole else step
        return [step * count for count in range(math.floor(self.low / step), math.ceil(self.high / step) + 1)]

    def _powers(self) -> list[float]:
        first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
        factors = (1, 2, 5) if last - first <= 3 else (1,)
        exponents = range(first, last + 1, math.ceil((last - first) / 7))
        return [factor * 10.0**exponent for exponent in exponents for factor in factors]


def span(values: np.ndarray, margin: float = 0.04) -> tuple[float, float]:
    """A range around the finite values that is never empty."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    size = max(abs(low), abs(high))
    room = (high - low) * margin if high - low > size * 1e-9 else size * 0.1 or 1.0
    return low - room, high + room


def fitted(values: np.ndarray, start: float, end: float) -> Axis:
    """Logarithmic where a few large values, such as a first epoch's loss, would flatten all the others."""
    finite = values[np.isfinite(values)]
    if finite.size and finite.min() > 0 and finite.max() > _WIDE * np.median(finite):
        return Axis(float(finite.min()) / 1.15, float(finite.max()) * 1.15, start, end, log=True)
    return Axis(*span(values), start, end)


def _label(value: float, largest: float) -> str:
    """Every tick of an axis takes its suffix from the largest, so that they read alike."""
    unit, suffix = next(
        (pair for pair in _SUFFIXES if value and 1 <= largest / pair[0] < 1e3 and largest >= 1e4), (1, "")
    )
    return f"{value / unit + 0.0:,.10g}{suffix}"

"""The geometry of each chart. `templates/charts.html` draws it, so that no plotting library has to load."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphdsl.report.axes import Axis, fitted, span

# The plotting area inside a chart's 460 by 290 view box.
LEFT, RIGHT, BOTTOM, TOP = 62, 444, 248, 16

_MOST_DOTS = 2000
_MOST_MARKED = 25
_BINS = 25


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    dots: list[tuple[float, float]]  # the points themselves, where there are few


@dataclass(frozen=True)
class Curves:
    name: str
    x: Axis
    y: Axis
    lines: list[Line]


@dataclass(frozen=True)
class Scatter:
    x: Axis
    y: Axis
    dots: list[tuple[float, float]]
    total: int


@dataclass(frozen=True)
class Histogram:
    x: Axis
    y: Axis
    bars: list[tuple[float, float, float]]  # left, right and top


@dataclass(frozen=True)
class UnitLine:
    """Shares against shares."""

    name: str
    across: np.ndarray
    up: np.ndarray
    marked: Sequence[tuple[float, float]]  # such as where the answers lie on it


@dataclass(frozen=True)
class UnitChart:
    name: str
    across: str
    up: str
    x: Axis
    y: Axis
    lines: list[Line]
    diagonal: bool


def unit_chart(name: str, across: str, up: str, lines: Sequence[UnitLine], diagonal: bool) -> UnitChart:
    x, y, drawn = Axis(0, 1, LEFT, RIGHT), Axis(0, 1, BOTTOM, TOP), []
    for line in lines:
        points = list(dict.fromkeys(_dots(x.at(line.across).round(), y.at(line.up).round())))  # one for each pixel
        drawn.append(Line(line.name, _path(points), [(float(x.at(a)), float(y.at(b))) for a, b in line.marked]))
    return UnitChart(name, across, up, x, y, drawn, diagonal)


def _path(points: Iterable[tuple[float, float]]) -> str:
    return "M" + " ".join(f"{across:g},{up:g}" for across, up in points)


def line(name: str, across: np.ndarray, up: np.ndarray, runs: Sequence[np.ndarray | slice] = (slice(None),)) -> Line:
    """A line through these positions, drawn apart for each of `runs`, and broken where a value is not finite."""
    whole, is_drawn = [np.arange(len(up))[run] for run in runs], np.isfinite(up)
    pieces = (it[is_drawn[it]] for run in whole for it in np.split(run, np.flatnonzero(~is_drawn[run])))
    path = "".join(_path(_dots(across[piece], up[piece])) for piece in pieces if len(piece))
    return Line(name, path, _dots(across[is_drawn], up[is_drawn]) if len(across) <= _MOST_MARKED else [])


def learning_curves(history: Mapping[str, Sequence[float]]) -> list[Curves]:
    """A chart for each logged value, with its validation twin, and the loss first."""
    logs = {name: np.asarray(values, float) for name, values in history.items()}
    logs = {name: values for name, values in logs.items() if np.isfinite(values).any()}
    if "learning_rate" in logs and np.nanmin(logs["learning_rate"]) == np.nanmax(logs["learning_rate"]):
        del logs["learning_rate"]
    names = sorted(dict.fromkeys(name.removeprefix("val_") for name in logs), key=lambda name: name != "loss")
    return [
        _curves(
            name, {split: logs[key] for split, key in (("train", name), ("validation", f"val_{name}")) if key in logs}
        )
        for name in names
    ]


def _curves(name: str, splits: Mapping[str, np.ndarray]) -> Curves:
    epochs = max(len(values) for values in splits.values())
    x = Axis(*span(np.array([1.0, epochs]), margin=0.015), LEFT, RIGHT, whole=True)
    y = fitted(np.concatenate(list(splits.values())), BOTTOM, TOP)
    lines = []
    for split, values in splits.items():
        kept = thinned(values, RIGHT - LEFT)
        lines.append(line(split, x.at(kept + 1), y.at(values[kept])))
    return Curves(name, x, y, lines)


def thinned(values: np.ndarray, width: int) -> np.ndarray:
    """The positions worth drawing: the ends, and each pixel's lowest and highest finite value, so that spikes stay."""
    finite = np.flatnonzero(np.isfinite(values))
    if len(finite) <= 2 * width:
        return finite
    extremes = [part[pick(values[part])] for part in np.array_split(finite, width) for pick in (np.argmin, np.argmax)]
    return np.unique([finite[0], *extremes, finite[-1]])


def predicted_against_true(truth: np.ndarray, predicted: np.ndarray) -> Scatter:
    """Both axes have one range. Of many rows, an even sample is drawn, with the furthest off among it."""
    both = np.concatenate([truth, predicted])
    x, y = fitted(both, LEFT, RIGHT), fitted(both, BOTTOM, TOP)
    kept = np.arange(len(truth))
    if len(kept) > _MOST_DOTS:
        furthest = np.argpartition(np.abs(predicted - truth), -20)[-20:]
        kept = np.union1d(evenly(len(truth), _MOST_DOTS - len(furthest)), furthest)
    return Scatter(x, y, _dots(x.at(truth[kept]), y.at(predicted[kept])), len(truth))


def histogram(errors: np.ndarray) -> Histogram:
    """Zero is always in view, and the outer bars also hold the furthest hundredth at each end."""
    low, high = span(np.append(np.quantile(errors, [0.01, 0.99], method="nearest"), 0), margin=0.02)
    counts, edges = np.histogram(np.clip(errors, low, high), bins=_BINS, range=(low, high))
    x, y = Axis(low, high, LEFT, RIGHT), Axis(0, counts.max() * 1.05, BOTTOM, TOP, whole=True)
    return Histogram(x, y, list(zip(x.at(edges[:-1]), x.at(edges[1:]), y.at(counts), strict=True)))


def evenly(total: int, count: int) -> np.ndarray:
    """At most `count` positions, spread over `total`."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int)


def _dots(across: np.ndarray, up: np.ndarray) -> list[tuple[float, float]]:
    return list(zip(across.tolist(), up.tolist(), strict=True))

"""How a forecast does over time, and at each step ahead."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphdsl.features.targets import Quantiles
from graphdsl.report import charts
from graphdsl.report.axes import Axis, span
from graphdsl.report.content import Series
from graphdsl.report.findings import MOST_COLUMNS, point_answers
from graphdsl.scoring.summary import Answers

_MOST_CHARTS = 4
_MOST_STEPS = 200  # of a series, the last
_WIDE_RIGHT = 924  # of a view box that is 940 wide
_TICKS = 5


@dataclass(frozen=True)
class Forecasts:
    over_time: list[charts.Curves]
    by_step: list[charts.Curves]  # for each column, where there are several steps ahead
    horizon: int
    series: int  # how many there are


def forecast_charts(answers: Answers, series: Series) -> Forecasts:
    target, ahead = answers.target, series.steps_ahead
    shape = (len(answers.truth), len(ahead), len(target.names))
    truth, predicted, weights = (
        np.reshape(it, shape) for it in (answers.truth, point_answers(answers), answers.weights)
    )
    counted = np.flatnonzero(answers.row_weights > 0)
    # Of many series, an even choice from the smallest to the largest.
    ids, owners = np.unique(series.ids[counted], return_inverse=True)
    sizes = np.bincount(owners, np.abs(predicted[counted]).mean(axis=(1, 2))) / np.bincount(owners)
    columns = list(enumerate(target.names[:MOST_COLUMNS]))
    shown = np.argsort(-sizes)[charts.evenly(len(ids), max(1, _MOST_CHARTS // len(columns)))]
    over_time = []
    for own in (counted[owners == each] for each in shown):
        for at, name in columns:
            values = {
                "true": np.where(weights[own, :, at] > 0, truth[own, :, at], np.nan),
                "forecast": predicted[own, :, at],
            }
            band = answers.predicted.reshape(*shape, -1)[own, :, at] if isinstance(target, Quantiles) else None
            title = ", ".join(filter(None, [name, series.name(int(series.rows[own[0]]))]))
            over_time.append(_over_time(title, series, series.rows[own], values, band))
    rivals = {"model": predicted} | {name: naive[: len(truth)] for name, naive in series.naive.items()}
    totals = np.where(weights.any(axis=0), weights.sum(axis=0, dtype=float), np.nan)
    errors = {name: (np.abs(it - truth) * weights).sum(axis=0, dtype=float) / totals for name, it in rivals.items()}
    by_step = [_by_step(name, ahead, {key: it[:, at] for key, it in errors.items()}) for at, name in columns]
    return Forecasts(over_time, by_step if len(ahead) > 1 else [], len(ahead), len(ids))


def _over_time(
    name: str, series: Series, rows: np.ndarray, values: dict[str, np.ndarray], band: np.ndarray | None
) -> charts.Curves:
    """Forecasts end to end, from the last one back, so that every step ahead has its share of the line."""
    horizon, chosen = len(series.steps_ahead), [len(rows) - 1]
    while (earlier := int(np.searchsorted(rows, rows[chosen[0]] - horizon, "right")) - 1) >= 0:
        if rows[-1] - rows[earlier] + horizon > _MOST_STEPS:
            break
        chosen.insert(0, earlier)
    steps = (rows[chosen, None] + series.first_offset + np.arange(horizon)).ravel()
    drawn = {key: each[chosen].ravel() for key, each in values.items()}
    edges = [] if band is None else [band[chosen, :, side].ravel() for side in (0, -1)]
    marks = np.unique(np.linspace(steps[0], steps[-1], 2 * _TICKS + 1)[1::2].round().astype(int)).tolist()
    labels = tuple((mark, series.time(mark)) for mark in marks)
    x = Axis(steps[0] - 0.5, steps[-1] + 0.5, charts.LEFT, _WIDE_RIGHT, labels=labels)
    y = Axis(*span(np.concatenate([*drawn.values(), *edges])), charts.BOTTOM, charts.TOP)
    runs = np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps) > 1) + 1)
    lines = [charts.line(key, x.at(steps), y.at(each), runs) for key, each in drawn.items()]
    if edges:
        across, up = np.tile(x.at(steps), 2), y.at(np.concatenate(edges))
        lines.insert(0, charts.line("band", across, up, [np.append(run, run[::-1] + len(steps)) for run in runs]))
    return charts.Curves(name, x, y, lines)


def _by_step(name: str, ahead: np.ndarray, errors: dict[str, np.ndarray]) -> charts.Curves:
    x = Axis(*span(ahead.astype(float), margin=0.015), charts.LEFT, charts.RIGHT, whole=True)
    y = Axis(0, span(np.concatenate(list(errors.values())))[1], charts.BOTTOM, charts.TOP)
    return charts.Curves(name, x, y, [charts.line(key, x.at(ahead), y.at(each)) for key, each in errors.items()])

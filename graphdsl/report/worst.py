"""The rows that an output gets most wrong, ready to show."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from graphdsl.core.wording import number, percent
from graphdsl.features.targets import Classes, Mask, Picture, Tags
from graphdsl.report.content import Row
from graphdsl.report.findings import UNSEEN, point_answers
from graphdsl.report.pictures import mask, picture
from graphdsl.scoring.summary import Answers

MOST_ROWS = 8
_MOST_CELLS = 14
_MOST_PICTURES = 4
_MOST_VALUES = 4


@dataclass(frozen=True)
class Miss:
    place: str
    verdict: Mapping[str, str]  # what was true, what was predicted, and by how much they differ
    cells: Mapping[str, str]
    pictures: list[tuple[str, str]]  # captions and data URLs


def worst_rows(answers: Answers, row_at: Callable[[int], Row]) -> list[Miss]:
    errors, counted = answers.row_errors(), np.flatnonzero(answers.row_weights)
    ranked = counted[np.argsort(-np.nan_to_num(errors[counted], nan=np.inf), kind="stable")[:MOST_ROWS]].tolist()
    misses = []
    for at in ranked:
        row = row_at(at)
        pictures = [(name, picture(pixels)) for name, pixels in islice(row.pictures.items(), _MOST_PICTURES)]
        cells = dict(islice(row.cells.items(), _MOST_CELLS))
        misses.append(Miss(row.place, _verdict(answers, at, errors[at]), cells, pictures + _drawn(answers, at)))
    return misses


def _verdict(answers: Answers, at: int, error: float) -> dict[str, str]:
    target, truth, predicted = answers.target, answers.truth[at], answers.predicted[at]
    match target:
        case Mask():
            return {"wrong pixels": percent(error)}
        case Picture():
            return {"off by": number(error)}
        case Classes(names=labels):
            chosen = target.choose(predicted).item()
            true = UNSEEN if truth < 0 else f"{labels[truth]} ({percent(predicted[truth])})"
            return {"true": true, "predicted": f"{labels[chosen]} ({percent(predicted[chosen])})"}
        case Tags(names=labels):
            marks = (truth.ravel(), target.choose(predicted))
            true, chosen = (_listed(labels[tag] for tag in np.flatnonzero(row).tolist()) for row in marks)
            return {"true": true, "predicted": chosen}
    counted = answers.weights[at] > 0
    true, chosen = (_listed(map(number, row[counted])) for row in (truth, point_answers(answers)[at]))
    return {"true": true, "predicted": chosen, "off by": number(error)}


def _drawn(answers: Answers, at: int) -> list[tuple[str, str]]:
    target, truth, predicted = answers.target, answers.truth[at], answers.predicted[at]
    if isinstance(target, Mask):
        return [("true", mask(truth)), ("predicted", mask(target.choose(predicted)))]
    if isinstance(target, Picture):
        return [("true", picture(target.pixels(truth).reshape(predicted.shape))), ("predicted", picture(predicted))]
    return []


def _listed(words: Iterable[str]) -> str:
    first = list(islice(words, _MOST_VALUES + 1))
    more = "; \N{HORIZONTAL ELLIPSIS}" if len(first) > _MOST_VALUES else ""
    return "; ".join(first[:_MOST_VALUES]) + more or "none"

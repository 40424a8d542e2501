"""The rows that an output gets most wrong, ready to show."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from graphdsl.core.wording import number, percent
from graphdsl.report.answers import Answers, Classes, Masks, Numbers, Pictures, Tags
from graphdsl.report.content import Row
from graphdsl.report.findings import UNSEEN
from graphdsl.report.pictures import mask, picture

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
    errors = answers.errors()
    ranked = np.argsort(-np.nan_to_num(errors, nan=np.inf), kind="stable")[:MOST_ROWS].tolist()
    misses = []
    for at in ranked:
        row = row_at(at)
        pictures = [(name, picture(pixels)) for name, pixels in islice(row.pictures.items(), _MOST_PICTURES)]
        cells = dict(islice(row.cells.items(), _MOST_CELLS))
        misses.append(Miss(row.place, _verdict(answers, at, errors[at]), cells, pictures + _drawn(answers, at)))
    return misses


def _verdict(answers: Answers, at: int, error: float) -> dict[str, str]:
    truth, predicted = answers.truth[at], answers.predicted[at]
    match answers:
        case Classes(labels):
            chosen = predicted.argmax()
            true = UNSEEN if truth < 0 else f"{labels[truth]} ({percent(predicted[truth])})"
            return {"true": true, "predicted": f"{labels[chosen]} ({percent(predicted[chosen])})"}
        case Tags(labels):
            true, chosen = (
                _listed(labels[tag] for tag in np.flatnonzero(row > 0.5).tolist()) for row in (truth, predicted)
            )
            return {"true": true, "predicted": chosen}
        case Numbers():
            true, chosen = (_listed(number(value) for value in row.flat) for row in (truth, predicted))
            return {"true": true, "predicted": chosen, "off by": number(error)}
        case Masks():
            return {"wrong pixels": percent(error)}
        case Pictures():
            return {"off by": number(error)}


def _drawn(answers: Answers, at: int) -> list[tuple[str, str]]:
    truth, predicted = answers.truth[at], answers.predicted[at]
    if isinstance(answers, Masks):
        return [("true", mask(truth)), ("predicted", mask(predicted))]
    if isinstance(answers, Pictures):
        return [("true", picture(truth)), ("predicted", picture(predicted))]
    return []


def _listed(words: Iterable[str]) -> str:
    first = list(islice(words, _MOST_VALUES + 1))
    more = "; \N{HORIZONTAL ELLIPSIS}" if len(first) > _MOST_VALUES else ""
    return "; ".join(first[:_MOST_VALUES]) + more or "none"

"""The rows that an output gets most wrong, ready to show."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image

from graphdsl.core.wording import number, percent
from graphdsl.features.targets import Classes, Mask, Picture, Sequence, Tags
from graphdsl.report.content import Row
from graphdsl.report.findings import UNSEEN, point_answers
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
        misses.append(Miss(row.place, _verdict(answers, at, errors[at], row), cells, pictures + _drawn(answers, at)))
    return misses


def _verdict(answers: Answers, at: int, error: float, row: Row) -> dict[str, str]:
    target, truth, predicted = answers.target, answers.truth[at], answers.predicted[at]
    match target:
        case Mask():
            return {"wrong pixels": percent(error)}
        case Picture():
            return {"off by": number(error)}
        case Sequence(names=labels, steps_of=inputs):
            counted, chosen = answers.weights[at].ravel() > 0, target.choose(predicted).ravel()
            tokens, truth = next((row.tokens[node] for node in inputs if node in row.tokens), ()), truth.ravel()
            wrong = np.flatnonzero(counted & (truth != chosen)).tolist()
            mistakes = (
                f"{tokens[step] if step < len(tokens) else f'step {step + 1}'}: "
                f"{UNSEEN if truth[step] < 0 else labels[truth[step]]} \N{RIGHTWARDS ARROW} {labels[chosen[step]]}"
                for step in wrong
            )
            return {
                "wrong": f"{len(wrong):,} of {counted.sum():,}",
                "true \N{RIGHTWARDS ARROW} predicted": _listed(mistakes),
            }
        case Classes(names=labels):
            chosen = target.choose(predicted).item()
            true = UNSEEN if truth < 0 else f"{labels[truth]} ({percent(predicted[truth])})"
            return {"true": true, "predicted": f"{labels[chosen]} ({percent(predicted[chosen])})"}
        case Tags(names=labels):
            marks = (truth.ravel(), target.choose(predicted))
            true, chosen = (_listed(labels[tag] for tag in np.flatnonzero(each).tolist()) for each in marks)
            return {"true": true, "predicted": chosen}
    counted = answers.weights[at] > 0
    true, chosen = (_listed(map(number, each[counted])) for each in (truth, point_answers(answers)[at]))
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


_LONGEST_SIDE = 192

# Okabe and Ito's colours, which people with any common colour blindness can tell apart, after a dark background.
_MASK_COLOURS = np.array(
    [
        (58, 64, 78),
        (230, 159, 0),
        (86, 180, 233),
        (0, 158, 115),
        (240, 228, 66),
        (0, 114, 178),
        (213, 94, 0),
        (204, 121, 167),
    ],
    np.uint8,
)


def picture(pixels: np.ndarray) -> str:
    """A data URL, for values within 0..255."""
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    return _data_url(np.nan_to_num(pixels).round().astype(np.uint8))


def mask(ids: np.ndarray) -> str:
    ids = ids.reshape(ids.shape[:2]).astype(int)
    return _data_url(_MASK_COLOURS[np.where(ids > 0, 1 + (ids - 1) % (len(_MASK_COLOURS) - 1), 0)])


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()

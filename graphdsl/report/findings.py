"""Where an output goes wrong: which classes it confuses, which tags it misses, how far off its numbers are."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from graphdsl.report import charts
from graphdsl.report.answers import Classes, Numbers, Tags

MOST_CLASSES = 20
MOST_COLUMNS = 6
_MOST_MIX_UPS = 10

UNSEEN = "(not in training)"
OTHERS = "(all others)"


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: np.ndarray  # true classes down, predicted across
    recall: np.ndarray
    precision: np.ndarray
    classes: int  # how many occur
    crowded: bool  # whether the last label stands for all those not shown
    mix_ups: list[tuple[str, str, int]]  # the commonest, where the matrix cannot show every class


@dataclass(frozen=True)
class TagResult:
    label: str
    rows: int
    precision: float
    recall: float


@dataclass(frozen=True)
class Fit:
    """How one column of numbers is predicted."""

    column: str
    scatter: charts.Scatter
    errors: charts.Histogram  # in percent where there is a `percentage`
    mean_absolute: float
    r2: float
    percentage: tuple[float, float] | None  # the mean and standard deviation of the absolute error, as shares


def confusion(answers: Classes) -> Confusion:
    """The matrix of the classes that occur; of many, those with a part in the most mistakes."""
    names = [*answers.labels, UNSEEN]
    truth = np.where(answers.truth < 0, len(names) - 1, answers.truth).astype(int)
    chosen = answers.predicted.argmax(axis=1)
    wrong = truth != chosen
    present = np.union1d(truth, chosen)
    mistakes = np.bincount(np.concatenate([truth[wrong], chosen[wrong]]), minlength=len(names))
    shown = np.sort(present[np.argsort(-mistakes[present], kind="stable")[:MOST_CLASSES]])
    crowded = len(shown) < len(present)

    place = np.full(len(names), len(shown))
    place[shown] = np.arange(len(shown))
    labels = [names[index] for index in shown] + [OTHERS] * crowded
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (place[truth], place[chosen]), 1)
    right = np.bincount(place[truth[~wrong]], minlength=len(labels))
    pairs = Counter(zip(truth[wrong].tolist(), chosen[wrong].tolist(), strict=True))
    mix_ups = [(names[true], names[said], count) for (true, said), count in pairs.most_common(_MOST_MIX_UPS)]
    recall, precision = _share(right, counts.sum(axis=1)), _share(right, counts.sum(axis=0))
    return Confusion(labels, counts, recall, precision, len(present), crowded, mix_ups if crowded else [])


def tag_results(answers: Tags) -> list[TagResult]:
    """The commonest tags, each taken as given where its probability is over a half."""
    truth, chosen = answers.truth > 0.5, answers.predicted > 0.5
    rows, right = truth.sum(axis=0), (truth & chosen).sum(axis=0)
    precision, recall = _share(right, chosen.sum(axis=0)), _share(right, rows)
    commonest = np.argsort(-rows, kind="stable")[:MOST_CLASSES]
    return [TagResult(answers.labels[at], int(rows[at]), precision[at], recall[at]) for at in commonest]


def fits(answers: Numbers) -> list[Fit]:
    """Each column over all of its steps or, of many, all columns as one. Values that are not finite are left out."""
    count = len(answers.columns)
    columns = answers.columns if count <= MOST_COLUMNS else [f"all {count:,} columns together"]
    truths, predictions = (
        values.reshape(-1, len(columns)).T.astype(float) for values in (answers.truth, answers.predicted)
    )
    finite = np.isfinite(truths) & np.isfinite(predictions)
    return [
        _fit(column, truth[kept], predicted[kept])
        for column, truth, predicted, kept in zip(columns, truths, predictions, finite, strict=True)
        if kept.any()
    ]


def _fit(column: str, truth: np.ndarray, predicted: np.ndarray) -> Fit:
    errors = predicted - truth
    # A percentage of a value at or near zero says nothing.
    shares = errors / truth if truth.min() > 0.01 * abs(np.median(truth)) else None
    return Fit(
        column,
        charts.predicted_against_true(truth, predicted),
        charts.histogram(errors if shares is None else 100 * shares),
        mean_absolute=np.abs(errors).mean(),
        r2=1 - np.square(errors).mean() / truth.var() if np.ptp(truth) else np.nan,
        percentage=None if shares is None else (np.abs(shares).mean(), np.abs(shares).std()),
    )


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)

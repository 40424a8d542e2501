"""Where an output goes wrong: which classes it confuses, which tags it misses, how far off its numbers are."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import cast

import numpy as np

from graphdsl.features.targets import Labelling, Quantiles
from graphdsl.report import charts
from graphdsl.scoring.curves import Ranking
from graphdsl.scoring.summary import Answers

MOST_CLASSES = 20
MOST_COLUMNS = 6
_MOST_MIX_UPS = 10
_MOST_CURVES = 5
_CALIBRATION_BINS = 10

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
class NumberResult:
    """How one column of numbers is predicted."""

    column: str
    scatter: charts.Scatter
    errors: charts.Histogram  # in percent where there is a `percentage`
    mean_absolute: float
    r2: float
    percentage: tuple[float, float] | None  # the mean and standard deviation of the absolute error, as shares


def confusion(answers: Answers) -> Confusion:
    """The matrix of the classes that occur; of many, those with a part in the most mistakes."""
    target = cast(Labelling, answers.target)
    answers, names = answers.take(answers.row_weights > 0), [*target.names, UNSEEN]
    truth = np.where(answers.truth < 0, len(names) - 1, answers.truth).astype(int)
    chosen = target.choose(answers.predicted)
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
    right, true, said = (
        np.bincount(place[ids], answers.row_weights * counted, len(labels))
        for ids, counted in ((truth, ~wrong), (truth, 1), (chosen, 1))
    )
    pairs = Counter(zip(truth[wrong].tolist(), chosen[wrong].tolist(), strict=True))
    mix_ups = [(names[one], names[other], count) for (one, other), count in pairs.most_common(_MOST_MIX_UPS)]
    recall, precision = _share(right, true), _share(right, said)
    return Confusion(labels, counts, recall, precision, len(present), crowded, mix_ups if crowded else [])


def tag_results(answers: Answers) -> list[TagResult]:
    """The commonest tags."""
    target = cast(Labelling, answers.target)
    truth, weights = (it.reshape(answers.predicted.shape) for it in (answers.truth, answers.weights))
    chosen, rows = target.choose(answers.predicted), np.count_nonzero(truth * weights, axis=0)
    right, true, said = ((weights * it).sum(axis=0, dtype=float) for it in (truth * chosen, truth, chosen))
    precision, recall = _share(right, said), _share(right, true)
    commonest = np.argsort(-rows, kind="stable")[:MOST_CLASSES]
    return [TagResult(target.names[at], int(rows[at]), precision[at], recall[at]) for at in commonest]


def class_curves(answers: Answers) -> list[charts.UnitChart]:
    """Precision against recall, ROC and calibration: of the positive class, or else of the commonest few."""
    target = cast(Labelling, answers.target)
    weights, probabilities = answers.weights.reshape(len(answers.truth), -1)[:, 0], answers.predicted
    marks = answers.truth[:, None] == np.arange(len(target.names)) if target.is_classes else answers.truth > 0.5
    marks = marks.reshape(len(weights), -1)
    support = weights @ marks
    places = [len(support) - 1] if target.positive else np.argsort(-support, kind="stable")[:_MOST_CURVES].tolist()
    places = [at for at in places if 0 < support[at] < weights.sum() and np.isfinite(probabilities[:, at]).all()]
    if not places:
        return []
    ranking, chosen = Ranking.of(marks[:, places], probabilities[:, places], weights), target.choose(probabilities)
    precision, roc, calibration = [], [], []
    for position, at in enumerate(places):
        (_, right, wrong), name = ranking.steps(position), target.names[at]
        said = weights * (chosen == at if target.is_classes else chosen[:, at])
        hits, misses = said @ marks[:, at], said @ ~marks[:, at]
        point = [(hits / right[-1], hits / (hits + misses))] if hits + misses else []
        precision.append(charts.UnitLine(name, right / right[-1], right / (right + wrong), point))
        point = [(misses / wrong[-1], hits / right[-1])]
        roc.append(charts.UnitLine(name, np.append(0, wrong / wrong[-1]), np.append(0, right / right[-1]), point))
        bins = np.minimum(probabilities[:, at] * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).clip(0).astype(int)
        total, *sums = (np.bincount(bins, weights * it) for it in (1, probabilities[:, at], marks[:, at]))
        predicted, true = (it[total > 0] / total[total > 0] for it in sums)
        calibration.append(charts.UnitLine(name, predicted, true, list(zip(predicted, true, strict=True))))
    return [
        charts.unit_chart("precision and recall", "recall", "precision", precision, diagonal=False),
        charts.unit_chart("ROC", "false positive rate", "true positive rate", roc, diagonal=True),
        charts.unit_chart("calibration", "predicted probability", "share that is positive", calibration, diagonal=True),
    ]


def point_answers(answers: Answers) -> np.ndarray:
    """A number for each of the true ones."""
    target, predicted = answers.target, answers.predicted
    return (predicted[..., target.middle] if isinstance(target, Quantiles) else predicted).reshape(answers.truth.shape)


def number_results(answers: Answers) -> list[NumberResult]:
    """Each column over all of its steps or, of many, all columns as one. Values that are not finite are left out."""
    target, count = answers.target, answers.truth.shape[-1] if answers.truth.ndim > 1 else 1
    names = target.names if len(target.names) == count else [f"{target.node}.{at}" for at in range(count)]
    columns = names if count <= MOST_COLUMNS else [f"all {count:,} columns together"]
    values = np.stack([answers.truth, point_answers(answers), answers.weights], dtype=float)
    by_column = values.reshape(3, -1, len(columns)).transpose(2, 0, 1)
    counted = (each[:, np.isfinite(each).all(axis=0) & (each[2] > 0)] for each in by_column)
    return [_number_result(column, *each) for column, each in zip(columns, counted, strict=True) if each.size]


def _number_result(column: str, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> NumberResult:
    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=weights))

    def variance(values: np.ndarray) -> float:
        return mean((values - mean(values)) ** 2)

    errors = predicted - truth
    # A percentage of a value at or near zero says nothing.
    shares = errors / truth if truth.min() > 0.01 * abs(np.median(truth)) else None
    return NumberResult(
        column,
        charts.predicted_against_true(truth, predicted),
        charts.histogram(errors if shares is None else 100 * shares),
        mean_absolute=mean(np.abs(errors)),
        r2=1 - mean(errors**2) / variance(truth) if np.ptp(truth) else np.nan,
        percentage=None if shares is None else (mean(np.abs(shares)), variance(np.abs(shares)) ** 0.5),
    )


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)

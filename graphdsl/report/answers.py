"""An output's predictions beside the truth, a row each, and how wrong each row is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

# Keras clips probabilities by the same amount, so that one confident mistake stays finite.
_EPSILON = 1e-7


@dataclass(frozen=True)
class Classes:
    labels: Sequence[str]
    truth: np.ndarray  # (rows,) positions in `labels`; -1 for a label that training never saw
    predicted: np.ndarray  # (rows, labels) probabilities, a column each even where there are two

    error_name: ClassVar = "cross-entropy"

    def errors(self) -> np.ndarray:
        given = np.where(self.truth < 0, 0, self.predicted[np.arange(len(self.truth)), self.truth])
        return -np.log(np.clip(given, _EPSILON, 1))


@dataclass(frozen=True)
class Tags:
    labels: Sequence[str]
    truth: np.ndarray  # (rows, labels) of 0 and 1
    predicted: np.ndarray  # (rows, labels) probabilities

    error_name: ClassVar = "cross-entropy"

    def errors(self) -> np.ndarray:
        given = np.where(self.truth > 0.5, self.predicted, 1 - self.predicted)
        return _row_means(-np.log(np.clip(given, _EPSILON, 1)))


@dataclass(frozen=True)
class Numbers:
    columns: Sequence[str]
    truth: np.ndarray  # (rows, columns), or (rows, steps, columns) for a window, in the target's own units
    predicted: np.ndarray

    error_name: ClassVar = "mean absolute error"

    def errors(self) -> np.ndarray:
        return _row_means(np.abs(self.predicted.astype(float) - self.truth))


@dataclass(frozen=True)
class Pictures:
    truth: np.ndarray  # (rows, h, w) or (rows, h, w, c), within 0..255
    predicted: np.ndarray

    error_name: ClassVar = "mean absolute error"

    def errors(self) -> np.ndarray:
        return _row_means(np.abs(self.predicted.astype(np.float32) - self.truth))


@dataclass(frozen=True)
class Masks:
    truth: np.ndarray  # (rows, h, w) class ids
    predicted: np.ndarray

    error_name: ClassVar = "share of wrong pixels"

    def errors(self) -> np.ndarray:
        return _row_means(self.predicted != self.truth)


Answers = Classes | Tags | Numbers | Pictures | Masks


def _row_means(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=tuple(range(1, values.ndim)))

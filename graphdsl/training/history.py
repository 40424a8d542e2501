"""The values logged at each epoch, over all stages, and their form as `history.csv`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from graphdsl.serving.prediction_files import csv_text

# One stage's values by Keras' log name, an entry for each epoch.
StageLogs = Mapping[str, Sequence[float]]


def as_numbers(logs: Mapping[str, Sequence[Any]]) -> StageLogs:
    """A metric with a value for each class gives their mean. Text that a callback logged is left out."""
    numbers = {name: list(map(_as_number, values)) for name, values in logs.items()}
    return {name: cast("list[float]", values) for name, values in numbers.items() if values and None not in values}


def _as_number(value: Any) -> float | None:
    if isinstance(value, float):
        return value
    array = np.asarray(value)
    return float(array.mean(dtype=float)) if array.dtype.kind in "biuf" else None


def epochs_in(logs: StageLogs) -> int:
    return len(logs.get("loss", ()))


def joined(stages: Sequence[StageLogs]) -> dict[str, list[float]]:
    """The stages one after another, with NaN where a stage did not log a value."""
    names = dict.fromkeys(name for logs in stages for name in logs)
    return {name: [value for logs in stages for value in [*logs.get(name, ()), *_gap(logs, name)]] for name in names}


def _gap(logs: StageLogs, name: str) -> list[float]:
    return [math.nan] * (epochs_in(logs) - len(logs.get(name, ())))


def as_csv(stages: Sequence[StageLogs]) -> str:
    numbers = [str(number) for number, logs in enumerate(stages, 1) for _ in range(epochs_in(logs))]
    logged = {name: ["" if math.isnan(it) else f"{it:.9g}" for it in values] for name, values in joined(stages).items()}
    return csv_text({"epoch": [str(epoch + 1) for epoch in range(len(numbers))], "stage": numbers} | logged)

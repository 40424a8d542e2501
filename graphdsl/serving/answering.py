"""A model's decoded outputs as the columns that people want: labels beside probabilities, numbers, pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from graphdsl.features.targets import Target
from graphdsl.serving.predictions import Predictions
from graphdsl.tables.rows import Column, Rows


class Tabulator:
    """Lays out one model's answers. Node names have no dots, so `output.part` never clashes with an output."""

    def __init__(self, outputs: Sequence[str], targets: Mapping[str, Target]) -> None:
        self._outputs, self._targets = outputs, targets
        self._labels = {name: target.answer_labels for name, target in targets.items() if target.kind != "numbers"}
        self._parts = {name: it.names for name, it in targets.items() if it.kind == "numbers" and len(it.names) > 1}
        self._pictures = [name for name, target in targets.items() if _is_picture(target)]
        # The outputs whose classes pandas would hold as booleans.
        self.flags = [name for name, target in targets.items() if _is_flag(target)]
        self._probabilities = {f"{name}.{label}" for name in self._labels for label in targets[name].names}

    def table(
        self, answers: Mapping[str, np.ndarray], answered: np.ndarray, kept: Mapping[str, np.ndarray]
    ) -> Predictions:
        """`answers` holds only the rows that `answered` marks; the others are left empty."""
        columns: dict[str, np.ndarray] = {}
        for name in self._outputs:
            columns |= self._columns(name, answers[name])
        if not answered.all():
            columns = {name: _with_gaps(cells, answered, name in self._pictures) for name, cells in columns.items()}
        taken = columns.keys() | self._parts.keys()
        given = {f"given {name}" if name in taken else name: cells for name, cells in kept.items()}
        return Predictions(given | columns, self._parts, self._pictures, self._probabilities)

    def _columns(self, name: str, answer: np.ndarray) -> dict[str, np.ndarray]:
        target = self._targets.get(name)
        if name in self._parts:
            return {f"{name}.{part}": answer[..., at] for at, part in enumerate(self._parts[name])}
        if answer.dtype.name == "bfloat16":  # which Arrow does not have
            answer = answer.astype("float32")
        if target is None or target.kind == "numbers":
            return {name: _without_last_one(answer)}
        if target.kind == "picture":
            return {name: _without_last_one(np.rint(answer).astype(np.uint8))}
        labels = self._labels[name]
        if target.kind == "tags":
            assert target.encoder is not None
            chosen = np.array([target.encoder.written(map(str, labels[row > 0.5])) for row in answer], object)
        else:
            # An output may be wider than the classes that training saw.
            chosen = labels[answer[..., : len(labels)].argmax(axis=-1)]
        if target.kind in ("mask", "sequence"):
            return {name: chosen.astype(np.uint8) if target.kind == "mask" else chosen}
        if not (known := ~np.isnan(answer).any(axis=-1)).all():
            chosen = _with_gaps(chosen[known], known, is_picture=False)
        return {name: chosen} | {f"{name}.{label}": answer[:, at] for at, label in enumerate(target.names)}


def _is_flag(target: Target) -> bool:
    return target.kind == "classes" and sorted(map(str.lower, target.names)) == ["false", "true"]


def _is_picture(target: Target) -> bool:
    return target.kind == "mask" or (target.kind == "picture" and target.encoder.shape[-1] <= 4)  # type: ignore[union-attr]


def _without_last_one(values: np.ndarray) -> np.ndarray:
    return values[..., 0] if values.ndim > 1 and values.shape[-1] == 1 else values


def _with_gaps(cells: np.ndarray, answered: np.ndarray, is_picture: bool) -> np.ndarray:
    if is_picture:
        pictures = iter(cells)
        return np.fromiter((next(pictures) if present else None for present in answered), object)
    gap, dtype = (np.nan, cells.dtype) if cells.dtype.kind == "f" else (None, np.dtype(object))
    filled = np.full((len(answered), *cells.shape[1:]), gap, dtype)
    filled[answered] = cells
    return filled


def kept_columns(rows: Rows, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: _as_given(rows.column(name)) for name in names}


def _as_given(column: Column) -> np.ndarray:
    """By way of Python's own values, since NumPy would round a large id that has an empty cell beside it."""
    return column if isinstance(column, np.ndarray) else np.fromiter(column.to_pylist(), object, len(column))

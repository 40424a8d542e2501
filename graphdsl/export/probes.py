"""Rows to try an export on, made from what the features learned, since the training data may be gone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import Origin, Span
from graphdsl.export.interface import Input, Interface, numeric_labels, takes_columns, unfilled, unused
from graphdsl.export.serving import Spaces
from graphdsl.features.base import Encoder
from graphdsl.features.cell_files import Reading
from graphdsl.features.kinds.array import ArrayEncoder
from graphdsl.features.kinds.number import NumberEncoder
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.tables import formulas
from graphdsl.tables.rows import DataFile, Rows

_MOST_ROWS, _FEWEST_ROWS = 64, 6
_NUMBERS_IN_ALL = 2**20
_MISSING_SHARE = 0.2


@dataclass(frozen=True)
class Probes:
    given: dict[str, np.ndarray]  # as the export takes them
    parsed: dict[str, np.ndarray]  # as `predict` parses them
    answered: np.ndarray  # false where a row lacks a number that may not be filled


def probes_for(preprocessor: Preprocessor, interface: Interface, spaces: Spaces) -> Probes:
    """The first row is all missing and the second all unseen; in the rest, these are mixed with ordinary cells."""
    width = sum(math.prod(feed.shape) for feed in preprocessor.inputs.values())
    maker = _Maker(preprocessor, interface, min(max(_NUMBERS_IN_ALL // width, _FEWEST_ROWS), _MOST_ROWS), spaces)
    given = {each.name: maker.tensor(each) if each.key else maker.column(each) for each in interface.inputs}
    parsed = {each.key: given[each.name] for each in interface.inputs if each.key}
    rows = _rows(interface, given, maker.count)
    for key, encoder in preprocessor.input_encoders.items():
        if takes_columns(encoder):
            parsed[key] = encoder.parse(encoder.read(rows, Reading()))
    answered = np.ones(maker.count, bool)
    for key in unfilled(preprocessor):
        answered &= ~np.isnan(parsed[key]).any(axis=1)
    return Probes(given, parsed, answered)


def _rows(interface: Interface, given: dict[str, np.ndarray], count: int) -> Rows:
    """A number that stands for a label is spelled as that label is, as it would be in a file."""
    columns = {}
    for each in interface.columns.values():
        cells = given[each.name].tolist()
        if each.labels and each.dtype != "string":
            labels = {np.array(value, each.dtype).item(): at for value, at in numeric_labels(each.labels).items()}
            cells = [each.labels[labels[cell] - 1] if cell in labels else str(cell) for cell in cells]
        columns[str(each.column)] = pa.chunked_array([cells])
    rows = Rows.of(DataFile("the rows made for the check", Path(), tuple(columns)), columns, range(1, count + 1))
    config = DataConfig(Path(), Origin(Span("")), derive=interface.derived.formulas)
    return formulas.applied(config, rows, {})


class _Maker:
    def __init__(self, preprocessor: Preprocessor, interface: Interface, count: int, spaces: Spaces) -> None:
        self.count, self._key_of = count, interface.key_of
        self._preprocessor, self._spaces = preprocessor, (("", ""), *spaces)
        self._random = np.random.default_rng(0)
        self._readers = {
            interface.key_of(column): (key, at)
            for key, encoder in preprocessor.input_encoders.items()
            for at, column in enumerate(encoder.columns)
            if takes_columns(encoder) and encoder.kind != "category"
        }

    def column(self, given: Input) -> np.ndarray:
        if given.dtype == "string":
            return self._labels(given.labels)
        key, at = self._readers.get(self._key_of(str(given.column)), ("", 0))
        encoder = self._preprocessor.input_encoders.get(key)
        if isinstance(encoder, ArrayEncoder):
            return self._values(key, encoder, ()).astype(given.dtype)
        if isinstance(encoder, NumberEncoder):
            cells = self._numbers(key, encoder, (), at)
        else:  # only a formula reads it
            cells = self._random.uniform(1, 10, self.count)
        if values := list(numeric_labels(given.labels)):
            cells[2::2] = self._random.choice(values, len(cells[2::2]))
        return self._with_gaps(cells).astype(given.dtype)

    def tensor(self, given: Input) -> np.ndarray:
        key = str(given.key)
        encoder = self._preprocessor.input_encoders[key]
        if isinstance(encoder, NumberEncoder):
            return self._with_gaps(self._numbers(key, encoder, given.shape, slice(None))).astype(given.dtype)
        if given.dtype == "string":
            return self._labels(("a", "the cat", "1")).reshape(-1, *given.shape)
        # Not the training rows' length, which would pass even if a converter had fixed it.
        shape = tuple(2 * size if axis in given.free else size for axis, size in enumerate(given.shape))
        return self._values(key, encoder, shape).astype(given.dtype)

    def _labels(self, labels: tuple[str, ...]) -> np.ndarray:
        unseen = unused("unseen", labels)
        words = self._random.permutation(np.resize(self._random.permutation(labels or [unseen]), self.count))
        spaces = self._random.integers(len(self._spaces), size=self.count)
        cells = np.array([str(word).join(self._spaces[at]) for word, at in zip(words, spaces, strict=True)], object)
        odd = self._random.random(self.count) < _MISSING_SHARE
        cells[odd] = self._random.choice(["", " ", "?", unseen], odd.sum()).tolist()
        cells[:2] = "", unseen
        return cells

    def _numbers(self, key: str, encoder: NumberEncoder, shape: tuple[int, ...], at: int | slice) -> np.ndarray:
        if encoder.scale == "none" and self._ids_below(key):
            return self._values(key, encoder, shape).astype(float)
        middle, spread = np.array(encoder.fill[at]), np.array(encoder.spread[at])
        if encoder.scale == "none":  # only a typical value is known, and the model may rely on its sign
            middle = np.where(middle == 0, 1, middle)
            spread = middle / 2
        return middle + spread * self._random.uniform(-1, 1, (self.count, *shape))

    def _with_gaps(self, cells: np.ndarray) -> np.ndarray:
        """Every other row stays whole, so that some are answered however many columns may not be filled."""
        cells[::2][self._random.random(cells[::2].shape) < _MISSING_SHARE] = np.nan
        cells[0] = np.nan
        return cells

    def _values(self, key: str, encoder: Encoder, shape: tuple[int, ...]) -> np.ndarray:
        size = (self.count, *shape)
        if encoder.kind == "text":
            lengths = np.linspace(0, shape[0], self.count)
            return self._random.integers(1, encoder.id_count or 2, size) * (np.arange(shape[0]) < lengths[:, None])
        if encoder.parsed_dtype == "uint8":
            return self._random.integers(2 if encoder.kind == "tags" else 256, size=size)
        if encoder.parsed_dtype == "int32" or (encoder.passes_values and self._ids_below(key)):
            return self._random.integers(encoder.id_count or self._ids_below(key) or 2, size=size)
        return self._random.random(size)

    def _ids_below(self, key: str) -> int | None:
        return next(feed.ids_below for feed in self._preprocessor.inputs.values() if key in feed.by_key)

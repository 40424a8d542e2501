"""Rows to try an export on, made from what the features learned, since the training data may be gone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import Origin, Span
from graphdsl.export.interface import Input, Interface, numeric_labels, unfilled, unused
from graphdsl.export.serving import Spaces
from graphdsl.features.cell_files import Reading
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
        if encoder.takes_columns:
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
        self._samples = {
            interface.key_of(column): (cells, encoder.scaling is not None)
            for key, encoder in preprocessor.input_encoders.items()
            if encoder.takes_columns and not encoder.labels
            for column, cells in zip(encoder.columns, self._sample(key, encoder.parsed_shape).T, strict=True)
        }

    def column(self, given: Input) -> np.ndarray:
        if given.dtype == "string":
            return self._labels(given.labels)
        for_formulas = self._random.uniform(1, 10, self.count), True
        cells, may_be_missing = self._samples.get(self._key_of(str(given.column)), for_formulas)
        if values := list(numeric_labels(given.labels)) if may_be_missing else None:
            cells[2::2] = self._random.choice(values, len(cells[2::2]))
        return (self._with_gaps(cells) if may_be_missing else cells).astype(given.dtype)

    def tensor(self, given: Input) -> np.ndarray:
        # Not the training rows' length, which would pass even if a converter had fixed it.
        shape = tuple(2 * size if axis in given.free else size for axis, size in enumerate(given.shape))
        values = self._sample(str(given.key), shape)
        if self._preprocessor.input_encoders[str(given.key)].scaling:
            values = self._with_gaps(values)
        return values if given.dtype == "string" else values.astype(given.dtype)

    def _sample(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        feed = next(feed for feed in self._preprocessor.inputs.values() if key in feed.by_key)
        encoder = feed.by_key[key]
        if encoder.passes_values and feed.ids_below:
            return self._random.integers(feed.ids_below, size=(self.count, *shape)).astype(float)
        return encoder.sample(self._random, (self.count, *shape))

    def _labels(self, labels: tuple[str, ...]) -> np.ndarray:
        unseen = unused("unseen", labels)
        words = self._random.permutation(np.resize(self._random.permutation(labels or [unseen]), self.count))
        spaces = self._random.integers(len(self._spaces), size=self.count)
        cells = np.array([str(word).join(self._spaces[at]) for word, at in zip(words, spaces, strict=True)], object)
        odd = self._random.random(self.count) < _MISSING_SHARE
        cells[odd] = self._random.choice(["", " ", "?", unseen], odd.sum()).tolist()
        cells[:2] = "", unseen
        return cells

    def _with_gaps(self, cells: np.ndarray) -> np.ndarray:
        """Every other row stays whole, so that some are answered however many columns may not be filled."""
        cells[::2][self._random.random(cells[::2].shape) < _MISSING_SHARE] = np.nan
        cells[0] = np.nan
        return cells

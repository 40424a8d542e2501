"""`tags`: several labels in a cell, as a multi-hot row."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, OnGap, RawValues, Tensor, keras_ops, word_counts
from graphdsl.features.cell_files import Reading
from graphdsl.features.kinds.category import vocabulary_of
from graphdsl.features.kinds.text import coded
from graphdsl.tables.cells import label_of, texts
from graphdsl.tables.rows import Rows

# How pandas saves a list or a set in a CSV file: ['a', 'b'], [1, 2] or {'a'}.
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?(?![\d.])""")
_SAVED_LIST = re.compile(rf"[\[{{]\s*(?:(?:{_ITEM.pattern})\s*(?:,\s*)?)*[\]}}]")


@dataclass(frozen=True, kw_only=True)
class TagsEncoder(Encoder):
    kind = "tags"
    answer = "tags"
    has_vocabulary = True

    separator: str
    vocabulary: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.vocabulary),)

    @property
    def parsed_dtype(self) -> str:
        return "uint8"

    @property
    def names(self) -> tuple[str, ...]:
        return self.vocabulary

    def cell_bytes(self, rows: Rows) -> int:
        return 500

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label_of(tag): at for at, tag in enumerate(self.vocabulary)}

    def on_gap(self, role: str) -> OnGap:
        return "fill"  # an empty cell is a row with no tags, which is also something to learn

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        return coded(map(self._tags_in, texts(rows, self.columns[0], self.separator)))

    def _tags_in(self, cell: str) -> list[str]:
        if _SAVED_LIST.fullmatch(cell):
            pieces = [item[1:-1] if item[0] in "'\"" else item for item in _ITEM.findall(cell)]
        else:
            pieces = cell.split(self.separator)
        return [tag for piece in pieces if (tag := piece.strip())]

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        return replace(self, vocabulary=vocabulary_of(word_counts(parts)))

    def _places(self, cells: RawValues) -> np.ndarray:
        return cells.looked_up((self._ids.get(label_of(word), -1) for word in cells.words), -1)

    def unseen(self, cells: RawValues) -> Masks:
        rows, _ = cells.owners()
        return {self.columns[0]: np.bincount(rows[self._places(cells) < 0], minlength=len(cells)) > 0}

    def parse(self, cells: RawValues) -> np.ndarray:
        (rows, _), places = cells.owners(), self._places(cells)
        marks = np.zeros((len(cells), len(self.vocabulary)), np.uint8)
        marks[rows[places >= 0], places[places >= 0]] = 1
        return marks

    def encode(self, parsed: Tensor) -> Tensor:
        return keras_ops().cast(parsed, "float32")

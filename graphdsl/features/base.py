"""What every encoder does. Each step is written once, for training, predicting and exports.

    plan    a feature of the spec -> an encoder that has learned nothing
    read    rows -> cells, once for all folds and trials            (pyarrow, Pillow)
    fit     the training rows' cells -> the fitted encoder          (numpy)
    parse   cells -> one compact array                              (numpy)
    encode  a batch of that array -> the model's tensor             (keras.ops)
    decode  the model's answer -> the target's own units            (keras.ops)

An encoder's fields are its whole state, and are saved in a run as they are.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from graphdsl.core.slots import Slot
from graphdsl.engine.startup import load_keras
from graphdsl.features.cell_files import Reading
from graphdsl.tables.cells import blanks
from graphdsl.tables.rows import Rows

Tensor = Any
Masks = dict[str, np.ndarray]  # by column, whether something is so in each row
OnGap = Literal["fill", "drop", "error"]
Answer = Literal["numbers", "classes", "tags", "picture", "mask", "sequence"]


def keras_ops() -> Any:
    return load_keras().ops


@dataclass(frozen=True, kw_only=True)
class Encoder(ABC):
    kind: ClassVar[str]  # its name in a run
    answer: ClassVar[Answer] = "numbers"  # what a prediction is, where this is a target
    opens_files: ClassVar[bool] = False  # whether `read` may, and so must take its rows in order
    has_vocabulary: ClassVar[bool] = False  # whether `unseen` can find anything

    columns: tuple[str, ...]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of what `encode` gives for one row."""

    @property
    def parsed_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def parsed_dtype(self) -> str:
        return "float32"

    @property
    def id_count(self) -> int | None:
        """How many different ids `encode` can give, where it gives ids."""
        return None

    @property
    def names(self) -> tuple[str, ...]:
        """What the places along the last axis of a decoded answer stand for."""
        return self.columns

    @property
    def passes_values(self) -> bool:
        """Whether the cells' own numbers reach the model, and may therefore lie outside what a layer takes."""
        return False

    def cell_bytes(self, rows: Rows) -> int:
        """About how much memory one row takes while it is read."""
        return 8 * len(self.columns)

    def on_gap(self, role: str) -> OnGap:
        """What becomes of a row with a missing cell."""
        return "drop" if role == "target" else "fill"

    def gaps(self, rows: Rows) -> Masks:
        """The missing cells. Only asked where they are not filled."""
        return {column: blanks(rows, column) for column in self.columns}

    @abstractmethod
    def read(self, rows: Rows, reading: Reading) -> RawValues: ...

    def filled(self, cells: RawValues) -> Masks:
        return {}

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        """`parts` holds the training rows a piece at a time, and can be gone through once."""
        return self

    def unseen(self, cells: RawValues) -> Masks:
        return {}

    def parse(self, cells: RawValues) -> np.ndarray:
        return cells.values

    def truth(self, cells: RawValues) -> np.ndarray:
        """What a perfect prediction would be, in the target's own units or as class ids."""
        return self.parse(cells)

    def encode(self, parsed: Tensor) -> Tensor:
        return parsed

    def decode(self, answer: Tensor) -> Tensor:
        return answer

    def _by_column(self, mask: np.ndarray) -> Masks:
        return dict(zip(self.columns, np.ascontiguousarray(mask.T), strict=True)) if mask.any() else {}


@dataclass(frozen=True, eq=False)
class RawValues:
    """What a feature reads from some rows, before it has learned anything."""

    values: np.ndarray  # an entry for each row, or with `counts`, every row's entries end to end
    words: Sequence[str] = ()  # where the values are codes, what they stand for; -1 is a missing cell
    counts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values if self.counts is None else self.counts)

    def looked_up(self, ids: Iterable[int], missing: int) -> np.ndarray:
        """The values with each code replaced, given an id for each word."""
        return np.array([*ids, missing], np.int32)[self.values]

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the entries that lie end to end: its row, and its place in that row."""
        assert self.counts is not None
        return np.repeat(np.arange(len(self.counts)), self.counts), places_in_rows(self.counts)


def word_counts(parts: Iterable[RawValues]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for cells in parts:
        counts = np.bincount(cells.values[cells.values >= 0])
        present = np.flatnonzero(counts)
        totals.update(dict(zip(map(cells.words.__getitem__, present.tolist()), counts[present].tolist(), strict=True)))
    return totals


def places_in_rows(counts: np.ndarray) -> np.ndarray:
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)

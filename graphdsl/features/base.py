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
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from graphdsl.core.slots import Slot
from graphdsl.engine.startup import load_keras
from graphdsl.features.cell_files import Reading
from graphdsl.features.raw_values import RawValues
from graphdsl.tables.cells import texts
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
        return {column: np.array([not text for text in texts(rows, column)], bool) for column in self.columns}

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

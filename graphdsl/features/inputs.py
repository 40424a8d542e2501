"""Fitted encoders bound to the model: how an input is fed, and how an output is taught and understood."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphdsl.features.base import Encoder, Tensor, keras_ops
from graphdsl.features.kinds.array import ArrayEncoder, cell_shape
from graphdsl.features.kinds.category import shifted_ids
from graphdsl.tables.cells import arrays
from graphdsl.tables.rows import Rows

ParsedArrays = Mapping[str, Tensor]  # parsed arrays, by key


def key_of(node: str, position: int) -> str:
    """What a feature's parsed array is called."""
    return f"{node}.{position}"


def weight_key(node: str) -> str:
    """What the parsed array of an output's row weights is called."""
    return f"{node}.weight"


@dataclass(frozen=True)
class FittedInput:
    """An input: its features side by side on the last axis."""

    node: str
    encoders: tuple[Encoder, ...]
    shape: tuple[int, ...]
    dtype: str
    ids_below: int | None = None  # what the Embedding that it feeds can take
    free: tuple[int, ...] = ()  # the axes of its one array that the spec leaves to any length

    @property
    def by_key(self) -> dict[str, Encoder]:
        return {key_of(self.node, position): encoder for position, encoder in enumerate(self.encoders)}

    @property
    def id_count(self) -> int | None:
        """Each feature's ids follow those of the one before it, and 0 is common to all."""
        counts = [encoder.id_count for encoder in self.encoders if encoder.id_count is not None]
        return 1 + sum(count - 1 for count in counts) if counts else None

    def for_cells_of(self, rows: Rows) -> FittedInput:
        """With the lengths that these rows have on the free axes."""
        encoder = self.encoders[0]
        if not self.free or not isinstance(encoder, ArrayEncoder):
            return self
        given = cell_shape(arrays(rows.only(*encoder.columns).take(slice(1)), encoder.columns[0]))
        if len(given) != len(self.shape):
            return self
        shape = tuple(given[axis] if axis in self.free else size for axis, size in enumerate(self.shape))
        return replace(self, encoders=(replace(encoder, cell=shape),), shape=shape)

    def encode(self, batch: ParsedArrays) -> Tensor:
        ops = keras_ops()
        tensors, ids_before = [], 0
        for key, encoder in self.by_key.items():
            if math.prod(encoder.shape):
                tensor = encoder.encode(ops.convert_to_tensor(batch[key]))
                if encoder.id_count is not None and not encoder.passes_values:
                    tensor = shifted_ids(tensor, ids_before)
                    ids_before += encoder.id_count - 1
                tensors.append(ops.cast(tensor, self.dtype))
        return shaped(tensors[0] if len(tensors) == 1 else ops.concatenate(tensors, axis=-1), self.shape)


def shaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A row with another count of values has another length on a free axis, and stays as it is."""
    row = tuple(tensor.shape[1:])
    is_other_length = len(row) == len(shape) if None in row else math.prod(row) != math.prod(shape)
    return tensor if row == shape or is_other_length else keras_ops().reshape(tensor, (-1, *shape))

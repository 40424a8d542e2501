"""Fitted encoders bound to the model: how an input is fed, and how an output is taught and understood."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphdsl.core.slots import Labels
from graphdsl.features.array import ArrayEncoder, cell_shape
from graphdsl.features.base import Answer, Encoder, Tensor, keras_ops
from graphdsl.features.category import shifted_ids
from graphdsl.tables.cells import arrays
from graphdsl.tables.rows import Rows

Batch = Mapping[str, Tensor]  # parsed arrays, by key


def key_of(node: str, position: int) -> str:
    """What a feature's parsed array is called."""
    return f"{node}.{position}"


@dataclass(frozen=True)
class Feed:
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

    def for_cells_of(self, rows: Rows) -> Feed:
        """With the lengths that these rows have on the free axes."""
        encoder = self.encoders[0]
        if not self.free or not isinstance(encoder, ArrayEncoder):
            return self
        given = cell_shape(arrays(rows.only(*encoder.columns).take(slice(1)), encoder.columns[0]))
        if len(given) != len(self.shape):
            return self
        shape = tuple(given[axis] if axis in self.free else size for axis, size in enumerate(self.shape))
        return replace(self, encoders=(replace(encoder, cell=shape),), shape=shape)

    def encode(self, batch: Batch) -> Tensor:
        ops = keras_ops()
        tensors, ids_before = [], 0
        for key, encoder in self.by_key.items():
            if math.prod(encoder.shape):
                tensor = encoder.encode(ops.convert_to_tensor(batch[key]))
                if encoder.id_count is not None and not encoder.passes_values:
                    tensor = shifted_ids(tensor, ids_before)
                    ids_before += encoder.id_count - 1
                tensors.append(ops.cast(tensor, self.dtype))
        return _shaped(tensors[0] if len(tensors) == 1 else ops.concatenate(tensors, axis=-1), self.shape)


@dataclass(frozen=True)
class Target:
    """An output that learns from a feature of its own, or from what an input holds."""

    node: str
    source: Encoder | Feed
    shape: tuple[int, ...]  # the output's
    labels: Labels | None = None
    logits: bool = False
    ignore_class: int | None = None

    @property
    def by_key(self) -> dict[str, Encoder]:
        return {} if isinstance(self.source, Feed) else {key_of(self.node, 0): self.source}

    @property
    def encoder(self) -> Encoder | None:
        """What can turn an answer back. An input of several features, or of one-hot rows, has none."""
        if isinstance(self.source, Encoder):
            return self.source
        first, *others = self.source.encoders
        is_plain = first.answer in ("picture", "tags") or first.kind in ("number", "window")
        return first if not others and (is_plain or (first.kind == "text" and self.is_classes)) else None

    @property
    def is_classes(self) -> bool:
        """Whether the last axis of an answer holds a probability for each of `names`."""
        takes_ids = isinstance(self.source, Encoder) or self.labels in ("index", "one_hot")
        return takes_ids and self.source.id_count is not None

    @property
    def kind(self) -> Answer:
        return self.encoder.answer if self.encoder else "sequence" if self.is_classes else "numbers"

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of the classes or tags in order, or the columns."""
        if self.encoder:
            return self.encoder.names
        return tuple(map(str, range(self.source.id_count or 0))) if self.is_classes else (self.node,)

    @property
    def answer_labels(self) -> np.ndarray:
        """Classes named 1, 2 and 10 are those numbers. `01` is text, and then so are its siblings."""
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in self.names):
            return np.array([int(name) for name in self.names])
        return np.array(self.names, object)

    def class_ids(self, batch: Batch) -> Tensor:
        """Each row's or pixel's place among `names`."""
        return keras_ops().cast(self._values(batch), "int32")

    def encode(self, batch: Batch) -> Tensor:
        """What the loss compares the output with."""
        ops = keras_ops()
        if not self.is_classes:
            return _shaped(ops.cast(self._values(batch), "float32"), self.shape)
        ids = self.class_ids(batch)
        if self.labels == "index":
            return _shaped(ids, self.shape[:-1])
        if self.labels == "one_hot":
            return _shaped(ops.one_hot(ids, self.shape[-1], dtype="float32"), self.shape)
        return _shaped(ops.cast(ids, "float32"), self.shape)

    def decode(self, answer: Tensor) -> Tensor:
        """The output in the target's own units, as pixels within 0..255, or as probabilities."""
        ops = keras_ops()
        answer = ops.cast(answer, "float32")
        if self.logits:
            answer = ops.softmax(answer) if self.labels in ("index", "one_hot") else ops.sigmoid(answer)
        if not self.is_classes:
            return self.encoder.decode(_shaped(answer, self.encoder.shape)) if self.encoder else answer
        if self.labels in ("index", "one_hot"):
            return _shaped(answer, (*self.source.shape, self.shape[-1]))
        positive = ops.clip(_shaped((answer + 1) / 2 if self.labels == "sign" else answer, (1,)), 0.0, 1.0)
        return ops.concatenate([1 - positive, positive], axis=-1)

    def _values(self, batch: Batch) -> Tensor:
        if isinstance(self.source, Feed):
            return self.source.encode(batch)
        return self.source.encode(keras_ops().convert_to_tensor(batch[key_of(self.node, 0)]))

    def copied_truth(self, batch: Batch) -> np.ndarray:
        """For a target that is an input: what a perfect prediction would be."""
        values = self._values(batch)
        if self.encoder and not self.is_classes:
            values = self.encoder.decode(_shaped(values, self.encoder.shape))
        truth = keras_ops().convert_to_numpy(values)
        return np.rint(truth).astype(np.uint8) if self.kind == "picture" else truth


def _shaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A row with another count of values has another length on a free axis, and stays as it is."""
    row = tuple(tensor.shape[1:])
    is_other_length = len(row) == len(shape) if None in row else math.prod(row) != math.prod(shape)
    return tensor if row == shape or is_other_length else keras_ops().reshape(tensor, (-1, *shape))

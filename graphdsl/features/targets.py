"""What an output learns to predict, and how its values become answers."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from graphdsl.core.losses import Labels
from graphdsl.features.base import Answer, Encoder, Tensor, keras_ops
from graphdsl.features.inputs import FittedInput, ParsedArrays, key_of, shaped


@dataclass(frozen=True)
class Target:
    """An output that learns from a feature of its own, or from what an input holds."""

    node: str
    source: Encoder | FittedInput
    shape: tuple[int, ...]  # the output's
    labels: Labels | None = None
    logits: bool = False
    ignore_class: int | None = None

    @property
    def by_key(self) -> dict[str, Encoder]:
        return {} if isinstance(self.source, FittedInput) else {key_of(self.node, 0): self.source}

    @property
    def encoder(self) -> Encoder | None:
        """What can turn an answer back. An input of several features, or of one-hot rows, has none."""
        if isinstance(self.source, Encoder):
            return self.source
        first, *others = self.source.encoders
        is_plain = first.answer in ("picture", "tags") or first.scaling is not None
        return first if not others and (is_plain or (first.answer == "sequence" and self.is_classes)) else None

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

    def class_ids(self, batch: ParsedArrays) -> Tensor:
        """Each row's or pixel's place among `names`."""
        return keras_ops().cast(self._values(batch), "int32")

    def encode(self, batch: ParsedArrays) -> Tensor:
        """What the loss compares the output with."""
        ops = keras_ops()
        if not self.is_classes:
            return shaped(ops.cast(self._values(batch), "float32"), self.shape)
        ids = self.class_ids(batch)
        if self.labels == "index":
            return shaped(ids, self.shape[:-1])
        if self.labels == "one_hot":
            return shaped(ops.one_hot(ids, self.shape[-1], dtype="float32"), self.shape)
        return shaped(ops.cast(ids, "float32"), self.shape)

    def decode(self, answer: Tensor) -> Tensor:
        """The output in the target's own units, as pixels within 0..255, or as probabilities."""
        ops = keras_ops()
        answer = ops.cast(answer, "float32")
        if self.logits:
            answer = ops.softmax(answer) if self.labels in ("index", "one_hot") else ops.sigmoid(answer)
        if not self.is_classes:
            return self.encoder.decode(shaped(answer, self.encoder.shape)) if self.encoder else answer
        if self.labels in ("index", "one_hot"):
            return shaped(answer, (*self.source.shape, self.shape[-1]))
        positive = ops.clip(shaped((answer + 1) / 2 if self.labels == "sign" else answer, (1,)), 0.0, 1.0)
        return ops.concatenate([1 - positive, positive], axis=-1)

    def _values(self, batch: ParsedArrays) -> Tensor:
        if isinstance(self.source, FittedInput):
            return self.source.encode(batch)
        return self.source.encode(keras_ops().convert_to_tensor(batch[key_of(self.node, 0)]))

    def copied_truth(self, batch: ParsedArrays) -> np.ndarray:
        """For a target that is an input: what a perfect prediction would be."""
        values = self._values(batch)
        if self.encoder and not self.is_classes:
            values = self.encoder.decode(shaped(values, self.encoder.shape))
        truth = keras_ops().convert_to_numpy(values)
        return np.rint(truth).astype(np.uint8) if self.kind == "picture" else truth

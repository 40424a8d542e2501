"""The function that an export holds: raw columns, through the features and the model, to answers."""

from __future__ import annotations

import contextlib
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdsl.engine.libraries import keras, replaced, tf
from graphdsl.export.interface import Input, Interface, Output, no_label, numeric_labels, takes_columns, unfilled
from graphdsl.features.base import Encoder, RawValues, Tensor
from graphdsl.features.kinds.category import CategoryEncoder
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Target
from graphdsl.tables.cells import label_of

Spaces = Sequence[tuple[str, str]]  # before and after a label
Blanking = Callable[[Tensor, float], Tensor]  # puts a value in the rows that get no answer
Runner = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]  # an export, loaded in its runtime

_NO_BREAK = "\N{NO-BREAK SPACE}"
ODD_SPACES = (("\t", ""), (_NO_BREAK, ""), *(("", end) for end in ("\t", _NO_BREAK, "\r", "\n", "\r\n")))


@dataclass(frozen=True, eq=False)
class Serving:
    """Each format looks text up in its own way, so a text column arrives here as its place among its `labels`."""

    model: Any
    preprocessor: Preprocessor
    interface: Interface

    def __call__(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = {each.key: given[each.name] for each in self.interface.inputs if each.key}
        columns = {column: (each, given[each.name]) for column, each in self.interface.columns.items()}
        for key, encoder in self.preprocessor.input_encoders.items():
            if takes_columns(encoder):
                tensors[key] = self.side_by_side(list(self._parsed(encoder, columns)))
        with _portable_layers(self.model):
            decoded = self.preprocessor.decode(self.predict(self.preprocessor.encode_inputs(tensors)))
        blanked, targets = (
            self._blanking([tensors[key] for key in unfilled(self.preprocessor)]),
            self.preprocessor.targets,
        )
        return {
            output.name: _answer(output, targets.get(output.node), decoded[output.node], blanked)
            for output in self.interface.outputs
        }

    def predict(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.model(x, training=False)

    def side_by_side(self, columns: list[Tensor]) -> Tensor:
        return tf.stack(columns, axis=1)

    def where(self, mask: Tensor, value: float, others: Tensor) -> Tensor:
        return tf.where(mask, tf.cast(value, others.dtype), others)

    def _blanking(self, needed: list[Tensor]) -> Blanking:
        """Like `predict`, an export gives no answer for a row that lacks a number which may not be filled."""
        if not needed:
            return lambda answer, blank: answer
        gaps = tf.reduce_any(tf.math.is_nan(tf.concat([tf.cast(each, "float32") for each in needed], 1)), axis=1)
        return lambda answer, blank: self.where(tf.reshape(gaps, [-1, *[1] * (answer.shape.rank - 1)]), blank, answer)

    def _parsed(self, encoder: Encoder, columns: Mapping[str, tuple[Input, Tensor]]) -> Iterator[Tensor]:
        key_of = self.interface.key_of
        for at, column in enumerate(encoder.columns):
            if isinstance(encoder, CategoryEncoder):
                given, cells = columns[key_of(column)]
                places = cells if given.dtype == "string" else _places_of_numbers(cells, given.labels)
                yield tf.gather(_ids(encoder, at, given.labels), places)
            else:
                yield self.interface.derived.value(column, encoder.parsed_dtype, lambda name: columns[key_of(name)][1])


def spellings(labels: tuple[str, ...], spaces: Spaces = ()) -> dict[str, int]:
    """The usual ways to write each label that `label_of` takes for the same, with the label's place from 1.

    `spaces` are those that the format cannot trim.
    """
    places = {"": 0}  # so that no table is empty
    for place, label in enumerate(labels, 1):
        plain = label_of(label)
        forms = (label, plain, f"{plain}.0", f"{plain}.00", plain.title(), plain.upper())
        for form in dict.fromkeys((*forms, unicodedata.normalize("NFD", plain))):
            if label_of(form) == plain:
                places |= {f"{before}{form}{after}": place for before, after in (("", ""), *spaces)}
    return places


def _ids(encoder: CategoryEncoder, at: int, labels: tuple[str, ...]) -> np.ndarray:
    """What the feature parses a missing cell, and then each label, to in its column `at`."""
    codes = np.full((len(labels) + 1, len(encoder.columns)), -1, np.int32)
    codes[1:, at] = np.arange(len(labels))
    return encoder.parse(RawValues(codes, labels))[:, at]


def _places_of_numbers(cells: Tensor, labels: tuple[str, ...]) -> Tensor:
    places = numeric_labels(labels) or {0.0: 0}
    narrow = len(np.unique(np.array(list(places), "float32"))) == len(places)
    dtype = "float32" if narrow else cells.dtype
    matches = tf.equal(tf.reshape(tf.cast(cells, dtype), (-1, 1)), tf.cast(np.array(list(places)), dtype))
    return tf.reduce_max(tf.cast(matches, "int32") * np.array(list(places.values()), "int32"), axis=1)


def _answer(output: Output, target: Target | None, decoded: Tensor, blanked: Blanking) -> Tensor:
    if target and output.role != "value":
        probabilities = decoded[..., : len(target.names)]  # an output may be wider than the classes that training saw
        return _labels(target, probabilities, blanked) if output.role == "label" else blanked(probabilities, np.nan)
    if target and target.kind == "picture":
        decoded = tf.cast(tf.round(blanked(decoded, 0)), "uint8")
    else:
        decoded = blanked(decoded, np.nan if decoded.dtype.is_floating else 0)
    if decoded.shape[1:][-1:] != [1]:
        return decoded
    cell = decoded.shape[1:-1]
    return tf.reshape(decoded, [-1, *cell]) if cell.is_fully_defined() else tf.squeeze(decoded, -1)


def _labels(target: Target, probabilities: Tensor, blanked: Blanking) -> Tensor:
    if target.kind == "tags":
        places = tf.cast(probabilities > 0.5, "int32") * np.arange(1, len(target.names) + 1, dtype="int32")
        return tf.gather(tf.constant(["", *target.names]), blanked(places, 0))
    places = tf.argmax(probabilities, axis=-1, output_type="int32") + 1
    return tf.gather(tf.constant(np.insert(target.answer_labels, 0, no_label(target))), blanked(places, 0))


@contextlib.contextmanager
def _portable_layers(model: Any) -> Iterator[None]:
    """Trace without XLA, which Keras asks for in a grouped convolution, and without cuDNN's recurrent kernels."""
    with contextlib.ExitStack() as stack:
        stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(True)  # within a trace, this inlines the functions that layers call
        # `argmax` and `argmin` look for -0.0 by its bits, for which ONNX and TFLite have no operation.
        stack.enter_context(replaced(keras.src.backend.ops.numpy, "signbit", lambda values: values < 0))
        for layer in model._flatten_layers():
            if hasattr(layer, "use_cudnn"):
                stack.enter_context(replaced(layer, "use_cudnn", False))
        yield

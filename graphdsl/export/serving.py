"""The function that an export holds: raw columns, through the features and the model, to answers."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from graphdsl.engine.keras_internals import all_layers, sign_by_comparison
from graphdsl.engine.libraries import keras, replaced, tf
from graphdsl.export.interface import Input, Interface, Output, no_label, numeric_labels, unfilled
from graphdsl.features.base import Encoder, Tensor
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Labelling, Target
from graphdsl.tables.names import folded

Blanking = Callable[[Tensor, float], Tensor]  # puts a value in the rows and steps that get no answer
Runner = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]  # an export, loaded in its runtime

_NO_BREAK = "\N{NO-BREAK SPACE}"
ODD_SPACES = (("\t", ""), (_NO_BREAK, ""), *(("", end) for end in ("\t", _NO_BREAK, "\r", "\n", "\r\n")))


@dataclass(frozen=True, eq=False)
class Serving:
    """The model with its features. Each format stacks the columns, and looks text up, in its own way."""

    model: keras.Model
    preprocessor: Preprocessor
    interface: Interface

    def __call__(self, matrices: Mapping[str, Tensor], given: Sequence[Tensor]) -> dict[str, Tensor]:
        """Takes the interface's `matrices`, with text as ids of its `words`, and its `tensors`."""
        tensors = {str(each.key): tensor for each, tensor in zip(self.interface.tensors, given, strict=True)}
        for key, encoder in self.preprocessor.input_encoders.items():
            if encoder.takes_columns:
                tensors[key] = self.moved(lambda *parts: tf.concat(parts, 1), *self._parsed(encoder, matrices))
        with _portable_layers(self.model):
            decoded = self.preprocessor.decode(self.predict(self.preprocessor.encode_inputs(tensors)))
        answers, gaps = {}, _gaps([tensors[key] for key in unfilled(self.preprocessor)])
        for output in self.interface.outputs:
            target, masks = self.preprocessor.targets.get(output.node), gaps
            if target and target.steps_of:
                masks = [*gaps, ~self.preprocessor.inputs[target.steps_of[0]].real_steps(tensors)]
            answers[output.name] = _answer(output, target, decoded[output.node], partial(self._blanked, masks))
        return answers

    def predict(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.model(x, training=False)

    def moved(self, operation: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Apply an operation that only rearranges values, which TFLite must do in another way for float64."""
        return operation(*tensors)

    def _blanked(self, masks: Sequence[Tensor], answer: Tensor, blank: float) -> Tensor:
        for mask in masks:
            for _ in range(answer.shape.rank - mask.shape.rank):
                mask = tf.expand_dims(mask, -1)
            answer = self.moved(partial(tf.where, mask), tf.cast(blank, answer.dtype), answer)
        return answer

    @cached_property
    def _places(self) -> dict[str, int]:
        """Where each column is in its matrix, by its input's name."""
        return {each.name: at for group in self.interface.matrices.values() for at, each in enumerate(group)}

    def _input(self, column: str) -> Input:
        return self.interface.columns[self.interface.key_of(column)]

    def _cells(self, matrices: Mapping[str, Tensor], inputs: Sequence[Input]) -> Tensor:
        matrix, places = matrices[inputs[0].dtype], [self._places[each.name] for each in inputs]
        if places == list(range(matrix.shape[1])):
            return matrix
        return self.moved(lambda cells: tf.gather(cells, np.array(places, "int32"), axis=1), matrix)

    def _parsed(self, encoder: Encoder, matrices: Mapping[str, Tensor]) -> Iterator[Tensor]:
        """The feature's parsed array, in blocks of neighbouring columns that come from one matrix."""
        derived, columns, dtype = self.interface.derived, encoder.columns, encoder.parsed_dtype
        sources = [None if folded(column) in derived.formulas else self._input(column).dtype for column in columns]
        for source, group in itertools.groupby(range(len(columns)), sources.__getitem__):
            block = list(group)
            if source is None:
                for at in block:
                    yield derived.value(columns[at], dtype, lambda name: self._cells(matrices, [self._input(name)]))
                continue
            cells = self._cells(matrices, [self._input(columns[at]) for at in block])
            if encoder.labels:
                yield _looked_up(cells, [self._ids(encoder, at) for at in block])
            else:
                yield tf.cast(cells, dtype)

    def _ids(self, encoder: Encoder, at: int) -> dict[float, int]:
        """What the feature parses each known cell of one column to. Text is keyed by its word's id."""
        given = self._input(encoder.columns[at])
        keys = self.interface.words
        words = {keys[it]: it for it in given.words} if given.dtype == "string" else numeric_labels(given.words)
        return dict(zip(words, encoder.label_ids(at, list(words.values())), strict=True))


def _gaps(needed: list[Tensor]) -> list[Tensor]:
    """Like `predict`, an export gives no answer for a row that lacks a number which may not be filled."""
    if not needed:
        return []
    return [tf.reduce_any(tf.math.is_nan(tf.concat([tf.cast(each, "float32") for each in needed], 1)), axis=1)]


def _looked_up(cells: Tensor, tables: Sequence[Mapping[float, int]]) -> Tensor:
    """Each cell's value in its column's table, or 0. It is one binary search over all columns, as any format has."""
    entries = [sorted(table.items()) or [(0, 0)] for table in tables]
    keys, values = map(np.array, zip(*itertools.chain(*entries), strict=True))
    if cells.dtype == tf.int64:  # the ids of words
        cells = tf.cast(cells, "int32")
    elif len(np.unique(keys.astype("float32"))) == len(np.unique(keys)):
        cells = tf.cast(cells, "float32")  # so that a cell matches its label at either precision
    sizes = np.array(list(map(len, entries)), "int32")
    ends = np.cumsum(sizes, dtype="int32")
    keys, found = tf.constant(keys.astype(cells.dtype.name)), ends - sizes
    for bit in reversed(range(int(sizes.max()).bit_length())):
        further = tf.minimum(found + 2**bit, ends - 1)
        found = tf.where(tf.gather(keys, further) <= cells, further, found)
    return tf.cast(tf.equal(tf.gather(keys, found), cells), "int32") * tf.gather(values.astype("int32"), found)


def _answer(output: Output, target: Target | None, decoded: Tensor, blanked: Blanking) -> Tensor:
    if output.quantile is not None:
        decoded = decoded[..., output.quantile]
    if isinstance(target, Labelling):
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


def _labels(target: Labelling, probabilities: Tensor, blanked: Blanking) -> Tensor:
    chosen = tf.cast(target.choose(probabilities, tf), "int32")
    if not target.is_classes:
        places = chosen * np.arange(1, len(target.names) + 1, dtype="int32")
        return tf.gather(tf.constant(["", *target.names]), blanked(places, 0))
    places = chosen + 1
    return tf.gather(tf.constant(np.insert(target.answer_labels, 0, no_label(target))), blanked(places, 0))


@contextlib.contextmanager
def _portable_layers(model: keras.Model) -> Iterator[None]:
    """Trace without XLA, which Keras asks for in a grouped convolution, and without cuDNN's recurrent kernels."""
    with contextlib.ExitStack() as stack:
        stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(True)  # within a trace, this inlines the functions that layers call
        stack.enter_context(sign_by_comparison())
        for layer in all_layers(model):
            if hasattr(layer, "use_cudnn"):
                stack.enter_context(replaced(layer, "use_cudnn", False))
        yield

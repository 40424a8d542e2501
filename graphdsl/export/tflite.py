"""TFLite, for LiteRT. It uses the built-in operations alone, so that any build of the runtime can load it."""

from __future__ import annotations

import dataclasses
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from graphdsl.engine.keras_internals import all_layers
from graphdsl.engine.libraries import keras, tf
from graphdsl.engine.tensorflow_internals import ConverterError
from graphdsl.export import saved_model
from graphdsl.export.formats import Unsupported
from graphdsl.export.serving import ODD_SPACES, Runner, Serving
from graphdsl.features.base import Encoder, Tensor
from graphdsl.features.inputs import FittedInput
from graphdsl.features.preprocessor import Preprocessor

# TFLite has no operation that trims text, so its tables list each label with these around it.
STRAY_SPACES = (*((" " * before, " " * after) for before in range(3) for after in range(3)), *ODD_SPACES)
# Fields of a fixed width are padded further, on one side. That takes some kilobytes for each spelling.
_PADDING = [pair for width in range(3, 41) for pair in ((" " * width, ""), ("", " " * width))]
_PADDING += [(" " * before, " " * after) for before in range(1, 5) for after in range(1, 5)]
_MOST_PADDED_WORDS = 4000

_CENTRE_BITS = 60  # of an int64; the rest is room for what lies near the centre
_MOST_FRACTION_BITS = 100  # so that the scale is a float32 too
_EXPONENT_ONE = 2**52  # added to the bits of a float64, this doubles it

_REFUSED = re.compile(r"'tf\.(\w+)' op is neither a custom op nor a flex op")


class _Batched(Serving):
    def moved(self, operation: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        return _from_bits(operation(*map(_bits, tensors))) if tensors[0].dtype == tf.float64 else operation(*tensors)


class _RowByRow(_Batched):
    """Loops, and a few other operations, convert only where every size is known. For a single row they all are."""

    def predict(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        def one_row(row: dict[str, Tensor]) -> dict[str, Tensor]:
            answers = self.model({node: cells[None] for node, cells in row.items()}, training=False)
            return {node: tf.reshape(answers[node], spec.shape) for node, spec in specs.items()}

        # Traced apart for its shapes alone: the converter would refuse its loops even though nothing reads them.
        batched = tf.function(super().predict, autograph=False).get_concrete_function(x)
        specs = {node: tf.TensorSpec(y.shape[1:], y.dtype) for node, y in batched.structured_outputs.items()}
        return tf.map_fn(one_row, x, fn_output_signature=specs)


def write(serving: Serving, path: Path) -> None:
    parts = serving.model, _without_double_arithmetic(serving.preprocessor), serving.interface
    recurrent = any(isinstance(layer, keras.layers.RNN) for layer in all_layers(serving.model))
    for form in (_RowByRow,) if recurrent else (_Batched, _RowByRow):
        try:
            path.write_bytes(_converted(form(*parts)))
            return
        except ConverterError as fault:
            failure = fault
    raise Unsupported(*operations) if (operations := _REFUSED.findall(str(failure))) else failure


def load(path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(model_content=path.read_bytes()).get_signature_runner(saved_model.SIGNATURE)
    return lambda inputs: signature(**{name: _bytes_for_text(cells) for name, cells in inputs.items()})


def _converted(serving: Serving) -> bytes:
    spaces = [*STRAY_SPACES, *(_PADDING if len(serving.interface.words) <= _MOST_PADDED_WORDS else ())]
    with tempfile.TemporaryDirectory() as folder:
        # TFLite cannot stack text, so each column is looked up first.
        saved_model.save(serving, Path(folder), spaces, lambda lookup, text: tf.stack(list(map(lookup, text)), 1))
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def _bytes_for_text(cells: np.ndarray) -> np.ndarray:
    return np.char.encode(cells.astype(str), "utf-8") if cells.dtype == object else cells


def _without_double_arithmetic(preprocessor: Preprocessor) -> Preprocessor:
    """TFLite can hold a float64, but has no arithmetic for one.

    Only a number's centre needs the 64 bits. Near that centre it is taken off, or put back, in fixed point with
    int64. Far from it, float32 loses nothing that the model could tell.
    """
    inputs = {node: _feed(feed) for node, feed in preprocessor.inputs.items()}
    targets = {
        node: dataclasses.replace(
            target, source=_feed(target.source) if isinstance(target.source, FittedInput) else _encoder(target.source)
        )
        for node, target in preprocessor.targets.items()
    }
    return dataclasses.replace(preprocessor, inputs=inputs, targets=targets)


def less(doubles: Tensor, centre: Sequence[float]) -> Tensor:
    """`doubles - centre`, as float32."""
    shift, fixed_centre = _fixed_point(centre)
    fixed = tf.cast(_from_bits(_bits(doubles) + shift * _EXPONENT_ONE), "int64")
    near = tf.cast(fixed - fixed_centre, "float32") * np.float32(2.0**-shift)
    far = tf.cast(doubles, "float32") - np.array(centre, "float32")
    return tf.where(_is_near(far, centre), near, far)


def plus(offsets: Tensor, centre: Sequence[float]) -> Tensor:
    """`offsets + centre`, as float64."""
    shift, fixed_centre = _fixed_point(centre)
    fixed = tf.cast(offsets * np.float32(2.0**shift), "int64") + fixed_centre
    near = _bits(tf.cast(fixed, "float64")) - shift * _EXPONENT_ONE
    far = _bits(tf.cast(offsets + np.array(centre, "float32"), "float64"))
    return _from_bits(tf.where(_is_near(offsets, centre), near, far))


def _fixed_point(centre: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """For each column, how many bits lie after the point, and its centre in that form."""
    shift = np.minimum(_CENTRE_BITS - np.frexp(centre)[1], _MOST_FRACTION_BITS)
    return shift.astype(np.int64), np.ldexp(centre, shift).astype(np.int64)


def _is_near(offsets: Tensor, centre: Sequence[float]) -> Tensor:
    return tf.abs(offsets) < np.float32(np.abs(centre) / 2)


def _bits(doubles: Tensor) -> Tensor:
    return tf.bitcast(doubles, "int64")


def _from_bits(bits: Tensor) -> Tensor:
    return tf.bitcast(bits, "float64")


def _encoder(encoder: Encoder) -> Encoder:
    """Take the centre off here, and leave the rest to the same feature centred on zero."""
    if encoder.parsed_dtype != "float64" or not encoder.scaling:
        return encoder
    centre, centred = encoder.scaling[0], encoder.centred()

    class Narrowed(type(encoder)):  # type: ignore[misc]
        def encode(self, parsed: Tensor) -> Tensor:
            return centred.encode(less(parsed, centre))

        def decode(self, answer: Tensor) -> Tensor:
            return plus(centred.decode(answer), centre)

    return Narrowed.from_json(encoder.to_json())


def _feed(feed: FittedInput) -> FittedInput:
    return dataclasses.replace(feed, encoders=tuple(map(_encoder, feed.encoders)))

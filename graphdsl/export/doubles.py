"""Large numbers for TFLite, which can hold a float64 but has no arithmetic for one.

Only the centre of a `number` feature needs the 64 bits. Near that centre it is taken off, or put back, in
fixed point with int64. Far from it, float32 loses nothing that the model could tell.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from graphdsl.engine.libraries import tf
from graphdsl.features.base import Encoder, Tensor
from graphdsl.features.inputs import FittedInput
from graphdsl.features.preprocessor import Preprocessor

_CENTRE_BITS = 60  # of an int64; the rest is room for what lies near the centre
_MOST_FRACTION_BITS = 100  # so that the scale is a float32 too
_EXPONENT_ONE = 2**52  # added to the bits of a float64, this doubles it


def without_double_arithmetic(preprocessor: Preprocessor) -> Preprocessor:
    inputs = {node: _feed(feed) for node, feed in preprocessor.inputs.items()}
    targets = {
        node: dataclasses.replace(
            target, source=_feed(target.source) if isinstance(target.source, FittedInput) else _encoder(target.source)
        )
        for node, target in preprocessor.targets.items()
    }
    return dataclasses.replace(preprocessor, inputs=inputs, targets=targets)


def moved(operation: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply an operation that only rearranges values; to the bits, where they are float64."""
    return _from_bits(operation(*map(_bits, tensors))) if tensors[0].dtype == tf.float64 else operation(*tensors)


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

"""Tracing a step so that it means the same in a graph and under XLA, whichever of them comes to run it."""

import contextlib
import importlib
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from graphdsl.engine.libraries import keras, replaced, tf

_while_loops = importlib.import_module("tensorflow.python.ops.while_v2")
_random = importlib.import_module("tensorflow.python.ops.stateless_random_ops")
_plain_uniform = _random.stateless_random_uniform


@contextlib.contextmanager
def portable_operations(model: Any) -> Iterator[None]:
    with contextlib.ExitStack() as swaps:
        # Otherwise a recurrent layer's gradient takes its shapes from a list, and XLA needs them as constants.
        checks = SimpleNamespace(**vars(_while_loops.util_v1) | {"GraphOrParentsInXlaContext": lambda graph: True})
        swaps.enter_context(replaced(_while_loops, "util_v1", checks))
        # Where Keras itself would use XLA, XLA's own masks are the ones to match.
        if not model.jit_compile:
            swaps.enter_context(replaced(_random, "stateless_random_uniform", _dropout_noise))
        for layer in model._flatten_layers():
            if type(layer) is keras.layers.Embedding:
                swaps.enter_context(replaced(layer, "call", partial(_embed, layer)))
        yield


def _dropout_noise(shape: Any, seed: Any, dtype: Any = tf.float32, alg: Any = None, **options: Any) -> Any:
    """The numbers that TensorFlow's kernel draws. XLA would pick another generator, and other bits of its words."""
    if dtype != tf.float32 or alg is not None or options:
        return _plain_uniform(shape, seed, dtype=dtype, alg=alg, **options)
    words = _plain_uniform(shape, seed, minval=None, maxval=None, dtype=tf.uint32, alg="philox")
    return tf.cast(tf.bitwise.bitwise_and(tf.bitcast(words, tf.int32), 2**23 - 1), tf.float32) * 2.0**-23


def _embed(layer: Any, ids: Any) -> Any:
    """XLA reads the nearest row for an id that is out of range. Make that a NaN, which does not pass unnoticed."""
    vectors = type(layer).call(layer, ids)
    ids = tf.cast(ids, tf.int64)
    in_range = tf.reduce_all((ids >= -layer.input_dim) & (ids < layer.input_dim))
    return vectors + tf.cast(tf.where(in_range, 0.0, float("nan")), vectors.dtype)

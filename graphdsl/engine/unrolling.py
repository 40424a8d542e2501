"""Small convolutions and pools as slices and matrix products.

Inside a loop, XLA slides a window very slowly, and outside one a small step is mostly overhead. Written this way, a
model with small windows runs in a compiled loop like any other.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from graphdsl.engine.libraries import keras, replaced, tf

_layers = keras.layers
_CONVOLUTIONS = (_layers.Conv1D, _layers.Conv2D)
_POOLS = (_layers.MaxPooling1D, _layers.MaxPooling2D, _layers.AveragePooling1D, _layers.AveragePooling2D)
# Beyond these, oneDNN's kernels are the quicker, or compiling takes too long.
_MOST_NUMBERS = 2**20
_MOST_SLICES = 64


def has_small_windows(model: Any, batch_size: int) -> bool:
    """Whether the model has convolutions or pools, and a batch of all their windows is small."""
    numbers = slices = 0
    for layer in model._flatten_layers():
        if not isinstance(layer, _CONVOLUTIONS + _POOLS):
            continue
        is_convolution = isinstance(layer, _CONVOLUTIONS)
        if layer.data_format != "channels_last" or getattr(layer, "groups", 1) > 1 or not layer._inbound_nodes:
            return False
        places = math.prod(layer.kernel_size if is_convolution else layer.pool_size)
        for node in layer._inbound_nodes:
            given, made = node.input_tensors[0].shape[1:], node.output_tensors[0].shape[1:]
            if None in given:
                return False
            numbers += batch_size * math.prod(made[:-1]) * (places * given[-1] + made[-1])
            slices += places
    return 0 < numbers <= _MOST_NUMBERS and slices <= _MOST_SLICES


@contextlib.contextmanager
def windows_unrolled(model: Any) -> Iterator[None]:
    with contextlib.ExitStack() as swaps:
        for layer in model._flatten_layers():
            if type(layer) in _CONVOLUTIONS + _POOLS:  # a subclass may do anything
                swaps.enter_context(replaced(layer, "call", functools.partial(_call, layer)))
        yield


def _call(layer: Any, inputs: Any) -> Any:
    if not inputs.shape[1:].is_fully_defined():  # a dataset may say less than the model does
        return type(layer).call(layer, inputs)
    if isinstance(layer, _CONVOLUTIONS):
        return _convolve(layer, inputs)
    if layer.pool_mode == "max":
        windows = _windows(layer, inputs, layer.pool_size, outside=-math.inf)
        # Among equals the first takes the whole gradient, as in TensorFlow's kernel.
        return functools.reduce(lambda best, other: tf.where(best >= other, best, other), windows)
    ones = tf.ones([1, *inputs.shape[1:-1], 1], inputs.dtype)
    total, count = (tf.add_n(_windows(layer, each, layer.pool_size)) for each in (inputs, ones))
    return total / count


def _convolve(layer: Any, inputs: Any) -> Any:
    patches = tf.concat(_windows(layer, inputs, layer.kernel_size), axis=-1)
    products = tf.reshape(patches, [-1, patches.shape[-1]]) @ tf.reshape(layer.kernel, [-1, layer.filters])
    outputs = tf.reshape(
        products + layer.bias if layer.use_bias else products, [-1, *patches.shape[1:-1], layer.filters]
    )
    return layer.activation(outputs)


def _windows(layer: Any, inputs: Any, size: Sequence[int], outside: float = 0.0) -> list[Any]:
    """For each place in the window, what lies there at every position of the window."""
    dilations = getattr(layer, "dilation_rate", [1] * len(size))
    paddings, slices = [], []
    for length, width, stride, dilation in zip(inputs.shape[1:-1], size, layer.strides, dilations, strict=True):
        reach = (width - 1) * dilation
        same = max(0, (length - 1) // stride * stride + reach + 1 - length)
        padding = {"valid": (0, 0), "same": (same // 2, same - same // 2), "causal": (reach, 0)}[layer.padding]
        positions = length + sum(padding) - reach
        paddings.append(padding)
        slices.append([slice(start, start + positions, stride) for start in range(0, reach + 1, dilation)])
    if any(map(any, paddings)):
        inputs = tf.pad(inputs, [(0, 0), *paddings, (0, 0)], constant_values=outside)
    return [inputs[:, *place] for place in itertools.product(*slices)]

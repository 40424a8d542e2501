"""The three layers that `keras.applications` keeps to itself, written with public ones that compute the same."""

from typing import Any

from graphdsl.compiler.keras_state import keras
from graphdsl.compiler.uses import Use


def private_name(layer: Any) -> str | None:
    return type(layer).__name__ if type(layer).__module__.startswith("keras.src.applications.") else None


def public_layer(use: Use) -> Any:
    """The layer itself, or a public one with the same weights and results."""
    layer = use.operation
    common = {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype_policy}
    match private_name(layer):
        case "LayerScale":
            start = keras.initializers.Constant(layer.init_values)
            return keras.layers.EinsumDense("...c,c->...c", layer.projection_dim, kernel_initializer=start, **common)
        case "StochasticDepth":
            whole_rows = (None, *(1 for _ in use.tensors[0].shape[1:]))
            return keras.layers.Dropout(layer.drop_path_rate, noise_shape=whole_rows, **common)
    return layer

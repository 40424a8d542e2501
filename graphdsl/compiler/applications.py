"""The models of `keras.applications` as steps: their input shape, their preprocessing and their weights."""

import contextlib
import sys
from collections.abc import Callable

from graphdsl.compiler.objects import construct, factory, make
from graphdsl.compiler.uses import Use
from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.graph import Obj, Value
from graphdsl.engine.keras_internals import fresh_names, is_defined_in, weights_skipped
from graphdsl.engine.libraries import keras

# Keras reports a failed download as a bare Exception with one of these in its text.
_DOWNLOAD_FAULTS = ("URL fetch failure", "Incomplete or corrupted file")


def family(application: str) -> str:
    """The module under `keras.applications` that holds `ResNet50` and its `preprocess_input`."""
    return factory("application", f"applications.{application}").__module__.rpartition(".")[2]


def preprocessor(application: str) -> Callable[[keras.KerasTensor], keras.KerasTensor]:
    return getattr(keras.applications, family(application)).preprocess_input


def make_application(op: Obj, shape: tuple[int | None, ...], name: str, pretrained: bool) -> keras.Model:
    """The application for images of this shape. Unless `pretrained`, it reads and downloads nothing."""
    overrides: dict[str, Value] = {} if op.args.get("input_shape") else {"input_shape": shape}
    if not pretrained and op.args.get("weights", "imagenet") != "imagenet":
        overrides["weights"] = None
    try:
        # Keras announces a download on standard output, which belongs to `--json`.
        with fresh_names(), contextlib.redirect_stdout(sys.stderr) if pretrained else weights_skipped():
            model = construct(op, make, **overrides)
    except SpecError as refusal:
        cause = refusal.__cause__
        if not isinstance(cause, ConnectionError | TimeoutError) and not str(cause).startswith(_DOWNLOAD_FAULTS):
            raise
        message = f"the weights of {op.name} could not be downloaded: {cause}"
        hint = "give `weights` the path of a local copy, or `null` to start from random weights"
        raise SpecError(error("download-failed", message, op.origin.at("weights"), hint)) from cause
    # Set afterwards, since some applications take their layers' names and their weights file from `name`.
    model.name = name
    return model


def private_name(layer: keras.Layer) -> str | None:
    return type(layer).__name__ if is_defined_in(layer, "applications") else None


def public_layer(use: Use) -> keras.Layer:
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

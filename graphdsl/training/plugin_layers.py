"""A plugin's layer is saved as its config, so an argument that is not there would be gone when the run is opened."""

from __future__ import annotations

import inspect

from graphdsl import catalog
from graphdsl.compiler.model import Built
from graphdsl.core.diagnostics import SpecError, error, listing
from graphdsl.engine.libraries import keras


def refuse_lost_arguments(built: Built) -> None:
    plugins = catalog.plugins()
    for layer, made in built.layers.items():
        # A `from_config` of its own may find an argument under any name.
        if layer.op.name not in plugins or made.from_config.__func__ is not keras.Layer.from_config.__func__:
            continue
        defaults = {name: each.default for name, each in inspect.signature(type(made)).parameters.items()}
        try:
            saved = made.get_config()
        except NotImplementedError:  # Keras writes one by itself only for plain arguments
            saved = {}
        if lost := [name for name, value in layer.op.args.items() if name not in saved and value != defaults.get(name)]:
            message = f"{layer.op.name}'s `get_config` leaves out {listing(lost)}, so the saved model would be another"
            raise SpecError(error("plugin-failed", message, layer.op.origin, "return every argument from `get_config`"))

"""Turn a spec's objects into Keras' own, and compile a model with them."""

import operator
from collections.abc import Callable
from typing import Any

from graphdsl import catalog
from graphdsl.compiler.keras_state import complaint, fresh_names, keras
from graphdsl.compiler.logit_metrics import set_up
from graphdsl.compiler.signatures import constructor_arguments
from graphdsl.core.config import Stage
from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.graph import MINIMIZE, Graph, Obj, Value


def api_path(kind: str, name: str) -> str:
    """Where a spec's name lies under `keras`. Ops and applications carry their module already."""
    module = {"schedule": "optimizers.schedules", "loss": "losses"}.get(kind, f"{kind}s")
    return name if kind in ("op", "application") else f"{module}.{name}"


def factory(kind: str, name: str) -> Callable[..., Any]:
    """The class or function that a spec's name stands for."""
    return catalog.plugin(kind, name) or operator.attrgetter(api_path(kind, name))(keras)


def construct(obj: Obj, convert: Callable[[Value], Value], **overrides: Value) -> Any:
    """The Keras object, with `convert` making whatever is nested in its arguments."""
    arguments = {}
    for key, value in constructor_arguments(obj).items():
        kind = catalog.argument_kind(key)
        arguments[key] = _named(kind, value) if kind and isinstance(value, str) else _converted(value, convert)
    try:
        return factory(obj.kind, obj.name)(**{**arguments, **overrides})
    except Exception as fault:
        said = complaint(fault)
        blamed = [key for key in obj.args if f"`{key}`" in said or f"'{key}'" in said]
        place = obj.origin.at(blamed[0]) if len(blamed) == 1 else obj.origin
        raise SpecError(error("keras-refused", f"Keras refuses this {obj.name}: {said}", place)) from fault


def _converted(value: Value, convert: Callable[[Value], Value]) -> Value:
    if isinstance(value, dict):
        return {key: _converted(item, convert) for key, item in value.items()}
    if not isinstance(value, tuple):
        return convert(value)
    items = [_converted(item, convert) for item in value]
    # Keras wants shapes as tuples, and layers in a list.
    return items if any(isinstance(item, keras.layers.Layer) for item in items) else tuple(items)


def _named(kind: str, name: str) -> Any:
    """Keras looks up its own names, such as `relu`, but not a plugin's."""
    found = catalog.plugin(kind, name)
    return found() if isinstance(found, type) else found or name


def make(value: Value, **overrides: Value) -> Any:
    """An optimizer, loss, metric, callback or other Obj as a Keras object; any other value as it is.

    `overrides` are arguments that are not the spec's to give, such as where a callback writes.
    """
    if not isinstance(value, Obj):
        return value
    with fresh_names():
        return construct(value, make, **overrides)


def scorer(kind: str, given: str | Obj | None) -> Any:
    if given == MINIMIZE:
        # Against a target of zero this is the mean of the output, in a form that plain Keras can load.
        return keras.ops.add
    return _named(kind, given) if isinstance(given, str) else make(given)


def compile_arguments(
    model: keras.Model, graph: Graph, stage: Stage, convert: Callable[[str, Value], Any]
) -> dict[str, Any]:
    """Those of `model.compile`. `convert` is given each optimizer, loss and metric, after its kind."""
    learning = [output for output in graph.outputs if output.loss is not None]
    arguments = {"optimizer": convert("optimizer", stage.optimizer)}
    if learning:
        arguments["loss"] = {output.name: convert("loss", output.loss) for output in graph.outputs}
    if any(output.loss_weight != 1 for output in learning):
        arguments["loss_weights"] = {output.name: float(output.loss_weight) for output in graph.outputs}
    if scored := [output for output in learning if output.metrics]:
        widths = {name: tensor.shape[-1] for name, tensor in model.output.items() if tensor.shape}
        arguments["metrics"] = {
            output.name: [convert("metric", set_up(each, output, widths.get(output.name))) for each in output.metrics]
            for output in scored
        }
    return arguments


def compile_model(model: keras.Model, graph: Graph, stage: Stage) -> None:
    """Compile with a new optimizer. An output's target is None where it has no loss, and zero under `minimize`."""
    model.compile(**compile_arguments(model, graph, stage, scorer))


def implied_targets(graph: Graph) -> dict[str, float | None]:
    """What `y` holds for the outputs that take nothing from the data."""
    return {
        output.name: 0.0 if output.loss == MINIMIZE else None
        for output in graph.outputs
        if output.loss in (None, MINIMIZE)
    }

"""Arguments by name, as a graph holds them, and the signatures of Keras that they go into."""

import inspect
from collections.abc import Callable, Mapping

from graphdsl.core.graph import Obj, Value, find

# The parameters of ops that take a tensor but not a plain list.
_OPERANDS = ("x", "x1", "x2", "condition", "indices", "values", "kernel", "weights", "segment_ids", "bins")


def constructor_arguments(obj: Obj) -> dict[str, Value]:
    """Keras' metrics take a tuple of `thresholds` for one threshold, so they get lists."""
    if obj.kind != "metric":
        return dict(obj.args)
    return {key: list(value) if isinstance(value, tuple) else value for key, value in obj.args.items()}


def spread(function: Callable[..., object], arguments: Mapping[str, Value]) -> tuple[list[Value], dict[str, Value]]:
    """Arguments by parameter name, as the positional and keyword arguments of a call."""
    positional: list[Value] = []
    keywords = dict(arguments)
    parameters = list(inspect.signature(function).parameters.values())
    variadic = next((at for at, each in enumerate(parameters) if each.kind is each.VAR_POSITIONAL), 0)
    for parameter in parameters[: variadic + 1]:
        if parameter.name in keywords:
            value = keywords.pop(parameter.name)
            positional += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
    return positional, keywords


def for_keras(arguments: Mapping[str, Value], tensor: type, constant: Callable[[Value], Value]) -> dict[str, Value]:
    """A call's arguments with several tensors as a list, and numbers that stand for a tensor made one by `constant`."""

    def listed(key: str, value: Value) -> Value:
        if not isinstance(value, tuple):
            return value
        if list(find(value, tensor)):
            return [listed("", item) for item in value]
        return constant(value) if key in _OPERANDS else value

    return {key: listed(key, value) for key, value in arguments.items()}

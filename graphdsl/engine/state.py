"""Everything that training changes, as plain arrays that `numpy.savez` stores without pickling."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Snapshot = dict[str, np.ndarray]

# Keras derives these again when it sets a callback up.
_DERIVED = {"min_delta", "append_header"}


def changing_variables(model: Any) -> list[Any]:
    """The weights first, in their order; then the seeds of random layers, and the optimizer's variables."""
    variables = [*model.weights, *model.variables, *model.optimizer.variables]
    metrics = {id(variable) for variable in model.metrics_variables}
    return list({id(variable): variable for variable in variables if id(variable) not in metrics}.values())


def read(variables: Iterable[Any]) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


def write(variables: Sequence[Any], values: Sequence[np.ndarray]) -> None:
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        raise ValueError("The snapshot was taken from another model or optimizer")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def callback_state(callback: Any) -> dict[str, Any]:
    """A callback's public numbers and lists of numbers or arrays: its counters, best value and best weights."""

    def is_state(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_state, value))
        return isinstance(value, int | float | np.number) or (isinstance(value, np.ndarray) and value.dtype != object)

    attributes = vars(callback).items()
    return {name: value for name, value in attributes if name[0] != "_" and name not in _DERIVED and is_state(value)}


def restore_callback(callback: Any, state: Mapping[str, Any]) -> None:
    vars(callback).update({name: value for name, value in state.items() if name in vars(callback)})


def pack(contents: Mapping[str, Any]) -> Snapshot:
    """Nested dicts and lists as one JSON text, which refers to its arrays by name."""
    arrays: Snapshot = {}

    def set_aside(value: Any) -> Any:
        name = str(len(arrays))
        arrays[name] = np.asarray(value)
        return {"$array": name}

    text = json.dumps(contents, default=set_aside)
    return {"contents": np.frombuffer(text.encode(), np.uint8), **arrays}


def unpack(snapshot: Mapping[str, np.ndarray]) -> dict[str, Any]:
    def fetch(value: dict[str, Any]) -> Any:
        return snapshot[value["$array"]] if "$array" in value else value

    return json.loads(snapshot["contents"].tobytes(), object_hook=fetch)

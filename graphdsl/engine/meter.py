"""Reading a model's metrics as one tensor, since each tensor that leaves a compiled call has its price."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphdsl.engine.libraries import tf
from graphdsl.engine.programs import Program, kept

Logs = dict[str, Any]


def flattened(tensors: Sequence[Any]) -> Any:
    """Inside a trace: one row of float64, which holds every float32, count and seed exactly."""
    return tf.concat([tf.cast(tf.reshape(tensor, [-1]), tf.float64) for tensor in tensors], axis=0)


class Layout:
    """Where each tensor lies in a row made by `flattened`."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._parts = []
        self.size = 0
        for tensor in tensors:
            start, self.size = self.size, self.size + math.prod(tensor.shape)
            self._parts.append((start, self.size, tuple(tensor.shape), tf.as_dtype(tensor.dtype).as_numpy_dtype))

    def unpack(self, row: np.ndarray, count: int | None = None) -> list[np.ndarray]:
        return [row[start:stop].reshape(shape).astype(dtype) for start, stop, shape, dtype in self._parts[:count]]


def results(model: Any) -> Logs:
    return {name: tf.convert_to_tensor(value) for name, value in model.get_metrics_result().items()}


def as_logs(names: Sequence[str], values: Sequence[np.ndarray]) -> Logs:
    return {name: value if value.ndim else float(value) for name, value in zip(names, values, strict=True)}


class Meter:
    """Resets and reads the metrics of a model whose steps have been traced."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.reset = Program(model.reset_metrics, [])
        self._read = Program(self._trace, [])

    @classmethod
    def of(cls, model: Any) -> "Meter":
        return kept(model, "meter", lambda: cls(model))

    def read(self) -> tuple[Logs, list[np.ndarray]]:
        """The metrics' results, and the values of the variables behind them."""
        logs, variables = self._read()
        values = [value.numpy() for value in logs.values()]
        return as_logs(list(logs), values), self._layout.unpack(variables.numpy())

    def _trace(self) -> tuple[Logs, Any]:
        variables = [tf.convert_to_tensor(variable.value) for variable in self._model.metrics_variables]
        self._layout = Layout(variables)
        return results(self._model), flattened(variables)

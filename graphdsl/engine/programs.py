"""Compiled loops, kept with their model for as long as it stays compiled in the same way."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from graphdsl.engine.libraries import tf

T = TypeVar("T")


class Program:
    """A function of tensors, traced at its first call."""

    def __init__(self, function: Callable[..., Any], signature: list[Any], *, xla: bool) -> None:
        self._function = tf.function(function, autograph=False, jit_compile=xla or None)
        self._signature = signature
        self._traced: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._traced is None:
            self._traced = self._function.get_concrete_function(*self._signature)
        return self._traced._call_flat(list(arguments), self._traced.captured_inputs)


class _Shelf:
    def __init__(self, compilation: Hashable) -> None:
        self.compilation = compilation
        self.items: dict[Hashable, Any] = {}


def kept(model: Any, key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave for this key before, unless the model has since been compiled, frozen or unfrozen."""
    compilation = (model._loss_tracker, model.optimizer, tuple(layer.trainable for layer in model._flatten_layers()))
    shelf = vars(model).get("_graphdsl_programs")
    if shelf is None or shelf.compilation != compilation:
        shelf = vars(model)["_graphdsl_programs"] = _Shelf(compilation)
    if key not in shelf.items:
        shelf.items[key] = make()
    return shelf.items[key]

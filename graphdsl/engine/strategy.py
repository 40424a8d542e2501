"""How a step is best run. This is read from its operations and never timed: dropout draws other masks under XLA,
so a choice that hung on a timing would make one seed give two results."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from graphdsl.engine.libraries import keras, tf

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2d")
_RECURRENT = (keras.layers.LSTM, keras.layers.GRU, keras.layers.Bidirectional)
_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum")
# Cautious figures for one core. They only size the work given to a call, and never change a result.
_SECONDS_PER_OPERATION = 5e-8
_SECONDS_PER_NUMBER = 1e-9
_SECONDS_PER_MULTIPLICATION = 1e-10
_UNKNOWN_LENGTH = 100


class Strategy(enum.Enum):
    XLA_LOOP = "the whole loop compiled by XLA"
    XLA_STEP = "a graph loop around a step compiled by XLA"
    GRAPH = "a graph loop"


@dataclass(frozen=True)
class Workload:
    """What one traced step does."""

    operations: frozenset[str]
    seconds: float
    largest_per_row: int

    @classmethod
    def of(cls, graph: Any, batch_size: int) -> "Workload":
        kinds, seconds, largest = set(), 0.0, 1
        for operation, repeats in _operations(graph):
            size = max((_size(output, batch_size) for output in operation.outputs), default=0)
            cost = _SECONDS_PER_OPERATION + size * _SECONDS_PER_NUMBER
            if operation.type.startswith(_PRODUCTS):
                # An a x b matrix times a b x c one takes abc multiplications: the root of the three sizes' product.
                sizes = [size, *(_size(factor, batch_size) for factor in operation.inputs)]
                cost += math.sqrt(math.prod(sizes)) * _SECONDS_PER_MULTIPLICATION
            kinds.add(operation.type)
            seconds += cost * repeats
            if any(output.shape.rank and output.shape[0] is None for output in operation.outputs):
                largest = max(largest, size // batch_size)
        return cls(frozenset(kinds), seconds, largest)

    def has(self, *prefixes: str) -> bool:
        return any(kind.startswith(prefixes) for kind in self.operations)


def choose_strategy(model: Any, workload: Workload) -> Strategy:
    # XLA drops these without a word.
    if workload.has("Print", "CheckNumerics", "Write"):
        return Strategy.GRAPH
    if tf.config.list_logical_devices("GPU"):
        # The rows stay in the host's memory, and Keras has already decided whether XLA suits this model.
        return Strategy.XLA_STEP if model.jit_compile else Strategy.GRAPH
    # Recurrent layers opt out only for the sake of cuDNN, which a processor does not have.
    if not all(layer.supports_jit or type(layer) in _RECURRENT for layer in model._flatten_layers()):
        return Strategy.GRAPH
    # On a processor, oneDNN's convolutions are quicker than XLA's, and far quicker than those in an XLA loop.
    if workload.has(*_CONVOLUTIONS):
        return Strategy.GRAPH
    return Strategy.XLA_LOOP


def _operations(graph: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Every operation, those in called functions and loop bodies too, with a guess at how often a step runs it."""
    for operation in graph.get_operations():
        yield operation, repeats
        for attribute in operation.op_def.attr:
            if attribute.type == "func":
                function = graph._get_function(operation.get_attr(attribute.name).name)
                inner_repeats = repeats * (_UNKNOWN_LENGTH if "While" in operation.type else 1)
                if function is not None and function.graph is not None:
                    yield from _operations(function.graph, inner_repeats)


def _size(tensor: Any, batch_size: int) -> int:
    if not tensor.shape.rank:
        return 1
    first, *rest = tensor.shape.as_list()
    return (first or batch_size) * math.prod(length or _UNKNOWN_LENGTH for length in rest)

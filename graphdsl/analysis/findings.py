"""What inference gathers, from a graph and from the blocks that its layers wrap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from graphdsl.analysis.late import LateValues
from graphdsl.analysis.rules.step import Step
from graphdsl.analysis.tensors import TensorType, is_integer
from graphdsl.diagnostics import Diagnostic
from graphdsl.graph import UNKNOWN, DataSizes, Dim, Graph, Layer, Obj, Ref, Shape, Unknown, find


@dataclass
class Findings:
    sizes: DataSizes
    built: Mapping[Ref, TensorType]  # what Keras made of the graph, if it was asked
    parameters: dict[Layer, int | Unknown]
    tensors: dict[Ref, TensorType] = field(default_factory=dict)
    ops: dict[int, Obj] = field(default_factory=dict)
    first_uses: dict[Layer, tuple[Shape, Step]] = field(default_factory=dict)  # with the sizes that fixed the weights
    diagnostics: list[Diagnostic] = field(default_factory=list)
    needs_keras: bool = False

    @cached_property
    def late(self) -> LateValues:
        return LateValues(self.tensors)

    def count(self, layer: Layer, parameters: Dim) -> None:
        if self.parameters.get(layer, UNKNOWN) is UNKNOWN:
            self.parameters[layer] = UNKNOWN if parameters is None else parameters

    def total_parameters(self) -> int | Unknown:
        """A wrapped block's weights are in its layers' counts and in the wrapper's, and are taken once."""
        counts = list(filter(is_integer, self.parameters.values()))
        if len(counts) < len(self.parameters):
            return UNKNOWN
        wrapped = [inner for layer in self.parameters for block in find(layer.op, Graph) for inner in layers_of(block)]
        return sum(counts) - sum(filter(is_integer, map(self.parameters.get, wrapped)))


def layers_of(graph: Graph) -> set[Layer]:
    return {call.layer for call in graph.calls}

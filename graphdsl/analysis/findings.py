"""What inference gathers, from a graph and from the blocks that its layers wrap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphdsl.analysis.rules.step import Operand, Step
from graphdsl.analysis.tensors import TensorType, derived, total
from graphdsl.core.diagnostics import Diagnostic
from graphdsl.core.graph import UNKNOWN, DataSizes, Dim, Graph, Layer, Obj, Ref, Shape, Unknown, find, upstream


@dataclass
class Findings:
    sizes: DataSizes
    built: Mapping[Ref, TensorType]  # what Keras made of the graph, if it was asked
    parameters: dict[Layer, int | Unknown]
    results: dict[int, Sequence[Operand]] = field(default_factory=dict)  # by the id of each input and call
    ops: dict[int, Obj] = field(default_factory=dict)
    first_uses: dict[Layer, tuple[Shape, Step]] = field(default_factory=dict)  # with the sizes that fixed the weights
    diagnostics: list[Diagnostic] = field(default_factory=list)
    missing_sizes: list[Diagnostic] = field(default_factory=list)  # faults only once the data has been read
    needs_keras: bool = False

    def count(self, layer: Layer, parameters: Dim) -> None:
        if self.parameters.get(layer, UNKNOWN) is UNKNOWN:
            self.parameters[layer] = UNKNOWN if parameters is None else parameters

    def total(self, graph: Graph) -> int | Unknown:
        """A wrapper's count includes the layers of its block, which may be shared with the rest of the graph."""
        counts: dict[Layer, Dim] = {}
        pending = list(layers_of(graph))
        for layer in pending:
            wrapped = [inner for block in find(layer.op, Graph) for inner in layers_of(block)]
            sizes = (self.parameters.get(each, UNKNOWN) for each in (layer, *wrapped))
            counts[layer] = derived(lambda whole, *parts: whole - sum(parts), *sizes)
            pending += wrapped
        count = total(counts.values())
        return UNKNOWN if count is None else count


def layers_of(graph: Graph) -> set[Layer]:
    """Those that lead to an output. Keras leaves the others out of the model."""
    needed = upstream(graph, [output.ref for output in graph.outputs])
    return {call.layer for call in graph.calls if call.id in needed}

"""What the data must know of the layers: each target's shape, which inputs share weights, and how far ids may go."""

from collections import defaultdict
from dataclasses import replace

from graphdsl.analysis.result import Analysis
from graphdsl.analysis.wiring import REARRANGEMENTS
from graphdsl.core.config import Definition
from graphdsl.core.diagnostics import Origin
from graphdsl.core.feature import Feature
from graphdsl.core.graph import UNKNOWN, Graph, Late, Layer, Unknown, find
from graphdsl.core.slots import Slot, has_target, needs_last_axis
from graphdsl.features.kinds.array import Array

# For each step that looks ids up, the argument that they must stay below.
ID_LIMITS = {
    "Embedding": "input_dim",
    "ReversibleEmbedding": "input_dim",
    "CategoryEncoding": "num_tokens",
    "ops.one_hot": "num_classes",
}


def data_slots(definition: Definition, analysis: Analysis) -> tuple[Slot, ...]:
    graph = definition.graph
    groups, limits = _groups(graph, analysis), _id_limits(graph, analysis)
    outputs = {output.name: output for output in graph.outputs}
    reached = {node.id: frozenset({node.name}) for node in graph.inputs}
    for call in graph.calls:
        reached[call.id] = frozenset().union(*(reached[ref.call] for ref in call.refs))

    def completed(slot: Slot) -> Slot:
        if slot.role == "input":
            return replace(slot, group=groups.get(slot.node), ids_below=limits.get(slot.node))
        shape = analysis.shape(outputs[slot.node].ref)
        if shape == () and needs_last_axis(outputs[slot.node]):
            shape = (1,)
        return replace(slot, shape=None if shape is UNKNOWN else shape, reached_by=reached[outputs[slot.node].ref.call])

    return tuple(map(completed, declared_slots(graph)))


def declared_slots(graph: Graph) -> tuple[Slot, ...]:
    """The slots as the spec declares them. `data_slots` adds what only shapes and wiring can tell."""

    def own_column(name: str, origin: Origin) -> tuple[Feature, ...]:
        return (Array(column=name, origin=origin),)

    inputs = [
        Slot(node.name, "input", node.read or own_column(node.name, node.origin), node.origin, node.shape, node.dtype)
        for node in graph.inputs
    ]
    targets = [
        Slot(
            output.name,
            "target",
            (output.target,) if output.target else own_column(output.name, output.origin),
            output.origin,
            sample_weight=output.sample_weight,
            loss=output.traits,
            threshold=output.threshold,
        )
        for output in graph.outputs
        if has_target(output)
    ]
    return (*inputs, *targets)


def _groups(graph: Graph, analysis: Analysis) -> dict[str, str]:
    """Inputs with features of the same kinds that reach one shared layer before meeting any weights."""
    carried: dict[int, tuple[str, ...]] = {node.id: (node.name,) for node in graph.inputs}
    uses: dict[Layer, list[tuple[str, ...]]] = defaultdict(list)
    for call in graph.calls:
        names = tuple(dict.fromkeys(name for ref in call.refs for name in carried[ref.call]))
        uses[call.layer].append(names)
        carried[call.id] = names if call.layer.op.kind == "op" or _weightless(call.layer, analysis) else ()
    kinds = {node.name: tuple(map(type, node.read)) for node in graph.inputs}
    members = {name: {name} for name in kinds}
    for fed in uses.values():
        first, *others = [names for names in fed if names] or [()]
        for pair in (pair for names in others if len(names) == len(first) for pair in zip(first, names, strict=True)):
            if kinds[pair[0]] == kinds[pair[1]] and pair[1] not in members[pair[0]]:
                together = members[pair[0]] | members[pair[1]]
                members.update(dict.fromkeys(together, together))
    return {name: min(together) for name, together in members.items() if len(together) > 1}


def _weightless(layer: Layer, analysis: Analysis) -> bool:
    """The answer must be the same before and after the data is read."""
    return layer.op.name in (*REARRANGEMENTS, "Concatenate") or analysis.parameters.get(layer) == 0


def _id_limits(graph: Graph, analysis: Analysis) -> dict[str, int | Unknown]:
    """For each input that is looked up whole, the smallest table that it meets; unknown if that grows to fit."""
    holds = {node.id: node.name for node in graph.inputs}
    limits: dict[str, int | Unknown] = {}
    for call in graph.calls:
        refs, name = call.refs, call.layer.op.name
        if len(refs) != 1 or refs[0].call not in holds:
            continue
        held = holds[refs[0].call]
        if name in REARRANGEMENTS or name == "ops.cast":
            holds[call.id] = held
        elif name in ID_LIMITS:
            written = {**call.layer.op.args, **call.arguments}.get(ID_LIMITS[name])
            grows = any("vocabulary" in late.text for late in find(written, Late))
            limit = UNKNOWN if grows else analysis.ops[call.id].args.get(ID_LIMITS[name])
            fixed = [size for size in (limit, limits.get(held)) if isinstance(size, int)]
            limits[held] = min(fixed, default=UNKNOWN)
    return limits

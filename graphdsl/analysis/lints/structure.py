"""Parts of a graph that do nothing: unread nodes, idle settings, and layers that cannot work as written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from graphdsl import catalog
from graphdsl.analysis.lints.activations import Ending, activation_of, unwrapped
from graphdsl.analysis.result import Analysis
from graphdsl.analysis.tensors import is_integer
from graphdsl.analysis.wiring import Wiring
from graphdsl.diagnostics import Diagnostic, error, warning
from graphdsl.graph import BROKEN, MINIMIZE, UNKNOWN, Node, Obj, Output, Ref, Shape, Unknown
from graphdsl.slots import has_target


def unread_nodes(wiring: Wiring, reported: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """The last node of each dead end; what only it reads is not told again."""
    graph = wiring.graph
    broken = [call for call in graph.calls if call.layer.op.name == BROKEN]
    # A node whose `from` could not be read, or that was dropped for its name, may have been the reader.
    wiring_is_lost = any(not call.refs for call in broken) or any(
        fault.code.startswith("repeated") for fault in reported
    )
    if wiring_is_lost or not graph.outputs:
        return
    read = {output.ref.call for output in graph.outputs} | wiring.readers.keys()
    hint = "name it in a `from`, or remove it"
    inputs = {node.name for node in graph.inputs}
    # A node with no layer of its own is only another name for a tensor, which may well be read under its first.
    for unused in (node for node in graph.nodes.values() if not node.is_used and node.name not in inputs):
        yield _no_part(unused, hint)
        read.add(unused.ref.call)
    for node in graph.inputs:
        if node.id not in read:
            yield warning("unread-node", f"nothing reads the input `{node.name}`", node.origin, hint)
    for call in (call for call in graph.calls if call.id not in read):
        names = [scope.name for scope in call.scope.path() if scope.kind == "node"]
        top = graph.nodes[names[0]]
        if top.ref.call == call.id:
            yield _no_part(top, hint)
        elif len(names) > 1 and not broken:
            yield warning(
                "unread-node", f"nothing reads `{names[-1]}`, so it is no part of its block", call.origin, hint
            )


def _no_part(node: Node, hint: str) -> Diagnostic:
    return warning("unread-node", f"nothing reads `{node.name}`, so it is no part of the model", node.origin, hint)


def idle_settings(output: Output) -> Iterator[Diagnostic]:
    if has_target(output):
        return
    given: dict[str, object] = {"target": output.target, "metrics": output.metrics, "class_weight": output.class_weight}
    if output.loss is None:
        given["loss_weight"] = output.loss_weight != 1
    reason = "`loss: minimize` has no target" if output.loss == MINIMIZE else "it has no `loss`, so it is only computed"
    # The other settings all serve the target, so the first is enough to tell.
    if key := next((key for key, value in given.items() if value), None):
        message = f"the `{key}` of `{output.name}` is not used: {reason}"
        yield warning(
            "unused-setting", message, output.origin.at(key), f"give it a loss such as mse, or remove `{key}`"
        )


def layer_faults(wiring: Wiring, analysis: Analysis, endings: Mapping[int, Ending]) -> Iterator[Diagnostic]:
    for call in wiring.graph.calls:
        op = unwrapped(analysis.ops[call.id])
        if op.name == "Normalization" and op.args.get("mean") is None:
            message = "nothing adapts this Normalization, so it leaves its input as it is"
            hint = "let the feature scale it, as `number` does with `scale: standard`; or give `mean` and `variance`"
            yield warning("never-adapted", message, call.origin, hint)
        elif op.name in _VOCABULARIES and op.args.get(_VOCABULARIES[op.name]) is None:
            message = f"nothing adapts this {op.name}, so it has no `{_VOCABULARIES[op.name]}` to work with"
            hint = f"give `{_VOCABULARIES[op.name]}`, or read the input with a `category` or `text` feature instead"
            yield warning("never-adapted", message, call.origin, hint)
        elif _softmax_width(op, analysis.shape(Ref(call.id))) == 1:
            message = "a softmax over one unit is always 1, so nothing before it can be learnt"
            hint = "use sigmoid for one probability, or a unit for each class"
            yield error("softmax-of-one", message, call.origin, hint)
        elif (again := _squashes_again(op, [endings.get(ref.call) for ref in wiring.reads[call.id]])) is not None:
            message = f"this {again} is applied to what has been through one already, and so flattens its probabilities"
            yield warning("activation-twice", message, call.origin, f"remove one {again}")


def _squashes_again(op: Obj, given: list[Ending | None]) -> str | None:
    if op.name not in ("Activation", "Softmax", "ops.softmax", "ops.sigmoid") or op.args.get("axis", -1) != -1:
        return None
    activation = activation_of(op)
    repeated = any(ending and ending.activation == activation for ending in given)
    return activation if repeated and activation in ("softmax", "sigmoid") else None


_VOCABULARIES = {
    **dict.fromkeys(("StringLookup", "IntegerLookup", "TextVectorization"), "vocabulary"),
    "Discretization": "bin_boundaries",
}


def _softmax_width(op: Obj, shape: Shape | Unknown) -> object:
    if "softmax" not in f"{op.name}{op.args.get('activation')}".lower() or activation_of(op) is None:
        return None
    if "units" in op.args or shape is UNKNOWN:
        return op.args.get("units")
    axis = catalog.with_defaults(op).get("axis", -1)
    sizes = (None, *shape)
    return sizes[axis] if is_integer(axis) and -len(sizes) <= axis < len(sizes) else None

"""The sizes of inputs and targets: as declared, as the features imply, and as the data decided."""

from collections.abc import Mapping
from dataclasses import replace

from graphdsl.core.diagnostics import Diagnostic, SpecError, error
from graphdsl.core.feature import Answer
from graphdsl.core.graph import UNKNOWN, DataSizes, Dim, Graph, Input, Output, Shape, Unknown
from graphdsl.core.tensors import TensorType, fits, is_integer, joinable, joined, product, shape_text

_READ_DECIDES = "leave `shape` out, since `read` decides it"


def settled_sizes(graph: Graph, learnt: DataSizes) -> tuple[DataSizes, list[Diagnostic]]:
    """What the spec says of each size, filled in with what was learnt from data."""
    shapes: dict[str, Shape] = {}
    dtypes: dict[str, str] = {}
    faults: list[Diagnostic] = []
    for node in graph.inputs:
        try:
            start = _input_type(node, learnt)
        except SpecError as fault:
            faults += fault.diagnostics
            start = TensorType(UNKNOWN if node.shape is None else node.shape, node.dtype)
        if start.shape is not UNKNOWN:
            shapes[node.name] = start.shape
        if start.dtype:
            dtypes[node.name] = start.dtype
    widths = {output.name: _target_width(output, shapes) for output in graph.outputs}
    targets = {name: width for name, width in widths.items() if is_integer(width)} | dict(learnt.targets)
    padded = learnt.padded | {node.name for node in graph.inputs if any(feature.is_masked for feature in node.read)}
    return replace(learnt, shapes=shapes, dtypes=dtypes, targets=targets, padded=padded), faults


def _input_type(node: Input, learnt: DataSizes) -> TensorType:
    if node.shape is None and not node.read and node.name not in learnt.shapes:
        message = f"the input `{node.name}` has neither `shape` nor `read`"
        hint = "give the shape of one row, as in `shape: [8]`"
        raise SpecError(error("input-without-shape", message, node.origin, hint))
    read = learnt.shapes[node.name] if node.name in learnt.shapes else _read_shape(node)
    if node.shape is not None and read is not UNKNOWN and not fits(read, node.shape):
        message = f"`{node.name}` is declared as {shape_text(node.shape)}, but its `read` gives {shape_text(read)}"
        hint = _READ_DECIDES + ("" if UNKNOWN in read else f", or write {list(read)}")
        raise SpecError(error("input-shape", message, node.origin.at("shape"), hint))
    dtype = node.dtype or learnt.dtypes.get(node.name) or _read_dtype(node)
    return TensorType(read if node.shape is None else node.shape, dtype)


def _read_dtype(node: Input) -> str | None:
    """Ids stay integers unless they are joined to something else. None where only the data can say."""
    dtypes = {feature.dtype for feature in node.read}
    return dtypes.pop() if len(dtypes) == 1 else "float32"


def _read_shape(node: Input) -> Shape | Unknown:
    for feature in node.read:
        feature.check_input(node)
    shapes = [feature.shape("input") for feature in node.read]
    known = [shape for shape in shapes if shape is not UNKNOWN]
    if not joinable(known):
        message = f"the features of `{node.name}` cannot be joined: they give {', '.join(map(shape_text, known))}"
        hint = "features are joined along the last axis; read those of another shape into an input of their own"
        raise SpecError(error("input-shape", message, node.origin.at("read"), hint))
    if not known or len(known) < len(shapes):
        return UNKNOWN
    _check_room(node, known)
    is_one_id = node.read[0].is_masked and _read_dtype(node) == "int32" and joined(known)[-1] == 1
    return joined(known)[: -1 if is_one_id else None]  # an id for each step, as an Embedding takes them


def _check_room(node: Input, shapes: list[Shape]) -> None:
    """A feature whose width the data decides takes at least one place."""
    widths = [shape[-1] for shape in shapes]
    least = sum(width if is_integer(width) else 1 for width in widths)
    match node.shape:
        case (int(size),) if UNKNOWN in widths and size < least:
            message = f"`{node.name}` is declared as ({size},), but its `read` gives at least {least} values"
            raise SpecError(error("input-shape", message, node.origin.at("shape"), _READ_DECIDES))


def answer_of(output: Output) -> Answer | None:
    """What an output's predictions are, where the spec tells."""
    return output.target.answer(output.traits.labels) if output.target else None


def holds_ids(output: Output) -> bool:
    """Whether the target's values are class ids: under a sparse loss, or as one column under a one-hot loss."""
    labels = output.traits.labels
    return labels == "index" or (labels == "one_hot" and answer_of(output) == "classes")


def target_shape(output: Output, shapes: Mapping[str, Shape]) -> Shape | Unknown:
    """The shape that an output's target asks of it, as far as the spec tells."""
    if output.target is None:
        return UNKNOWN
    if copied := output.target.copied_input:
        return shapes.get(copied, UNKNOWN)
    shape = output.target.shape("target", output.traits.labels)
    if shape is UNKNOWN or not output.traits.quantiles:
        return shape
    return (*shape[:-1], product((shape[-1], len(output.traits.quantiles))))


def _target_width(output: Output, shapes: Mapping[str, Shape]) -> Dim:
    shape = target_shape(output, shapes)
    # For class ids the output needs a value for each class, and only the data knows how many there are.
    return UNKNOWN if shape is UNKNOWN or not shape or holds_ids(output) else shape[-1]

"""Which random steps move the pixels behind each output, so that training can move its target in the same way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from graphdsl.analysis.result import Analysis
from graphdsl.analysis.sizes import answer_of
from graphdsl.core.diagnostics import Diagnostic, error
from graphdsl.core.graph import UNKNOWN, Call, Graph, Obj, Output, Ref, Shape, find
from graphdsl.core.slots import has_target

MOVING_LAYERS = (
    *("RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom", "RandomCrop", "RandomShear"),
    *("RandomPerspective", "RandAugment"),
)
# No target can follow these, not even a label.
_ACROSS_ROWS = {
    **dict.fromkeys(("MixUp", "CutMix", "Mosaic"), "it mixes the pictures of several rows, but not their targets"),
    "RandomElasticTransform": "in a compiled step, Keras 3.16 gives every row the first row's picture",
}
_MIXING_LAYERS = {**_ACROSS_ROWS, "AugMix": "it blends copies of a picture that were moved differently"}
_REORDERING = ("Permute", "ops.transpose", "ops.swapaxes", "ops.flip", "ops.rot90", "ops.roll")
# A crop that keeps this much of the area only trims a border, such as padding that was added earlier.
_TRIM = 0.64


@dataclass(frozen=True)
class _Frame:
    """The random steps that a tensor's pixels have been through, and why a target could not follow them."""

    steps: tuple[Call, ...] = ()
    obstacle: tuple[str, str] | None = None  # the reason, and a hint


def moving_steps(graph: Graph, analysis: Analysis) -> dict[str, tuple[Call, ...]]:
    """In order, for each output whose target must move with its input."""
    return {output.name: frame.steps for output, frame in _moved_outputs(graph, analysis)}


def augmentation_faults(graph: Graph, analysis: Analysis) -> dict[str, list[Diagnostic]]:
    """By output."""
    faults = {}
    for output, frame in _moved_outputs(graph, analysis):
        obstacle = frame.obstacle
        if len(_shape(analysis, output.ref)) not in (2, 3):
            obstacle = obstacle or ("it is not one picture", "give the output the shape [height, width, channels]")
        if obstacle:
            step = frame.steps[-1]
            message = f"the target of `{output.name}` cannot follow {_names(step.layer.op)[0]}: {obstacle[0]}"
            faults[output.name] = [error("target-cannot-move", message, step.origin, obstacle[1])]
    return faults


def _moved_outputs(graph: Graph, analysis: Analysis) -> Iterator[tuple[Output, _Frame]]:
    if not any(_names(call.layer.op) for call in graph.calls):
        return
    frames = {node.id: _Frame() for node in graph.inputs}
    for call in graph.calls:
        frames[call.id] = _after(call, _joined(call, frames, analysis), graph, analysis)
    for output in filter(has_target, graph.outputs):
        frame = frames[output.ref.call]
        if mixing := [step for step in frame.steps if _ACROSS_ROWS.keys() & _names(step.layer.op)]:
            yield output, _Frame((mixing[0],), _own_obstacle(mixing[0], graph))
        elif frame.steps and analysis.shape(output.ref) is not UNKNOWN and _lies_on_picture(output, frame, analysis):
            yield output, frame


def _lies_on_picture(output: Output, frame: _Frame, analysis: Analysis) -> bool:
    """An array of two axes may as well be a sequence, unless it has the picture's own size."""
    if answer_of(output) in ("picture", "mask") or (output.target and output.target.copied_input):
        return True
    shape = _shape(analysis, output.ref)
    return len(shape) > 2 or shape == _shape(analysis, Ref(frame.steps[-1].id))[:2]


def _shape(analysis: Analysis, ref: Ref) -> Shape:
    """One that waits for the data is taken for a picture's."""
    shape = analysis.shape(ref)
    return (UNKNOWN,) * 3 if shape is UNKNOWN else shape


def _names(op: Obj) -> list[str]:
    """The random layers that move or mix pixels: the step itself, or those that it wraps."""
    wrapped = [name for block in find(op, Graph) for call in block.calls for name in _names(call.layer.op)]
    return [obj.name for obj in find(op, Obj) if obj.name in (*MOVING_LAYERS, *_MIXING_LAYERS)] + wrapped


def _joined(call: Call, frames: dict[int, _Frame], analysis: Analysis) -> _Frame:
    """A vector that is joined to a picture has no pixels to disagree with it."""
    pictures = [ref for ref in call.refs if len(shape := _shape(analysis, ref)) > 2 and shape[:2] != (1, 1)]
    given = [frames[ref.call] for ref in pictures] or [frames[ref.call] for ref in call.refs if frames[ref.call].steps]
    frame = max(given, key=lambda each: (bool(each.obstacle), len(each.steps)), default=_Frame())
    if not frame.obstacle and any(other.steps != frame.steps for other in given):
        reason = f"{call.layer.op.name} joins pictures that were moved differently"
        return _Frame(frame.steps, (reason, "augment once, before the paths part; join several inputs first"))
    return frame


def _after(call: Call, frame: _Frame, graph: Graph, analysis: Analysis) -> _Frame:
    if _names(call.layer.op) and call.arguments.get("training") is not False:
        return _Frame((*frame.steps, call), frame.obstacle or _own_obstacle(call, graph))
    if not frame.steps or frame.obstacle:
        return frame
    name, moves = call.layer.op.name, {name for step in frame.steps for name in _names(step.layer.op)}
    before, after = _shape(analysis, call.refs[0]), _shape(analysis, Ref(call.id))
    if name in _REORDERING and len(before) == 3:
        return _Frame(frame.steps, (f"{name} rearranges the picture afterwards", f"put {name} before the augmentation"))
    if name in ("CenterCrop", "Cropping2D") and moves != {"RandomFlip"}:
        sizes = [math.prod(size for size in shape[:2] if isinstance(size, int)) for shape in (before, after)]
        if "RandomCrop" in moves or sizes[1] < _TRIM * sizes[0]:
            hint = "use Resizing instead, so that the output covers the whole picture, as its target does"
            return _Frame(frame.steps, (f"{name} keeps only part of the picture", hint))
    return frame


def _own_obstacle(call: Call, graph: Graph) -> tuple[str, str] | None:
    op = call.layer.op
    for name in filter(_MIXING_LAYERS.__contains__, _names(op)):
        return _MIXING_LAYERS[name], "use steps that move one picture, such as RandomFlip or RandAugment"
    if op.name not in (*MOVING_LAYERS, "Pipeline") or any(find(op, Graph)):
        return f"it is inside {op.name}", "make it a step of its own"
    if any(obj.args.get("data_format") == "channels_first" for obj in find(op, Obj)):
        return "it has its channels first", "augment with the channels last, as pictures are read"
    if call.arguments.get("training"):
        return "it also runs outside training", "remove `training` from its `call`"
    if sum(other.layer is call.layer for other in graph.calls) > 1:
        return "it is shared, and draws anew in each use", "put it under `blocks`, or use it once"
    return None

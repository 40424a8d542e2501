"""Keras' RandomCrop crops only in training, though the layers after it are built for the cropped size."""

from collections.abc import Iterator

from graphdsl.analysis.result import Analysis
from graphdsl.analysis.tensors import shape_text
from graphdsl.analysis.wiring import Wiring
from graphdsl.core.diagnostics import Diagnostic, error
from graphdsl.core.graph import UNKNOWN, Call, Ref
from graphdsl.core.slots import has_target

_SET_THE_SIZE = ("CenterCrop", "Resizing", "Adaptive", "ops.image.resize")
_NEED_THE_SIZE = ("Flatten", "Reshape", "applications.")


def crop_faults(wiring: Wiring, analysis: Analysis) -> Iterator[Diagnostic]:
    uncropped: dict[int, Call] = {}  # by id, the RandomCrop whose input still decides a tensor's size
    for call in wiring.graph.calls:
        name, refs, shape = call.layer.op.name, wiring.reads[call.id], analysis.shape(Ref(call.id))
        crop = next((uncropped[ref.call] for ref in refs if ref.call in uncropped), None)
        if crop and name.startswith(_NEED_THE_SIZE):
            yield _fault(crop, name, analysis)
        elif shape is UNKNOWN or len(shape) != 3 or name.startswith(_SET_THE_SIZE):
            continue
        elif crop:
            uncropped[call.id] = crop
        elif name == "RandomCrop" and not call.arguments.get("training") and analysis.shape(refs[0]) != shape:
            uncropped[call.id] = call
    for output in wiring.graph.outputs:
        if has_target(output) and output.ref.call in uncropped:
            yield _fault(uncropped[output.ref.call], f"the loss of `{output.name}`", analysis)


def _fault(crop: Call, reader: str, analysis: Analysis) -> Diagnostic:
    args = analysis.ops[crop.id].args
    message = (
        f"outside training, RandomCrop passes {shape_text(analysis.shape(crop.refs[0]))} on as it is, "
        f"but {reader} depends on the cropped size"
    )
    hint = f"put `CenterCrop: {{height: {args['height']}, width: {args['width']}}}` after it"
    return error("shape-mismatch", message, crop.origin, hint)

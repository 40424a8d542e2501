"""What an output gives its loss: how wide it is, and which activation it last went through."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphdsl.analysis.lints.activations import Ending
from graphdsl.analysis.result import Analysis
from graphdsl.core.diagnostics import Origin
from graphdsl.core.graph import UNKNOWN, Dim, Obj, Output, Shape, Unknown
from graphdsl.core.slots import Labels, labels_for, loss_key
from graphdsl.core.tensors import is_integer


@dataclass(frozen=True)
class Head:
    output: Output
    shape: Shape | Unknown
    width: Dim  # of the last axis
    dtype: str | None
    activation: str | None  # a key of BOUNDS, or None where it cannot be told
    origin: Origin  # of the step that decides the activation

    @property
    def name(self) -> str:
        return f"`{self.output.name}`"

    @property
    def loss(self) -> str:
        loss = self.output.loss
        return f"`{loss.name if isinstance(loss, Obj) else loss}`"

    @property
    def loss_key(self) -> str:
        return loss_key(self.output.loss)

    @property
    def labels(self) -> Labels | None:
        return labels_for(self.output.loss)

    @property
    def ending(self) -> str:
        """`has no activation`, `ends in relu`."""
        return "has no activation" if self.activation == "linear" else f"ends in {self.activation}"

    def at(self, key: str) -> Origin:
        return self.output.origin.at(key)


def head_of(output: Output, analysis: Analysis, endings: Mapping[int, Ending]) -> Head:
    tensor, last = analysis.tensor(output.ref), analysis.ops.get(output.ref.call)
    width: Dim = UNKNOWN
    if tensor.shape is not UNKNOWN:
        width = tensor.shape[-1] if tensor.shape else 1
    elif last and last.name == "Dense" and is_integer(units := last.args.get("units")) and units > 0:
        width = units
    # Of a step's several tensors, only the first has been through its activation.
    ending = endings.get(output.ref.call) if output.ref.index == 0 else None
    activation, origin = ending or (None, output.origin)
    return Head(output, tensor.shape, width, tensor.dtype, activation, origin)

"""What a shape rule is given. A rule returns a Result, or raises SpecError or Undecided."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from graphdsl.core.diagnostics import Origin, SpecError, error
from graphdsl.core.graph import UNKNOWN, Dim, Ref, Shape, Unknown, Value
from graphdsl.core.tensors import TensorType, is_integer, shape_text

if TYPE_CHECKING:
    from graphdsl.analysis.shape_inference import Surroundings

FLOAT = "float32"


class Undecided(Exception):
    """The rule cannot say. Unless the reason is an input of unknown shape, Keras must be asked."""


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor as a step receives it."""

    shape: Shape | Unknown
    dtype: str | None
    ref: Ref


@dataclass(frozen=True, slots=True)
class Result:
    tensors: tuple[TensorType, ...]
    parameters: Dim = 0
    sized_by: Shape = ()  # the input sizes that the weights depend on, which every use of a shared layer must repeat


def gives(shape: Shape | Unknown, parameters: Dim = 0, sized_by: Shape = (), dtype: str | None = FLOAT) -> Result:
    return Result((TensorType(shape, dtype),), parameters, sized_by)


@dataclass(frozen=True, slots=True)
class Step:
    """One use of a layer or op. Axes are numbered as Keras does it, with the batch as axis 0."""

    name: str
    args: Mapping[str, Value]  # the constructor's over its defaults, and the call's
    written: Mapping[str, Value]  # the constructor's that the spec gave
    inputs: Value  # the first argument of the call
    origin: Origin
    around: "Surroundings"

    @property
    def input(self) -> Operand:
        return self.operand(self.inputs)

    @property
    def rank(self) -> int:
        """The 2 of `Conv2D`."""
        return int(next(char for char in self.name if char.isdigit()))

    @property
    def channels_first(self) -> bool:
        return self.args.get("data_format") == "channels_first"

    def operand(self, value: Value) -> Operand:
        if isinstance(value, tuple) and len(value) > 1 and all(isinstance(item, Operand) for item in value):
            self.mismatch(
                f"{self.name} takes one tensor, but is given {len(value)}", "join them first, with Concatenate or Add"
            )
        if not isinstance(value, Operand):
            raise Undecided
        return value

    def operands(self) -> tuple[Operand, ...]:
        if isinstance(self.inputs, Operand):
            self.mismatch(
                f"{self.name} takes a list of tensors, but is given only {self.describe(self.inputs)}",
                "name them all, as in `from: [a, b]`",
            )
        if not isinstance(self.inputs, tuple) or not self.inputs:
            raise Undecided
        return tuple(map(self.operand, self.inputs))

    def shape(self, operand: Operand | None = None) -> Shape:
        shape = (operand or self.input).shape
        if shape is UNKNOWN:
            raise Undecided
        return shape

    def shape_of(self, *axes: str, operand: Operand | None = None) -> Shape:
        """The shape of an input that must have just these axes."""
        operand = operand or self.input
        if operand.shape is UNKNOWN:
            return (UNKNOWN,) * len(axes)
        if len(operand.shape) != len(axes):
            self.mismatch(
                f"{self.name} needs ({', '.join(axes)}), but gets {self.describe(operand)}",
                _rank_hint(operand.shape, len(axes)),
            )
        return operand.shape

    def weighted(self, size: Dim, operand: Operand | None = None) -> Dim:
        """A size that the number of weights depends on, and so cannot be free."""
        if size is None:
            self.mismatch(
                f"{self.name} cannot size its weights by a free axis of {self.describe(operand or self.input)}",
                "give the input's axis a length, or remove it with a global pooling layer",
            )
        return size

    def axis(self, axis: Value, axes: int, argument: str = "axis") -> int:
        """Where an axis lies in a shape that has `axes` axes after the batch."""
        if not is_integer(axis):
            raise Undecided
        if not -axes - 1 <= axis <= axes:
            self.invalid(argument, f"{self.name} has no axis {axis}: they run from 0, the batch, to {axes}")
        if axis % (axes + 1) == 0:
            self.on_batch_axis(f"axis {axis} is the batch", "the first axis of each row is 1, and the last is -1")
        return axis % (axes + 1) - 1

    def axes(self, axis: Value, axes: int, argument: str = "axis") -> list[int]:
        found = [self.axis(each, axes, argument) for each in (axis if isinstance(axis, tuple) else (axis,))]
        if len(set(found)) < len(found):
            self.invalid(argument, f"{self.name} is given the same axis twice")
        return found

    def describe(self, operand: Operand) -> str:
        return f"{shape_text(operand.shape)} from {self.around.source(operand)}"

    def mismatch(self, message: str, hint: str | None = None) -> NoReturn:
        raise SpecError(error("shape-mismatch", message, self.origin, hint))

    def invalid(self, argument: str, message: str, hint: str | None = None) -> NoReturn:
        raise SpecError(error("invalid-argument", message, self.origin.at(argument), hint))

    def vanishes(self, reason: str, hint: str) -> NoReturn:
        message = f"{self.name} leaves nothing of {self.describe(self.input)}: {reason}"
        raise SpecError(error("empty-size", message, self.origin, hint))

    def on_batch_axis(self, reason: str, hint: str) -> NoReturn:
        raise SpecError(
            error("batch-axis", f"{self.name} works across the rows of a batch: {reason}", self.origin, hint)
        )


Rule = Callable[[Step], Result]


def _rank_hint(shape: Shape, wanted: int) -> str:
    if len(shape) > wanted:
        if shape[0] is None and None not in shape[1:] and len(shape) == wanted + 1 > 2:
            return "an input's `shape` leaves out the batch axis; or, for a sequence of these, use TimeDistributed"
        if wanted == 1:
            return "put Flatten or a global pooling layer before it"
        return f"use a layer for {len(shape) - 1}D data, wrap this one in TimeDistributed, or Reshape first"
    if len(shape) == wanted - 1 and shape and all(map(is_integer, shape)):
        return f"`Reshape: {[*shape, 1]}` before it would add the missing axis"
    return f"give the input {wanted} axes, or put a Reshape before it"

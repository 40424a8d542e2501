"""An activation or a width that does not suit the loss."""

from graphdsl.analysis.lints.activations import BOUNDS
from graphdsl.analysis.lints.heads import Head
from graphdsl.core.diagnostics import Diagnostic, error, warning
from graphdsl.core.graph import Obj
from graphdsl.core.slots import takes_logits
from graphdsl.core.tensors import is_integer

# The losses that take the logarithm of their input, each with the class that takes logits instead, if there is one.
_OF_PROBABILITIES = {
    "binarycrossentropy": "BinaryCrossentropy",
    "bce": "BinaryCrossentropy",
    "binaryfocalcrossentropy": "BinaryFocalCrossentropy",
    "categoricalcrossentropy": "CategoricalCrossentropy",
    "categoricalfocalcrossentropy": "CategoricalFocalCrossentropy",
    "sparsecategoricalcrossentropy": "SparseCategoricalCrossentropy",
    "sparsecategoricalfocalcrossentropy": "SparseCategoricalFocalCrossentropy",
    **dict.fromkeys(("kldivergence", "kld", "categoricalgeneralizedcrossentropy", "dice", "tversky")),
}


def loss_fault(head: Head) -> Diagnostic | None:
    return _integers(head) or _width(head) or _activation(head)


def _integers(head: Head) -> Diagnostic | None:
    if head.dtype and head.dtype.startswith(("int", "uint", "bool")):
        message = f"{head.name} gives {head.dtype} values, through which {head.loss} has no gradient"
        hint = "learn from the scores before the argmax, cast or comparison; `predict` turns them into labels"
        return error("no-gradient", message, head.at("loss"), hint)
    return None


def _over_classes(head: Head) -> bool:
    """Whether the loss compares the values on the last axis with each other."""
    axis = head.output.loss.args.get("axis", -1) if isinstance(head.output.loss, Obj) else -1
    return "categorical" in head.loss_key and axis == -1


def _width(head: Head) -> Diagnostic | None:
    if _over_classes(head) and head.width == 1:
        message = f"{head.loss} chooses among classes, but {head.name} has only one unit, so nothing would be learnt"
        hint = "give it a unit for each class and softmax; or keep one unit, with sigmoid and binary_crossentropy"
        return error("loss-width", message, head.at("loss"), hint)
    if head.loss_key.startswith(("binary", "bce")) and head.activation == "softmax":
        return _softmax_under_binary_loss(head)
    return None


def _softmax_under_binary_loss(head: Head) -> Diagnostic:
    units = f"{head.width} units" if is_integer(head.width) else "its units"
    message = f"{head.loss} scores each unit by itself, but {head.name} is a softmax over {units}"
    hint = "use categorical_crossentropy for one class in each row, or sigmoid for labels that can occur together"
    if head.width == 2:  # here the two losses agree, given one-hot labels
        return warning("loss-activation", message, head.at("loss"), hint)
    return error("loss-activation", message, head.at("loss"), hint)


def _activation(head: Head) -> Diagnostic | None:
    if head.activation is None:
        return None
    bounded = BOUNDS[head.activation] == (0, 1)
    if takes_logits(head.output.loss):
        return _probabilities_as_logits(head) if bounded else None
    if head.loss_key in _OF_PROBABILITIES and not bounded:
        return _logits_as_probabilities(head)
    if _over_classes(head) and head.loss_key in _OF_PROBABILITIES and "sigmoid" in head.activation:
        message = f"{head.loss} expects probabilities that sum to 1, but {head.name} {head.ending}"
        hint = "use softmax for one class in each row, or binary_crossentropy for labels that can occur together"
        return warning("loss-activation", message, head.at("loss"), hint)
    if head.labels == "sign" and BOUNDS[head.activation][0] == 0:
        message = f"{head.loss} expects scores on both sides of 0, but {head.name} {head.ending}"
        return error("loss-activation", message, head.at("loss"), "leave the activation out, or use tanh")
    return None


def _probabilities_as_logits(head: Head) -> Diagnostic:
    message = f"{head.loss} has `from_logits: true`, but {head.name} {head.ending}, which gives probabilities"
    hint = f"leave out either the {head.activation} or `from_logits`"
    return error("loss-activation", message, head.at("loss"), hint)


def _logits_as_probabilities(head: Head) -> Diagnostic:
    hint = f"end it with `activation: {'sigmoid' if head.labels == 'binary' else 'softmax'}`"
    if loss_class := _OF_PROBABILITIES[head.loss_key]:
        hint += f", or give the loss logits: `loss: {{{loss_class}: {{from_logits: true}}}}`"
    message = f"{head.loss} expects probabilities, but {head.name} {head.ending}"
    return error("loss-activation", message, head.at("loss"), hint)

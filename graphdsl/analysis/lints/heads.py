"""An output whose width or activation does not suit its loss or its metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphdsl.analysis.lints.activations import BOUNDS, Ending
from graphdsl.analysis.metric_info import MetricInfo, metrics_of
from graphdsl.analysis.result import Analysis
from graphdsl.analysis.sizes import answer_of
from graphdsl.core.diagnostics import Diagnostic, Origin, error, training_error, warning
from graphdsl.core.graph import UNKNOWN, Dim, Obj, Output, Shape, Unknown
from graphdsl.core.losses import PINBALL, Loss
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
    def traits(self) -> Loss:
        return self.output.traits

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


def loss_fault(head: Head) -> Diagnostic | None:
    return _integers(head) or _quantiles(head) or _width(head) or _activation(head)


def _integers(head: Head) -> Diagnostic | None:
    if head.dtype and head.dtype.startswith(("int", "uint", "bool")):
        message = f"{head.name} gives {head.dtype} values, through which {head.loss} has no gradient"
        hint = "learn from the scores before the argmax, cast or comparison; `predict` turns them into labels"
        return error("no-gradient", message, head.at("loss"), hint)
    return None


def _quantiles(head: Head) -> Diagnostic | None:
    if head.output.loss == PINBALL and not head.traits.quantiles:
        hint = "add `quantiles: [0.1, 0.5, 0.9]`, and end in `Dense: $target`"
        return error("missing-key", "`pinball` needs the `quantiles` to predict", head.at("loss"), hint)
    if head.output.loss != PINBALL and head.traits.quantiles:
        return error(
            "loss-target", f"{head.loss} does not learn quantiles", head.at("quantiles"), "use `loss: pinball`"
        )
    return None


def _width(head: Head) -> Diagnostic | None:
    if head.traits.class_axis == -1 and head.width == 1:
        message = f"{head.loss} chooses among classes, but {head.name} has only one unit, so nothing would be learnt"
        hint = "give it a unit for each class and softmax; or keep one unit, with sigmoid and binary_crossentropy"
        return error("loss-width", message, head.at("loss"), hint)
    if head.traits.labels == "binary" and not head.traits.is_overlap and head.activation == "softmax":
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
    if head.traits.logits:
        return _probabilities_as_logits(head) if bounded else None
    if head.traits.takes == "probabilities" and not bounded:
        return _logits_as_probabilities(head)
    if head.traits.class_axis == -1 and head.traits.takes == "probabilities" and "sigmoid" in head.activation:
        message = f"{head.loss} expects probabilities that sum to 1, but {head.name} {head.ending}"
        hint = "use softmax for one class in each row, or binary_crossentropy for labels that can occur together"
        return training_error("loss-activation", message, head.at("loss"), hint)
    if head.traits.labels == "sign" and BOUNDS[head.activation][0] == 0:
        message = f"{head.loss} expects scores on both sides of 0, but {head.name} {head.ending}"
        return error("loss-activation", message, head.at("loss"), "leave the activation out, or use tanh")
    return None


def _probabilities_as_logits(head: Head) -> Diagnostic:
    message = f"{head.loss} has `from_logits: true`, but {head.name} {head.ending}, which gives probabilities"
    hint = f"leave out either the {head.activation} or `from_logits`"
    return error("loss-activation", message, head.at("loss"), hint)


def _logits_as_probabilities(head: Head) -> Diagnostic:
    hint = f"end it with `activation: {'sigmoid' if head.traits.labels == 'binary' else 'softmax'}`"
    if loss_class := head.traits.logits_class:
        hint += f", or give the loss logits: `loss: {{{loss_class}: {{from_logits: true}}}}`"
    message = f"{head.loss} expects probabilities, but {head.name} {head.ending}"
    return error("loss-activation", message, head.at("loss"), hint)


def metric_faults(head: Head) -> Iterator[Diagnostic]:
    for at, metric in enumerate(metrics_of(head.output)):
        place = metric.given.origin if isinstance(metric.given, Obj) else head.at(f"metrics.{at}")
        if wrong := _wrong(head, metric):
            yield error("metric-mismatch", f"`{metric.name}` {wrong[0]}", place, wrong[1])
        elif doubtful := _doubtful(head, metric):
            yield warning("metric-mismatch", f"`{metric.name}` {doubtful[0]}", place, doubtful[1])


def _wrong(head: Head, metric: MetricInfo) -> tuple[str, str] | None:
    """Why the metric cannot be worked out, and a hint."""
    if metric.family == "keras" and metric.key in ("mean", "sum"):
        return "takes one value, where a metric compares an answer with its target", "use one such as `mae`"
    if head.traits.quantiles and metric.is_of_classes:
        return f"counts right labels, but {head.name} predicts quantiles", "use `mae`"
    if is_integer(top := metric.args.get("top_k")) and is_integer(head.width) and top > head.width:
        return f"takes the {top} likeliest classes, but {head.name} has only {head.width}", "leave `top_k` out"
    if metric.labels not in ("index", "one_hot") or metric.family == "counts":
        return None
    if head.width == 1:
        return f"chooses among classes, but {head.name} has only one unit", "`accuracy` follows the loss"
    has_labels = head.traits.labels == "binary" and metric.labels == "index"
    if answer_of(head.output) == "tags" or (has_labels and answer_of(head.output) != "classes"):
        return f"needs one class in each row, but {head.name} has a label for each unit", "`accuracy` follows the loss"
    return None


def _doubtful(head: Head, metric: MetricInfo) -> tuple[str, str] | None:
    """Why the metric is unlikely to mean what it seems to, and a hint."""
    regression = head.traits.is_distance and answer_of(head.output) not in ("classes", "tags")
    if metric.is_of_classes and regression and head.activation not in ("sigmoid", "softmax", None):
        return f"counts right labels, but {head.name} predicts numbers", "use `mae`"
    if (metric.as_loss.is_distance or metric.family == "moments") and head.traits.labels == "index":
        return "compares each class's probability with 0 or 1, not one label with another", "use `accuracy`"
    return None

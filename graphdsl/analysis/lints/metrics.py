"""Metrics that do not suit an output: Keras would fail on them, or report a figure that means nothing."""

from collections.abc import Iterator, Mapping

from graphdsl.analysis.lints.heads import Head
from graphdsl.analysis.lints.targets import DISTANCES
from graphdsl.analysis.sizes import answer_of
from graphdsl.core.diagnostics import Diagnostic, error, warning
from graphdsl.core.graph import Obj, Value, find
from graphdsl.core.slots import loss_key, takes_logits
from graphdsl.core.tensors import differ

_OF_IDS = ("sparsecategoricalaccuracy", "sparsetopkcategoricalaccuracy", "sparsecategoricalcrossentropy")
_OF_ONE_HOT = (
    *("categoricalaccuracy", "topkcategoricalaccuracy", "categoricalcrossentropy"),
    *("onehotiou", "onehotmeaniou"),
)
_OF_SWEEPS = ("precisionatrecall", "recallatprecision", "sensitivityatspecificity", "specificityatsensitivity")
# These compare each unit with a threshold, and so need a label of 0 or 1 for each.
_OF_THRESHOLDS = (
    *("auc", "precision", "recall", *_OF_SWEEPS),
    *("truepositives", "truenegatives", "falsepositives", "falsenegatives"),
)
_OF_EACH_UNIT = (*_OF_THRESHOLDS, "binaryaccuracy", "binarycrossentropy", "binaryiou", "f1score", "fbetascore")
_OF_CLASSES = ("accuracy", "acc", *_OF_IDS, *_OF_ONE_HOT, *_OF_EACH_UNIT)


def metric_faults(head: Head) -> Iterator[Diagnostic]:
    for at, metric in enumerate(head.output.metrics):
        name = metric.name if isinstance(metric, Obj) else metric
        place = metric.origin if isinstance(metric, Obj) else head.at(f"metrics.{at}")
        if wrong := _wrong(head, loss_key(metric)):
            yield error("metric-mismatch", f"`{name}` {wrong[0]}", place, wrong[1])
        elif doubtful := _doubtful(head, loss_key(metric), metric):
            yield warning("metric-mismatch", f"`{name}` {doubtful[0]}", place, doubtful[1])


def _wrong(head: Head, key: str) -> tuple[str, str] | None:
    """Why the metric fails or is plainly false, and a hint."""
    follows = "`accuracy` follows the loss"
    if key in (*_OF_IDS, *_OF_ONE_HOT) and head.width == 1:
        return f"chooses among classes, but {head.name} has only one unit", follows
    if key in _OF_IDS and head.labels in ("one_hot", "binary"):
        return f"needs class ids, but {head.loss} has a label for each unit", follows
    if key in (*_OF_ONE_HOT, *_OF_EACH_UNIT) and head.labels == "index":
        hint = f"{follows}; or use categorical_crossentropy"
        return f"needs a label for each unit, but {head.loss} has class ids", hint
    return None


def _misreads_logits(head: Head, key: str, args: Mapping[str, Value]) -> bool:
    """The builder sets a yes-or-no metric up for logits, unless it has a threshold of its own or sweeps over many."""
    if args.get("from_logits") or args.get("top_k"):
        return False
    if thresholds := list(find((args.get("threshold"), args.get("thresholds")), float)):
        return all(0 < threshold < 1 for threshold in thresholds)
    return key in _OF_SWEEPS or (key in _OF_THRESHOLDS and head.labels != "binary")


def _doubtful(head: Head, key: str, metric: str | Obj) -> tuple[str, str] | None:
    """Why the metric is unlikely to mean what it seems to, and a hint."""
    args = metric.args if isinstance(metric, Obj) else {}
    regression = head.loss_key in DISTANCES and answer_of(head.output) not in ("classes", "tags")
    if key in _OF_CLASSES and regression and head.activation not in ("sigmoid", "softmax", None):
        return f"counts right labels, but {head.name} predicts numbers", "use `mae`"
    if key == "accuracy" and (isinstance(metric, Obj) or metric != key) and head.labels:
        return "counts predictions that equal the label exactly, as probabilities never do", "write `accuracy`"
    several_labels = differ(head.width, 1) and answer_of(head.output) != "classes"
    if key in ("accuracy", "acc") and head.labels == "binary" and several_labels and head.activation != "softmax":
        return f"looks only at the largest unit of {head.name}, where several can be right", "use `binary_accuracy`"
    if key == "binaryaccuracy" and head.activation == "softmax" and differ(head.width, 2):
        return f"counts each of the {head.width} units by itself, and so flatters a softmax", "use `accuracy`"
    if key in _OF_EACH_UNIT and takes_logits(head.output.loss) and _misreads_logits(head, key, args):
        hint = f"end in {'sigmoid' if head.labels == 'binary' else 'softmax'}, without `from_logits`"
        return f"expects probabilities, but in training {head.name} gives it logits", hint
    if key in ("f1score", "fbetascore") and head.width == 1 and args.get("threshold") is None:
        return "takes the largest unit as the prediction, and there is only one", "give it `threshold: 0.5`"
    if key in ("meaniou", "iou") and head.labels and args.get("sparse_y_pred", True):
        return f"expects class ids, but {head.name} gives scores", "give it `sparse_y_pred: false`, or use BinaryIoU"
    if key in (*DISTANCES, "rootmeansquarederror", "r2score") and head.labels == "index":
        return "would measure the distance from a class's id to each probability", "use `accuracy`"
    return None

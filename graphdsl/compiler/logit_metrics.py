"""Metrics set up for an output of logits or margins, so that the history and callbacks see true figures."""

from graphdsl.core.graph import Obj, Output, Value
from graphdsl.core.slots import labels_for, loss_key, takes_logits

_ENTROPIES = ("BinaryCrossentropy", "CategoricalCrossentropy", "SparseCategoricalCrossentropy")
_COUNTS = ("Precision", "Recall", "TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives")
_FOR_ANY_LOGITS: dict[str, dict[str, Value]] = {name: {"from_logits": True} for name in _ENTROPIES}
# Keras draws the line at 0.5 whatever the output gives, but here 0 is between yes and no.
_FOR_YES_OR_NO: dict[str, dict[str, Value]] = {
    "AUC": {"from_logits": True},
    "BinaryAccuracy": {"threshold": 0.0},
    "BinaryIoU": {"threshold": 0.0},
    **{name: {"thresholds": 0.0} for name in _COUNTS},
}
_CLASSES = {loss_key(name): name for name in (*_FOR_ANY_LOGITS, *_FOR_YES_OR_NO)} | {"bce": "BinaryCrossentropy"}
_SET_UP_BY_HAND = {"from_logits", "threshold", "thresholds", "top_k"}


def set_up(metric: str | Obj, output: Output, width: int | None) -> str | Obj:
    """The metric as it is meant for an output of this width, under the name that it would have had."""
    labels, logits = labels_for(output.loss), takes_logits(output.loss)
    settings = dict(_FOR_ANY_LOGITS) if logits else {}
    if labels == "sign" or (labels == "binary" and logits):
        settings |= _FOR_YES_OR_NO
    name = "BinaryAccuracy" if metric in ("accuracy", "acc") and width == 1 else _CLASSES.get(loss_key(metric), "")
    args = metric.args if isinstance(metric, Obj) else {"name": metric}
    if name not in settings or args.keys() & _SET_UP_BY_HAND:
        return metric
    origin = metric.origin if isinstance(metric, Obj) else output.origin.at("metrics")
    return Obj("metric", name, {**args, **settings[name]}, origin)

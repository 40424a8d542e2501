"""Metrics set up for what a yes-or-no output gives, so that the history and callbacks see true figures."""

from graphdsl.diagnostics import Origin
from graphdsl.features import Feature, Tags
from graphdsl.graph import Obj, Value
from graphdsl.slots import labels_for, loss_key, takes_logits

_COUNTS = ("Precision", "Recall", "TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives")
# Keras draws the line at 0.5 whatever the output gives. A logit of 0 is a probability of 0.5.
_FOR_LOGITS: dict[str, dict[str, Value]] = {
    "AUC": {"from_logits": True},
    "BinaryAccuracy": {"threshold": 0.0},
    "BinaryCrossentropy": {"from_logits": True},
    "BinaryIoU": {"threshold": 0.0},
    **{name: {"thresholds": 0.0} for name in _COUNTS},
}
_CLASSES = {loss_key(name): name for name in _FOR_LOGITS}
_SET_UP_BY_HAND = {"from_logits", "threshold", "thresholds", "top_k"}


def suited(metric: str | Obj, loss: str | Obj | None, target: Feature | None, origin: Origin) -> str | Obj:
    """The metric as it is meant, under the name that it would have had."""
    if labels_for(loss) != "binary":
        return metric
    # On several units, Keras' `accuracy` would compare only the largest.
    if metric in ("accuracy", "acc") and (takes_logits(loss) or isinstance(target, Tags)):
        metric = Obj("metric", "BinaryAccuracy", {"name": metric}, origin)
    name = _CLASSES.get(loss_key(metric))
    args = metric.args if isinstance(metric, Obj) else {"name": metric}
    if name is None or not takes_logits(loss) or args.keys() & _SET_UP_BY_HAND:
        return metric
    return Obj("metric", name, {**args, **_FOR_LOGITS[name]}, metric.origin if isinstance(metric, Obj) else origin)

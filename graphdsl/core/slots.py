"""What the model asks of the data: one slot for each input and each target, and nothing of the layers between."""

from dataclasses import dataclass
from typing import Literal

from graphdsl.core.diagnostics import Origin
from graphdsl.core.feature import Feature
from graphdsl.core.graph import MINIMIZE, Obj, Output, Shape, Unknown

# How a loss wants classes: one-hot rows, ids, 0 and 1 for a probability, or 0 and 1 for the sign of a margin.
Labels = Literal["one_hot", "index", "binary", "sign"]

_LABELS_BY_LOSS: dict[str, Labels] = {
    "categoricalcrossentropy": "one_hot",
    "categoricalfocalcrossentropy": "one_hot",
    "categoricalhinge": "one_hot",
    "kldivergence": "one_hot",
    "kld": "one_hot",
    "sparsecategoricalcrossentropy": "index",
    "categoricalgeneralizedcrossentropy": "index",
    "binarycrossentropy": "binary",
    "binaryfocalcrossentropy": "binary",
    "bce": "binary",
    "dice": "binary",
    "tversky": "binary",
    "sparsecategoricalfocalcrossentropy": "index",
    "hinge": "sign",
    "squaredhinge": "sign",
}


@dataclass(frozen=True)
class Slot:
    node: str
    role: Literal["input", "target"]
    features: tuple[Feature, ...]  # never empty: with no `read` or `target`, the array column of the node's name
    origin: Origin
    shape: Shape | None = None  # an input's, as declared; for a target, the output's where it is known
    dtype: str | None = None
    labels: Labels | None = None  # a target's, under a loss for classes; an image target is then a mask
    logits: bool = False  # whether the output gives logits, which a prediction turns into probabilities
    group: str | None = None  # inputs that feed one shared step have one group, and are fitted together
    # The `input_dim` of the Embedding that an input feeds, to check before training; UNKNOWN for `$vocabulary`.
    ids_below: int | Unknown | None = None
    ignore_class: int | None = None  # a target's id that the loss passes over, such as a mask's void
    sample_weight: str | None = None  # the column that weighs a target's rows

    def size(self, axis: int) -> int | None:
        """The length of one axis of `shape`, where that is known."""
        size = self.shape[axis] if self.shape and axis < len(self.shape) else None
        return size if isinstance(size, int) else None


def loss_key(loss: str | Obj | None) -> str:
    """One spelling for `mean_squared_error` and `MeanSquaredError`."""
    name = loss.name if isinstance(loss, Obj) else loss or ""
    return name.replace("_", "").lower()


def labels_for(loss: str | Obj | None) -> Labels | None:
    return _LABELS_BY_LOSS.get(loss_key(loss))


def takes_logits(loss: str | Obj | None) -> bool:
    return isinstance(loss, Obj) and loss.args.get("from_logits") is True


def has_target(output: Output) -> bool:
    return output.loss not in (None, MINIMIZE)


def needs_last_axis(output: Output) -> bool:
    """Whether one number a row must have the shape (1,). Keras would take the batch for the axis of classes."""
    counts_hits = "accuracy" in output.metrics or "acc" in output.metrics
    return has_target(output) and bool(output.target or output.class_weight or counts_hits)

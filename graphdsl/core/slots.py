"""What the model asks of the data: one slot for each input and each target, and nothing of the layers between."""

from dataclasses import dataclass, field
from typing import Literal

from graphdsl.core.diagnostics import Origin
from graphdsl.core.feature import Feature
from graphdsl.core.graph import Output, Shape, Threshold, Unknown
from graphdsl.core.losses import MINIMIZE, Labels, Loss


@dataclass(frozen=True)
class Slot:
    node: str
    role: Literal["input", "target"]
    features: tuple[Feature, ...]  # never empty: with no `read` or `target`, the array column of the node's name
    origin: Origin
    shape: Shape | None = None  # an input's, as declared; for a target, the output's where it is known
    dtype: str | None = None
    loss: Loss = field(default_factory=Loss)  # a target's
    group: str | None = None  # slots that share a step have one group, and are fitted together
    # The `input_dim` of the Embedding that an input feeds, to check before training; UNKNOWN for `$vocabulary`.
    ids_below: int | Unknown | None = None
    sample_weight: str | None = None  # the column that weighs a target's rows
    reached_by: frozenset[str] = frozenset()  # the inputs that reach a target's output
    threshold: Threshold | None = None
    inputs: tuple[Feature, ...] = ()  # for a target, the features of the model's inputs
    steps_of: tuple[str, ...] = ()  # for a target, the inputs whose steps its output answers one by one
    partner: Feature | None = None  # for an input, the target of its steps; for a target, the input that it is tied to

    def size(self, axis: int) -> int | None:
        """The length of one axis of `shape`, where that is known."""
        size = self.shape[axis] if self.shape and axis < len(self.shape) else None
        return size if isinstance(size, int) else None

    @property
    def labels(self) -> Labels | None:
        """A target's, under a loss for classes."""
        return self.loss.labels

    @property
    def ignore_class(self) -> int | None:
        return self.loss.ignore_class


def has_target(output: Output) -> bool:
    return output.loss not in (None, MINIMIZE)


def needs_last_axis(output: Output) -> bool:
    """Whether one number a row must have the shape (1,). Keras would take the batch for the axis of classes."""
    counts_hits = "accuracy" in output.metrics or "acc" in output.metrics
    return has_target(output) and bool(output.target or output.class_weight or counts_hits)

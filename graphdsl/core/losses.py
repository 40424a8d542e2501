"""One record for each loss: what it takes from an output and a target, and the constant that minimises it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

# How a loss wants classes: one-hot rows, ids, 0 and 1 for a probability, or 0 and 1 for the sign of a margin.
Labels = Literal["one_hot", "index", "binary", "sign"]

# graphdsl's own two losses. The others are Keras'.
MINIMIZE = "minimize"
PINBALL = "pinball"


@dataclass(frozen=True, kw_only=True)
class Loss:
    """What graphdsl must know of a loss to check a spec, encode its target and decode its answers.

    A plugin's loss inherits the record of the Keras loss that it subclasses. Any other can declare one in its
    `traits` attribute:

        focal_loss.traits = graphdsl.Loss(labels="binary", takes="logits")

    Attributes:
        labels: How it wants classes: `one_hot`, `index`, `binary` or `sign`. None for numbers.
        takes: What the output must give: `probabilities`, `logits` or any `numbers`.
        domain: Which targets it is defined for, where they are numbers.
        best_constant: The statistic of the targets that minimises it. Without one, a search finds the constant.
    """

    labels: Labels | None = None
    takes: Literal["numbers", "probabilities", "logits"] = "numbers"
    domain: Literal["any", "non_zero", "non_negative"] = "any"
    best_constant: Literal["mean", "median", "relative_median", "quantiles"] | None = None
    is_distance: bool = False  # between a number and its prediction
    is_logarithmic: bool = False  # a class with no probability is infinitely wrong
    is_overlap: bool = False  # one ratio over many values, rather than a mean of each value's loss
    class_axis: int | None = None  # along which it compares the classes with each other
    logits_class: str | None = None  # the Keras class that takes `from_logits`
    any_shape: bool = False  # it may compare an output with a target of another shape
    ignore_class: int | None = None  # a target's id that counts nowhere, such as a mask's void
    quantiles: tuple[float, ...] = ()  # of `pinball`, ascending

    @property
    def logits(self) -> bool:
        """Whether an answer has to pass through a sigmoid or a softmax to become a probability."""
        return self.takes == "logits"

    @property
    def is_of_differences(self) -> bool:
        """Whether it depends on the error alone, so that large numbers can be subtracted first, in float64."""
        return self.is_distance and self.domain == "any" and not self.any_shape


def _entropy(labels: Labels, logits_class: str | None = None, is_proper: bool = False) -> Loss:
    """The best constant of a proper loss is each class's share."""
    return Loss(
        labels=labels,
        takes="probabilities",
        best_constant="mean" if is_proper else None,
        is_logarithmic=True,
        class_axis=None if labels == "binary" else -1,
        logits_class=logits_class,
    )


_RECORDS = {
    ("meansquarederror", "mse"): Loss(is_distance=True, best_constant="mean"),
    ("meanabsoluteerror", "mae"): Loss(is_distance=True, best_constant="median"),
    ("meanabsolutepercentageerror", "mape"): Loss(is_distance=True, domain="non_zero", best_constant="relative_median"),
    ("meansquaredlogarithmicerror", "msle"): Loss(is_distance=True, domain="non_negative"),
    ("poisson",): Loss(is_distance=True, domain="non_negative", best_constant="mean"),
    ("huber", "logcosh", "logcosherror"): Loss(is_distance=True),
    (PINBALL,): Loss(is_distance=True, best_constant="quantiles"),
    ("binarycrossentropy", "bce"): _entropy("binary", "BinaryCrossentropy", is_proper=True),
    ("binaryfocalcrossentropy",): _entropy("binary", "BinaryFocalCrossentropy"),
    ("categoricalcrossentropy",): _entropy("one_hot", "CategoricalCrossentropy", is_proper=True),
    ("categoricalfocalcrossentropy",): _entropy("one_hot", "CategoricalFocalCrossentropy"),
    ("sparsecategoricalcrossentropy",): _entropy("index", "SparseCategoricalCrossentropy", is_proper=True),
    ("sparsecategoricalfocalcrossentropy",): _entropy("index", "SparseCategoricalFocalCrossentropy"),
    ("kldivergence", "kld"): replace(_entropy("one_hot", is_proper=True), class_axis=None),
    ("categoricalgeneralizedcrossentropy",): Loss(labels="index", takes="probabilities", class_axis=-1),
    ("dice", "tversky"): Loss(labels="binary", takes="probabilities", is_overlap=True),
    ("categoricalhinge",): Loss(labels="one_hot", class_axis=-1),
    ("hinge", "squaredhinge"): Loss(labels="sign"),
    ("ctc", "circle"): Loss(any_shape=True),
}
_BY_KEY = {key: record for keys, record in _RECORDS.items() for key in keys}


def name_key(name: str) -> str:
    """One spelling for `mean_squared_error` and `MeanSquaredError`."""
    return name.replace("_", "").lower()


def describe_loss(name: str, arguments: Mapping[str, object], plugin: object = None) -> Loss:
    """The record of a loss as a spec names it. `plugin` is the class or function, where the name is a plugin's."""
    record = _BY_KEY.get(name_key(name), Loss())
    if plugin is not None:
        record, arguments = _inherited(plugin), {**_settings(plugin, arguments), **arguments}
    if arguments.get("from_logits") is True:
        record = replace(record, takes="logits")
    if arguments.get("label_smoothing"):
        record = replace(record, best_constant=None)
    if record.class_axis is not None and isinstance(axis := arguments.get("axis"), int):
        record = replace(record, class_axis=axis)
    if isinstance(ignored := arguments.get("ignore_class"), int):
        record = replace(record, ignore_class=ignored)
    return record


def _inherited(plugin: object) -> Loss:
    if isinstance(declared := getattr(plugin, "traits", None), Loss):
        return declared
    parents = (base.__name__ for base in getattr(plugin, "__mro__", ()) if base.__module__.startswith("keras."))
    record = next((_BY_KEY[key] for key in map(name_key, parents) if key in _BY_KEY), Loss())
    # A subclass may weigh its terms differently, and so have another best constant.
    return replace(record, best_constant=None, any_shape=True)


def _settings(plugin: object, arguments: Mapping[str, object]) -> Mapping[str, object]:
    """What a subclass hands on to its parent by itself, such as `from_logits`."""
    try:
        return vars(plugin(**arguments)) if isinstance(plugin, type) else {}
    except Exception:  # the compiler reports a constructor that fails, with its place
        return {}

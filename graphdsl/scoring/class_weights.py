"""`class_weight` as a weight for each row or pixel, since Keras refuses class weights with named outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdsl.core.diagnostics import DataError, choices_hint, error
from graphdsl.core.graph import Output
from graphdsl.datasets.split import Split
from graphdsl.engine.libraries import keras
from graphdsl.features.targets import Target
from graphdsl.tables.cells import label_of


def weights_by_class(output: Output, training: Split) -> np.ndarray:
    """`balanced` is as in scikit-learn: every class that occurs weighs the same in all."""
    target = training.preprocessor.targets[output.name]
    if output.class_weight == "balanced":
        ids = (np.asarray(_class_ids(target, target.encode(batch))) for batch in training.batches())
        counts = np.sum([class_counts(target, some) for some in ids], axis=0)
        return (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype("float32")
    names = target.names if target.is_classes else tuple(map(str, range(_classes(target))))
    places = {label_of(name): place for place, name in enumerate(names)}
    weights = np.ones(_classes(target), "float32")
    for label, weight in (output.class_weight or {}).items():
        if label_of(label) not in places:
            message = f"`class_weight` names `{label}`, which is not a class of `{output.name}` in the training rows"
            place = output.origin.at("class_weight")
            raise DataError(error("unknown-label", message, place, choices_hint(label, names)))
        weights[places[label_of(label)]] = weight
    return weights


def class_counts(target: Target, ids: np.ndarray) -> np.ndarray:
    classes = _classes(target)
    return np.bincount(ids[(ids >= 0) & (ids < classes) & (ids != target.ignore_class)], minlength=classes)


def _classes(target: Target) -> int:
    return target.shape[-1] if target.labels in ("index", "one_hot") else 2


def sample_weights(target: Target, y: Any, by_class: np.ndarray) -> Any:
    """One weight for each value that the loss gives. An ignored id takes any weight, since the loss masks it."""
    weights = keras.ops.take(by_class, keras.ops.clip(_class_ids(target, y), 0, len(by_class) - 1))
    return weights if target.labels in ("index", "one_hot") else keras.ops.mean(weights, axis=-1)


def _class_ids(target: Target, y: Any) -> Any:
    if target.labels == "one_hot":
        return keras.ops.argmax(y, axis=-1)
    return keras.ops.cast(y if target.labels == "index" else y > 0.5, "int32")

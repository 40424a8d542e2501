"""Always guessing: the one answer that the training rows suggest for every row, which a model has to beat."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphdsl.core.graph import Output
from graphdsl.core.wording import figure
from graphdsl.datasets.split import Split
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Target
from graphdsl.scoring.class_weights import class_counts

_ABSOLUTE_LOSSES = ("median",)
_PERCENTAGE_LOSSES = ("relative_median",)
_MOST_NUMBERS = 20_000_000
_EPSILON = 1e-7


@dataclass(frozen=True)
class Guess:
    what: str  # in words
    answer: np.ndarray  # for one row, in the form in which the model's answers are scored


def in_own_units(target: Target) -> bool:
    """Numbers are scored unscaled, except under a loss for probabilities, to which other values mean nothing."""
    return target.labels is None and target.encoder is not None and target.encoder.scaling is not None


def scaled_targets(preprocessor: Preprocessor) -> list[str]:
    """The outputs whose scores are in other units than the values logged in training."""
    targets = preprocessor.targets.items()
    return [name for name, target in targets if in_own_units(target) and getattr(target.encoder, "scale", "") != "none"]


def guess_for(output: Output, training: Split) -> Guess:
    target = training.preprocessor.targets[output.name]
    sample = training.take(slice(None, None, 1 + len(training) * int(np.prod(target.source.shape)) // _MOST_NUMBERS))
    if target.is_classes:
        return _commonest_class(target, sample.truth(output.name).reshape(-1))
    if in_own_units(target):
        values = sample.truth(output.name).reshape(-1, *target.shape)
    else:
        values = np.concatenate([target.encode(batch) for batch in sample.batches()])
    what, answer = _best_constant(values, output.traits.best_constant or "")
    return Guess(f"{figure(answer.item())}, {what}" if answer.size == 1 else what, _as_output(target, answer))


def _best_constant(values: np.ndarray, loss: str) -> tuple[str, np.ndarray]:
    """The one with the lowest loss on these rows. Any other would be too easy to beat."""
    if loss in _PERCENTAGE_LOSSES:
        weights = 1 / np.maximum(np.abs(values), _EPSILON)
        answer = np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
        return "the value with the least percentage error on the training rows", answer
    if loss in _ABSOLUTE_LOSSES:
        return "the training rows' median", np.median(values, axis=0)
    return "the training rows' mean", values.mean(axis=0, dtype=float)


def _commonest_class(target: Target, ids: np.ndarray) -> Guess:
    """The probabilities are the classes' shares of the training rows."""
    counts = class_counts(target, ids)
    shares = counts / max(1, counts.sum())
    if target.labels == "sign":
        shares = np.array(1.0 if shares[1] > shares[0] else -1.0)
    elif target.labels not in ("index", "one_hot"):
        shares = shares[1]
    return Guess(
        f"`{target.names[counts.argmax()]}`, the commonest class",
        _as_output(target, np.broadcast_to(shares, target.shape)),
    )


def _as_output(target: Target, answer: np.ndarray) -> np.ndarray:
    if not target.logits:
        return answer
    answer = np.clip(answer, _EPSILON, 1 - _EPSILON)
    return np.log(answer) if target.labels in ("index", "one_hot") else np.log(answer / (1 - answer))

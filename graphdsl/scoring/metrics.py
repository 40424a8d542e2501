"""Metrics with Keras' names and scikit-learn's meanings. Each is sums over batches, and a formula of those sums.

The sums are TensorFlow's, so that one definition serves a compiled training step and the final scores alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphdsl import catalog
from graphdsl.analysis.metric_info import MetricInfo
from graphdsl.compiler.objects import scorer
from graphdsl.core.diagnostics import Origin, SpecError, error
from graphdsl.core.graph import Obj, find
from graphdsl.core.losses import Loss, describe_loss, name_key
from graphdsl.engine.keras_internals import fresh_names
from graphdsl.engine.libraries import keras, tf
from graphdsl.features.base import Tensor
from graphdsl.features.targets import Target
from graphdsl.scoring.pairs import LossFunction, Pairs, unreduced

# A running curve counts its rows in bins of equal width in log odds, so that rare classes are told apart too.
_LOG_ODDS_RANGE = 16.0
_BINS_IN_ALL, _FEWEST_BINS, _MOST_BINS = 2**14, 256, 4096


@dataclass(frozen=True)
class Metric:
    sums: Callable[[Pairs], Tensor]  # of one batch
    result: Callable[[Tensor], Tensor | dict[str, Tensor]]  # from the sums of all, in float64; NaN where undefined
    ranked: tuple[int, ...] = ()  # the classes of a metric whose sums are their positives and negatives in order
    stateful: keras.Metric | None = None  # keeps its own sums


def ratio(part: Tensor, whole: Tensor) -> Tensor:
    return tf.where(whole > 0, tf.math.divide_no_nan(part, whole), tf.constant(math.nan, part.dtype))


def mean_of(values: Callable[[Pairs], Tensor], weights: str = "metric_weights") -> Metric:
    def sums(pairs: Pairs) -> Tensor:
        counted = getattr(pairs, weights)
        return tf.stack([pairs.total(values(pairs), counted), tf.reduce_sum(counted)])

    return Metric(sums, lambda sums: ratio(sums[0], sums[1]))


def loss_metric(function: LossFunction, loss: Loss, weights: str = "metric_weights") -> Metric:
    return mean_of(lambda pairs: pairs.losses(function, loss, in_units=True), weights)


def coverage(target: Target) -> Metric:
    """The share of values between the outer two quantiles."""

    def is_covered(pairs: Pairs) -> Tensor:
        bounds = tf.cast(target.decode(pairs.output), "float64")
        low, high = (tf.reshape(bounds[..., at], tf.shape(pairs.numbers[0])) for at in (0, -1))
        return (low <= pairs.numbers[0]) & (pairs.numbers[0] <= high)

    return mean_of(is_covered)


def make_metric(info: MetricInfo, target: Target, place: Origin, pooled: bool, unseen: int) -> Metric:
    """`pooled` says that the steps of a sequence are not columns of their own. `unseen` counts the classes that
    these rows have and training had not."""
    if info.family == "accuracy":
        return _accuracy(info, target)
    if "topk" in info.key and info.family == "keras":
        return _top_k(info.args.get("k", 5))
    if info.family == "counts" and "top_k" not in info.args:
        return _of_counts(info, target, _classes(info, target, place), unseen)
    if info.family == "curve":
        return _of_curve(info, _classes(info, target, place))
    if info.family == "moments" and ("correlation" not in info.key or target.width == (len(target.quantiles) or 1)):
        return _of_moments(info, pooled)
    return _of_keras(info, target)


def _says_yes(info: MetricInfo, pairs: Pairs) -> list[Tensor]:
    """A 0 or 1 for each class: as `predict` chooses, or at each of the metric's own thresholds."""
    target, (_, chosen, probabilities) = pairs.target, pairs.labelled
    assert target is not None
    own = [float(it) for key in ("threshold", "thresholds") for it in find(info.args.get(key), int | float)]  # type: ignore[arg-type]
    if not own:
        return [marks_of(chosen, target)]
    # One that cannot be a probability is meant for the logits or the margins.
    limits = [it if 0 < it < 1 else target.probabilities(tf.constant([[it]]))[0, 0] for it in own]
    marks = [tf.cast(probabilities > limit, "float32") for limit in limits]
    if target.positive and ("class_id" not in info.args or target.width == 1):  # the other class is whatever is left
        return [tf.stack([1 - it[:, 1], it[:, 1]], axis=1) for it in marks]
    return marks


def marks_of(labels: Tensor, target: Target) -> Tensor:
    return tf.one_hot(labels, target.class_count) if target.is_exclusive else tf.cast(labels, "float32")


def _accuracy(info: MetricInfo, target: Target) -> Metric:
    def sums(pairs: Pairs) -> Tensor:
        (truth, chosen, probabilities), weights = pairs.labelled, pairs.flat_weights
        if "threshold" in info.args and (target.positive or not target.is_exclusive):
            marks = tf.cast(_says_yes(info, pairs)[0], "int32")
            chosen = marks[:, 1] if target.is_exclusive else marks
        counts = [pairs.total(truth == chosen, weights), tf.reduce_sum(weights)]
        if follows_rows:
            is_likeliest = tf.argmax(truth, axis=1) == tf.argmax(probabilities, axis=1)
            counts += [pairs.total(is_likeliest, weights), pairs.total(tf.reduce_sum(truth, axis=1) != 1, weights)]
        return tf.stack(counts)

    def result(sums: Tensor) -> Tensor:
        return ratio(tf.where(sums[3] > 0, sums[0], sums[2]) if follows_rows else sums[0], sums[1])

    # Columns of 0 and 1 with one 1 in every row are classes, whatever the loss. Unit by unit would flatter them.
    follows_rows = not target.is_exclusive and target.kind == "numbers" and info.key != "binaryaccuracy"
    return Metric(sums, result)


def _top_k(k: int) -> Metric:
    def is_among(pairs: Pairs) -> Tensor:
        truth, _, probabilities = pairs.labelled
        truth = truth if len(truth.shape) == 1 else tf.argmax(truth, axis=1, output_type="int32")
        own = tf.gather(probabilities, tf.clip_by_value(truth, 0, probabilities.shape[1] - 1)[:, None], batch_dims=1)
        # A class that is as likely counts as ahead if it comes first, as it does when one is chosen.
        is_earlier = tf.range(probabilities.shape[1]) < truth[:, None]
        ahead = tf.reduce_sum(tf.cast((probabilities > own) | ((probabilities == own) & is_earlier), "int32"), axis=1)
        return (ahead < k) & (truth >= 0)

    return mean_of(is_among, "flat_weights")


def _classes(info: MetricInfo, target: Target, place: Origin) -> list[int]:
    """Those that a metric is of: the positive one of two, or else all, unless its arguments say otherwise."""
    every = list(range(target.class_count))
    if "iou" in info.key:
        every = every if target.is_exclusive else [0, 1]
        chosen = [it for it in info.args.get("target_class_ids", every) if it != info.args.get("ignore_class")]
    elif target.is_exclusive and len(every) == 2 and info.is_of_positive_class(target.width):
        chosen = [1]
    else:
        chosen = [info.args["class_id"]] if "class_id" in info.args else every
    if not set(chosen) <= set(every):
        message = f"`{info.name}` asks for class {max(chosen)}, and the classes of `{target.node}` go up to {every[-1]}"
        raise SpecError(error("metric-mismatch", message, place, "classes count from 0"))
    return chosen


def _of_counts(info: MetricInfo, target: Target, classes: list[int], unseen: int) -> Metric:
    def sums(pairs: Pairs) -> Tensor:
        """By threshold, then: the weight of right yeses, of positives, of yeses and of all; then by class."""
        truth, weights = marks_of(pairs.labelled.truth, target), pairs.flat_weights[:, None]
        if "ignore_class" in info.args and target.is_exclusive:
            weights *= tf.cast(pairs.labelled.truth != info.args["ignore_class"], "float32")[:, None]
        everything = tf.fill([target.class_count], tf.reduce_sum(weights))
        found = [[tf.reduce_sum(weights * it, 0) for it in (truth * yes, truth, yes)] for yes in _says_yes(info, pairs)]
        return tf.stack([tf.stack([*counts, everything]) for counts in found])

    def at_one_threshold(sums: Tensor) -> Tensor:
        if "iou" in info.key and not target.is_exclusive:  # every unit is a value of one of two classes
            right, true, said, everything = tf.unstack(tf.reduce_sum(sums, axis=1))
            negatives = [everything - true - said + right, everything - true, everything - said, everything]
            sums = tf.stack([tf.stack(negatives), tf.reduce_sum(sums, axis=1)], axis=1)
        right, true, said, everything = tf.unstack(tf.gather(sums, classes, axis=1))
        totals = {
            "truepositives": right,
            "falsepositives": said - right,
            "falsenegatives": true - right,
            "truenegatives": everything - true - said + right,
        }
        if info.key in totals:
            return tf.reduce_sum(totals[info.key])
        # The weight of the rows whose class training never saw, where the metric is of every class.
        is_of_all = unseen and target.is_exclusive and len(classes) == target.class_count
        lost = tf.maximum(everything[0] - tf.reduce_sum(true), 0) * float(bool(is_of_all))
        return _average(info, right, true, said, lost, unseen)

    return Metric(sums, lambda sums: tf.reduce_mean(tf.stack(list(map(at_one_threshold, tf.unstack(sums))))))


def _average(info: MetricInfo, right: Tensor, true: Tensor, said: Tensor, lost: Tensor, unseen: int) -> Tensor:
    """As scikit-learn: over the classes that occur or are answered, where one with nothing to divide by scores 0."""
    share = {"precision": 0.0, "recall": 1.0}.get(info.key, 1 - 1 / (1 + info.args.get("beta", 1.0) ** 2))
    whole = true + said - right if "iou" in info.key else share * true + (1 - share) * said
    if info.args.get("average") == "micro":
        return ratio(tf.reduce_sum(right), tf.reduce_sum(whole) + share * lost)
    if info.args.get("average") == "weighted":
        weights, more = true, lost
    else:
        weights, more = tf.sign(true + said), unseen * tf.cast(lost > 1e-6 * tf.reduce_sum(true), "float64")
    mean = ratio(tf.reduce_sum(weights * tf.math.divide_no_nan(right, whole)), tf.reduce_sum(weights) + more)
    return tf.where(tf.reduce_sum(whole) + share * lost > 0, mean, tf.constant(math.nan, mean.dtype))


def ranked_rows(pairs: Pairs, classes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The marks and the probabilities of these classes, and each row's weight."""
    assert pairs.target is not None
    marks, probabilities = marks_of(pairs.labelled.truth, pairs.target), pairs.labelled.probabilities
    return tf.gather(marks, classes, axis=1), tf.gather(probabilities, classes, axis=1), pairs.flat_weights


def _of_curve(info: MetricInfo, classes: list[int]) -> Metric:
    bins = int(np.clip(_BINS_IN_ALL // len(classes), _FEWEST_BINS, _MOST_BINS))

    def sums(pairs: Pairs) -> Tensor:
        marks, probabilities, weights = ranked_rows(pairs, classes)
        clipped = tf.clip_by_value(probabilities, 1e-7, 1 - 1e-7)
        from_top = (1 - tf.math.log(clipped / (1 - clipped)) / _LOG_ODDS_RANGE) * (bins / 2)
        places = tf.clip_by_value(tf.cast(from_top, "int32"), 0, bins - 1) + bins * tf.range(len(classes))
        places += tf.cast(1 - marks, "int32") * (bins * len(classes))
        counts = tf.math.unsorted_segment_sum(weights[:, None] + 0 * marks, places, 2 * len(classes) * bins)
        return tf.reshape(counts, [2, len(classes), bins])

    def result(sums: Tensor) -> Tensor:
        by_class, is_defined = _along_curve(info, sums[0], sums[1])
        given = info.args.get("label_weights", ())
        weights = tf.cast(is_defined, "float64") * np.array(given if len(given) == len(classes) else 1, float)
        return ratio(tf.reduce_sum(weights * by_class), tf.reduce_sum(weights))

    return Metric(sums, result, ranked=tuple(classes))


def _along_curve(info: MetricInfo, positives: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's score, and whether it has the rows to have one."""
    share = tf.math.divide_no_nan
    right, wrong = tf.cumsum(positives, axis=1), tf.cumsum(negatives, axis=1)
    true, false = (tf.reduce_sum(it, axis=1, keepdims=True) for it in (positives, negatives))
    rates = {"precision": share(right, right + wrong), "recall": share(right, true)}
    rates |= {"sensitivity": rates["recall"], "specificity": 1 - share(wrong, false)}
    has_positives, has_both = true[:, 0] > 0, (true[:, 0] > 0) & (false[:, 0] > 0)
    if info.key != "auc":
        wanted, _, limited = info.key.rpartition("at")
        best = tf.reduce_max(rates[wanted] * tf.cast(rates[limited] >= info.args[limited] - 1e-9, "float64"), axis=1)
        return best, has_both if "specificity" in info.key else has_positives
    curve = info.args.get("curve", "ROC").upper()
    if curve == "PRGAIN":  # each is rescaled so that always saying yes gains nothing
        precision, recall = (1 - share(true * it, false * right) for it in (wrong, true - right))
        recall = tf.nn.relu(recall) * tf.sign(right)
        return tf.reduce_sum((recall - tf.pad(recall[:, :-1], [[0, 0], [1, 0]])) * precision, axis=1), has_both
    if curve == "PR":  # the average precision
        return tf.reduce_sum(share(positives, true) * rates["precision"], axis=1), has_positives
    return tf.reduce_sum(share(negatives * (right - positives / 2), true * false), axis=1), has_both


def _of_moments(info: MetricInfo, pooled: bool) -> Metric:
    def sums(pairs: Pairs) -> Tensor:
        """By column: each of `predict`'s, or where they are `pooled` each place on the last axis."""
        (truth, answer), weights = pairs.numbers, tf.cast(pairs.metric_weights, "float64")[..., None]
        if pairs.target and pairs.target.encoder and (scaling := pairs.target.encoder.scaling):
            # Squares of large numbers would drown their spread.
            truth, answer = (it - np.resize(scaling[0], it.shape[-1]) for it in (truth, answer))
        terms = [tf.ones_like(truth), truth, truth**2, (answer - truth) ** 2, answer, answer**2]
        axes = list(range(len(truth.shape) - 1)) if pooled or "correlation" in info.key else [0]
        return tf.stack([tf.reshape(tf.reduce_sum(weights * term, axes), [-1]) for term in terms])

    def result(sums: Tensor) -> Tensor:
        count = sums[0]
        true, true_squared, squared_error, said, said_squared = (ratio(total, count) for total in tf.unstack(sums[1:]))
        variance, said_variance = true_squared - true**2, said_squared - said**2
        variance *= tf.cast(variance > 1e-12 * true_squared, "float64")  # what rounding leaves of a constant
        if info.key == "rootmeansquarederror":
            return tf.reduce_mean(tf.sqrt(squared_error))
        if info.key != "r2score":
            covariance = (variance + said_variance + (true - said) ** 2 - squared_error) / 2
            spread = tf.sqrt(variance * said_variance * tf.cast(said_variance > 1e-12 * said_squared, "float64"))
            is_pearson = info.key == "pearsoncorrelation"
            return ratio(covariance, spread if is_pearson else (variance + said_variance + (true - said) ** 2) / 2)[0]
        weights = variance if info.args.get("class_aggregation", "").startswith("variance") else tf.sign(variance)
        unexplained = ratio(
            tf.reduce_sum(weights * tf.math.divide_no_nan(squared_error, variance)), tf.reduce_sum(weights)
        )
        regressors = info.args.get("num_regressors", 0)
        return 1 - (ratio(unexplained * (count[0] - 1), count[0] - 1 - regressors) if regressors else unexplained)

    return Metric(sums, result)


def _of_keras(info: MetricInfo, target: Target) -> Metric:
    """Keras' own arithmetic, or a plugin's, on the right labels and weights."""
    key = {"logcosherror": "logcosh"}.get(info.key, info.key)
    if key in ("crossentropy", "ce"):
        key = "categoricalcrossentropy" if target.is_exclusive and target.width > 1 else "binarycrossentropy"
    if info.family != "plugin" and describe_loss(key, {}) != Loss():
        name = next(name for name in catalog.names("loss") if name_key(name) == key)
        settings = {it: value for it, value in info.args.items() if it in ("label_smoothing", "ignore_class")}
        loss = Obj("loss", name, settings, info.given.origin) if isinstance(info.given, Obj) else name
        return loss_metric(unreduced(scorer("loss", loss)), describe_loss(key, {}))
    with fresh_names():
        made = keras.metrics.get(scorer("metric", info.given))
    if not isinstance(made, keras.Metric):
        return mean_of(lambda pairs: made(*pairs.for_keras()))

    def update(pairs: Pairs) -> Tensor:
        truth, answer = pairs.for_keras() if info.family == "plugin" else map(_as_float32, pairs.numbers)
        made.update_state(truth, answer, sample_weight=pairs.metric_weights[..., None] if pairs.is_weighted else None)
        return tf.reduce_sum(pairs.metric_weights)[None]

    def result(_: Tensor) -> Tensor | dict[str, Tensor]:
        """A value for each class or threshold gives their mean."""
        return keras.tree.map_structure(lambda value: tf.reduce_mean(tf.cast(value, "float64")), made.result())

    return Metric(update, result, stateful=made)


def _as_float32(values: Tensor) -> Tensor:
    return tf.cast(values, "float32")

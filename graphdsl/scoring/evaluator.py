"""Each output's loss and metrics on held-out rows, worked out by Keras' own objects in the target's own units."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdsl.compiler.objects import scorer
from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.graph import Graph, Obj, Output
from graphdsl.core.losses import MINIMIZE
from graphdsl.core.process import deep_graphs
from graphdsl.datasets.split import Split
from graphdsl.engine.inference import Predictor
from graphdsl.engine.keras_internals import complaint, fresh_names
from graphdsl.engine.libraries import keras, tf
from graphdsl.features.inputs import ParsedArrays
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Target
from graphdsl.scoring.baselines import Guess, in_own_units

Scores = dict[str, dict[str, float]]  # by output, then by `loss` or a metric's name in the spec

# What Keras hangs on an output for its loss to find: the steps that are padding, and the logits behind a softmax.
_ATTACHED = ("_keras_mask", "_keras_logits")
_BYTES_KEPT = 64 * 2**20
_resolving = keras.src.trainers.compile_utils


@dataclass(frozen=True)
class Scored:
    scores: Scores
    guessed: Scores  # the same for always guessing
    answers: dict[str, np.ndarray]  # decoded, for as many of the first rows as fit in modest memory


class Evaluator:
    """Scores one model. Keep it between calls: it holds the traced graph."""

    def __init__(self, graph: Graph, model: Any, preprocessor: Preprocessor) -> None:
        self._outputs = [output for output in graph.outputs if output.loss is not None]
        self.model, self._preprocessor = model, preprocessor
        self._predictor = Predictor(model, preprocessor.encode_inputs, self._with_attachments)

    def score(self, part: Split, guesses: Mapping[str, Guess] | None = None) -> Scored:
        targets, guesses = self._preprocessor.targets, guesses or {}
        meters = {output.name: _Meter(output, targets.get(output.name)) for output in self._outputs}
        guess_meters = {
            output.name: _Meter(output, targets[output.name]) for output in self._outputs if output.name in guesses
        }
        kept: dict[str, list[np.ndarray]] = {name: [] for name in targets}
        room, start = _BYTES_KEPT, 0
        for batch in part.batches():
            results = self._results(batch)
            rows = len(next(iter(batch.values())))
            piece, start = part.take(slice(start, start + rows)), start + rows
            for name, meter in meters.items():
                truth, answer = _compared(targets.get(name), piece, batch, results[name])
                with model_faults():
                    meter.add(truth, answer, results[name])
                if name in guesses:
                    padding = {key: value for key, value in results[name].items() if key == "_keras_mask"}
                    guess_meters[name].add(truth, np.broadcast_to(guesses[name].answer, answer.shape), padding)
            if room > 0:
                for name, answers in kept.items():
                    answers.append(results[name]["decoded"])
                    room -= answers[-1].nbytes
        return Scored(
            {name: meter.results() for name, meter in meters.items()},
            {name: meter.results() for name, meter in guess_meters.items()},
            {name: np.concatenate(answers) for name, answers in kept.items()},
        )

    def answers(self, batch: ParsedArrays) -> dict[str, np.ndarray]:
        return {name: result["decoded"] for name, result in self._results(batch).items()}

    def _results(self, batch: ParsedArrays) -> dict[str, dict[str, np.ndarray]]:
        with model_faults():
            return self._predictor({key: batch[key] for key in self._preprocessor.input_encoders})

    def _with_attachments(self, y: dict[str, Any]) -> dict[str, dict[str, Any]]:
        decoded = self._preprocessor.decode(y)
        return {
            name: {"raw": y[name], "decoded": decoded[name]}
            | {key: value for key in _ATTACHED if (value := getattr(y[name], key, None)) is not None}
            for name in (output.name for output in self._outputs)
        }


@contextlib.contextmanager
def model_faults() -> Iterator[None]:
    """Tell what goes wrong inside a running model as a diagnostic."""
    try:
        with deep_graphs():
            yield
    except (tf.errors.OpError, ValueError, TypeError) as fault:
        raise SpecError(error("model-failed", f"the model cannot answer these rows: {complaint(fault)}")) from fault


def _compared(
    target: Target | None, piece: Split, batch: ParsedArrays, result: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The truth and the answer, in the form in which they are scored."""
    raw = result["raw"]
    if target is None:
        return np.zeros_like(raw), raw
    if in_own_units(target):
        return piece.truth(target.node).reshape(raw.shape), result["decoded"].reshape(raw.shape)
    return np.asarray(target.encode(batch)), raw


class _Meter:
    """One output's running scores. The loss is a mean over rows, with no penalty, loss weight or class weight."""

    def __init__(self, output: Output, target: Target | None) -> None:
        self._output, self._target = output, target
        # Large numbers that lie close together, such as timestamps, differ only in float64.
        wide = target is not None and in_own_units(target) and target.encoder.parsed_dtype == "float64"  # type: ignore[union-attr]
        self._dtype = "float64" if wide else "float32"
        self._loss: Any = None
        self._metrics: dict[str, tuple[Any, bool]] = {}
        self._total, self._rows = 0.0, 0

    def add(self, truth: np.ndarray, answer: np.ndarray, attached: Mapping[str, np.ndarray]) -> None:
        y_true = tf.constant(truth.astype(self._dtype) if truth.dtype.kind == "f" else truth)
        y_pred = tf.constant(answer.astype(self._dtype))
        if self._loss is None:
            self._set_up(y_true, y_pred)
        forms = {False: (y_true, y_pred), True: self._as_probabilities(y_true, y_pred)}
        for key in attached.keys() & _ATTACHED:
            for _, tensor in forms.values():
                setattr(tensor, key, tf.cast(attached[key], "bool" if key == "_keras_mask" else self._dtype))
        self._total += float(self._loss(y_true, y_pred)) * len(answer)
        self._rows += len(answer)
        for metric, takes_probabilities in self._metrics.values():
            metric.update_state(*forms[takes_probabilities])

    def results(self) -> dict[str, float]:
        """A metric with a value for each class or threshold gives their mean."""
        results = {"loss": self._total / self._rows if self._rows else math.nan}
        for name, (metric, _) in self._metrics.items():
            value = metric.result()
            parts = value if isinstance(value, dict) else {name: value}
            results |= {key: float(np.mean(part)) for key, part in parts.items()}
        # By way of the shortest decimal, so that 27 right out of 30 is 0.9 and not 0.89999998.
        return {name: float(str(np.array(value, self._dtype))) for name, value in results.items()}

    def _set_up(self, y_true: Any, y_pred: Any) -> None:
        output = self._output
        with fresh_names(), _floats(self._dtype):
            loss = keras.ops.add if output.loss == MINIMIZE else scorer("loss", output.loss)
            self._loss = _resolving.get_loss(loss, y_true, y_pred)
            self._loss.reduction = "sum_over_batch_size"
            for name, metric in zip(metric_labels(output), output.metrics, strict=True):
                built = _resolving.get_metric(scorer("metric", metric), y_true, y_pred)
                self._metrics[name] = built, _takes_probabilities(metric)

    def _as_probabilities(self, y_true: Any, y_pred: Any) -> tuple[Any, Any]:
        target = self._target
        if target is not None and target.labels == "sign":
            return y_true, keras.ops.clip((y_pred + 1) / 2, 0.0, 1.0)
        if target is not None and target.logits:
            return y_true, (keras.ops.sigmoid if target.labels == "binary" else keras.ops.softmax)(y_pred)
        return y_true, y_pred


def metric_labels(output: Output) -> list[str]:
    """The metrics' names as the spec writes them: `mae`, `AUC`, or an object's own `name`. A repeat is numbered."""
    labels = ["loss"]
    for metric in output.metrics:
        name = metric if isinstance(metric, str) else str(metric.args.get("name") or metric.name)
        numbered = (f"{name}_{number}" for number in range(1, len(labels) + 1))
        labels.append(next(label for label in (name, *numbered) if label not in labels))
    return labels[1:]


def _takes_probabilities(metric: str | Obj) -> bool:
    """A metric that was set up for logits or margins gets them as they are."""
    name, args = (metric.name, metric.args) if isinstance(metric, Obj) else (metric, {})
    thresholds = np.ravel([args[key] for key in ("threshold", "thresholds") if args.get(key) is not None])
    return not ("hinge" in name.lower() or args.get("from_logits") or ((thresholds <= 0) | (thresholds >= 1)).any())


@contextlib.contextmanager
def _floats(dtype: str) -> Iterator[None]:
    usual = keras.config.floatx()
    keras.config.set_floatx(dtype)
    try:
        yield
    finally:
        keras.config.set_floatx(usual)

"""Whether an export, in its own runtime, answers as `predict` does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from graphdsl.engine.inference import Predictor
from graphdsl.engine.libraries import tf
from graphdsl.export.interface import Output
from graphdsl.export.probes import Probes
from graphdsl.export.serving import Runner, Serving
from graphdsl.features.targets import Target

Answers = Mapping[str, np.ndarray]

# Runtimes add float32s in different orders. These are shares of the model's own output, before it is unscaled.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4


def predictions(serving: Serving, probes: Probes) -> Answers:
    """By output node."""
    preprocessor = serving.preprocessor
    with tf.device("/CPU:0"):  # a GPU may multiply with fewer bits than any runtime here
        return Predictor(serving.model, preprocessor.encode_inputs, preprocessor.decode)(probes.parsed)


def differences(run: Runner, serving: Serving, probes: Probes, expected: Answers) -> Iterator[str]:
    """Tries all the rows, then one, then a few, as a runtime has to resize its tensors for each."""
    for rows in (slice(None), slice(0, 1), slice(2, 5)):
        answers = run({name: cells[rows] for name, cells in probes.given.items()})
        answered = probes.answered[rows]
        for output in serving.interface.outputs:
            target = serving.preprocessor.targets.get(output.node)
            found, wanted = answers[output.name], expected[output.node]
            if found.dtype.kind == "f" and not np.isnan(found[~answered]).all():
                yield f"`{output.name}` has an answer for a row that `predict` leaves empty"
            tolerance = _tolerance(target, wanted)
            if difference := _difference(output, target, found[answered], wanted[rows][answered], tolerance):
                yield f"`{output.name}` {difference}"


def _tolerance(target: Target | None, expected: np.ndarray) -> np.ndarray:
    """For each place along the last axis."""
    encoder = target and target.encoder
    if target and target.kind == "picture":
        return np.array(0.5 + 255 * _RELATIVE)
    centre, spread = (encoder and encoder.scaling) or ((0.0,), (1.0,))
    values = np.nan_to_num(expected.astype(float), posinf=0, neginf=0)
    largest = np.abs((values - centre) / spread).max()
    rounding = 2 * np.spacing(np.abs(centre).astype(expected.dtype)) if expected.dtype.kind == "f" else 0
    return np.multiply(spread, _RELATIVE * largest + _ABSOLUTE) + rounding


def _difference(
    output: Output, target: Target | None, found: np.ndarray, expected: np.ndarray, tolerance: np.ndarray
) -> str | None:
    if target and output.role != "value":
        expected = expected[..., : len(target.names)]
        has_last_axis = output.role == "probabilities" or target.kind == "tags"
    else:
        has_last_axis = expected.ndim == 1 or expected.shape[-1] != 1
    shape = expected.shape if has_last_axis else expected.shape[:-1]
    if found.shape != shape:
        return f"has shape {found.shape} where `predict` gives {shape}"
    if target and output.role == "label":
        return _label_difference(target, _texts(found), expected, tolerance)
    found, expected = found.reshape(expected.shape).astype(float), expected.astype(float)
    wrong = ~np.isclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)
    return f"is {found[wrong][0]:.12g} where `predict` gives {expected[wrong][0]:.12g}" if wrong.any() else None


def _label_difference(target: Target, found: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> str | None:
    """Where two labels are about as likely as each other, either will do."""
    names = np.array(target.names, object)
    if target.kind == "tags":
        wanted = np.where(expected > 0.5, names, "")
        wrong = (found != wanted) & (np.abs(expected - 0.5) > tolerance)
    else:
        wanted = names[expected.argmax(axis=-1)]
        places = {name: place for place, name in enumerate(target.names)}
        ids = np.frompyfunc(lambda word: places.get(word, -1), 1, 1)(found).astype(int)
        chosen = np.take_along_axis(expected, ids[..., None], axis=-1)[..., 0]
        wrong = (ids < 0) | (chosen < expected.max(axis=-1) - 2 * tolerance)
    return f"is `{found[wrong][0]}` where `predict` gives `{wanted[wrong][0]}`" if wrong.any() else None


def _texts(labels: np.ndarray) -> np.ndarray:
    return np.frompyfunc(lambda label: label.decode() if isinstance(label, bytes) else str(label), 1, 1)(labels)

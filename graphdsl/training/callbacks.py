"""A stage's callbacks as Keras objects, told where to write and which way is better."""

from __future__ import annotations

import inspect
import math
from pathlib import Path
from typing import Any

from graphdsl import catalog
from graphdsl.analysis import log_names
from graphdsl.compiler.objects import factory, make, scorer
from graphdsl.core.config import Stage
from graphdsl.core.diagnostics import Place, SpecError, error
from graphdsl.core.extras import require_extra
from graphdsl.core.graph import Graph, Obj
from graphdsl.engine.libraries import keras


def make_callbacks(graph: Graph, stage: Stage, folder: Path | None) -> list[Any]:
    """Those that write files do so inside `folder`. Without one, as in a fold or a trial, they are left out."""
    made = []
    for position, callback in enumerate(stage.callbacks):
        if callback.name == "TensorBoard":
            require_extra("tensorboard", ["tensorboard"], "this callback", callback.origin)
        parameters = inspect.signature(factory("callback", callback.name)).parameters
        settings = catalog.with_defaults(callback)
        supplied: dict[str, Any] = {}
        if writes := [name for name in ("filepath", "filename", "log_dir") if name in parameters]:
            if folder is None:
                continue
            earlier = sum(other.name == callback.name for other in stage.callbacks[:position])
            stem = folder / (f"{callback.name}-{earlier + 1}" if earlier else callback.name)
            folder.mkdir(parents=True, exist_ok=True)
            supplied = {name: _place_for(callback, stem) for name in writes}
        if settings.get("mode") == "auto" and isinstance(settings.get("monitor"), str):
            supplied["mode"] = "max" if higher_is_better(graph, settings["monitor"], callback.origin) else "min"
        if callback.name == "CSVLogger":
            supplied["append"] = True  # the folder is the run's own, so earlier lines come from before a resume
        made.append(make(callback, **supplied))
    if any(callback.name in catalog.plugins() for callback in stage.callbacks):
        made.append(_GapKeeper())
    return made


class _GapKeeper(keras.callbacks.Callback):
    """Keras' history only appends, so a value that a plugin logs in some epochs would move to the first ones."""

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        for name in logs:
            values = self.model.history.history.setdefault(name, [])
            values += [math.nan] * (epoch - len(values))


def _place_for(callback: Obj, stem: Path) -> str:
    if callback.name == "ModelCheckpoint":
        suffix = ".weights.h5" if callback.args.get("save_weights_only") else ".keras"
        return str(stem.resolve()).replace("{", "{{").replace("}", "}}") + suffix  # Keras takes it as a template
    return str(stem.resolve()) + (".csv" if callback.name == "CSVLogger" else "")


def higher_is_better(graph: Graph, log_name: str, place: Place = None) -> bool:
    """Keras can tell this only for a model with one output."""
    metrics = [metric for output in graph.outputs if output.loss is not None for metric in output.metrics]
    # The losses' names come first, and the metrics' follow in order.
    by_name = dict(zip(reversed(log_names(graph)), reversed(metrics), strict=False))
    metric = by_name.get(log_name) or by_name.get(log_name.removeprefix("val_"))
    if metric is None:
        return False
    if metric in ("accuracy", "acc"):
        return True
    built = keras.metrics.get(scorer("metric", metric))
    if not isinstance(built, keras.metrics.Metric):
        built = keras.metrics.MeanMetricWrapper(built)
    if direction := getattr(built, "_direction", None):
        return direction == "up"
    if built.__module__.startswith("keras.") and not isinstance(built, keras.metrics.MeanMetricWrapper):
        return not isinstance(built, keras.metrics.FalsePositives | keras.metrics.FalseNegatives)
    if "accuracy" in log_name.lower():
        return True
    message = f"there is no telling whether a higher or a lower `{log_name}` is better"
    raise SpecError(error("unknown-direction", message, place, "add `mode: max` or `mode: min`"))

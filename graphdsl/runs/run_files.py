"""Reading a run's model, features, splits and metrics. A file that is not what it should be is named."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphdsl import catalog
from graphdsl.core.diagnostics import Span, SpecError
from graphdsl.core.graph import Graph
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.runs import folder
from graphdsl.runs.record import Record
from graphdsl.scoring.summary import Metrics

if TYPE_CHECKING:
    import keras


def open_trained(file: Path, record: Record) -> keras.Model:
    """A plugin's loss, metric or optimizer may not come back from its config, and scores and answers do without."""
    from graphdsl.compiler.model_files import open_model

    return open_model(
        file, compiled=all(catalog.lookup("layer", name) for name in record.plugins if name in catalog.plugins())
    )


def open_checked(file: Path, record: Record, graph: Graph, preprocessor: Preprocessor) -> keras.Model:
    """Open the model, and refuse one that is another run's."""
    model = open_trained(file, record)
    with folder.reading(file):
        shapes = {name: tensor.shape[1:] for name, tensor in model.input.items()}
        ranks = {name: len(fitted.shape) for name, fitted in preprocessor.inputs.items()}
        if {name: len(shape) for name, shape in shapes.items()} != ranks or any(
            size not in (None, given)
            for name, shape in shapes.items()
            for size, given in zip(shape, preprocessor.inputs[name].shape, strict=True)
        ):
            raise ValueError("its inputs are not those of the run's features")
        if set(model.output) != {output.name for output in graph.outputs}:
            raise ValueError("its outputs are not those of the run's spec")
    return model


def read_splits(file: Path) -> dict[str, dict[str, np.ndarray]]:
    """For each split, its rows' `file`, their `row` there from 1, and where rows are files, their `path`."""
    with folder.reading(file), np.load(file, allow_pickle=False) as saved:
        return {
            name: {"file": saved["files"][saved[f"{name}_files"]], "row": saved[name].astype(int)}
            | {"split": np.full(len(saved[name]), name)}
            | ({"path": saved[f"{name}_paths"]} if f"{name}_paths" in saved else {})
            for name in folder.SPLIT_NAMES
        }


def read_features(file: Path) -> Preprocessor:
    try:
        with folder.reading(file):
            return Preprocessor.from_json(json.loads(file.read_bytes()))
    except SpecError as fault:
        raise SpecError(*(replace(found, span=Span(str(file))) for found in fault.diagnostics)) from None


def read_metrics(file: Path) -> Metrics:
    with folder.reading(file):
        metrics = json.loads(file.read_bytes(), object_hook=_with_nans)
        metrics["test"] = {
            output: {name: float(value) for name, value in scores.items()} for output, scores in metrics["test"].items()
        }
        metrics["rows"] = {name: int(metrics["rows"][name]) for name in folder.SPLIT_NAMES}
        scored = (metrics["scored_on"], "guessing", "guesses") if "scored_on" in metrics else ()
        if missing := [key for key in ("epochs", "kept_epoch", "seconds", *scored) if key not in metrics]:
            raise ValueError(f"it lacks `{missing[0]}`")
        return metrics


def _with_nans(values: dict[str, object]) -> dict[str, object]:
    """JSON has no NaN, so an undefined score was written as null."""
    are_scores = "loss" in values
    return {name: math.nan if value is None and are_scores else value for name, value in values.items()}

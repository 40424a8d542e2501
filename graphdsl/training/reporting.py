"""Gather what a finished run tells its report."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.core.config import Files
from graphdsl.core.wording import duration, number
from graphdsl.datasets.split import Split
from graphdsl.features.preprocessor import parsed_bytes
from graphdsl.features.targets import Target
from graphdsl.report.answers import Answers, Classes, Masks, Numbers, Pictures, Tags
from graphdsl.report.charts import evenly
from graphdsl.report.content import Probe, Report, Row
from graphdsl.scoring.evaluator import Evaluator, Scored
from graphdsl.training import history
from graphdsl.training.run_plan import Plan

_PROBE_BYTES = 32 * 2**20
_PROBE_ROWS = 2000


def report_of(
    plan: Plan, stages: list[history.StageLogs], metrics: dict[str, Any], evaluator: Evaluator, scored: Scored
) -> Report:
    part, targets = getattr(plan.prepared, metrics["scored_on"]), plan.prepared.preprocessor.targets
    answered = part.take(slice(min(map(len, scored.answers.values()), default=0)))
    notices = [diagnostic.message for diagnostic in plan.diagnostics]
    if 0 < len(answered) < len(part):
        notices.append(f"The scores cover every row; the charts show the first {len(answered):,}.")
    return Report(
        name=plan.definition.name,
        description=plan.definition.description,
        metrics=metrics,
        facts={
            "parameters": number(evaluator.model.count_params()),
            "epochs": number(metrics["epochs"]),
            "time": duration(metrics["seconds"]),
            "seed": str(plan.record.seed),
        },
        versions=plan.record.versions,
        notices=notices,
        history=history.joined(stages),
        stage_starts=list(itertools.accumulate(map(history.epochs_in, stages[:-1]))),
        answers={
            name: _answers(targets[name], answered, decoded)
            for name, decoded in scored.answers.items()
            if targets[name].kind != "sequence"
        },
        row=lambda index: _row(plan, answered, index),
        probe=_probe(answered, evaluator, metrics["epochs"] * plan.rows["train"]),
        repairs=plan.prepared.counts,
    )


def _answers(target: Target, part: Split, decoded: np.ndarray) -> Answers:
    truth, predicted = part.truth(target.node), _as_shown(target, decoded)
    if target.kind == "classes":
        unnamed = map(str, range(len(target.names), predicted.shape[-1]))
        return Classes([*target.names, *unnamed], truth.reshape(-1), predicted)
    if target.kind == "tags":
        return Tags(target.names, truth, predicted)
    if target.kind == "picture":
        return Pictures(truth.reshape(predicted.shape), predicted)
    if target.kind == "mask":
        return Masks(truth.reshape(predicted.shape), predicted)
    names = target.names
    if len(names) != predicted.shape[-1]:
        names = tuple(f"{target.node}.{index}" for index in range(predicted.shape[-1]))
    return Numbers(names, truth.reshape(predicted.shape), predicted)


def _as_shown(target: Target, decoded: np.ndarray) -> np.ndarray:
    if target.kind == "mask":
        return decoded.argmax(axis=-1)
    return decoded[:, None] if decoded.ndim == 1 else decoded


def _row(plan: Plan, part: Split, index: int) -> Row:
    row, parsed = int(part.rows[index]), part.take(np.array([index])).arrays()
    span, cells = plan.dataset.place(row), plan.dataset.cells_of(row)
    if isinstance(plan.definition.data.source, Files) and "path" in cells:
        place = cells["path"]
    else:
        file = Path(span.file).name
        place = f"{file}:{span.line}" if span.line else f"{file}, row {plan.dataset.rows.positions[row]}"
    pictures = {
        node: picture
        for node, feed in part.preprocessor.inputs.items()
        for key, encoder in feed.by_key.items()
        if (picture := encoder.picture(parsed[key][0])) is not None
    }
    return Row(place, cells, pictures)


def _probe(part: Split, evaluator: Evaluator, rows_trained: int) -> Probe | None:
    preprocessor, places = part.preprocessor, part.preprocessor.places()
    if len(places) < 2:
        return None
    positions = evenly(len(part), max(2, min(_PROBE_ROWS, _PROBE_BYTES // parsed_bytes(preprocessor.encoders))))
    arrays = part.take(positions).arrays()

    def predict(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        answers = evaluator.answers(batch)
        return {name: _as_shown(target, answers[name]) for name, target in preprocessor.targets.items()}

    return Probe({key: arrays[key] for key in preprocessor.input_encoders}, positions, places, predict, rows_trained)

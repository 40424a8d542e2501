"""Gather what a finished run tells its report."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.config import Files
from graphdsl.data.bindings import Target
from graphdsl.data.fitted import parsed_bytes
from graphdsl.data.parts import Part
from graphdsl.runs import history
from graphdsl.runs import report as page
from graphdsl.runs.plan import Plan
from graphdsl.runs.progress import duration
from graphdsl.runs.scores import Examiner, Scored

_PROBE_BYTES = 32 * 2**20
_PROBE_ROWS = 2000


@dataclass(frozen=True)
class Examination:
    name: str  # of the part that was scored
    part: Part
    examiner: Examiner
    scored: Scored


def report_of(plan: Plan, trained: dict[str, Any], examination: Examination, metrics: dict[str, Any]) -> page.Report:
    definition, scored, targets = plan.definition, examination.scored, plan.prepared.features.targets
    answered = examination.part.take(slice(min(map(len, scored.answers.values()), default=0)))
    outputs = [
        page.OutputResult(
            name,
            [page.Score(key, value, scored.guessed.get(name, {}).get(key)) for key, value in scores.items()],
            _answers(targets[name], answered, scored.answers[name]) if name in targets else None,
        )
        for name, scores in scored.scores.items()
    ]
    parameters = plan.checked.analysis.total_parameters
    notices = [diagnostic.message for diagnostic in plan.diagnostics]
    if 0 < len(answered) < len(examination.part):
        notices.append(f"The scores cover every row; the charts show the first {len(answered):,}.")
    return page.Report(
        name=definition.name,
        description=definition.description,
        rows=plan.rows,
        facts={
            "parameters": f"{parameters:,}" if isinstance(parameters, int) else parameters,
            "epochs": f"{metrics['epochs']:,}",
            "time": duration(metrics["seconds"]),
            "seed": plan.record.seed,
        },
        versions=plan.record.versions,
        notices=notices,
        history=history.joined(trained["stages"]),
        stage_starts=list(itertools.accumulate(map(history.epochs_in, trained["stages"][:-1]))),
        kept_epoch=trained["kept_epoch"],
        scored_on=examination.name,
        outputs=outputs,
        row=lambda index: _row(plan, answered, index),
        probe=_probe(answered, examination.examiner, metrics["epochs"] * plan.rows["train"]) if len(answered) else None,
        repairs=[page.Repair(count.column, count.action, count.rows) for count in plan.prepared.counts],
    )


def _answers(target: Target, part: Part, decoded: np.ndarray) -> page.Answers | None:
    if target.kind == "sequence":
        return None
    truth, predicted = part.truth(target.node), _as_shown(target, decoded)
    if target.kind == "classes":
        unnamed = map(str, range(len(target.names), predicted.shape[-1]))
        return page.Classes([*target.names, *unnamed], truth.reshape(-1), predicted)
    if target.kind == "tags":
        return page.Tags(target.names, truth, predicted)
    if target.kind == "picture":
        return page.Pictures(truth.reshape(predicted.shape), predicted)
    if target.kind == "mask":
        return page.Masks(truth.reshape(predicted.shape), predicted)
    names = target.names
    if len(names) != predicted.shape[-1]:
        names = tuple(f"{target.node}.{index}" for index in range(predicted.shape[-1]))
    return page.Numbers(names, truth.reshape(predicted.shape), predicted)


def _as_shown(target: Target, decoded: np.ndarray) -> np.ndarray:
    if target.kind == "mask":
        return decoded.argmax(axis=-1)
    return decoded[:, None] if decoded.ndim == 1 else decoded


def _row(plan: Plan, part: Part, index: int) -> page.Row:
    row, parsed = int(part.rows[index]), part.take(np.array([index])).arrays()
    span, cells = plan.dataset.place(row), plan.dataset.cells_of(row)
    if isinstance(plan.definition.data.source, Files) and "path" in cells:
        place = cells["path"]
    else:
        file = Path(span.file).name
        place = f"{file}:{span.line}" if span.line else f"{file}, row {plan.dataset.rows.positions[row]}"
    pictures = {
        node: parsed[key][0]
        for node, feed in part.features.inputs.items()
        for key, encoder in feed.by_key.items()
        if encoder.kind == "image"
    }
    return page.Row(place, cells, pictures)


def _probe(part: Part, examiner: Examiner, rows_trained: int) -> page.Probe | None:
    features = part.features
    columns = [
        page.Column(name, key, None if index is None else slice(index, index + 1))
        for name, places in features.places().items()
        for key, index in places
    ]
    if len({column.name for column in columns}) < 2:
        return None
    most = max(2, min(_PROBE_ROWS, _PROBE_BYTES // parsed_bytes(features.encoders)))
    positions = np.unique(np.linspace(0, len(part) - 1, min(most, len(part))).astype(int))
    arrays = part.take(positions).arrays()

    def predict(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        answers = examiner.answers(batch)
        return {name: _as_shown(target, answers[name]) for name, target in features.targets.items()}

    return page.Probe({key: arrays[key] for key in features.input_encoders}, columns, predict, rows_trained, positions)

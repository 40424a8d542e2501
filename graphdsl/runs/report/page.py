"""Gathers a report's findings and fills the page with them."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from graphdsl.runs.report import charts, findings, wording
from graphdsl.runs.report.answers import Answers, Classes, Numbers, Tags
from graphdsl.runs.report.content import Report, Search, Trial
from graphdsl.runs.report.importance import Importance, permutation_importance
from graphdsl.runs.report.worst import Miss, worst_rows


@dataclass(frozen=True)
class _Output:
    name: str
    answers: Answers
    confusion: findings.Confusion | None
    tags: list[findings.TagResult]
    fits: list[findings.Fit]
    worst: list[Miss]
    importance: Importance | None


@dataclass(frozen=True)
class _FoldScore:
    output: str
    name: str
    values: list[float]
    mean: float
    spread: float


def write_report(report: Report, path: Path) -> None:
    page = _template().render(
        report=report,
        curves=charts.learning_curves(report.history),
        outputs=_outputs(report),
        folds=_fold_scores(report.folds),
        trials=_ranked(report.search) if report.search else [],
    )
    path.write_text(page, encoding="utf-8", errors="replace")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # folding constants takes longer than the one rendering that it would speed up
    )
    environment.filters.update(number=wording.number, percent=wording.percent, cell=wording.cell)
    environment.tests["finite"] = lambda value: value is not None and math.isfinite(value)
    return environment.get_template("report.html")


def _outputs(report: Report) -> list[_Output]:
    answered = {each.name: each.answers for each in report.outputs if each.answers and len(each.answers.truth)}
    importance = permutation_importance(report.probe, answered) if report.probe else {}
    return [
        _Output(
            name,
            answers,
            findings.confusion(answers) if isinstance(answers, Classes) else None,
            findings.tag_results(answers) if isinstance(answers, Tags) else [],
            findings.fits(answers) if isinstance(answers, Numbers) else [],
            worst_rows(answers, report.row),
            importance.get(name),
        )
        for name, answers in answered.items()
    ]


def _fold_scores(folds: Sequence[Mapping[str, Mapping[str, float]]]) -> list[_FoldScore]:
    found = []
    for output, scores in folds[0].items() if folds else ():
        for name in scores:
            values = [fold[output][name] for fold in folds]
            found.append(_FoldScore(output, name, values, float(np.mean(values)), float(np.std(values, ddof=1))))
    return found


def _ranked(search: Search) -> list[Trial]:
    """The winner, the other finished trials from best to worst, and then those cut short."""

    def rank(trial: Trial) -> tuple[bool, bool, float]:
        unscored = trial.value is None or math.isnan(trial.value)
        value = math.inf if trial.value is None or unscored else -trial.value if search.maximise else trial.value
        return trial.number != search.best, trial.state != "complete", value

    return sorted(search.trials, key=rank)

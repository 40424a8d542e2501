"""Gathers a report's findings and fills the page with them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2

from graphdsl.core import wording
from graphdsl.report import charts, findings
from graphdsl.report.content import Report
from graphdsl.report.forecasts import Forecasts, forecast_charts
from graphdsl.report.importance import Importance, permutation_importance
from graphdsl.report.worst import Miss, worst_rows
from graphdsl.scoring.summary import Answers, score_text


@dataclass(frozen=True)
class _Output:
    name: str
    answers: Answers
    worst: list[Miss]
    importance: Importance | None
    confusion: findings.Confusion | None
    tags: Sequence[findings.TagResult]
    curves: Sequence[charts.UnitChart]
    numbers: Sequence[findings.NumberResult]
    forecasts: Forecasts | None


def page_of(report: Report) -> str:
    return _template().render(report=report, curves=charts.learning_curves(report.history), outputs=_outputs(report))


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
    environment.filters.update(number=wording.number, percent=wording.percent, cell=wording.cell, score=score_text)
    environment.tests["finite"] = lambda value: value is not None and math.isfinite(value)
    return environment.get_template("report.html")


def _outputs(report: Report) -> Iterator[_Output]:
    importance = permutation_importance(report.probe) if report.probe else {}
    for name, answers in report.answers.items():
        kind = answers.target.kind
        labels = answers.by_step() if kind == "sequence" else answers
        yield _Output(
            name,
            answers,
            worst_rows(answers.take(slice(report.rows_answered)), report.row),
            importance.get(name),
            findings.confusion(labels) if kind in ("classes", "sequence") else None,
            findings.tag_results(answers) if kind == "tags" else (),
            findings.class_curves(labels) if kind in ("classes", "tags", "sequence") else (),
            findings.number_results(answers) if kind == "numbers" else (),
            forecast_charts(answers, report.series[name]) if name in report.series else None,
        )

"""Gathers a report's findings and fills the page with them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import jinja2

from graphdsl.core import wording
from graphdsl.report import charts, findings
from graphdsl.report.answers import Answers, Classes, Numbers, Tags
from graphdsl.report.content import Report
from graphdsl.report.importance import Importance, permutation_importance
from graphdsl.report.worst import Miss, worst_rows


@dataclass(frozen=True)
class _Output:
    name: str
    answers: Answers
    confusion: findings.Confusion | None
    tags: list[findings.TagResult]
    fits: list[findings.Fit]
    worst: list[Miss]
    importance: Importance | None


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
    environment.filters.update(number=wording.number, percent=wording.percent, cell=wording.cell)
    environment.tests["finite"] = lambda value: value is not None and math.isfinite(value)
    return environment.get_template("report.html")


def _outputs(report: Report) -> list[_Output]:
    importance = permutation_importance(report.probe, report.answers) if report.probe else {}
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
        for name, answers in report.answers.items()
    ]

"""A run's `report.html`: one page that needs no network and runs no script."""

from graphdsl.runs.report.answers import Answers, Classes, Masks, Numbers, Pictures, Tags
from graphdsl.runs.report.content import Column, OutputResult, Probe, Repair, Report, Row, Score, Search, Trial
from graphdsl.runs.report.page import write_report

__all__ = [
    "Answers",
    "Classes",
    "Column",
    "Masks",
    "Numbers",
    "OutputResult",
    "Pictures",
    "Probe",
    "Repair",
    "Report",
    "Row",
    "Score",
    "Search",
    "Tags",
    "Trial",
    "write_report",
]

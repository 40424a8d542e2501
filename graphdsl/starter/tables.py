"""A plan for a table: the task, and a feature or a reason for leaving it out for every other column."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.core.diagnostics import DataError, Diagnostic, Span, error, warning
from graphdsl.starter import leaks
from graphdsl.starter.folders import image_shape
from graphdsl.starter.plan import Branch, Plan, Task
from graphdsl.starter.sampling import sample_table
from graphdsl.starter.survey import FEW_LABELS, Survey, holds_plain_cells
from graphdsl.tables.cells import as_text, percent_formula
from graphdsl.tables.notation import MISSING_NUMBERS, is_number
from graphdsl.tables.rows import Rows

_CLASS_WORDS = {"class", "label", "category", "type", "species", "digit"}
_RARE = 5  # among many labels, one with fewer rows than this is not learned
_WIDEST_ONE_HOT = 200
_SHORTEST_RANGE = 5


def plan_table(path: Path, location: str, target_name: str | None, task: Task | None) -> Plan:
    sample = sample_table(path, target_name)
    percentages = _percentages(sample.rows)
    rows = replace(sample.rows, columns={**sample.rows.columns, **percentages})
    target = Survey(rows, sample.target)
    plan = Plan(sample.total, target.name, task or _task(target), {"table": location}, warnings=list(rows.warnings))
    if not sample.has_header:
        plan.data["table"] = {"path": location, "header": False}
        plan.remarks["table"] = "the columns are c1, c2 and so on"
    _require_learnable(target, plan)
    repeated = [name for name, count in Counter(rows.names).items() if name and count > 1]
    columns = [Survey(rows, name) for name in rows.columns if name != target.name]
    used: dict[str, list[Survey]] = {}
    for column in columns:
        reason = "as several have one name" if column.name in repeated else _reason_against(column, target, plan)
        if reason:
            plan.left_out.setdefault(reason, []).append(column.name)
        elif not holds_plain_cells(rows, column.name):
            plan.features.append({"array": column.name})
        else:
            used.setdefault("category" if column.kind == "id" else column.kind, []).append(column)
    _add_features(plan, used, rows)
    for column in (*used.get("number", ()), *([target] if plan.task == "number" else ())):
        if column.name in percentages:
            _derive(plan, column.name, percent_formula(column.name), "12% is read as 0.12")
    _blank_stray_words(plan, used.get("number", []), target)
    if not plan.features and not plan.branches:
        message = f"no column is left from which to predict `{target.name}`"
        fault = error("no-features", message, Span(str(path)))
        raise DataError(replace(fault, notes=tuple(plan.summary.splitlines()[1:])))
    return plan


def _percentages(rows: Rows) -> dict[str, pa.ChunkedArray]:
    """The columns of cells such as `12%`, without the sign."""
    found = {}
    for name in rows.columns:
        if holds_plain_cells(rows, name) and "`" not in name:
            cells = as_text(rows, name)
            if pc.any(pc.match_substring(cells, "%")).as_py():
                bare = pc.replace_substring_regex(cells, r"%\s*$", "")
                if is_number(pc.unique(bare).to_pylist()).all():
                    found[name] = bare
    return found


def _task(target: Survey) -> Task:
    if not isinstance(target.numbers, np.ndarray):
        return "number" if target.fault and target.fault.code != "ambiguous-date" else "category"
    values, counts = np.unique(target.numbers[~np.isnan(target.numbers)], return_counts=True)
    if len(values) <= 2 or (target.kind == "category" and len(values) <= FEW_LABELS):
        return "category"
    if (values != np.round(values)).any() or 2 * len(values) > counts.sum():
        return "number"
    named = _CLASS_WORDS & set(target.name_words) and len(values) <= 1000
    even = values[0] in (0, 1) and np.ptp(values) < min(len(values), 30) and 2 * counts.min() > counts.max()
    return "category" if len(values) <= 10 or named or even else "number"


def _require_learnable(target: Survey, plan: Plan) -> None:
    place = Span(target.rows.files[0].name)
    if plan.task == "number" and isinstance(target.numbers, Diagnostic):
        raise DataError(target.numbers)
    if len(target.counts) < 2:
        raise DataError(error("one-class", f"`{target.name}` never varies, so there is nothing to predict", place))
    if plan.task == "category" and len(target.counts) > max(2, target.counts.sum() / 2):
        message = f"`{target.name}` has {len(target.counts):,} different labels in {target.counts.sum():,} rows"
        raise DataError(error("bad-target", message, place, "a target is a number, or a class that many rows share"))


def _reason_against(column: Survey, target: Survey, plan: Plan) -> str | None:
    """Why a column is left out, if it is. One whose rows belong together also decides the split."""
    if not holds_plain_cells(column.rows, column.name):
        cells = column.rows.column(column.name)
        flat = isinstance(cells, np.ndarray) and cells.ndim == 2 and cells.dtype.kind in "biuf"
        return None if flat else "as their cells are not plain values"
    if column.kind == "constant":
        return "as they never vary"
    if column.kind == "unreadable" and column.fault:
        plan.warnings.append(replace(column.fault, severity="warning"))
        return "until they can be read as numbers or dates"
    if leaks.restates(column, target, plan.task):
        message = f"`{column.name}` is left out, since it restates `{target.name}`"
        hint = "add it to the inputs if it will be known when you predict"
        plan.warnings.append(warning("leaking-column", message, Span(column.rows.files[0].name), hint))
        return "as they restate the target"
    settles = leaks.settles(column, target)
    if column.kind == "id":
        return _reason_against_id(column, settles, plan)
    if settles and column.kind in ("category", "number"):
        message = f"`{column.name}` alone settles `{target.name}` in every row"
        hint = "remove it from the inputs if it will not be known when you predict"
        plan.warnings.append(warning("leaking-column", message, Span(column.rows.files[0].name), hint))
    if column.kind == "category" and len(column.counts) > FEW_LABELS and column.counts.max() < 2 * _RARE:
        return "as no value is common enough to learn"
    return None


def _reason_against_id(column: Survey, settles: bool, plan: Plan) -> str | None:
    """The id of a shop or a product is a category. That of a patient with a few rows must not cross the split."""
    rows_each = column.counts.mean()
    if rows_each >= 20 and not (settles and len(column.counts) >= 10):
        return None
    if rows_each >= 1.5 and len(column.counts) >= 10 and (column.labels.codes >= 0).all() and "split" not in plan.data:
        plan.data["split"] = {"group": column.name}
        plan.remarks["split"] = "rows with one id stay on one side, so that the score is for new ones"
    return "as they identify rows"


def _add_features(plan: Plan, used: dict[str, list[Survey]], rows: Rows) -> None:
    if "number" in used:
        plan.features.append({"number": {"columns": _in_ranges(used["number"], rows), "scale": "standard"}})
    categories = used.get("category", [])
    few = [column for column in categories if len(column.counts) <= FEW_LABELS]
    vast = [column for column in categories if (column.counts >= _RARE).sum() > _WIDEST_ONE_HOT]
    many = [column for column in categories if len(column.counts) > FEW_LABELS and column not in vast]
    if few:
        plan.features.append({"category": _in_ranges(few, rows)})
    if many:
        plan.features.append({"category": {"columns": _in_ranges(many, rows), "min_count": _RARE}})
    if vast:
        read = {"category": {"columns": _in_ranges(vast, rows), "as": "index", "min_count": _RARE}}
        plan.branches.append(Branch("codes", "codes", read))
    for column in used.get("date", ()):
        plan.features.append({"date": {"column": column.name, "parts": _date_parts(column)}})
    for column in used.get("tags", ()):
        plan.features.append({"tags": {"column": column.name, "separator": column.tag_separator}})
    plan.branches += [Branch("text", column.name, {"text": column.name}) for column in used.get("text", ())]
    for column in used.get("image", ()):
        shape = image_shape([rows.files[0].base / name for name in column.labels.spellings])
        plan.branches.append(Branch("image", column.name, {"image": column.name}, shape))


def _in_ranges(columns: list[Survey], rows: Rows) -> list[str]:
    """The names, with a long run of neighbours as `first..last`."""
    places = {name: index for index, name in enumerate(rows.names)}
    runs: list[list[str]] = []
    for column in columns:
        if runs and places[column.name] == places[runs[-1][-1]] + 1:
            runs[-1].append(column.name)
        else:
            runs.append([column.name])
    return [name for run in runs for name in ([f"{run[0]}..{run[-1]}"] if len(run) >= _SHORTEST_RANGE else run)]


def _date_parts(column: Survey) -> list[str]:
    assert isinstance(column.dates, np.ndarray)
    moments = column.dates[~np.isnat(column.dates)]
    varies = {
        "elapsed": True,
        "yearday": np.ptp(moments) > np.timedelta64(60, "D"),
        "weekday": (moments != moments.astype("datetime64[M]")).any(),
        "hour": (moments != moments.astype("datetime64[D]")).any(),
    }
    return [part for part, useful in varies.items() if useful]


def _blank_stray_words(plan: Plan, columns: list[Survey], target: Survey) -> None:
    blanks = {column.name: column.stray_words for column in columns}
    if plan.task == "number":
        blanks[target.name] = target.stray_words
    elif isinstance(target.numbers, np.ndarray):  # among classes such as 0 and 1, `NA` is not one more
        blanks[target.name] = [name for name in target.labels.names if name.lower() in MISSING_NUMBERS]
    for name, words in blanks.items():
        if words and "`" not in name:
            formula = f"null if `{name}` in {json.dumps(words, ensure_ascii=False)} else `{name}`"
            _derive(plan, name, formula, "cells that are not numbers count as missing")


def _derive(plan: Plan, name: str, formula: str, remark: str) -> None:
    plan.data.setdefault("derive", {})[name] = formula
    if remark not in (earlier := plan.remarks.get("derive", "")):
        plan.remarks["derive"] = f"{earlier}; {remark}" if earlier else remark

"""The file beside an export: every input and output, with all that a program needs to make or read it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graphdsl.core.config import Formula
from graphdsl.export.interface import Input, Output, no_label
from graphdsl.export.serving import Serving
from graphdsl.features.base import Encoder
from graphdsl.features.targets import Labelling, Target
from graphdsl.tables.names import folded

VERSION = 1

_NUMBER = "the cell's number; NaN where it is missing"
_TEXT = (
    'one of `labels` or `other_spellings`, exactly; any other text counts as missing, like "". Map a label that is'
    " written in yet another case, spacing or Unicode form to its entry in `labels`, and trim the spaces around it"
)


def description(
    serving: Serving, derive: Mapping[str, Formula], answers: Mapping[str, np.ndarray]
) -> dict[str, object]:
    """`answers` are some of the export's own, which show its outputs' types and shapes."""
    preprocessor, interface = serving.preprocessor, serving.interface
    return {
        "version": VERSION,
        "inputs": {
            each.name: {"dtype": each.dtype, "shape": each.batch_shape}
            | (_parsed(preprocessor.input_encoders[each.key]) if each.key else _column(each))
            for each in interface.inputs
        },
        "outputs": {
            each.name: _tensor(serving, each, answers[each.name]) | _output(each, preprocessor.targets.get(each.node))
            for each in interface.outputs
        },
        "derive": {name: derive[name].text for name in left_to_the_caller(serving, derive)},
        "counts": dict(preprocessor.layout.counts),
    }


def left_to_the_caller(serving: Serving, derive: Mapping[str, Formula]) -> list[str]:
    """The derived columns that the export takes ready-made, alone or within a parsed tensor."""
    interface, encoders = serving.interface, serving.preprocessor.input_encoders
    taken = {folded(column) for each in interface.inputs if each.key for column in encoders[each.key].columns}
    taken |= set(map(folded, interface.columns)) - set(interface.derived.formulas)
    return [name for name in derive if folded(name) in taken]


def _column(given: Input) -> dict[str, object]:
    holds = {"string": _TEXT, "int32": "the cell's whole number"}.get(given.dtype, _NUMBER)
    found: dict[str, object] = {"column": given.column, "holds": holds}
    if given.labels:
        found["labels"] = given.labels
    return found | ({"other_spellings": given.other_spellings} if given.dtype == "string" else {})


def _parsed(encoder: Encoder) -> dict[str, object]:
    return {"feature": encoder.kind, "columns": encoder.columns} | encoder.describe()


def _tensor(serving: Serving, output: Output, answer: np.ndarray) -> dict[str, object]:
    has_free_inputs = any(each.free for each in serving.interface.inputs)
    computed = serving.model.output[output.node].shape if has_free_inputs else [None]
    free = [axis for axis, size in enumerate(computed) if size is None]
    return {
        "dtype": "string" if answer.dtype.kind in "OSU" else answer.dtype.name,
        "shape": [None if axis in free else size for axis, size in enumerate(answer.shape)],
    }


def _output(output: Output, target: Target | None) -> dict[str, object]:
    if target is None:
        return {"holds": "the output as the model computes it"}
    if isinstance(target, Labelling):
        return _of_labels(output, target)
    if target.kind == "picture":
        return {"holds": "pixels within 0..255"}
    quantile = {} if output.quantile is None else {"quantile": target.quantiles[output.quantile]}
    return {"holds": "`columns` in their own units, on the last axis if several", "columns": target.names, **quantile}


def _of_labels(output: Output, target: Labelling) -> dict[str, object]:
    if output.role == "probabilities":
        labels = target.answer_labels.tolist() if target.is_classes else target.names
        return {"holds": "the probability of each of `labels`, on the last axis", "labels": labels}
    thresholds = {"thresholds": target.thresholds_by_label} if target.thresholds else {}
    if not target.is_classes:
        return {"holds": 'each tag in its own place, or "" where it is unlikely', **thresholds}
    label = "the positive label above its threshold and else the other" if thresholds else "the likeliest label"
    return {"holds": f"{label}, or `none` for a row that gets no answer", "none": no_label(target), **thresholds}

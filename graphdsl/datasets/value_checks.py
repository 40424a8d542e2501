"""Checks of rows against the fitted features, before they reach the model: new labels, and values out of range."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphdsl.core.diagnostics import DataError, Diagnostic, Span, error, listing, warning
from graphdsl.datasets.column_store import ColumnStore
from graphdsl.datasets.counts import Tally
from graphdsl.datasets.selection import Selection
from graphdsl.features.base import Encoder, RawValues, word_counts
from graphdsl.features.inputs import key_of
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Target
from graphdsl.tables.cells import label_of
from graphdsl.tables.rows import Rows


@dataclass(frozen=True)
class Bounds:
    """What a layer or a loss can take. Past them a compiled step would go on, with a wrong result."""

    highest: int
    whole: bool
    reason: str
    hint: str
    ignored: int | None = None

    def check(self, encoder: Encoder, raw: RawValues, rows: Rows, indices: np.ndarray) -> None:
        values = raw.values.reshape(len(raw.values), math.prod(raw.values.shape[1:]))
        wrong = (values < 0) | (values > self.highest)
        if self.whole and values.dtype.kind == "f":
            wrong |= values % 1 > 0
        if self.ignored is not None:
            wrong &= values != self.ignored
        if wrong.any():
            row, place = np.argwhere(wrong)[0]
            column = encoder.columns[place if encoder.per_column else 0] if encoder.columns else None
            message = f"{values[row, place]:.10g} is out of range: {self.reason} 0 to {self.highest}"
            raise DataError(rows.fault("out-of-range", message, int(indices[raw.row_of(row)]), column, self.hint))


def bounds_of(preprocessor: Preprocessor) -> dict[str, Bounds]:
    """For the features whose cells reach the model as they are."""
    bounds = {}
    for node, feed in preprocessor.inputs.items():
        if feed.ids_below:
            hint = "raise `input_dim`, or read the column as `category` with `as: index`"
            limit = Bounds(feed.ids_below - 1, True, f"the Embedding after `{node}` takes whole ids from", hint)
            bounds.update(dict.fromkeys(feed.by_key, limit))
    for node, target in preprocessor.targets.items():
        if target.is_classes:
            hint = "read the column as `category`, or give the output more units"
            if target.kind == "mask":
                hint = "a mask's pixels are class ids; give the output a channel for each, or set `ignore_class`"
            reason = f"the classes of `{node}` go from"
            limit = Bounds(len(target.names) - 1, True, reason, hint, target.ignore_class)
            bounds.update(dict.fromkeys(target.by_key, limit))
        elif target.labels in ("binary", "one_hot"):
            limit = Bounds(1, False, f"the loss of `{node}` takes targets from", "read labels as `category`")
            bounds.update(dict.fromkeys(target.by_key, limit))
    as_read = {key for key, encoder in preprocessor.encoders.items() if encoder.passes_values and not encoder.offsets}
    return {key: limit for key, limit in bounds.items() if key in as_read}


def check_values(preprocessor: Preprocessor, selection: Selection, tally: Tally) -> None:
    """Count the inputs' unseen labels in the selected rows, and raise for a value out of range."""
    bounds, store, selected = bounds_of(preprocessor), selection.store, selection.all_rows
    for key, encoder in preprocessor.encoders.items():
        if (encoder.has_vocabulary and encoder.answer != "classes") or encoder.answer == "mask" or key in bounds:
            start, indices = 0, selection.having(key, selected)
            for raw in store.pieces(key, indices):
                tally.add("unseen", key, encoder.unseen(raw))
                encoder.check(raw, store.rows, indices[start:])
                if key in bounds:
                    bounds[key].check(encoder, raw, store.rows, indices[start:])
                start += len(raw)
    for node, feed in preprocessor.inputs.items():
        for key in list(feed.by_key)[1:] if feed.is_masked else ():
            message = f"the features of `{node}` have {{:,}} and {{:,}} steps"
            _check_lengths(store, selected, key, key_of(node, 0), message, "give each its own input")
    for target in preprocessor.targets.values():
        for key in target.by_key if target.steps_of else ():
            _check_steps(preprocessor, target, key, selection, tally)


def _check_steps(preprocessor: Preprocessor, target: Target, key: str, selection: Selection, tally: Tally) -> None:
    """Raise for a row whose target does not line up with its input, and count those with a new label."""
    store, encoder = selection.store, target.by_key[key]
    indices = selection.having(key, selection.all_rows)
    for node in target.steps_of:
        unit, hint = "step", "mend the row, or leave it out with `where`"
        if preprocessor.inputs[node].encoders[0].reserved_ids:
            unit, hint = "token", f"{hint}; if its labels are right, `split` the text as they do"
        message = f"`{target.node}` needs one value for each {unit} of `{node}`, but has {{:,}} for {{:,}}"
        _check_lengths(store, indices, key, key_of(node, 0), message, hint)
    for split in selection.rows.keys() - {"training"} if encoder.reserved_ids else ():
        for raw in store.pieces(key, selection.having(key, selection.rows[split])):
            tally.add("unknown class", key, encoder.unseen(raw))


def _check_lengths(store: ColumnStore, indices: np.ndarray, key: str, other: str, message: str, hint: str) -> None:
    given, steps = store.lengths(key, indices), store.lengths(other, indices)
    is_lone_mark = (given == 1) & (steps == 0) & bool(store.encoders[other].reserved_ids)  # the text `?` is missing
    if len(wrong := np.flatnonzero((given != steps) & ~is_lone_mark)):
        at, column = wrong[0], next(iter(store.encoders[key].columns), None)
        fault = store.rows.fault("uneven-steps", message.format(given[at], steps[at]), indices[at], column, hint)
        raise DataError(replace(fault, notes=(f"{len(wrong):,} rows do not line up",) * (len(wrong) > 1)))


def unknown_classes(encoders: Mapping[str, Encoder], selection: Selection, tally: Tally) -> list[Diagnostic]:
    """Warn of classes that the model cannot give. Training rows lose such a target; other rows count as mistakes."""
    store, warnings = selection.store, []
    for split, (key, encoder) in itertools.product(selection.rows, encoders.items()):
        if encoder.answer != "classes" or not encoder.labels:
            continue
        indices = selection.having(key, selection.rows[split])
        raw, column = store.take(key, indices), encoder.columns[0]
        if not (unseen := encoder.unseen(raw)):
            continue
        span = store.rows.span(int(indices[np.argmax(unseen[column])]), column)
        new = word_counts([RawValues(raw.values[unseen[column]], raw.words)])
        found = _unknown_labels(encoder, new, len(indices), split, span)
        if not (unknown := encoder.truth(raw) < 0).any():
            continue  # `not POSITIVE` takes them in
        warnings.append(found)
        if split == "training":
            selection.withhold(split, key, np.isin(np.arange(len(store.rows)), indices[unknown]), "rare class")
        else:
            tally.add("unknown class", key, {column: unknown})
    return warnings


def _unknown_labels(encoder: Encoder, counts: Counter[str], total: int, split: str, span: Span) -> Diagnostic:
    """Return a warning, or raise where the labels look misspelt or are most of the rows."""
    new, known = [word for word, _ in counts.most_common()], encoder.labels[0]
    by_letters = {_letters(word): word for word in known}
    twins = {word: by_letters[_letters(word)] for word in new if _letters(word) in by_letters}
    message = (
        f"{counts.total():,} of {total:,} {split} rows have a label in `{encoder.columns[0]}` that training did not "
        f"learn: {listing(new, 8)}; the training labels are {listing(known, 8)}"
    )
    if split != "training" and (twins or 2 * counts.total() > total):
        pairs = [f"`{word}` differs from `{twin}` {_difference(word, twin)}" for word, twin in list(twins.items())[:4]]
        hint = "; ".join([*pairs, "write them alike"]) if twins else "check that the same column holds the labels"
        raise DataError(error("unknown-label", message, span, hint))
    fate = "it does not learn from these rows" if split == "training" else "each of these rows counts as a mistake"
    return warning("unknown-label", message, span, f"the model cannot give such a class, so {fate}")


def _letters(label: str) -> str:
    """A label without case and without the stops or quotes around it; `<=50K` and `>50K` stay apart."""
    return re.sub(r"\s+", " ", label_of(label).casefold().strip(" .,;:'\""))


def _difference(word: str, twin: str) -> str:
    if twin in word:
        return f"by `{word.replace(twin, '', 1)}`"
    return f"by `{twin.replace(word, '', 1)}`" if word in twin else "in case or punctuation"

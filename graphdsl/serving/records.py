"""The front door for a finished run: new rows under features that are fitted already."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError, Diagnostic, Span, error, listing, warning
from graphdsl.core.slots import Slot
from graphdsl.datasets.column_store import ColumnStore, complete_rows, piece_rows, weight_needs
from graphdsl.datasets.counts import Count, Tally
from graphdsl.datasets.selection import Selection
from graphdsl.datasets.split import Split, splits_of
from graphdsl.datasets.value_checks import bounds_of, survey, unknown_classes
from graphdsl.datasets.windows import Windows, has_windows
from graphdsl.features.base import Encoder, RawValues
from graphdsl.features.cell_files import Reading
from graphdsl.features.preprocessor import Preprocessor, parsed_bytes
from graphdsl.tables import formulas
from graphdsl.tables.locating import Listed, for_evaluating, for_predicting, locate
from graphdsl.tables.names import Need
from graphdsl.tables.reading import read_chunks
from graphdsl.tables.rows import Rows, concatenate


@dataclass(frozen=True, eq=False)
class Parsed:
    rows: Rows
    answerable: np.ndarray  # false where a row has too little history, or lacks a number under `missing: drop`
    arrays: dict[str, np.ndarray]  # of the answerable rows
    counts: tuple[Count, ...]


@dataclass(frozen=True, eq=False)
class Scorable:
    part: Split
    rows: Rows  # what `part.rows` are indices of
    counts: tuple[Count, ...]
    diagnostics: tuple[Diagnostic, ...]  # warnings


def read_for_scoring(
    preprocessor: Preprocessor, config: DataConfig, slots: Sequence[Slot], data: Any = None
) -> Scorable:
    """All the rows that `where` keeps and that have a target, as one part."""
    config = replace(for_evaluating(config, preprocessor.layout.header), usual_formats=preprocessor.layout.date_formats)
    if isinstance(locate(config, data)[0].source, Listed):
        _require_only_paths(preprocessor)
    tally = Tally()
    chunks = read_chunks(config, _needs(preprocessor.encoders.values()) + weight_needs(slots), data, tally.refused)
    preprocessor, chunks = _for_cells_of(preprocessor, chunks)
    store = ColumnStore(config, preprocessor.encoders, slots)
    for rows in chunks:
        store.add(formulas.derived(config, rows, preprocessor.layout.counts), keep_columns=False)
    store.finish()
    selection = Selection(store, tally)
    selection.add("given", np.arange(len(store.rows)))
    warnings = unknown_classes(preprocessor.encoders, selection, tally)
    survey(preprocessor, selection, tally)
    (split,) = splits_of(preprocessor, selection)
    if not len(split):
        message = f"none of the {len(store.rows):,} rows has a whole window and a target"
        raise DataError(error("too-few-rows", message, store.rows.span(0), "give more rows of each series"))
    counts = (*store.tally.counts(), *tally.counts())
    return Scorable(split, store.rows, counts, (*store.rows.warnings, *warnings))


def read_for_prediction(
    preprocessor: Preprocessor,
    config: DataConfig,
    data: Any = None,
    slots: Sequence[Slot] = (),
    keep: Sequence[str] = (),
) -> Iterator[Parsed]:
    """Every row in order, in bounded pieces. `data` may be bare files, where the model reads one file for each row."""
    config = replace(for_predicting(config, preprocessor.layout.header), usual_formats=preprocessor.layout.date_formats)
    if isinstance(locate(config, data)[0].source, Listed):
        preprocessor = _for_bare_files(preprocessor)
    needs = [*_needs(preprocessor.input_encoders.values()), *map(Need, keep)]
    # A file without a header may have the targets' columns or not; naming them lets either be read.
    needs += [
        replace(need, optional=True) for need in _needs(preprocessor.target_encoders.values()) + weight_needs(slots)
    ]
    chunks: Iterable[Rows] = (
        formulas.derived(config, _with_gaps_told(rows), preprocessor.layout.counts)
        for rows in read_chunks(config, needs, data)
    )
    if has_windows(preprocessor.input_encoders.values()):
        chunks = [concatenate(list(chunks))]
    preprocessor, chunks = _for_cells_of(preprocessor, iter(chunks))
    return itertools.chain.from_iterable(parse_rows(preprocessor, config, rows) for rows in chunks)


def parse_rows(preprocessor: Preprocessor, config: DataConfig, rows: Rows) -> Iterator[Parsed]:
    """The inputs of these rows, which are all the history that their windows have."""
    encoders = preprocessor.input_encoders
    windowed = {key: encoder.offsets for key, encoder in encoders.items() if encoder.offsets}
    tally, reading, bounds = Tally(), Reading(), bounds_of(preprocessor)
    answerable = complete_rows(encoders, rows, tally, np.ones(len(rows), bool))
    windows = Windows(config, rows) if windowed else None
    history = {key: encoders[key].read(rows, reading) for key in windowed}
    for key, offsets in windowed.items():
        assert windows is not None
        whole = windows.complete(offsets)
        tally.add("short history", key, {config.time or "": ~whole})
        tally.add("filled", key, encoders[key].filled(history[key]))
        answerable &= whole

    def cells_of(key: str, encoder: Encoder, indices: np.ndarray, chosen: Rows) -> RawValues:
        if windows and key in windowed:
            return RawValues(history[key].values[windows.members(indices, windowed[key])])
        cells = encoder.read(chosen, reading)
        tally.add("filled", key, encoder.filled(cells))
        tally.add("unseen", key, encoder.unseen(cells))
        for what, masks in encoder.lost(cells).items():
            tally.add(what, key, masks)
        if key in bounds and len(cells):
            bounds[key].check(encoder, cells, rows, indices)
        return cells

    step = piece_rows(max(parsed_bytes(encoders), sum(encoder.cell_bytes(rows) for encoder in encoders.values())))
    for start in range(0, len(rows), step):
        piece = rows if step >= len(rows) else rows.take(slice(start, start + step))
        mask = answerable[start : start + step]
        indices, chosen = start + np.flatnonzero(mask), piece if mask.all() else piece.take(mask)
        arrays = {key: encoder.parse(cells_of(key, encoder, indices, chosen)) for key, encoder in encoders.items()}
        if not reading.failed:  # else go on only to find the other files that fail
            counts = (replace(it, what="gap") if it.what == "dropped" else it for it in tally.counts())
            yield Parsed(piece, mask, arrays, tuple(counts))
        tally = Tally()
    reading.finish()


def _for_cells_of(preprocessor: Preprocessor, chunks: Iterator[Rows]) -> tuple[Preprocessor, Iterator[Rows]]:
    """Where an input's shape is free, the first row sets the lengths for all, so that the answers form one table."""
    first = next(chunks)
    if any(feed.free for feed in preprocessor.inputs.values()):
        preprocessor = replace(
            preprocessor, inputs={node: feed.for_cells_of(first) for node, feed in preprocessor.inputs.items()}
        )
    return preprocessor, itertools.chain([first], chunks)


def _with_gaps_told(rows: Rows) -> Rows:
    """An empty line is no row, so the answers after it would not line up with the file."""
    if not (count := len(rows.empty_lines)):
        return rows
    message = "an empty line is not a row" if count == 1 else f"{count:,} empty lines are not rows"
    message += ", so the answers do not match the file line for line"
    place, hint = Span(rows.files[0].name, rows.empty_lines[0]), "to pair answers with rows, --keep an id column"
    return replace(rows, warnings=(*rows.warnings, warning("empty-rows", message, place, hint)))


def _needs(encoders: Iterable[Encoder]) -> list[Need]:
    return [Need(column) for encoder in encoders for column in encoder.columns]


def _require_only_paths(preprocessor: Preprocessor) -> None:
    if others := dict.fromkeys(need.column for need in _needs(preprocessor.encoders.values()) if need.column != "path"):
        message = f"to be scored, a row needs {listing(others, 6)}, and these files alone do not give that"
        hint = "give a table or a folder laid out as the training data was; `predict` answers for single files"
        raise DataError(error("no-data", message, hint=hint))


def _for_bare_files(preprocessor: Preprocessor) -> Preprocessor:
    """The same features with their one input read from the column `path`, wherever it came from in training."""
    if len(preprocessor.input_encoders) == 1:
        ((node, feed),) = preprocessor.inputs.items()
        encoder = feed.encoders[0].for_files("path") or feed.encoders[0]
        preprocessor = replace(preprocessor, inputs={node: replace(feed, encoders=(encoder,))})
    encoders = preprocessor.input_encoders.values()
    if any(encoder.columns != ("path",) for encoder in encoders):
        columns = dict.fromkeys(column for encoder in encoders for column in encoder.columns)
        hint = f"give a table with {listing(columns, 6)}" if columns else "give the table that the files lie beside"
        message = "this model does not read a single file for each row"
        raise DataError(error("no-data", message, hint=hint))
    return preprocessor

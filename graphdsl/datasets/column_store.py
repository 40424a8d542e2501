"""Every feature's cells for every row, read once. They move to disk when they grow large."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError, Diagnostic, error, listing
from graphdsl.core.slots import Slot
from graphdsl.datasets.counts import Tally
from graphdsl.datasets.row_hashes import row_hashes
from graphdsl.datasets.value_store import ValueStore
from graphdsl.datasets.windows import Windows, has_windows
from graphdsl.features.base import Encoder, Masks, RawValues
from graphdsl.features.cell_files import Reading
from graphdsl.features.fitting import gathered, raise_any
from graphdsl.features.inputs import key_of
from graphdsl.tables.cells import numbers
from graphdsl.tables.machine import memory_budget, on_all_cores
from graphdsl.tables.names import Need
from graphdsl.tables.progress import progress
from graphdsl.tables.rows import Rows, concatenate

_LARGEST_BUFFER = 32 * 2**20
_LONGEST_PIECE = 2**15
_SPREADER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bits


def buffer_rows(row_bytes: int) -> int:
    """The most rows of this size to have in hand at once."""
    return max(1, min(_LARGEST_BUFFER, max(2**20, memory_budget() // 8)) // max(1, row_bytes))


def piece_rows(row_bytes: int) -> int:
    """How many to work on at once: a piece of a table that stays in the processor's cache is the quickest."""
    return min(_LONGEST_PIECE, buffer_rows(row_bytes))


def find_gaps(encoder: Encoder, role: str, rows: Rows, among: np.ndarray) -> Masks:
    """By column, which of the rows `among` lack a cell that will not be filled. A window fills its own."""
    policy = encoder.on_gap(role)
    if policy == "fill" or encoder.offsets:
        return {}
    gaps = {column: mask & among for column, mask in encoder.gaps(rows).items()}
    hint = "fill it in, or choose `median`, `mean`, `drop` or a number for `missing`"
    faults = []
    for column, mask in gaps.items():
        if policy == "error" and mask.any():
            message = f"a number is missing, and `missing` is `error`; {mask.sum():,} in all"
            faults.append(rows.fault("missing-value", message, int(np.argmax(mask)), column, hint))
    raise_any(faults)
    return gaps


def complete_rows(inputs: Mapping[str, Encoder], rows: Rows, tally: Tally, among: np.ndarray) -> np.ndarray:
    """Which of the rows `among` have every input's cell that will not be filled."""
    complete = among.copy()
    faults: list[Diagnostic] = []
    for key, encoder in inputs.items():
        with gathered(faults):
            gaps = find_gaps(encoder, "input", rows, complete)
            tally.add("dropped", key, gaps)
            complete &= ~_any(gaps, len(rows))
    raise_any(faults)
    return complete


def _any(masks: Masks, count: int) -> np.ndarray:
    return reduce(np.logical_or, masks.values(), np.zeros(count, bool))


def weight_needs(slots: Iterable[Slot]) -> list[Need]:
    return [Need(slot.sample_weight, slot.origin.at("sample_weight")) for slot in slots if slot.sample_weight]


class ColumnStore:
    """Rows with no target at all are not held, unless they are history for other rows' windows."""

    def __init__(self, config: DataConfig, encoders: Mapping[str, Encoder], slots: Sequence[Slot]) -> None:
        self.config, self.encoders, self._slots = config, encoders, slots
        self.outputs = {slot.node: slot.sample_weight for slot in slots if slot.role == "target"}
        self.targets = [key for node in self.outputs if (key := key_of(node, 0)) in encoders]
        self.tally = Tally()
        self._stores = {key: ValueStore() for key in encoders}
        self._reading = Reading(cached=True)
        self._budget = memory_budget() // 2  # a part that is trained in memory is a copy, and needs these no more
        self._rows: list[Rows] = []
        self._complete: list[np.ndarray] = []
        self._hashes: list[np.ndarray] = []
        self._lacking: dict[str, list[np.ndarray]] = {key: [] for key in self.targets}
        self._weights: dict[str, list[np.ndarray]] = {node: [] for node, column in self.outputs.items() if column}

    def add(self, rows: Rows, keep_columns: bool) -> None:
        gaps: dict[str, Masks] = {key: {} for key in self.targets}
        faults: list[Diagnostic] = []
        for key in self.targets:
            with gathered(faults):
                gaps[key] = find_gaps(self.encoders[key], "target", rows, np.ones(len(rows), bool))
        lacking = {key: _any(masks, len(rows)) for key, masks in gaps.items()}
        untaught = self.without_targets(list(lacking.values()), len(rows))
        for key in self.targets[:1]:
            self.tally.add("no target", key, {column: mask & untaught for column, mask in gaps[key].items()})
        with gathered(faults):
            inputs = {key: encoder for key, encoder in self.encoders.items() if key not in gaps}
            complete = complete_rows(inputs, rows, self.tally, ~untaught)
        raise_any(faults)
        if not complete.all() and not has_windows(self.encoders.values()):
            rows, lacking = rows.take(complete), {key: mask[complete] for key, mask in lacking.items()}
            complete = complete[complete]
        self._complete.append(complete)
        for key, mask in lacking.items():
            self._lacking[key].append(mask)
        self._hold(rows, keep_columns)

    def without_targets(self, lacking: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Which rows have no target, given which lack each of `targets`. A target that copies an input never lacks."""
        return np.all(lacking, axis=0) if 0 < len(lacking) == len(self.outputs) else np.zeros(count, bool)

    def reread(self, rows: Rows) -> ColumnStore:
        """The same rows with other values in their derived columns."""
        again = ColumnStore(self.config, self.encoders, self._slots)
        again._complete, again._lacking = self._complete, self._lacking
        again._hold(rows, keep_columns=True)
        again.finish()
        return again

    def _hold(self, rows: Rows, keep_columns: bool) -> None:
        hashes = np.zeros(len(rows), np.uint64)
        faults: list[Diagnostic] = []
        for key in self.encoders:
            with gathered(faults):
                hashes *= _SPREADER
                if key in self.targets and (lacking := self._lacking[key][-1]).any():
                    hashes[~lacking] += self._read(key, rows.only(*self.encoders[key].columns).take(~lacking))
                else:
                    hashes += self._read(key, rows)
        for node, weights in self._weights.items():
            with gathered(faults):
                weights.append(numbers(rows, self.outputs[node] or ""))
        raise_any(faults)
        self._hashes.append(hashes)
        for_splitting = [column for column in (self.config.group, self.config.time) if column and rows.has(column)]
        self._rows.append(rows if keep_columns else rows.only(*for_splitting))

    def _read(self, key: str, rows: Rows) -> np.ndarray:
        """Store one feature's cells, and give a hash of each row's."""
        encoder, hashes = self.encoders[key], [np.zeros(0, np.uint64)]
        step = piece_rows(encoder.cell_bytes(rows))
        starts = range(0, len(rows), step) or range(1)  # even no rows show the form of the values
        fills = encoder.on_gap("target" if key in self.targets else "input") == "fill"

        def read_piece(start: int) -> tuple[RawValues, Masks, np.ndarray]:
            cells = encoder.read(rows.take(slice(start, start + step)), self._reading)
            return cells, encoder.filled(cells) if fills else {}, _hashes_of(cells) if len(cells) else hashes[0]

        pieces = map(read_piece, starts) if encoder.opens_files else on_all_cores(read_piece, starts)
        with progress(f"Reading {key.rpartition('.')[0]}", len(rows)) as advance:
            for start, (cells, filled, piece_hashes) in zip(starts, pieces, strict=True):
                self.tally.add("filled", key, filled)
                coming = cells.values.nbytes * (len(rows) - start) // max(1, len(cells))
                if coming + sum(store.nbytes for store in self._stores.values()) > self._budget:
                    for store in self._stores.values():
                        store.move_to_disk()
                self._stores[key].append(cells)
                hashes.append(piece_hashes)
                advance(len(cells))
        return np.concatenate(hashes)

    def finish(self) -> None:
        self._reading.finish()
        if not any(map(len, self._rows)):
            columns = [count.column for count in self.tally.counts()]
            message = f"every row lacks a value in {listing(columns)}" if columns else "there are no rows"
            raise DataError(error("too-few-rows", message, self.config.origin))
        self._rows, self._hashes = [concatenate(self._rows)], [np.concatenate(self._hashes)]
        self._complete = [np.concatenate(self._complete)]
        self._lacking = {key: [np.concatenate(masks)] for key, masks in self._lacking.items()}
        # A target's store holds only the rows that have it.
        self._places = {key: np.cumsum(~mask) - 1 for key, (mask,) in self._lacking.items() if mask.any()}
        pa.default_memory_pool().release_unused()  # Arrow would sit on what the reading took

    @property
    def rows(self) -> Rows:
        return self._rows[0]

    @property
    def hashes(self) -> np.ndarray:
        """Of each row's cells, the content of the files that it points to included."""
        return self._hashes[0]

    @cached_property
    def windows(self) -> Windows | None:
        return Windows(self.config, self.rows) if has_windows(self.encoders.values()) else None

    @property
    def complete(self) -> np.ndarray:
        """False for the rows that are held only as history."""
        return self._complete[0]

    def lacking(self, key: str) -> np.ndarray:
        """Which rows lack this target. Their values cannot be asked for."""
        return self._lacking[key][0]

    def sample_weights(self, node: str) -> np.ndarray:
        """Each row's number in the output's `sample_weight` column, unchecked."""
        return np.concatenate(self._weights[node])

    def cells(self, key: str, indices: np.ndarray) -> RawValues:
        """What `parse` takes: for a window, each row's neighbours."""
        encoder = self.encoders[key]
        if self.windows and encoder.offsets:
            indices = self.windows.members(indices, encoder.offsets)
        return self._take(key, indices)

    def _take(self, key: str, indices: np.ndarray) -> RawValues:
        return self._stores[key].take(self._places[key][indices] if key in self._places else indices)

    def pieces(self, key: str, indices: np.ndarray) -> Iterator[RawValues]:
        """These rows' own cells, in bounded memory."""
        step = piece_rows(self.row_bytes(key))
        return (self._take(key, indices[start : start + step]) for start in range(0, len(indices), step))

    def training_cells(self, key: str, indices: np.ndarray) -> Iterator[RawValues]:
        encoder = self.encoders[key]
        if self.windows and encoder.offsets:
            indices = self.windows.covered(indices, encoder.offsets)
        return self.pieces(key, indices)

    def row_bytes(self, key: str) -> int:
        """What taking one row costs. Each token of a text takes several 64-bit indices on its way."""
        store = self._stores[key]
        return store.nbytes // max(1, store.rows) * (8 if store.is_ragged_ids else 1)


def _hashes_of(cells: RawValues) -> np.ndarray:
    """A word counts by its text rather than its code, which hangs on how the rows were cut into pieces."""
    values = cells.values
    if cells.words:
        digests = (hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest() for word in cells.words)
        values = np.frombuffer(b"".join([*digests, b"\xff" * 8]), np.uint64)[values]
    elif values.dtype == np.int32:  # perhaps codes that are all missing, which must hash as they would above
        values = values.astype(np.int64).view(np.uint64)
    if cells.counts is None:
        return row_hashes(values)
    if values.dtype != np.uint64 and len(values):
        values = row_hashes(values)
    _, places = cells.owners()
    mixed = (values + places.astype(np.uint64)) * _SPREADER
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum((mixed ^ (mixed >> np.uint64(29))) * _SPREADER)])
    return np.diff(totals[np.concatenate([[0], np.cumsum(cells.counts)])])

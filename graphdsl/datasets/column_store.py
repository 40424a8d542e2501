"""Every feature's cells for every row, read once. They move to disk when they grow large."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError, Diagnostic, error, listing
from graphdsl.datasets.counts import Tally
from graphdsl.datasets.identity import row_hashes
from graphdsl.datasets.store import ValueStore
from graphdsl.datasets.windows import Windows, has_windows
from graphdsl.features.base import Encoder, Masks, RawValues
from graphdsl.features.cell_files import Reading
from graphdsl.features.fitting import gathered, raise_any
from graphdsl.features.kinds.number import WindowEncoder
from graphdsl.tables.memory import memory_budget
from graphdsl.tables.progress import progress
from graphdsl.tables.rows import Rows, concatenate
from graphdsl.tables.threads import on_all_cores

_LARGEST_BUFFER = 32 * 2**20
_LONGEST_PIECE = 2**15
_SPREADER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bits


def buffer_rows(row_bytes: int) -> int:
    """The most rows of this size to have in hand at once."""
    return max(1, min(_LARGEST_BUFFER, max(2**20, memory_budget() // 8)) // max(1, row_bytes))


def piece_rows(row_bytes: int) -> int:
    """How many to work on at once: a piece of a table that stays in the processor's cache is the quickest."""
    return min(_LONGEST_PIECE, buffer_rows(row_bytes))


def complete_rows(encoders: Mapping[str, Encoder], targets: Collection[str], rows: Rows, tally: Tally) -> np.ndarray:
    """Which rows have every cell that will not be filled."""
    complete = np.ones(len(rows), bool)
    faults: list[Diagnostic] = []
    for key, encoder in sorted(encoders.items(), key=lambda item: item[0] not in targets):
        policy = encoder.on_gap("target" if key in targets else "input")
        if policy == "fill" or isinstance(encoder, WindowEncoder):
            continue
        with gathered(faults):
            gaps = {column: mask & complete for column, mask in encoder.gaps(rows).items()}
            tally.add("no target" if key in targets else "dropped", key, gaps)
            for column, mask in gaps.items():
                complete &= ~mask
                if policy == "error" and mask.any():
                    message = f"a number is missing, and `missing` is `error`; {mask.sum():,} in all"
                    hint = "fill it in, or choose `median`, `mean`, `drop` or a number for `missing`"
                    faults.append(rows.fault("missing-value", message, int(np.argmax(mask)), column, hint))
    raise_any(faults)
    return complete


class ColumnStore:
    """Rows that lack a target are not held, unless they are history for other rows' windows."""

    def __init__(self, config: DataConfig, encoders: Mapping[str, Encoder], targets: Collection[str]) -> None:
        self.encoders = encoders
        self.targets = targets
        self.tally = Tally()
        self._config = config
        self._stores = {key: ValueStore() for key in encoders}
        self._reading = Reading(cached=True)
        self._budget = memory_budget() // 2  # a part that is trained in memory is a copy, and needs these no more
        self._rows: list[Rows] = []
        self._complete: list[np.ndarray] = []
        self._hashes: list[np.ndarray] = []

    def add(self, rows: Rows, keep_columns: bool) -> None:
        complete = complete_rows(self.encoders, self.targets, rows, self.tally)
        if has_windows(self.encoders.values()):
            self._complete.append(complete)
        elif not complete.all():
            rows = rows.take(complete)
        self._hold(rows, keep_columns)

    def reread(self, rows: Rows) -> ColumnStore:
        """The same rows with other values in their derived columns."""
        again = ColumnStore(self._config, self.encoders, self.targets)
        again._complete = self._complete
        again._hold(rows, keep_columns=True)
        again.finish()
        return again

    def _hold(self, rows: Rows, keep_columns: bool) -> None:
        hashes = np.zeros(len(rows), np.uint64)
        faults: list[Diagnostic] = []
        for key in self.encoders:
            with gathered(faults):
                hashes = hashes * _SPREADER + self._read(key, rows)
        raise_any(faults)
        self._hashes.append(hashes)
        for_splitting = [column for column in (self._config.group, self._config.time) if column and rows.has(column)]
        self._rows.append(rows if keep_columns else rows.only(*for_splitting))

    def _read(self, key: str, rows: Rows) -> np.ndarray:
        """Store one feature's cells, and give a hash of each row's."""
        encoder, hashes = self.encoders[key], [np.zeros(0, np.uint64)]
        step = piece_rows(encoder.cell_bytes(rows))
        starts = range(0, len(rows), step)
        fills = encoder.on_gap("target" if key in self.targets else "input") == "fill"

        def read_piece(start: int) -> tuple[RawValues, Masks, np.ndarray]:
            cells = encoder.read(rows.take(slice(start, start + step)), self._reading)
            return cells, encoder.filled(cells) if fills else {}, _hashes_of(cells)

        pieces = map(read_piece, starts) if encoder.opens_files else on_all_cores(read_piece, starts)
        with progress(f"Reading {key.rpartition('.')[0]}", len(rows)) as advance:
            for start, (cells, filled, piece_hashes) in zip(starts, pieces, strict=True):
                self.tally.add("filled", key, filled)
                coming = cells.values.nbytes * (len(rows) - start) // len(cells)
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
            raise DataError(error("too-few-rows", message, self._config.origin))
        self._rows, self._hashes = [concatenate(self._rows)], [np.concatenate(self._hashes)]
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
        return Windows(self._config, self.rows) if has_windows(self.encoders.values()) else None

    def usable(self, indices: np.ndarray, tally: Tally) -> np.ndarray:
        """Those of one part's rows that have whole windows, with every row of a target's in the same part."""
        if not self.windows:
            return indices
        in_part = np.zeros(len(self.rows), bool)
        in_part[indices] = True
        kept = indices[np.concatenate(self._complete)[indices]]
        for key, encoder in self.encoders.items():
            if isinstance(encoder, WindowEncoder):
                # An input looks back, and in a time split nothing before a training row is held out.
                whole = self.windows.complete(encoder.offsets, in_part if key in self.targets else None)[kept]
                tally.add("no window", "", {self._config.time or "": ~whole})
                kept = kept[whole]
                if key in self.targets:
                    known = [~np.isnan(cells.values).any(axis=1) for cells in self.pieces(key, np.arange(len(in_part)))]
                    whole = self.windows.complete(encoder.offsets, np.concatenate(known))[kept]
                    tally.add("no target", key, {", ".join(encoder.columns): ~whole})
                    kept = kept[whole]
        return kept

    def cells(self, key: str, indices: np.ndarray) -> RawValues:
        """What `parse` takes: for a window, each row's neighbours."""
        encoder = self.encoders[key]
        if self.windows and isinstance(encoder, WindowEncoder):
            indices = self.windows.members(indices, encoder.offsets)
        return self._stores[key].take(indices)

    def pieces(self, key: str, indices: np.ndarray) -> Iterator[RawValues]:
        """These rows' own cells, in bounded memory."""
        step = piece_rows(self.row_bytes(key))
        return (self._stores[key].take(indices[start : start + step]) for start in range(0, len(indices), step))

    def training_cells(self, key: str, indices: np.ndarray) -> Iterator[RawValues]:
        encoder = self.encoders[key]
        if self.windows and isinstance(encoder, WindowEncoder):
            indices = self.windows.covered(indices, encoder.offsets)
        return self.pieces(key, indices)

    def row_bytes(self, key: str) -> int:
        """What taking one row costs. Each token of a text takes several 64-bit indices on its way."""
        store = self._stores[key]
        return store.nbytes // store.rows * (8 if self.encoders[key].kind in ("text", "tags") else 1)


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
    _, places = cells.owners()
    mixed = (values + places.astype(np.uint64)) * _SPREADER
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum((mixed ^ (mixed >> np.uint64(29))) * _SPREADER)])
    return np.diff(totals[np.concatenate([[0], np.cumsum(cells.counts)])])

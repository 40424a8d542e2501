"""What makes a row the same row: its input values, with or without the columns that only record an export."""

from __future__ import annotations

import re
from functools import cached_property, partial

import numpy as np

from graphdsl.datasets.column_store import ColumnStore
from graphdsl.datasets.row_hashes import combined, mixed, row_hashes, word_hashes
from graphdsl.features.base import RawValues
from graphdsl.tables.cells import label_of, labels
from graphdsl.tables.dates import times_of
from graphdsl.tables.machine import on_all_cores
from graphdsl.tables.names import folded

# A feature's place among the inputs, and a column's place in that feature. A feature that is one value has only 0.
Field = tuple[int, int]
Ignored = frozenset[Field]

_MOST_SAMPLED, _SAMPLED_BYTES = 20_000, 16 * 2**20
_WIDEST_ARRAY, _PARTS = 64, 16  # a larger array, or a text, is compared in parts
_MOST_RESPELLED = 10_000
_ID_NAME = re.compile(r"(row|record)?.?(id|index|uuid)|unnamed.*")
_STAMP_NAME = re.compile(
    r"date|(time)?stamp|(ex|im)port|extract|snapshot|batch|created|updated|loaded|(\b|_)(time|file|source|version)(\b|_)"
)
_DATE = re.compile(r"\d{4}-\d\d|\d\d?[./]\d\d?[./]\d\d")
_LEAST_STAMP = 19_000_000  # as in 20240131, or seconds since 1970


class Identity:
    """Hashes rows so that a copy has the same hash, whichever file format or float width it went through."""

    def __init__(self, store: ColumnStore) -> None:
        self.store = store
        self.keys = sorted(key for key in store.encoders if key not in store.targets)
        self._hashes: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        self._words: dict[str, np.ndarray] = {}

    @cached_property
    def sample(self) -> np.ndarray:
        """The same random rows every time, and all of them where they are few."""
        count, row_bytes = len(self.store.rows), sum(map(self.store.row_bytes, self.keys))
        size = min(count, _MOST_SAMPLED, max(200, _SAMPLED_BYTES // max(1, row_bytes)))
        return np.sort(np.random.default_rng(0).choice(count, size, replace=False))

    @cached_property
    def levels(self) -> list[Ignored]:
        """What two copies may differ in: nothing, then ids, then dates too. A `count` always depends on the file."""
        counted = {folded(name) for name, formula in self.store.config.derive.items() if "count(" in formula.text}
        distinct = len(np.unique(row_hashes(self.parts(self.sample, frozenset()))))
        every, always, ids, stamps = (set[Field]() for _ in range(4))
        for place, key in enumerate(self.keys):
            encoder, raw = self.store.encoders[key], self.store.take(key, self.sample)
            for at, name in enumerate(map(folded, encoder.columns) if encoder.per_column else [""]):
                every.add(field := (place, at))
                if (
                    not encoder.per_column
                    and (raw.values.size != len(raw) or encoder.templates or encoder.is_masked)
                    and not encoder.holds_dates
                ):
                    continue
                name, values = name or folded(encoder.columns[0]), raw.values.reshape(len(raw), -1)[:, at]
                is_whole = not (values % 1).any()
                if name in counted:
                    always.add(field)
                elif _ID_NAME.fullmatch(name) or (is_whole and len(np.unique(values)) == distinct):
                    ids.add(field)
                elif encoder.holds_dates or _STAMP_NAME.search(name) or _holds_dates(values, raw, is_whole):
                    stamps.add(field)
        nested = [always] if self.store.windows else [always, always | ids, always | ids | stamps]
        return [level for level in dict.fromkeys(map(frozenset, nested)) if level != every] or [frozenset()]

    def hashes(self, ignored: Ignored) -> np.ndarray:
        """Hash every row's inputs. A row with a window is the same only with the same history, time and group."""
        store, found = self.store, []
        for key, kept in self._kept(ignored).items():
            if (key, kept) not in self._hashes:
                self._hashes[key, kept] = self._feature_hashes(key, kept)
            offsets, hashes = store.encoders[key].offsets, self._hashes[key, kept]
            found.append(store.windows.sums(mixed(hashes), offsets) if store.windows and offsets else hashes)
        if store.windows:
            found.append(row_hashes(times_of(store.config, store.rows)))
        if store.windows and store.config.group:
            groups = labels(store.rows, store.config.group)
            found.append(word_hashes(groups.names)[groups.codes])
        return combined(found)

    def parts(self, indices: np.ndarray, ignored: Ignored) -> np.ndarray:
        """These rows' inputs as a uint64 matrix of parts that can differ one by one. 0 is past a text's end."""
        return np.hstack(
            [
                np.concatenate([self._parts(key, kept, raw) for raw in self.store.pieces(key, indices)])
                for key, kept in self._kept(ignored).items()
            ]
        )

    def _kept(self, ignored: Ignored) -> dict[str, tuple[int, ...]]:
        kept = {}
        for place, key in enumerate(self.keys):
            encoder = self.store.encoders[key]
            width = len(encoder.columns) if encoder.per_column else 1
            kept[key] = tuple(at for at in range(width) if (place, at) not in ignored)
        return {key: columns for key, columns in kept.items() if columns}

    def _feature_hashes(self, key: str, kept: tuple[int, ...]) -> np.ndarray:
        if not self.store.encoders[key].per_column:
            return self.store.hashes(key)
        pieces = self.store.pieces(key, np.arange(len(self.store.rows)))
        return np.concatenate([*map(row_hashes, on_all_cores(partial(self._columns, key, kept), pieces))])

    def _columns(self, key: str, kept: tuple[int, ...], raw: RawValues) -> np.ndarray:
        values = raw.values if len(kept) == raw.values.shape[1] else raw.values[:, kept]
        if values.dtype.kind == "f":
            values = np.add(values, 0, dtype=np.float32)  # which turns -0 into 0
            values[np.isnan(values)] = np.nan  # of whatever sign
            return values.view(np.uint32)
        if key not in self._words:
            is_few = len(raw.words) <= _MOST_RESPELLED
            self._words[key] = word_hashes(map(label_of, raw.words)) if is_few else self.store.word_hashes(key)
        return self._words[key][values] if raw.words else values.astype(np.int64).view(np.uint64)

    def _parts(self, key: str, kept: tuple[int, ...], raw: RawValues) -> np.ndarray:
        if self.store.encoders[key].per_column:
            return self._columns(key, kept, raw).astype(np.uint64) + np.uint64(2**32)
        values = self.store.word_hashes(key)[raw.values] if raw.words else raw.values
        if raw.counts is None:
            flat = values.reshape(len(raw), -1)
            pieces = np.array_split(flat, flat.shape[1] if flat.shape[1] <= _WIDEST_ARRAY else _PARTS, axis=1)
            return np.column_stack([*map(row_hashes, pieces)]) | np.uint64(1)
        parts, (rows, places) = np.zeros((len(raw), _PARTS), np.uint64), raw.owners()
        if len(values):
            np.add.at(parts, (rows, places % _PARTS), mixed(row_hashes(values) + places.astype(np.uint64)))
        return parts


def _holds_dates(values: np.ndarray, raw: RawValues, is_whole: bool) -> bool:
    if raw.words:
        return values[0] >= 0 and bool(_DATE.match(raw.words[values[0]]))
    return is_whole and values.min() >= _LEAST_STAMP

"""64-bit hashes of rows. A run's fingerprint is made of them, so they are the same in every release."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np

from graphdsl.core.diagnostics import Diagnostic, warning
from graphdsl.datasets.partitioning import Partition
from graphdsl.features.base import RawValues
from graphdsl.tables.cells import labels
from graphdsl.tables.rows import Rows

_BLOCK_BYTES = 1 << 20
_SPREADER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bits


def row_hashes(array: np.ndarray) -> np.ndarray:
    """A uint64 for each row of a numeric array, equal where the rows are equal."""
    word = np.dtype(np.uint32 if array[0].nbytes % 4 == 0 else np.uint8)
    weights = np.random.default_rng(0).integers(0, 2**64, array[0].nbytes // word.itemsize, np.uint64) | np.uint64(1)
    hashes = []
    for block in np.array_split(array, min(len(array), array.nbytes // _BLOCK_BYTES + 1)):
        words = np.ascontiguousarray(block).reshape(len(block), -1).view(word)
        # Round floats differ only in their high bits, which a product would push out of the hash.
        hashes.append((words ^ (words >> word.itemsize * 4)).astype(np.uint64) @ weights)
    return np.concatenate(hashes)


def word_hashes(words: Iterable[str]) -> np.ndarray:
    """Hash each word. One more entry, at the end, stands for a missing cell."""
    digests = (hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest() for word in words)
    return np.frombuffer(b"".join([*digests, b"\xff" * 8]), np.uint64)


def value_hashes(raw: RawValues, words: np.ndarray) -> np.ndarray:
    """Hash each row's raw values. A word counts by its hash in `words`, since its code depends on the other rows."""
    values = raw.values
    if raw.words:
        values = words[values]
    elif values.dtype == np.int32:  # perhaps codes that are all missing, which must hash as they would above
        values = values.astype(np.int64).view(np.uint64)
    if raw.counts is None:
        return row_hashes(values)
    if values.dtype != np.uint64 and len(values):
        values = row_hashes(values)
    _, places = raw.owners()
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed(values + places.astype(np.uint64)))])
    return np.diff(totals[np.concatenate([[0], np.cumsum(raw.counts)])])


def mixed(values: np.ndarray) -> np.ndarray:
    """Scramble uint64 values, so that sums of them differ where their terms do."""
    spread = values * _SPREADER
    return (spread ^ (spread >> np.uint64(29))) * _SPREADER


def combined(hashes: Iterable[np.ndarray]) -> np.ndarray:
    """One hash for each row from several, whose order counts."""
    return reduce(lambda total, more: total * _SPREADER + more, hashes)


def identical_rows(hashes: np.ndarray, rows: Rows, split: Partition) -> Diagnostic | None:
    """A warning if rows that are scored are also trained on."""
    known = np.sort(hashes[split.train])
    repeats = {}
    for part, indices in (("test", split.test), ("validation", split.validation)):
        scored = np.sort(hashes[indices])  # in order, the search stays in the processor's cache
        shared = scored[known[np.searchsorted(known, scored).clip(max=len(known) - 1)] == scored]
        if len(shared):
            one = indices[np.argmax(hashes[indices] == shared[0])]
            repeats[f"{len(shared):,} of {len(indices):,} {part} rows"] = int(one)
    if not repeats:
        return None
    example = next(iter(repeats.values()))
    twin = split.train[np.argmax(hashes[split.train] == hashes[example])]
    message = (
        f"{' and '.join(repeats)} are identical to a training row, which can flatter the scores; "
        f"row {rows.positions[example]} repeats row {rows.positions[twin]} of {rows.file_of(twin).name}"
    )
    hint = "if they are copies, remove them or keep them together with `split: {group: COLUMN}`"
    return warning("identical-rows", message, rows.span(example), hint)


def shared_groups(column: str, rows: Rows, split: Partition) -> Iterator[Diagnostic]:
    """A split keeps groups whole, but a source of its own for `test` or `validation` may hold any."""
    groups, scored = labels(rows, column).codes, np.append(split.test, split.validation)
    if (shared := scored[np.isin(groups[scored], groups[split.train])]).size:
        message = f"{len(shared):,} test or validation rows have a `{column}` that training has too"
        yield warning("shared-groups", message, rows.span(shared[0], column), "keep each group in one source")

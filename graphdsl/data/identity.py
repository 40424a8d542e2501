"""Finding rows that are the same on both sides of a split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from graphdsl.data.rows import Rows
from graphdsl.data.splits import Split
from graphdsl.diagnostics import Diagnostic, warning

_BLOCK_BYTES = 1 << 20


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    return (array[start : start + step] for start in range(0, len(array), step))


def row_hashes(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """A uint64 for each row of some numeric arrays, equal where the rows are equal in all of them."""
    random = np.random.default_rng(0)
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in filter(np.size, arrays):
        word = np.dtype(np.uint32 if array[0].nbytes % 4 == 0 else np.uint8)
        weights = random.integers(0, 2**64, array[0].nbytes // word.itemsize, np.uint64) | np.uint64(1)
        start = 0
        for block in _blocks(array):
            words = np.ascontiguousarray(block).reshape(len(block), -1).view(word)
            # Round floats differ only in their high bits, which a product would push out of the hash.
            hashes[start : start + len(block)] += (words ^ (words >> word.itemsize * 4)).astype(np.uint64) @ weights
            start += len(block)
    return hashes


def identical_rows(hashes: np.ndarray, rows: Rows, split: Split) -> Diagnostic | None:
    """A warning if rows that are scored are also trained on."""
    known = np.sort(hashes[split.train])
    repeats = {}
    for part, indices in (("test", split.test), ("validation", split.validation)):
        scored = np.sort(hashes[indices])  # in order, the search stays in the processor's cache
        shared = scored[known[np.searchsorted(known, scored).clip(max=len(known) - 1)] == scored]
        if len(shared):
            found = np.isin(hashes[indices], shared)
            repeats[f"{found.sum():,} of {len(indices):,} {part} rows"] = int(indices[np.argmax(found)])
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

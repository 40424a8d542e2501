"""Telling whether data is the same: a whole data set between runs, and single rows across a split."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphdsl.data.names import folded
from graphdsl.data.rows import Column, Rows
from graphdsl.data.splits import Split
from graphdsl.diagnostics import Diagnostic, warning

_BLOCK_BYTES = 1 << 20


def fingerprint(rows: Rows | Iterable[Rows]) -> str:
    """A digest of the cells in order, whatever their file is called and however they are cut into chunks."""
    digests: dict[tuple[str, str], Any] = defaultdict(hashlib.sha256)
    for chunk in [rows] if isinstance(rows, Rows) else rows:
        for name, column in chunk.columns.items():
            for stream, content in _contents(column):
                digests[folded(name), stream].update(content)
    return hashlib.sha256(repr(sorted((key, digest.digest()) for key, digest in digests.items())).encode()).hexdigest()


def _contents(column: Column) -> Iterator[tuple[str, Any]]:
    if isinstance(column, np.ndarray):
        for cells in column if column.dtype == object else _blocks(column):
            yield "values", repr(cells.tolist()).encode() if getattr(cells, "dtype", None) == object else _bytes(cells)
        return
    for cells in filter(len, column.chunks):
        yield "nulls", cells.is_null().to_numpy(zero_copy_only=False)
        if pa.types.is_primitive(cells.type):
            yield "values", _bytes(cells.drop_null().to_numpy(zero_copy_only=False))
        else:
            cells = cells if pa.types.is_binary(cells.type) else cells.cast(pa.string())
            offsets = np.frombuffer(cells.buffers()[1], np.int32)[cells.offset :]
            yield "lengths", pc.binary_length(cells).fill_null(0).to_numpy()
            yield "values", memoryview(cells.buffers()[2] or b"")[offsets[0] : offsets[len(cells)]]


def _bytes(array: np.ndarray | None) -> np.ndarray | bytes:
    return b"\0" if array is None else np.ascontiguousarray(array).reshape(-1).view(np.uint8)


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
        found = known[np.searchsorted(known, hashes[indices]).clip(max=len(known) - 1)] == hashes[indices]
        if found.any():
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

"""64-bit hashes of rows. A run's fingerprint is made of them, so they are the same in every release."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from functools import reduce

import numpy as np

from graphdsl.features.base import RawValues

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
    if values.dtype != np.uint64 or values.ndim > 1:
        values = row_hashes(values) if len(values) else np.zeros(0, np.uint64)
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

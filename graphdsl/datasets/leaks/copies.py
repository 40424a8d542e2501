"""Telling copies of a row from rows that are equal by chance.

A row's chance of a twin is first taken from how common each of its values is. Columns are seldom independent, so that
is checked against near misses: where twins arise by chance, rows that differ in just one value are as easy to find.
Twins count as copies only where they are several times more frequent than both measures expect.
"""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from graphdsl.datasets.leaks.identity import Identity, Ignored
from graphdsl.datasets.row_hashes import combined, mixed

_LIMITS = 10.0 ** -np.array([0, 1, 2, 3, 4, 6, 9, 12])  # of the number of twins that a row would have by chance
_MARGIN = 3
FEW_COPIES, _MANY_COPIES = 10, 20


def find_copies(identity: Identity) -> np.ndarray | None:
    """Give each row the index of its first copy, which may be itself. None where no row has a copy."""
    store = identity.store
    if store.windows:  # rows of one time and source never part, and the same values at another time are no copy
        has_sources = any(file.role != "main" for file in store.rows.files)
        return first_equal(identity.hashes(identity.levels[0])) if has_sources else None
    own = np.arange(len(store.rows))
    targets = combined([np.zeros(len(own), np.uint64), *map(store.hashes, store.targets)])
    firsts = own
    for ignored in reversed(identity.levels):
        inputs = identity.hashes(ignored)
        ordered = np.sort(whole := combined([inputs, targets]))
        if not (ordered[1:] == ordered[:-1]).any():
            break  # nor will any be equal in more columns
        equal = first_equal(whole)
        twins = np.flatnonzero(np.bincount(equal) > 1)
        chances = Chances(identity, ignored, len(own) / 2, int((equal == own).sum()), targets)
        if (unlikely := chances.unlikely(twins, alike := first_equal(inputs))).any():
            # Whatever else has the same inputs goes along, or the model would learn one answer and be asked the other.
            is_copy = np.zeros(len(own), bool)
            is_copy[alike[twins[unlikely]]] = True
            firsts = np.where(is_copy[alike] & (firsts == own), firsts[alike], firsts)
    return firsts if (firsts != own).any() else None


def first_equal(hashes: np.ndarray) -> np.ndarray:
    """For each entry, the index of the first that equals it."""
    codes = pa.array(hashes).dictionary_encode().indices.to_numpy()  # numbered in order of first appearance
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes]


class Chances:
    """How many twins a row would have by chance among `others` rows, estimated from a sample of the data."""

    def __init__(
        self, identity: Identity, ignored: Ignored, others: float, distinct: int, targets: np.ndarray | None = None
    ) -> None:
        """`distinct` counts the data's different rows. With `targets`, a twin has the same target hash too."""
        self._identity, self._ignored, self._others = identity, ignored, others
        parts = identity.parts(identity.sample, ignored)
        self._values = [np.unique(column, return_counts=True) for column in parts.T]
        labels = np.zeros(len(parts), np.uint64) if targets is None else targets[identity.sample]
        terms = mixed(parts + np.arange(parts.shape[1], dtype=np.uint64) * np.uint64(2**40))
        _, different = np.unique(combined([terms.sum(axis=1), labels]), return_index=True)
        shares = np.column_stack([self._shares(parts[different]), _repeats(labels)[different] / len(labels)])
        terms, inputs = terms[different], terms[different].sum(axis=1)
        same = _repeats(inputs)
        near_misses = np.column_stack([*(_repeats(inputs - term) - same for term in terms.T), same - 1])
        odds = shares / np.maximum(1 - shares, 1 / len(parts))
        scale, reach = distinct / len(different), others / len(identity.store.rows)
        self._sampled = others * shares[:, :-1].prod(axis=1)
        # By row and by the column that misses: the twins to expect, among all the rows that this one stands for.
        by_near_misses = scale * reach * np.minimum(near_misses * odds, 1)
        self._expected = scale * np.maximum(by_near_misses, np.minimum(self._sampled, 1)[:, None])

    def unlikely(self, twins: np.ndarray, alike: np.ndarray) -> np.ndarray:
        """Which of these different rows have their twin by no chance. `alike` is `first_equal` of all rows' inputs."""
        sizes, step = np.bincount(alike), -(-len(twins) // len(self._identity.sample))
        size = sizes[alike[twins]]
        judged = ~_is_commonplace(size, sizes)
        chance = self._chances(twins[::step])
        limit = next((it for it in _LIMITS if self._is_excess(step * (judged[::step] & (chance < it)).sum(), it)), 0)
        if step > 1 and (limit or chance.min() < _LIMITS[-1]):
            chance = np.concatenate([*map(self._chances, np.array_split(twins, step))])
        elif step > 1:
            return np.zeros(len(twins), bool)
        # A few equal pictures or long texts are copies whatever the near misses, but in time a thing may come back.
        is_plain_copy = (chance < _LIMITS[-1]) & (size <= FEW_COPIES) & (not self._identity.store.config.time)
        return judged & ((chance < limit) | is_plain_copy)

    def _is_excess(self, found: int, limit: float) -> bool:
        expected = _MARGIN * self._expected[self._sampled < limit].sum(axis=0).max()
        return found > expected + _MARGIN * math.sqrt(expected)

    def _chances(self, indices: np.ndarray) -> np.ndarray:
        return self._others * self._shares(self._identity.parts(indices, self._ignored)).prod(axis=1)

    def _shares(self, parts: np.ndarray) -> np.ndarray:
        """The share of the sample that has each of these values. The end of a text counts as no evidence."""
        shares = np.ones(parts.shape)
        for at, (values, counts) in enumerate(self._values):
            places = np.searchsorted(values, parts[:, at]).clip(max=len(values) - 1)
            shares[:, at] = np.where(values[places] == parts[:, at], counts[places], 1) / counts.sum()
        return np.where(parts == 0, 1, shares)


def _repeats(values: np.ndarray) -> np.ndarray:
    """For each entry, how many entries equal it."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]


def _is_commonplace(size: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A row that is much of the data, or far commoner than nearly all others, is a default such as a blank reading."""
    total, fifth = sizes.sum(), np.sort(np.append(sizes[sizes > 1], np.ones(5)))[-5]
    return (size >= _MANY_COPIES) & ((size >= total / 10) | ((size >= total / 50) & (size >= _MARGIN * fifth)))

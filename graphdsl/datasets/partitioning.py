"""Which rows train, which validate and which test. No row is scored whose copy or group is trained on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphdsl.core.config import DataConfig, Source
from graphdsl.core.diagnostics import DataError, error
from graphdsl.datasets.counts import Count, What
from graphdsl.features.base import places_in_rows
from graphdsl.tables.cells import labels
from graphdsl.tables.dates import times_of
from graphdsl.tables.rows import Role, Rows

_SCORED: tuple[Role, ...] = ("validation", "test")


@dataclass(frozen=True, eq=False)
class Partition:
    """Indices of rows, each in ascending order."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    left_out: tuple[Count, ...] = ()  # rows that could neither be scored nor be moved to training


@dataclass(frozen=True, eq=False)
class Trained:
    """The rows that the starting weights were trained on."""

    marks: np.ndarray
    held_out: int  # about how many of the other rows were held out from that training, rather than new


class Partitioner:
    """Splits rows in the way that the spec's `split` asks.

    `classes` has a class id for each row, to stratify on, and `copies` the index of each row's first copy.
    Rows that are `planned` lie past the end of their series, and take up no share of a split.
    """

    def __init__(
        self,
        config: DataConfig,
        rows: Rows,
        seed: int,
        classes: np.ndarray | None = None,
        copies: np.ndarray | None = None,
        trained: Trained | None = None,
        planned: np.ndarray | None = None,
    ) -> None:
        self._planned = planned
        self._config, self._rows, self._seed, self._copies, self._trained = config, rows, seed, copies, trained
        self._classes = np.zeros(len(rows), np.uint8) if classes is None else _from_zero(classes)
        self._times = times_of(config, rows) if config.time else None
        self._groups = groups_of(config.group, rows) if config.group and not config.time else None
        if copies is not None:
            self._classes = self._classes[copies]
            self._groups = None if self._groups is None else _with_copied_groups_joined(self._groups, copies)
        self._barred = np.zeros(len(rows), bool) if trained is None else trained.marks
        for units in (copies, self._groups):
            if trained and units is not None:
                self._barred = np.isin(units, units[self._barred])

    def split(self) -> Partition:
        config, pool = self._config, self._rows.with_role("main")
        pool = pool if self._planned is None else pool[~self._planned[pool]]
        test, validation = (_size(share, len(pool)) for share in (config.test, config.validation))
        if test + validation >= len(pool):
            message = f"{len(pool):,} rows leave none to train on after {test:,} to test and {validation:,} to validate"
            raise DataError(error("too-few-rows", message, config.origin.at("test"), "lower `test` or `validation`"))
        found = self._cut_twice(pool, pool, test, validation)
        if self._trained and not config.time and self._barred[np.append(found.validation, found.test)].any():
            # Rows that were held out stay so, and new rows give only their share, so that some are learned.
            unseen = pool[~self._barred[pool]]
            old = min(len(unseen), self._trained.held_out)
            scale = min(1, old / (test + validation) + (len(unseen) - old) / len(pool))
            found = self._cut_twice(
                pool, unseen, *(size and max(1, round(size * scale)) for size in (test, validation))
            )
        for key, size in (("test", test), ("validation", validation)):
            if size and not len(getattr(found, key)):
                raise self._too_few(f"to set some aside for `{key}`", key, f"add data, or set `{key}: 0`")
        sources = {key: np.append(getattr(found, key), self._rows.with_role(key)) for key in _SCORED}
        return self._without_leaks(Partition(found.train, sources["validation"], sources["test"]))

    def folds(self, whole: Partition, count: int) -> list[Partition]:
        """Splits of the non-test rows. Each row validates once; in time, each fold trains on all that came before."""
        random, pool = np.random.default_rng(self._seed), np.sort(np.append(whole.train, whole.validation))
        rest = pool if self._config.time else pool[~self._barred[pool]]
        found: list[Partition] = []
        for left in range(count, 0, -1):
            if self._config.time:
                rest, held = self._cut(random, rest, len(rest) // (left + 1))
                found.insert(0, Partition(rest, held, pool[:0]))
            else:
                rest, held = self._deal(random, rest, left)
                found.append(Partition(np.setdiff1d(pool, held, assume_unique=True), held, pool[:0]))
            if not len(held) or len(held) == len(pool):
                raise self._too_few(
                    f"outside the test set for {count} folds", "split", "add data, or ask for fewer folds"
                )
        return [replace(self._without_leaks(fold, "a fold"), test=whole.test) for fold in found]

    def scored_fold(self, fold: Partition, share: float) -> Partition:
        """The fold's own rows as the test, with a share of the others to validate on, so that no callback sees them."""
        pool = fold.train if self._config.time else fold.train[~self._barred[fold.train]]
        most = len(pool) - 1 if len(pool) == len(fold.train) else -(-len(pool) // 2)
        found = self._cut_twice(fold.train, pool, 0, min(_size(share, len(fold.train)), most))
        return replace(self._without_leaks(found, "a fold's validation"), test=fold.validation)

    def count_trained(self, indices: np.ndarray) -> int:
        """How many of these rows can never be scored, since the starting weights know them."""
        return int(self._barred[indices].sum())

    def _cut_twice(self, pool: np.ndarray, eligible: np.ndarray, test_size: int, validation_size: int) -> Partition:
        random = np.random.default_rng(self._seed)
        rest, test = self._cut(random, eligible, test_size)
        train, validation = self._cut(random, rest, validation_size)
        return Partition(
            train if len(eligible) == len(pool) else np.union1d(train, np.setdiff1d(pool, eligible)), validation, test
        )

    def _without_leaks(self, found: Partition, subject: str = "") -> Partition:
        """Leave out of scoring what no cut keeps together: rows of a later time, another group or another source."""
        config, left_out = self._config, []
        kept: dict[str, np.ndarray] = {}
        for key in _SCORED:
            rows, others = getattr(found, key), found.train
            if key == "test" and not (isinstance(config.test, Source) and isinstance(config.validation, Source)):
                others = np.append(others, kept["validation"])
            causes: dict[What, np.ndarray | None] = {"copy": self._copies, "shared group": self._groups}
            leaks: dict[What, np.ndarray] = {"trained": self._barred[rows]}
            leaks |= {what: np.isin(units[rows], units[others]) for what, units in causes.items() if units is not None}
            leaking = np.zeros(len(rows), bool)
            for what, marks in leaks.items():
                if count := int(np.count_nonzero(marks & ~leaking)):
                    left_out.append(Count(what, key, count))
                leaking |= marks
            if len(rows) and leaking.all():
                message = (
                    f"every row of {subject or f'`{key}`'} is known from training, so its scores would mean nothing"
                )
                hint = f"add rows that are new, or {'leave out --folds' if subject else f'set `{key}: 0`'}"
                fault = error("nothing-to-score", message, config.origin.at(key), hint)
                raise DataError(replace(fault, notes=tuple(map(str, left_out))))
            kept[key] = rows[~leaking]
        return Partition(found.train, kept["validation"], kept["test"], tuple(left_out))

    def _too_few(self, purpose: str, key: str, hint: str) -> DataError:
        config = self._config
        unit = (
            "times" if config.time else "groups" if config.group else "rows" if key == "split" else "rows of each class"
        )
        unseen = " that the weights were not trained on" if self._trained else ""
        return DataError(
            error("too-few-rows", f"there are too few different {unit}{unseen} {purpose}", config.origin.at(key), hint)
        )

    def _cut(self, random: np.random.Generator, pool: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that stay, and about `size` that are set aside."""
        if size == 0 or not len(pool):
            return pool, pool[:0]
        if self._times is not None:
            aside = _latest(self._times[pool], size)
        elif self._groups is not None:
            aside = _whole_groups(random, self._groups[pool], size, 1)
        else:
            aside = self._stratified(random, pool, size)
        return pool[~aside], pool[aside]

    def _deal(self, random: np.random.Generator, pool: np.ndarray, folds_left: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows for later folds, and one fold's share."""
        if folds_left == 1 or not len(pool):
            return pool[:0], pool
        if self._groups is not None:
            aside = _whole_groups(random, self._groups[pool], len(pool) // folds_left, folds_left - 1)
        else:
            shuffled, units = self._shuffled_by_class(random, pool)
            aside = np.zeros(len(pool), bool)
            aside[shuffled[units % folds_left == 0]] = True
        return pool[~aside], pool[aside]

    def _shuffled_by_class(self, random: np.random.Generator, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An order of the pool with copies side by side, and for each place in it, a number that only copies share."""
        shuffled = random.permutation(len(pool))
        if self._copies is not None:
            ranks = np.arange(len(self._rows)) + len(pool)
            ranks[pool[shuffled]] = np.arange(len(pool))
            shuffled = shuffled[np.argsort(ranks[self._copies[pool[shuffled]]], kind="stable")]
        shuffled = shuffled[np.argsort(self._classes[pool][shuffled], kind="stable")]
        if self._copies is None:
            return shuffled, np.arange(len(pool))
        return shuffled, np.cumsum(np.diff(self._copies[pool[shuffled]], prepend=-1) != 0) - 1

    def _stratified(self, random: np.random.Generator, pool: np.ndarray, size: int) -> np.ndarray:
        """Each class gives its share, and keeps a row to learn from."""
        counts = np.bincount(self._classes[pool])
        due = counts * size / len(pool)
        shares = np.minimum(due.astype(int), np.maximum(counts - 1, 0))
        while (short := size - shares.sum()) and (shares < counts - 1).any():
            able = random.permutation(np.flatnonzero(shares < counts - 1))
            shares[able[np.argsort((shares - due)[able], kind="stable")[:short]]] += 1
        shuffled, units = self._shuffled_by_class(random, pool)
        taken = places_in_rows(counts) < np.repeat(shares, counts)
        if self._copies is not None:  # copies that the cut would part go where most of them fell
            part = np.bincount(units, taken) / np.bincount(units)
            part[units[np.cumsum(counts)[counts > 0] - 1]] = 0
            taken = (part > (0.5 if part.max() > 0.5 else 0))[units]
        aside = np.zeros(len(pool), bool)
        aside[shuffled[taken]] = True
        return aside


def _size(share: object, total: int) -> int:
    if not isinstance(share, int | float) or share == 0:
        return 0
    return int(share) if share >= 1 else max(1, round(share * total))


def groups_of(column: str, rows: Rows) -> np.ndarray:
    codes = labels(rows, column).codes
    if (codes < 0).any():
        hint = f"fill it in, or leave such rows out with `where: {column} != None`"
        raise DataError(rows.fault("missing-value", "this row has no group", int(np.argmin(codes)), column, hint))
    return codes


def _whole_groups(random: np.random.Generator, groups: np.ndarray, size: int, groups_to_keep: int) -> np.ndarray:
    """Groups in random order, each taken if that brings the count closer to `size`."""
    ids, counts = np.unique(groups, return_counts=True)
    taken: list[int] = []
    for index in random.permutation(len(ids)).tolist():
        if size <= 0 or len(ids) - len(taken) <= groups_to_keep:
            break
        if counts[index] < 2 * size:
            taken.append(index)
            size -= counts[index]
    if not taken and len(ids) > groups_to_keep:
        taken.append(int(np.argmin(counts)))
    return np.isin(groups, ids[taken])


def _with_copied_groups_joined(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """A group that is mostly copies of an earlier one is that group. Joining for a stray copy would chain them all."""
    sizes, across = np.bincount(groups), np.flatnonzero(groups[copies] < groups)
    (later, earlier), shared = np.unique([groups[across], groups[copies[across]]], axis=1, return_counts=True)
    joined, mostly = np.arange(len(sizes)), 2 * shared > sizes[later]
    for copy, original in zip(later[mostly].tolist(), earlier[mostly].tolist(), strict=True):
        joined[copy] = joined[original]
    return joined[groups]


def _from_zero(classes: np.ndarray) -> np.ndarray:
    """In the narrowest type, which numpy sorts in linear time."""
    ids = classes - classes.min()
    return ids.astype(np.min_scalar_type(ids.max()))


def _latest(times: np.ndarray, size: int) -> np.ndarray:
    """About `size` rows from the end, with one cut for every series and never between rows of one moment."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(times), bool)
    from_each = np.cumsum(counts[::-1])[::-1]
    return times >= moments[1 + np.argmin(np.abs(from_each[1:] - size))]

"""Which rows train, which validate and which test."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import DataError, error
from graphdsl.tables.cells import as_text, labels, numbers
from graphdsl.tables.dates import datetimes_of, stated_format
from graphdsl.tables.rows import Rows

_YEAR, _MONTH = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])"
_DAY_FIRST = rf"[0-3]?\d[0-3]\d{_YEAR}|[0-3]\d(0[1-9]|1[0-2])\d\d"  # 31012024, 310124
_DATE_IN_DIGITS = rf"^\s*({_MONTH}\.{_YEAR}|{_YEAR}\.{_MONTH}|{_DAY_FIRST})\s*$"
_YEAR_THEN_MONTH = rf"^\s*{_YEAR}(0[1-9]|1[0-2])\s*$"  # 201012


@dataclass(frozen=True, eq=False)
class Partition:
    """Indices of rows, each in ascending order."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split(config: DataConfig, rows: Rows, seed: int, classes: np.ndarray | None = None) -> Partition:
    """`classes` has a class id for each row, to stratify on."""
    pool = rows.with_role("main")
    test_size, validation_size = (_size(share, len(pool)) for share in (config.test, config.validation))
    if test_size + validation_size >= len(pool):
        aside = f"{test_size:,} to test and {validation_size:,} to validate"
        message = f"{len(pool):,} rows leave none to train on after {aside}"
        raise DataError(error("too-few-rows", message, config.origin.at("test"), "lower `test` or `validation`"))
    cutter = _Cutter(config, rows, seed, classes)
    rest, test = cutter.cut(pool, test_size)
    train, validation = cutter.cut(rest, validation_size)
    for key, size, aside_rows in (("test", test_size, test), ("validation", validation_size, validation)):
        if size and not len(aside_rows):
            unit = "times" if config.time else "groups" if config.group else "rows of each class"
            message = f"there are too few different {unit} to set some aside for `{key}`"
            raise DataError(error("too-few-rows", message, config.origin.at(key), f"add data, or set `{key}: 0`"))
    return Partition(
        train, np.append(validation, rows.with_role("validation")), np.append(test, rows.with_role("test"))
    )


def folds(
    config: DataConfig, rows: Rows, whole: Partition, count: int, seed: int, classes: np.ndarray | None = None
) -> list[Partition]:
    """Splits of the non-test rows. Each row validates once; in time, each fold trains on all that came before it."""
    cutter = _Cutter(config, rows, seed, classes)
    pool = rest = np.sort(np.append(whole.train, whole.validation))
    found: list[Partition] = []
    for left in range(count, 0, -1):
        if config.time:
            rest, held = cutter.cut(rest, len(rest) // (left + 1))
            found.insert(0, Partition(rest, held, whole.test))
        else:
            rest, held = cutter.deal(rest, left)
            found.append(Partition(np.setdiff1d(pool, held, assume_unique=True), held, whole.test))
        if not len(held) or len(held) == len(pool):
            unit = "times" if config.time else "groups" if config.group else "rows"
            message = f"there are too few different {unit} outside the test set for {count} folds"
            raise DataError(error("too-few-rows", message, config.origin, "ask for fewer folds"))
    return found


def scored_fold(
    config: DataConfig, rows: Rows, fold: Partition, share: float, seed: int, classes: np.ndarray | None = None
) -> Partition:
    """The fold's own rows as the test, with a share of the others to validate on, so that no callback sees them."""
    cutter = _Cutter(config, rows, seed, classes)
    return Partition(*cutter.cut(fold.train, min(_size(share, len(fold.train)), len(fold.train) - 1)), fold.validation)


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


def times_of(config: DataConfig, rows: Rows) -> np.ndarray:
    assert config.time is not None
    counted = stated_format(config, config.time) is None and _counts_time(rows, config.time)
    times = numbers(rows, config.time) if counted else datetimes_of(config, rows, config.time)
    if (missing := np.isnan(times)).any():
        hint = f"fill it in, or leave such rows out with `where: {config.time} != None`"
        raise DataError(rows.fault("missing-value", "this row has no time", int(np.argmax(missing)), config.time, hint))
    return times


def _counts_time(rows: Rows, column: str) -> bool:
    """Whether the cells are numbers, rather than dates that would be out of order as such."""
    first = rows.only(column).take(np.flatnonzero(np.diff(rows.file_indices, prepend=-1)))  # of each file
    try:
        numeric = not np.isnan(numbers(first, column)).any()
    except DataError:
        return False

    def all_match(pattern: str) -> bool:
        return all(pc.all(pc.match_substring_regex(as_text(part, column), pattern)).as_py() for part in (first, rows))

    return numeric and (not all_match(_DATE_IN_DIGITS) or all_match(_YEAR_THEN_MONTH))


class _Cutter:
    """Sets rows aside in the way that the spec's `split` asks."""

    def __init__(self, config: DataConfig, rows: Rows, seed: int, classes: np.ndarray | None) -> None:
        self._random = np.random.default_rng(seed)
        self._classes = np.zeros(len(rows), np.uint8) if classes is None else _from_zero(classes)
        self._times = times_of(config, rows) if config.time else None
        self._groups = groups_of(config.group, rows) if config.group and not config.time else None

    def cut(self, pool: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that stay, and about `size` that are set aside."""
        if size == 0:
            return pool, pool[:0]
        if self._times is not None:
            aside = _latest(self._times[pool], size)
        elif self._groups is not None:
            aside = self._whole_groups(self._groups[pool], size, 1)
        else:
            aside = self._stratified(self._classes[pool], size)
        return pool[~aside], pool[aside]

    def deal(self, pool: np.ndarray, folds_left: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows for later folds, and one fold's share."""
        if folds_left == 1:
            return pool[:0], pool
        if self._groups is not None:
            aside = self._whole_groups(self._groups[pool], len(pool) // folds_left, folds_left - 1)
        else:
            aside = np.zeros(len(pool), bool)
            aside[self._shuffled_by_class(self._classes[pool])[::folds_left]] = True
        return pool[~aside], pool[aside]

    def _shuffled_by_class(self, classes: np.ndarray) -> np.ndarray:
        shuffled = self._random.permutation(len(classes))
        return shuffled[np.argsort(classes[shuffled], kind="stable")]

    def _stratified(self, classes: np.ndarray, size: int) -> np.ndarray:
        """Each class gives its share, and keeps a row to learn from."""
        counts = np.bincount(classes)
        due = counts * size / len(classes)
        shares = np.minimum(due.astype(int), np.maximum(counts - 1, 0))
        while (short := size - shares.sum()) and (shares < counts - 1).any():
            able = self._random.permutation(np.flatnonzero(shares < counts - 1))
            shares[able[np.argsort((shares - due)[able], kind="stable")[:short]]] += 1
        shuffled = self._shuffled_by_class(classes)
        aside = np.zeros(len(classes), bool)
        for start, share in zip(np.cumsum(counts) - counts, shares, strict=True):
            aside[shuffled[start : start + share]] = True
        return aside

    def _whole_groups(self, groups: np.ndarray, size: int, groups_to_keep: int) -> np.ndarray:
        """Groups in random order, each taken if that brings the count closer to `size`."""
        ids, counts = np.unique(groups, return_counts=True)
        taken: list[int] = []
        for index in self._random.permutation(len(ids)).tolist():
            if size <= 0 or len(ids) - len(taken) <= groups_to_keep:
                break
            if counts[index] < 2 * size:
                taken.append(index)
                size -= counts[index]
        if not taken and len(ids) > groups_to_keep:
            taken.append(int(np.argmin(counts)))
        return np.isin(groups, ids[taken])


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

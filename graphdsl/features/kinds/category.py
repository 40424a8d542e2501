"""`category`: labels, as an input's one-hot rows or ids, or as a target's classes."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from graphdsl.core.diagnostics import DataError, choices_hint, error, listing
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, RawValues, Tensor, keras_ops, word_counts
from graphdsl.features.cell_files import Reading
from graphdsl.tables.cells import label_of, labels
from graphdsl.tables.names import natural_key
from graphdsl.tables.rows import Rows

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WITH_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_MOST_SLICED = 16  # past this many columns, one gather is cheaper than operations for each of them


def natural_order(words: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value, then the rest."""
    return tuple(
        sorted(words, key=lambda word: (float(word) if _NUMBER.fullmatch(word) else math.inf, natural_key(word)))
    )


def _value_of(word: str) -> str:
    """The same for what another program writes differently: `true` and `1`, or `2,5` and `2.5`."""
    label = label_of(word)
    if _WITH_DECIMAL_COMMA.fullmatch(label):
        return label_of(label.replace(",", "."))
    return {"true": "1", "false": "0"}.get(label, label)


def vocabulary_of(counts: Counter[str], min_count: int = 1) -> tuple[str, ...]:
    """The labels that occur often enough. One that is written in several ways takes its commonest spelling."""
    spellings: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for word, count in counts.most_common():
        totals[spellings.setdefault(label_of(word), word)] += count
    return natural_order(word for word, count in totals.items() if count >= min_count)


@dataclass(frozen=True, kw_only=True)
class LabelEncoder(Encoder):
    """Parses each column's label to its place in that column's vocabulary, from 1; 0 is missing or unseen."""

    has_vocabulary = True

    positive: str | None = None
    min_count: int = 1
    vocabularies: tuple[tuple[str, ...], ...] = ()

    @property
    def parsed_shape(self) -> tuple[int, ...]:
        return (len(self.columns),)

    @property
    def parsed_dtype(self) -> str:
        return "int32"

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        return [{label_of(word): at for at, word in enumerate(words, 1)} for words in self.vocabularies]

    @cached_property
    def _ids_by_value(self) -> list[dict[str, int]]:
        return [{_value_of(label): at for label, at in ids.items()} for ids in self._ids]

    @property
    def _positive_ids(self) -> list[int]:
        return [ids.get(label_of(self.positive), -1) for ids in self._ids]

    def gaps(self, rows: Rows) -> Masks:
        return {column: labels(rows, column).codes < 0 for column in self.columns}

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        words: dict[str, int] = {}
        codes = np.empty((len(rows), len(self.columns)), np.int32)
        for at, column in enumerate(self.columns):
            found = labels(rows, column)
            shared = (words.setdefault(word, len(words)) for word in found.spellings)
            codes[:, at] = RawValues(found.codes).looked_up(shared, -1)
        return RawValues(codes, list(words))

    def filled(self, cells: RawValues) -> Masks:
        return self._by_column(cells.values < 0)

    def unseen(self, cells: RawValues) -> Masks:
        return self._by_column((self.parse(cells) == 0) & (cells.values >= 0))

    def parse(self, cells: RawValues) -> np.ndarray:
        places = np.empty(cells.values.shape, np.int32)
        for at, (ids, alike) in enumerate(zip(self._ids, self._ids_by_value, strict=True)):
            codes = cells.values[:, at]
            table = np.zeros(len(cells.words) + 1, np.int32)
            present = np.flatnonzero(np.bincount(codes + 1)[1:])
            words = (cells.words[code] for code in present.tolist())
            table[present] = [ids.get(label_of(word)) or alike.get(_value_of(word), 0) for word in words]
            places[:, at] = table[codes]
        return places

    def _with_vocabularies(self, counts: list[Counter[str]]) -> Self:
        fitted = replace(self, vocabularies=tuple(vocabulary_of(column, self.min_count) for column in counts))
        if self.positive is not None and max(fitted._positive_ids) < 0:
            message = f"no training row has `{self.positive}` in {listing(self.columns)}"
            raise DataError(error("unknown-label", message, hint=choices_hint(self.positive, fitted.vocabularies[0])))
        return fitted


@dataclass(frozen=True, kw_only=True)
class CategoryEncoder(LabelEncoder):
    """An input. As ids, each column has a range of its own, so that one Embedding can tell them apart."""

    kind = "category"

    form: Literal["one_hot", "index", "flag"]  # a flag is 1 where the label is `positive`
    pooled: bool = False  # all columns have one vocabulary and one range of ids

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(map(len, self.vocabularies)),) if self.form == "one_hot" else self.parsed_shape

    @property
    def id_count(self) -> int | None:
        return 1 + self._offsets[-1] + len(self.vocabularies[-1]) if self.form == "index" else None

    @property
    def _offsets(self) -> list[int]:
        sizes = (0 if self.pooled else len(words) for words in self.vocabularies[:-1])
        return list(itertools.accumulate(sizes, initial=0))

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        """Inputs that are fitted together are matched column by column; where their counts differ, all are pooled."""
        counts: list[Counter[str]] = [Counter() for _ in self.columns]
        pooled = False
        for cells in parts:
            pooled |= cells.values.shape[1] != len(self.columns)
            for counter, codes in zip(itertools.cycle(counts), cells.values.T):
                counter.update(word_counts([RawValues(codes, cells.words)]))
        if pooled:
            counts = [sum(counts, Counter())] * len(counts)
        return replace(self, pooled=pooled)._with_vocabularies(counts)

    def encode(self, parsed: Tensor) -> Tensor:
        ops = keras_ops()
        if self.form == "flag":
            return ops.cast(ops.equal(parsed, np.array(self._positive_ids, "int32")), "float32")
        if self.form == "index":
            return shifted_ids(parsed, np.array(self._offsets, "int32"))
        # Id 0 matches no place, and so gives zeros, in every runtime; their one-hot operations disagree on that.
        places = [np.arange(1, len(words) + 1, dtype="int32") for words in self.vocabularies]
        if len(places) > _MOST_SLICED:
            owners = np.repeat(np.arange(len(places), dtype="int32"), list(map(len, places)))
            return ops.cast(ops.equal(ops.take(parsed, owners, axis=1), np.concatenate(places)), "float32")
        matches = [ops.equal(parsed[:, at : at + 1], ids) for at, ids in enumerate(places) if len(ids)]
        return ops.concatenate([ops.cast(match, "float32") for match in matches], axis=-1)


def shifted_ids(ids: Tensor, offset: np.ndarray | int) -> Tensor:
    """Ids moved up by `offset`, except that 0 stays 0."""
    return keras_ops().where(ids > 0, ids + offset, ids) if np.any(offset) else ids


@dataclass(frozen=True, kw_only=True)
class ClassEncoder(LabelEncoder):
    """A target: gives the place of each row's class among `names`."""

    kind = "class"
    answer = "classes"

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def names(self) -> tuple[str, ...]:
        if self.positive is None:
            return self.vocabularies[0]
        others = list(self.vocabularies[0])
        positive = others.pop(self._positive_ids[0] - 1)
        return others[0] if len(others) == 1 else f"not {positive}", positive

    @property
    def id_count(self) -> int:
        return len(self.names)

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        fitted = self._with_vocabularies([word_counts(parts)])
        if len(fitted.vocabularies[0]) < 2:
            found = f"only the class {listing(fitted.vocabularies[0])}" if fitted.vocabularies[0] else "no class"
            message = f"the training rows have {found} in `{self.columns[0]}`, so there is nothing to tell apart"
            raise DataError(error("one-class", message, hint="check the column, `where`, `split` and `min_count`"))
        return fitted

    def truth(self, cells: RawValues) -> np.ndarray:
        return self._class_ids[self.parse(cells)[:, 0]]

    def encode(self, parsed: Tensor) -> Tensor:
        ops = keras_ops()
        places = ops.convert_to_tensor(parsed)[:, 0]
        return places - 1 if self.positive is None else ops.take(self._class_ids, places)

    @cached_property
    def _class_ids(self) -> np.ndarray:
        """For each parsed place. A label that training did not keep is -1, unless `not POSITIVE` takes it in."""
        places = np.arange(len(self.vocabularies[0]) + 1, dtype=np.int32)
        if self.positive is None:
            return places - 1
        ids = (places == self._positive_ids[0]).astype(np.int32)
        ids[0] = -1 if len(self.vocabularies[0]) == 2 else 0
        return ids

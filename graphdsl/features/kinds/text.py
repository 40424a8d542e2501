"""`text`: words as ids, commonest first, after 0 for padding and 1 for a word that is not known."""

from __future__ import annotations

import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder, Masks, RawValues, word_counts
from graphdsl.features.cell_files import Reading, paths_from_template
from graphdsl.tables.cells import texts
from graphdsl.tables.rows import Rows

_RESERVED = ("", "[UNK]")
_COVERED_PERCENT = 95  # of the training texts, by a length that the spec leaves open
_LONGEST_BY_DEFAULT = 1000
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


class _Spacing(dict[int, str]):
    """A table for `str.translate` that puts spaces between tokens, filled as characters are met."""

    def __missing__(self, point: int) -> str:
        char = chr(point)
        category = unicodedata.category(char)
        if char in _APOSTROPHES or category == "Cf":
            spaced = ""
        elif category == "So" or unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS):
            spaced = f" {char} "
        else:
            spaced = char if category[0] in "LMN" else " "
        self[point] = spaced
        return spaced


_SPACING = _Spacing()


def tokens_in(text: str) -> list[str]:
    """Lower-case words without punctuation. An emoji, or a character of a script without spaces, is a token."""
    return unicodedata.normalize("NFKC", text).lower().translate(_SPACING).split()


def coded(rows: Iterable[list[str]]) -> RawValues:
    """Rows of words, as codes end to end."""
    codes: dict[str, int] = defaultdict(itertools.count().__next__)
    values: list[int] = []
    counts = []
    for words in rows:
        values += map(codes.__getitem__, words)
        counts.append(len(words))
    return RawValues(np.array(values, np.int32), list(codes), np.array(counts, np.int32))


@dataclass(frozen=True, kw_only=True)
class TextEncoder(Encoder):
    kind = "text"
    opens_files = True
    answer = "sequence"

    path: str | None = None  # a template; else the one column holds the text itself
    max_tokens: int
    length: int | None = None
    vocabulary: tuple[str, ...] = ()  # from id 2

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length or 1,)

    @property
    def parsed_dtype(self) -> str:
        return "int32"

    @property
    def id_count(self) -> int:
        return len(_RESERVED) + len(self.vocabulary)

    @property
    def names(self) -> tuple[str, ...]:
        return (*_RESERVED, *self.vocabulary)

    def cell_bytes(self, rows: Rows) -> int:
        return 50_000 if self.path else 2_000

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.vocabulary, len(_RESERVED))}

    def read(self, rows: Rows, reading: Reading) -> RawValues:
        found = _contents(rows, self.path, reading) if self.path else texts(rows, self.columns[0], " ")
        return coded(map(tokens_in, found))

    def filled(self, cells: RawValues) -> Masks:
        return {self.path or self.columns[0]: np.equal(cells.counts, 0)}  # type: ignore[arg-type]

    def fit(self, parts: Iterable[RawValues], slot: Slot) -> Self:
        counts: Counter[str] = Counter()
        lengths = []
        for cells in parts:
            counts.update(word_counts([cells]))
            lengths.append(np.asarray(cells.counts))
        commonest = sorted(counts, key=lambda word: (-counts[word], word))
        usual = int(np.ceil(np.percentile(np.concatenate(lengths), _COVERED_PERCENT)))
        return replace(
            self,
            vocabulary=tuple(commonest[: max(0, self.max_tokens - len(_RESERVED))]),
            length=self.length or min(max(usual, 1), _LONGEST_BY_DEFAULT),
        )

    def parse(self, cells: RawValues) -> np.ndarray:
        """A long text keeps its start, and a short one is padded at its end.

        An empty text is one unknown word, since a mean over nothing but masked padding is NaN.
        """
        ids = cells.looked_up(map(self._ids.get, cells.words, itertools.repeat(1)), 0)
        rows, places = cells.owners()
        kept = places < self.shape[0]
        padded = np.zeros((len(cells), *self.shape), np.int32)
        padded[:, 0] = 1
        padded[rows[kept], places[kept]] = ids[kept]
        return padded


def _contents(rows: Rows, template: str, reading: Reading) -> Iterator[str]:
    for index, path in enumerate(paths_from_template(rows, template)):
        text = ""
        try:
            file = Path(path if not path or Path(path).exists() else reading.respelled(path))
            if file.is_file():
                reading.files_found += 1
                text = file.read_text("utf-8-sig")
            else:
                reading.fail(rows, index, path, "is missing")
        except UnicodeDecodeError:
            reading.fail(rows, index, path, "is not UTF-8 text")
        except (OSError, ValueError) as fault:
            reading.fail(rows, index, path, f"cannot be read: {getattr(fault, 'strerror', None) or fault}")
        yield text

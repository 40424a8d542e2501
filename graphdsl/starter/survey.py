"""What each column of a table holds, and so how a model should read it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from graphdsl.core.diagnostics import DataError, Diagnostic
from graphdsl.features.kinds.text import tokens_in
from graphdsl.tables.cells import Labels, labels, numbers, texts
from graphdsl.tables.dates import dates
from graphdsl.tables.notation import is_number
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.files import is_image

Kind = Literal["number", "category", "date", "text", "tags", "image", "id", "constant", "unreadable"]

FEW_LABELS = 50

_NAME_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID_WORDS = {"id", "uuid", "guid", "idx", "unnamed", "rownames", "rowid", "userid", "ssn", "sku"}
_PERSONAL_WORDS = {"name", "surname", "email", "phone", "address", "url", "ticket", "username"}
_SCALE_WORDS = {"year", "month", "week", "day", "time", "timestamp", "age", "t", "x"}
_CODE_WORDS = {"zip", "zipcode", "postcode", "postal", "plz", "code"}
_MOST_STRAY_WORDS = 5
_TAG_SEPARATORS = "|;,"


@dataclass(frozen=True)
class Survey:
    rows: Rows
    name: str

    @cached_property
    def labels(self) -> Labels:
        return labels(self.rows, self.name)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows have each label."""
        return np.bincount(self.labels.codes[self.labels.codes >= 0])

    @cached_property
    def name_words(self) -> list[str]:
        return [word.lower() for word in _NAME_WORDS.findall(self.name)]

    @cached_property
    def stray_words(self) -> list[str]:
        """The few cells, such as `unknown` or `<5`, that are not numbers in a column of numbers."""
        names = self.labels.names
        strays = np.flatnonzero(~is_number(names))
        numeric = len(names) - len(strays) >= 10 and 2 * self.counts[strays].sum() < self.counts.sum()
        blankable = len(strays) <= _MOST_STRAY_WORDS and "`" not in self.name  # a formula must be able to name it
        return [names[at] for at in strays] if numeric and blankable else []

    @cached_property
    def numbers(self) -> np.ndarray | Diagnostic:
        """The column as numbers, with its stray words missing, or why it is not numbers."""
        strays = np.isin(self.labels.codes, [self.labels.names.index(word) for word in self.stray_words])
        values = np.full(len(self.rows), np.nan)
        try:
            values[~strays] = numbers(self.rows.only(self.name).take(~strays), self.name)
        except DataError as fault:
            return fault.diagnostics[0]
        return values

    @cached_property
    def dates(self) -> np.ndarray | Diagnostic:
        try:
            dates(self.rows.only(self.name).take(slice(20)), self.name)  # most columns fail here, quickly
        except DataError as fault:
            if fault.diagnostics[0].code != "ambiguous-date":
                return fault.diagnostics[0]
        try:
            return dates(self.rows, self.name).values
        except DataError as fault:
            return fault.diagnostics[0]

    @cached_property
    def tag_separator(self) -> str | None:
        """What stands between the tags, where cells are lists of a few that recur in many mixtures."""
        for separator in _TAG_SEPARATORS:
            lists = [name.split(separator) for name in self.labels.names[:5000]]
            tags = {tag.strip() for items in lists for tag in items}
            if len(tags) < len(lists) / 2 and len(set(map(len, lists))) > 1:
                return separator
        return None

    @cached_property
    def kind(self) -> Kind:
        if len(self.counts) + (self.labels.codes < 0).any() < 2:
            return "constant"
        if isinstance(self.numbers, np.ndarray):
            return self._kind_of_numbers(self.numbers[~np.isnan(self.numbers)])
        if isinstance(self.dates, np.ndarray):
            return "date"
        return self._kind_of_words()

    @cached_property
    def fault(self) -> Diagnostic | None:
        """Why a column that looks like numbers or dates cannot be read as such."""
        if isinstance(self.dates, Diagnostic) and self.dates.code == "ambiguous-date":
            return self.dates
        if not isinstance(self.numbers, Diagnostic):
            return None
        amount = re.compile(r"[^\w]{0,3}\d[\d.,' ]*\s?[^\d\s]{0,4}")
        amounts = np.mean([bool(amount.fullmatch(name)) for name in self.labels.names[:1000]])
        varied = len(self.counts) > min(FEW_LABELS, max(10, self.counts.sum() / 2))
        return self.numbers if amounts > 0.9 and varied else None

    @property
    def named_as_id(self) -> bool:
        words = self.name_words
        if words in (["index"], ["key"], ["index", "level"]):  # but a price index is no id
            return True
        numbered = words[-1:] in (["no"], ["nr"], ["number"]) and len(self.counts) > 0.9 * len(self.rows)
        return numbered or bool(_ID_WORDS & {*words[:1], *words[-1:]})

    def _kind_of_numbers(self, values: np.ndarray) -> Kind:
        different = np.unique(values)
        if len(different) + (len(values) < len(self.rows)) < 2:
            return "constant"
        if len(different) == 1:  # only its presence varies, which filling would erase
            return "category"
        if (different != np.round(different)).any():
            return "number"
        if "date" in self.name_words and different[0] > 10**7 and isinstance(self.dates, np.ndarray):
            return "date"
        if self.named_as_id or self._counts_rows(values, different):
            return "id"
        padded = any(re.fullmatch(r"0\d{2,}", name) for name in self.labels.names)
        return "category" if padded or _CODE_WORDS & set(self.name_words[-1:]) else "number"

    def _counts_rows(self, values: np.ndarray, different: np.ndarray) -> bool:
        """A serial number, in order or shuffled, or a long code of fixed width that nearly every row has to itself."""
        if len(different) < max(0.9 * len(values), 20) or _SCALE_WORDS & set(self.name_words):
            return False
        serial = len(different) == len(values) and different[-1] - different[0] < 1.5 * self.rows.positions.max()
        return bool(serial or (different[0] >= 10**7 and len(f"{different[0]:.0f}") == len(f"{different[-1]:.0f}")))

    def _kind_of_words(self) -> Kind:
        names = self.labels.names
        if self.fault:
            return "unreadable"
        if all(map(is_image, names)) and (self.rows.files[0].base / names[0]).is_file():
            return "image"
        if len(names) > 10 and self.tag_separator:
            return "tags"
        varied = len(names) > self.counts.sum() / 2
        personal = bool(_PERSONAL_WORDS & set(self.name_words[-1:]))
        if self.named_as_id or (personal and varied):
            return "id"
        if (varied or len(names) > FEW_LABELS) and self._words_per_cell() >= 3:
            return "text"
        return "id" if len(names) > 0.9 * self.counts.sum() else "category"

    def _words_per_cell(self) -> float:
        cells = [cell for cell in texts(self.rows.only(self.name).take(slice(500)), self.name) if cell]
        cells = cells or list(self.labels.names[:500])
        # An address or a code may split into many tokens, but has no spaces and is not of a script without them.
        return float(np.mean([len(cell.split()) if cell.isascii() else len(tokens_in(cell)) for cell in cells]))


def holds_plain_cells(rows: Rows, name: str) -> bool:
    cells = rows.column(name)
    return not isinstance(cells, np.ndarray) and not pa.types.is_binary(cells.type)

"""How a text file marks its fields and its fractions, judged from its first lines and the columns that are needed."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from graphdsl.core.config import Table
from graphdsl.core.process import long_csv_cells
from graphdsl.tables import notation
from graphdsl.tables.sources.header import Header, Record, find_header, is_empty, line_below
from graphdsl.tables.sources.request import Request

if TYPE_CHECKING:
    from _csv import Reader

_SPACES = " "


@dataclass(frozen=True)
class Dialect:
    separator: str  # a space stands for any run of spaces and tabs
    quote: str | None = '"'

    def reader(self, lines: Iterable[str], strict: bool = False) -> Reader:
        if self.separator == _SPACES:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.separator, quotechar=self.quote, quoting=quoting, skipinitialspace=True, strict=strict
        )

    @long_csv_cells()
    def records(self, lines: Sequence[str]) -> list[Record]:
        """Parse the lines, leaving out empty rows."""
        reader = self.reader(lines)
        found, line = [], 1
        for cells in reader:
            if not is_empty(cells):
                found.append(Record(line, cells, reader.line_num + 1 - line))
            line = reader.line_num + 1
        return found


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    header: Header
    sample: Sequence[Record]  # the first rows of data
    first_line: int  # below the header and the titles

    def decimal(self, stated: str | None) -> tuple[str | None, bool]:
        """The decimal mark and whether it is certain. A file whose numbers and separator agree overrides `stated`."""
        separator = self.dialect.separator
        own = usual_decimal((cell for record in self.sample for cell in record.cells), separator)
        is_plain = own == ({",": ".", ";": ","}.get(separator), True)
        return (stated, True) if stated and not is_plain else own

    def rank(self) -> tuple[int, bool, float]:
        fitting = sum(len(record.cells) == self.header.width for record in self.sample)
        share = fitting / len(self.sample) if self.sample else 1.0
        splits = self.header.width > 1 and share > 0.5
        # Any words split at spaces, so spaces count only where nothing else will do.
        return self.header.found, splits and self.dialect.separator != _SPACES, share + splits


def find_layout(lines: Sequence[str], table: Table, request: Request) -> Layout | None:
    """The layout that names the most needed columns, and then gives the most rows of one width. None if empty."""
    text = "".join(lines)
    stated = re.fullmatch(r'"?sep=([^"\w\n])"?\W*', lines[0]) if lines else None
    separators = [stated[1]] if stated else [mark for mark in ("\t", ";", ",", "|", _SPACES) if mark in text]
    dialects = [_with_its_quote(Dialect(separator), lines) for separator in separators]
    # A tab that is not in the file reads each line whole. Files of free text between tabs often quote nothing.
    dialects += [Dialect("\t", None) if "\t" in text else Dialect("\t")]
    layouts = []
    for dialect in dialects:
        records = dialect.records(lines)
        if records[bool(stated) :]:
            header = find_header(records[bool(stated) :], table, request)
            start = bool(stated) + header.start
            layouts.append(Layout(dialect, header, records[start:], line_below(records[:start])))
    if len(layouts) > 1 and layouts[0].dialect == Dialect("\t") and len(layouts[-1].sample) > len(layouts[0].sample):
        layouts.insert(0, layouts.pop())  # a stray quote swallowed rows
    return max(layouts, key=Layout.rank, default=None)


def _with_its_quote(dialect: Dialect, lines: Sequence[str]) -> Dialect:
    records = dialect.records(lines)
    quoted = sum(any(re.fullmatch(r"'.*'\s*", cell) for cell in record.cells) for record in records)
    return Dialect(dialect.separator, "'") if 2 * quoted > len(records) else dialect


def usual_decimal(sample: Iterable[str], separator: str | None = None) -> tuple[str | None, bool]:
    """What comes before a fraction in a file with these cells, if known or safe to assume, and whether it is known."""
    cells = notation.without_currency(notation.tidied_numbers(pa.chunked_array([list(sample)], pa.string())))
    evident = set(notation.evident_marks(cells))
    if separator == ";":  # what spreadsheets write where a comma marks the fraction
        return (evident.pop(), True) if len(evident) == 1 else (None, False)
    if evident == {","}:  # `1,2` could also be a list, which is no ground for reading `1.234` as thousands
        points = any("." in cell and re.match(notation.AMBIGUOUS, cell) for cell in cells.drop_null().to_pylist())
        return (None, False) if points else (",", True)
    return ".", evident == {"."}

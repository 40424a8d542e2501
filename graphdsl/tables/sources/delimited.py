"""Delimited text, block by block. Arrow parses a block of regular lines; Python's reader takes any other block."""

from __future__ import annotations

import bisect
import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphdsl.core.config import Table
from graphdsl.core.diagnostics import DataError, Diagnostic, Span, error
from graphdsl.core.process import long_csv_cells
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.dialect import Layout, find_layout
from graphdsl.tables.sources.header import is_empty
from graphdsl.tables.sources.opening import open_text, unreadable
from graphdsl.tables.sources.request import CHUNK_BYTES, Request
from graphdsl.tables.sources.totals import FOOTER_ROWS, without_summaries

_SAMPLED_LINES = 200


def read_delimited(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    return without_summaries(lambda: _blocks(path, table, request), request)


def _blocks(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    with open_text(path, table) as (text, report):
        head = list(islice(text, _SAMPLED_LINES))
        layout = _layout_of(path, head, table, request)
        decimal, sure = layout.decimal(table.decimal)
        file = replace(request.file(path, layout.header.names), decimal=decimal, sure_of_decimal=sure)
        request.wanted(file)  # a missing column is the likelier cause of any fault in the rows, so it goes first
        parser, position = _Parser(path, layout), 1
        first = "".join(head[layout.first_line - 1 :]) + _next_block(text)
        for block in chain([first], iter(lambda: _next_block(text), "")):
            fields, lines = parser.parse(block, text)
            rows = Rows.of_fields(file, fields, lines, parser.empty_before(lines), position)
            position += len(rows)
            report()
            yield replace(rows, warnings=(*layout.header.warnings, *parser.short_rows))


def _layout_of(path: Path, head: Sequence[str], table: Table, request: Request) -> Layout:
    start = "".join(head)[:10_000]
    if start.count("\0") * 4 > len(start):
        raise unreadable(path, "it is not text", "if it is UTF-16 without a mark, give `encoding: utf-16-le`")
    layout = find_layout(head, table, request)
    if layout is None:
        raise DataError(error("no-rows", f"{path.name} is empty", Span(str(path))))
    return layout


def _next_block(text: IO[str]) -> str:
    return text.read(CHUNK_BYTES) + text.readline()


class _Parser:
    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.dialect = layout.dialect
        self.named = len(layout.header.names)
        self.width = layout.header.width
        self.line = layout.first_line  # the number of the next line
        self.short_rows: list[Diagnostic] = []  # errors, unless these prove to be notes below the totals
        self._empty: list[int] = []

    def parse(self, block: str, rest: IO[str]) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        """Every field of the rows that start in this block, and each row's line."""
        content = block.encode()
        line_count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
        fields = self._parse_with_arrow(block, content, line_count)
        if fields is None:
            return self._parse_with_csv(block, rest)
        lines = np.arange(self.line, self.line + len(fields[0]))
        self.line += line_count
        empty = _empty_rows(fields)
        self._empty += [*lines[empty].tolist(), *range(lines[-1] + 1, self.line)]
        if len(empty):
            kept = np.delete(np.arange(len(lines)), empty)
            return [field.take(kept) for field in fields], lines[kept]
        return fields, lines

    def empty_before(self, lines: np.ndarray) -> list[int]:
        """The empty lines above the last of these rows that have not been reported yet."""
        count = bisect.bisect(self._empty, lines[-1]) if len(lines) else 0
        found, self._empty = self._empty[:count], self._empty[count:]
        return found

    def _parse_with_arrow(self, block: str, content: bytes, line_count: int) -> list[pa.ChunkedArray] | None:
        """The fields, if each line is one row of the right width."""
        separator, quote = self.dialect.separator, self.dialect.quote
        if self.width == 1 or (quote and quote in block and f" {quote}" in block) or not separator.isascii():
            return None
        if separator == " " and any(run in block for run in ("  ", "\t", " \n", "\n ")):
            return None
        names = [str(index) for index in range(self.width)]
        try:
            fields = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, block_size=CHUNK_BYTES // 4 + 1024),
                pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote or False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            ).columns
        except pa.ArrowInvalid:
            return None
        blank_at_end = len(block[-100:]) - len(block[-100:].rstrip("\n")) - 1  # -1 if the last line has no end
        whole = len(fields[0]) == line_count - blank_at_end > 0 and not fields[-1][-1].as_py().endswith("\n")
        closed = all(len(_blank_cells(field)) == len(field) for field in fields[self.named :])
        return fields[: self.named] if whole and closed else None

    @long_csv_cells()
    def _parse_with_csv(self, block: str, rest: IO[str]) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        own = io.StringIO(block).readlines()
        taken: list[str] = []  # the lines of the row in hand, which may run on past the block

        def lines() -> Iterator[str]:
            for line in chain(own, iter(rest.readline, "")):
                taken.append(line)
                yield line
            taken.append("")  # only an open quote asks for a line after the last

        end = self.line + len(own)
        reader = self.dialect.reader(lines())
        records, starts = [], []
        while self.line < end:
            cells = next(reader)
            if len(taken) > 1:
                self._require_closed_quotes(taken)
            # pandas writes a missing value in a lone column as `""`.
            if not is_empty(cells) or (self.width == 1 and cells and taken[0].strip()):
                records.append(cells if len(cells) == self.width == self.named else self._fitted(cells, taken[0]))
                starts.append(self.line)
            else:
                self._empty.append(self.line)
            self.line += len(taken)
            taken.clear()
        fields = zip(*records, strict=True) if records else [()] * self.named
        return [pa.chunked_array([field], pa.string()) for field in fields], np.array(starts, np.int64)

    def _require_closed_quotes(self, lines: Sequence[str]) -> None:
        """A stray quote would otherwise swallow the rows after it into one cell."""
        try:
            next(self.dialect.reader(lines, strict=True))
        except csv.Error:
            message = "a quote on this line is never closed"
            hint = "close it, and double any quote inside a quoted cell"
            raise DataError(error("open-quote", message, self._at(lines[0]), hint)) from None

    def _fitted(self, cells: list[str], line: str) -> list[str]:
        """One cell for each name, from a row that ends in a separator or is short."""
        if self.named < self.width:
            if len(cells) == self.width and not cells[-1].strip():
                return cells[:-1]
            if len(cells) == self.named and cells[-1].strip():
                return cells
        message = f"this row has {len(cells)} field{'s' * (len(cells) > 1)}, but the table has {self.named} columns"
        hint = "put quotes around a cell that holds the separator"
        if len(cells) < self.named:
            hint = "give every column a field, even if it is empty, and remove any note below the table"
        self.short_rows.append(error("wrong-field-count", message, self._at(line), hint))
        if len(cells) >= self.named or len(self.short_rows) > FOOTER_ROWS:
            raise DataError(self.short_rows[0])
        return cells + [""] * (self.named - len(cells))

    def _at(self, line: str) -> Span:
        return Span(str(self.path), self.line, None, len(line), line.rstrip("\n"))


def _empty_rows(fields: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """The indices of the rows in which every field is blank. The first field nearly always rules all of them out."""
    empty = _blank_cells(fields[0])
    for field in fields[1:]:
        if len(empty):
            empty = empty[_blank_cells(field.take(empty))]
    return empty


def _blank_cells(cells: pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells)).to_numpy())

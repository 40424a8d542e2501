"""A sheet of an Excel workbook, as the text cells that saving it as CSV would give."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from graphdsl.core.config import Table
from graphdsl.core.diagnostics import DataError, GraphdslError, Span, choices_hint, error
from graphdsl.tables.needs import EVERY_COLUMN
from graphdsl.tables.progress import progress
from graphdsl.tables.rows import DataFile, Rows
from graphdsl.tables.sources.dialect import usual_decimal
from graphdsl.tables.sources.header import MOST_TITLE_ROWS, Record, find_header, line_below
from graphdsl.tables.sources.opening import unreadable
from graphdsl.tables.sources.request import Request
from graphdsl.tables.sources.totals import grid_rows, meant_rows

_FORMULA = re.compile(rb"[<:]f[ >]")


def read_excel(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    try:
        # openpyxl warns of every style and extension that it passes over.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as content:
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheet = _sheet(book, path, table, request)
            records = _records(sheet, path, table.decimal or ".")
            top = sheet.iter_rows(max_row=2 * MOST_TITLE_ROWS, values_only=True)
            typed_in = [value for row in top for value in row if isinstance(value, str)]
            uncomputed = _uncomputed(path, sheet)
    except GraphdslError:
        raise
    except Exception as reason:  # a damaged workbook fails in whichever of zipfile, XML and openpyxl meets it first
        raise unreadable(path, f"it is not a sound Excel workbook ({reason})", "unpack an archive first") from None
    if not records:
        raise DataError(error("no-rows", f"the sheet of {path.name} is empty", Span(str(path))))
    header = find_header(records[: 2 * MOST_TITLE_ROWS], table, request)
    body = records[header.start :]
    if body and len(body[0].cells) != header.width:
        message = f"this sheet has {len(body[0].cells)} columns, but the spec names {len(header.names)}"
        raise DataError(error("wrong-field-count", message, Span(str(path), body[0].line)))
    # Numbers that are stored as text may have decimal commas, and then `1.234` could be either.
    decimal = table.decimal or (usual_decimal(typed_in)[0] and ".")
    file = replace(request.file(path, header.names), decimal=decimal, sure_of_decimal=bool(table.decimal))
    first_line = line_below(records[: header.start])
    _require_computed(uncomputed, first_line, file, request)
    fields = [pa.chunked_array([[row.cells[index] for row in body]], pa.string()) for index in range(header.width)]
    lines = np.array([record.line for record in body], np.int64)
    empty = np.setdiff1d(np.arange(first_line, records[-1].line), lines).tolist()
    return meant_rows(lambda: iter([grid_rows(file, fields, lines, empty, 1)]), request)


def _sheet(book: Any, path: Path, table: Table, request: Request) -> Any:
    """The sheet that the spec names or numbers from 0, or else the first that has the most needed columns."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some programs state a size that leaves rows out
    if table.sheet is None:

        def rank(sheet: Any) -> tuple[int, bool]:
            top = [[_text(cell, ".") for cell in row] for row in sheet.iter_rows(max_row=MOST_TITLE_ROWS)]
            return max(map(request.found_in, top), default=0), sheet.sheet_state == "visible" and any(map(any, top))

        return max(sheets.values(), key=rank)
    if str(table.sheet) in sheets:
        return sheets[str(table.sheet)]
    if isinstance(table.sheet, int) and 0 <= table.sheet < len(sheets):
        return book.worksheets[table.sheet]
    message = f"{path.name} has no sheet `{table.sheet}`"
    raise DataError(error("missing-sheet", message, table.span, choices_hint(table.sheet, sheets)))


def _uncomputed(path: Path, sheet: Any) -> list[Any]:
    """The cells whose formula was never worked out. openpyxl stores no value for them, and XlsxWriter a 0."""
    with zipfile.ZipFile(path) as parts, path.open("rb") as content:
        contents = (parts.read(name) for name in parts.namelist() if name.startswith("xl/worksheets/"))
        if not any(map(_FORMULA.search, contents)):  # far quicker than a second reading of the cells
            return []
        never_opened = b'fullCalcOnLoad="1"' in parts.read("xl/workbook.xml")
        written = openpyxl.load_workbook(content, read_only=True)[sheet.title]
        written.reset_dimensions()
        pairs = zip(chain.from_iterable(sheet.iter_rows()), chain.from_iterable(written.iter_rows()), strict=True)
        results = [stored for stored, cell in pairs if cell.data_type == "f"]
    if never_opened and all(cell.value == 0 for cell in results):
        return results
    return [cell for cell in results if cell.value is None and cell.data_type == "n"]  # else its value is ""


def _require_computed(uncomputed: Sequence[Any], first_line: int, file: DataFile, request: Request) -> None:
    used = tuple(need for need in request.needs if not need.optional or need == EVERY_COLUMN)
    names = {index + 1: name for name, index in replace(request, needs=used).wanted(file).items()}
    if cell := next((cell for cell in uncomputed if cell.column in names and cell.row >= first_line), None):
        message = f"the formula in {cell.coordinate} (column `{names[cell.column]}`) has never been worked out"
        hint = "a program wrote this workbook; open it in a spreadsheet and save it again"
        raise DataError(error("uncomputed-formula", message, Span(file.name, cell.row, cell.column), hint))


def _records(sheet: Any, path: Path, decimal: str) -> list[Record]:
    """The rows that are not empty, all as wide as the columns in use."""
    records = []
    with progress(f"Reading {path.name}", None) as advance:
        for line, row in enumerate(sheet.iter_rows(), 1):
            cells = [_text(cell, decimal) for cell in row]
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                records.append(Record(line, cells))
            advance(1)
    width = max((len(record.cells) for record in records), default=0)
    return [Record(line, cells + [""] * (width - len(cells))) for line, cells, _ in records]


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if isinstance(value, float):
        return str(value).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) is int and set(cell.number_format) == {"0"}:  # a code such as 01234, kept as a padded number
        return f"{value:0{len(cell.number_format)}}"
    return "" if value is None else str(value)

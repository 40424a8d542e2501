"""A sheet of an Excel workbook (`.xlsx`, `.xlsm`, `.xlsb` or `.xls`), as the text that its cells show."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from graphdsl.core.config import Table
from graphdsl.core.diagnostics import DataError, GraphdslError, Span, choices_hint, error
from graphdsl.tables.names import EVERY_COLUMN
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.dialect import usual_decimal
from graphdsl.tables.sources.header import MOST_TITLE_ROWS, Record, find_header, is_empty, line_below
from graphdsl.tables.sources.opening import unreadable
from graphdsl.tables.sources.request import Request
from graphdsl.tables.sources.totals import without_summaries

Grid = list[list[object]]

_HIDDEN_FROM_CALAMINE = re.compile(rb'[<:]f[ >]|formatCode="00+"|v>\d{16,}<')  # formulas, padded codes and long ids


def read_workbook(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    try:
        with path.open("rb") as content:
            sheet = _sheet(calamine.load_workbook(content), path, table, request)
        grid: Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)  # type: ignore[assignment]
        uncomputed = _add_details(path, sheet.name, grid)
    except GraphdslError:
        raise
    except calamine.PasswordError:
        raise unreadable(path, "it has a password", "save a copy without one") from None
    except Exception as reason:  # a damaged workbook fails in whichever of calamine, zipfile and openpyxl meets it
        hint = "save a spreadsheet as .xlsx or .csv, and unpack an archive"
        raise unreadable(path, f"it is not a sound Excel workbook ({reason})", hint) from None
    records = _records(grid, sheet.merged_cell_ranges, table.decimal or ".")
    if not records:
        raise DataError(error("no-rows", f"the sheet of {path.name} is empty", Span(str(path))))
    header = find_header(records[: 2 * MOST_TITLE_ROWS], table, request)
    body, first_line = records[header.start :], line_below(records[: header.start])
    if body and len(body[0].cells) != header.width:
        message = f"this sheet has {len(body[0].cells)} columns, but the spec names {len(header.names)}"
        raise DataError(error("wrong-field-count", message, Span(str(path), body[0].line)))
    # Numbers that are stored as text may have decimal commas, and then `1.234` could be either.
    typed_in = (value for row in grid[: 2 * MOST_TITLE_ROWS] for value in row if isinstance(value, str))
    decimal = table.decimal or (usual_decimal(typed_in)[0] and ".")
    file = replace(request.file(path, header.names), decimal=decimal, sure_of_decimal=bool(table.decimal))
    used = tuple(need for need in request.needs if not need.optional or need == EVERY_COLUMN)
    names = {index + 1: name for name, index in replace(request, needs=used).wanted(file).items()}
    for line, column, address in uncomputed:
        if column in names and line >= first_line:
            message = f"the formula in {address} (column `{names[column]}`) has never been worked out"
            hint = "a program wrote this workbook; open it in a spreadsheet and save it again"
            raise DataError(error("uncomputed-formula", message, Span(file.name, line, column), hint))
    fields = [pa.chunked_array([[row.cells[index] for row in body]], pa.string()) for index in range(header.width)]
    lines = np.array([record.line for record in body], np.int64)
    empty = np.setdiff1d(np.arange(first_line, records[-1].line), lines).tolist()
    rows = replace(Rows.of_fields(file, fields, lines, empty, 1), warnings=header.warnings)
    return without_summaries(lambda: iter([rows]), request)


def _sheet(book: calamine.CalamineWorkbook, path: Path, table: Table, request: Request) -> calamine.CalamineSheet:
    """The sheet that the spec names or numbers from 0, or else the first that has the most needed columns."""
    visible = {
        sheet.name: sheet.visible == calamine.SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
    }

    def rank(sheet: calamine.CalamineSheet) -> tuple[int, bool]:
        top = [[_text(cell, ".") for cell in row] for row in sheet.to_python(nrows=MOST_TITLE_ROWS)]
        return max(map(request.found_in, top), default=0), visible[sheet.name] and any(map(any, top))

    names = list(visible)
    if str(table.sheet) in names and table.sheet is not None:
        names = [str(table.sheet)]
    elif isinstance(table.sheet, int) and 0 <= table.sheet < len(names):
        names = [names[table.sheet]]
    elif table.sheet is not None and not (table.replaces_file and len(names) == 1):
        message = f"{path.name} has no sheet `{table.sheet}`"
        raise DataError(error("missing-sheet", message, table.span, choices_hint(table.sheet, names)))
    return max((book.get_sheet_by_name(name, load_merged_cells=True) for name in names), key=rank)


def _add_details(path: Path, sheet: str, grid: Grid) -> list[tuple[int, int, str]]:
    """Put into `grid` what only the slower openpyxl sees, and give the places of formulas that were never computed."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as parts:
        contents = (parts.read(name) for name in parts.namelist() if name.startswith(("xl/worksheets/", "xl/styles")))
        has_times = datetime.time in map(type, chain.from_iterable(grid))  # which may be dates before 1900
        if "xl/workbook.xml" not in parts.namelist() or not (
            has_times or any(map(_HIDDEN_FROM_CALAMINE.search, contents))
        ):
            return []
        never_opened = b'fullCalcOnLoad="1"' in parts.read("xl/workbook.xml")
    import openpyxl

    results = {}
    with warnings.catch_warnings(action="ignore"), path.open("rb") as content:  # it warns of every unknown style
        written = openpyxl.load_workbook(content, read_only=True)[sheet]
        written.reset_dimensions()  # some programs state a size that leaves rows out
        for cell in (cell for row in written.iter_rows() for cell in row if cell.value is not None):
            row = grid[cell.row - 1] if cell.row <= len(grid) else []
            if cell.data_type == "f":
                results[cell.row, cell.column, cell.coordinate] = (
                    row[cell.column - 1] if cell.column <= len(row) else None
                )
            elif type(cell.value) is int:  # a code such as 01234 is kept as a number with the format 00000
                row[cell.column - 1] = f"{cell.value:0{len(cell.number_format) * (set(cell.number_format) == {'0'})}}"
            elif isinstance(cell.value, datetime.datetime):
                row[cell.column - 1] = cell.value
    # For a result that they do not know, openpyxl stores nothing and XlsxWriter a 0.
    are_zeros = never_opened and all(value == 0 for value in results.values())
    return [place for place, value in results.items() if value is None or are_zeros]


def _records(grid: Grid, merged: list[tuple[tuple[int, int], tuple[int, int]]], decimal: str) -> list[Record]:
    """The rows that are not empty, as wide as the columns in use, with a merged cell's value in all of its places."""
    rows = {at: [_text(cell, decimal) for cell in row] for at, row in enumerate(grid)}
    rows = {at: cells for at, cells in rows.items() if not is_empty(cells) or any(map(_is_error, grid[at]))}
    used = [at for at, column in enumerate(zip(*rows.values(), strict=True)) if not is_empty(column)]
    width = used[-1] + 1 if used else 0
    for (top, left), (bottom, right) in merged:
        if top in rows and left < width:
            is_title = sum(map(bool, rows[top])) == 1  # spread over the columns, it would pass for their names
            columns = range(left, left + 1 if is_title else min(right + 1, width))
            for at, column in product(filter(rows.__contains__, range(top, min(bottom + 1, len(grid)))), columns):
                rows[at][column] = rows[top][left]
    return [Record(at + 1, cells[:width]) for at, cells in rows.items() if width]


def _is_error(value: object) -> bool:
    return isinstance(value, calamine.CellError)


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, calamine.CellError):
        return "" if value.type == calamine.CellErrorType.NA else value.value
    return "" if value is None else str(value)

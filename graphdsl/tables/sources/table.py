"""`table`: one file or a glob of them, each in whichever format it has."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from pathlib import Path

from graphdsl.core.config import Table
from graphdsl.tables.names import natural_key
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.delimited import read_delimited
from graphdsl.tables.sources.json_lines import read_json_lines
from graphdsl.tables.sources.opening import format_suffix, unreadable
from graphdsl.tables.sources.request import Request

_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PICKLES = (".pkl", ".pickle", ".joblib")


def table_files(table: Table, base: Path) -> list[Path]:
    given = Path(table.path).expanduser()
    path = base / given
    if path.is_file():
        return [path]
    pattern = f"{glob.escape(str(path.absolute()))}/**/*.parquet" if path.is_dir() else str(given)
    matches = (base / match for match in glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207
    # Excel keeps `~$book.xlsx` beside a workbook that is open.
    return sorted((match for match in matches if match.is_file() and match.name[:2] != "~$"), key=natural_key)


def read_table_file(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    with path.open("rb") as content:
        magic = content.read(4)
    if magic == _OLD_EXCEL:
        raise unreadable(path, "it is in Excel's old format, or has a password", "save it as .xlsx or .csv")
    if format_suffix(path) in _PICKLES:
        raise unreadable(path, "it is a pickle, and opening one can run code", "save it as Parquet or CSV")
    if format_suffix(path) in (".tar", ".tgz"):
        raise unreadable(path, "it is an archive", "unpack it first")
    if format_suffix(path) in (".npz", ".npy"):
        raise unreadable(path, "it holds arrays, not a table", "name it under `arrays` in a spec")
    if magic == _PARQUET:
        from graphdsl.tables.sources.parquet import read_parquet

        return read_parquet(path, table, request)
    if magic == _ZIP:
        from graphdsl.tables.sources.workbook import read_excel

        return read_excel(path, table, request)
    if format_suffix(path) in (".jsonl", ".ndjson", ".json"):
        return read_json_lines(path, table, request)
    return read_delimited(path, table, request)

"""`table`: finding the files of a path, a glob or a folder of Parquet parts, and the reader for each."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from graphdsl.core.config import Table
from graphdsl.tables.names import natural_key
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.arff import read_arff
from graphdsl.tables.sources.delimited import read_delimited
from graphdsl.tables.sources.json_lines import read_json_lines
from graphdsl.tables.sources.opening import format_suffix, unreadable
from graphdsl.tables.sources.request import Request

_PARQUET, _WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_REFUSED = {
    (".pkl", ".pickle", ".joblib"): ("it is a pickle, and opening one can run code", "save it as Parquet or CSV"),
    (".tar", ".tgz"): ("it is an archive", "unpack it first"),
    (".npz", ".npy"): ("it holds arrays, not a table", "name it under `arrays` in a spec"),
    (".orc", ".avro", ".feather"): ("its format is not one that graphdsl reads", "save it as Parquet or CSV"),
}
# What Spark, Hive, Delta Lake, Dask, DuckDB and Arrow put at the top of a table's folder.
_PART = re.compile(r"_SUCCESS|_delta_log|.+=.*|part[-.]\d.*|\d{6}_\d+|(data_|[0-9a-f]{32}-)\d+\.parquet")
_SPARK = {"_temporary", "_SUCCESS"}
_DELTA_LOG = "_delta_log"


def is_one_table(path: Path) -> bool:
    """Whether this is a file or a folder of Parquet parts, rather than a folder in which to look for files."""
    if not path.is_dir() or path.suffix.lower() == ".parquet":
        return True
    entries = [entry for entry in path.iterdir() if entry.name[0] != "."]
    # Other programs number the parts, unlike a `train.parquet` and a `test.parquet`.
    if len(entries) > 1 and len({re.sub(r"\d+", "", entry.name) for entry in entries}) == 1 and entries[0].is_file():
        return _start(entries[0]).startswith(_PARQUET)
    return any(_PART.fullmatch(entry.name) for entry in entries) and bool(_parts(path))


def table_files(table: Table, base: Path) -> list[Path]:
    given = Path(table.path).expanduser()
    if (path := base / given).is_file():
        return [path]
    matches = (base / match for match in glob.iglob(str(given), root_dir=base, recursive=True))  # noqa: PTH207
    # Excel keeps `~$book.xlsx` beside an open workbook, and Spark keeps unfinished parts in `_temporary`.
    found = (file for file in matches if file.is_file() and file.name[:2] != "~$" and not _SPARK & {*file.parts})
    files = _parts(path) if path.is_dir() else found

    @cache
    def current(folder: Path) -> set[Path] | None:
        """The files that count, if this folder is in a table that keeps its old versions."""
        if (folder / ".hoodie").is_dir() or any(folder.glob("metadata/*.metadata.json")):
            raise unreadable(folder, "it is a Hudi or Iceberg table, which keeps old rows", "save it as plain Parquet")
        if (folder / _DELTA_LOG).is_dir():
            return _delta_files(folder)
        return current(folder.parent) if folder != folder.parent else None

    def counts(file: Path) -> bool:
        live = current(file.parent.resolve()) if file.suffix.lower() == ".parquet" else None
        return live is None or file.parent.resolve() / file.name in live

    return sorted(filter(counts, files), key=natural_key)


def _parts(folder: Path) -> list[Path]:
    import pyarrow.dataset

    files = map(Path, pyarrow.dataset.dataset(str(folder.absolute()), pyarrow.schema([]), "parquet").files)
    suffixes = ".parquet", ".parq", ".pq"
    return [
        file
        for file in files
        if file.suffix.lower() in suffixes
        or (_PART.fullmatch(file.name) and not file.suffix)
        or _start(file)[:4] == _PARQUET
    ]


def _delta_files(root: Path) -> set[Path]:
    """Replay a Delta Lake log from its last checkpoint, for the files of the table's latest version."""
    import pyarrow.parquet

    log, hint = root / _DELTA_LOG, "read it with `deltalake` or Spark, and save it as plain Parquet"
    try:
        checkpoints = sorted(log.glob("[0-9]" * 20 + ".checkpoint.parquet"))[-1:]
        first = int(checkpoints[0].name[:20]) + 1 if checkpoints else 0
        actions = [action for file in checkpoints for action in pyarrow.parquet.read_table(file).to_pylist()]
        for version in range(first, int(max(log.glob("[0-9]" * 20 + ".json")).stem) + 1):
            actions += map(json.loads, (log / f"{version:020}.json").read_bytes().splitlines())
        if any(it.get("sidecar") or "columnMapping.physicalName" in str(it.get("metaData")) for it in actions):
            raise unreadable(root, "this Delta table has column mapping or a v2 checkpoint", hint)
        live = {}  # as in the protocol, a file with deleted rows is another entry than the whole file
        for action in actions:
            if entry := action.get("add") or action.get("remove"):
                live[unquote(entry["path"]), (entry.get("deletionVector") or {}).get("pathOrInlineDv")] = action
    except (OSError, ValueError, LookupError, AttributeError) as reason:
        raise unreadable(root, f"its Delta log is damaged or incomplete ({reason})", hint) from None
    files = {root / name: deleted for (name, deleted), action in live.items() if action.get("add")}
    if any(files.values()) or not all(map(Path.is_file, files)):
        raise unreadable(root, "this Delta table has deletion vectors, or files that are not in its folder", hint)
    return set(files)


def _start(path: Path) -> bytes:
    with path.open("rb") as content:
        return content.read(1024)


def read_table_file(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    start, suffix = _start(path), format_suffix(path)
    for suffixes, refusal in _REFUSED.items():
        if suffix in suffixes:
            raise unreadable(path, *refusal)
    if start.startswith(_PARQUET):
        from graphdsl.tables.sources.parquet import read_parquet

        return read_parquet(path, table, request)
    if start.startswith(_WORKBOOKS):
        from graphdsl.tables.sources.workbook import read_workbook

        return read_workbook(path, table, request)
    if suffix == ".xls" and re.match(rb"(?i)\W*<(\?xml|!doctype|html|table)", start):
        raise unreadable(path, "it is HTML or XML under a workbook's name", "open it in a spreadsheet, and save .xlsx")
    if suffix == ".arff" or re.match(rb"(?i)(\s*%.*\n)*\s*@relation\s", start):
        return read_arff(path, table, request)
    return (read_json_lines if suffix in (".jsonl", ".ndjson", ".json") else read_delimited)(path, table, request)

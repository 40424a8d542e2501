"""Which files a spec's sources stand for, after `--data` and `download` are applied."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphdsl.core.config import Arrays, Data, DataConfig, Files, LibraryDataset, Records, Source, Table
from graphdsl.core.diagnostics import DataError, Span, error
from graphdsl.tables.rows import Role
from graphdsl.tables.sources.arrays import array_files
from graphdsl.tables.sources.download import downloaded
from graphdsl.tables.sources.files import files_under, matching_files
from graphdsl.tables.sources.request import missing_file
from graphdsl.tables.sources.table import is_one_table, table_files


@dataclass(frozen=True)
class InMemory:
    data: Records
    table: Table | None


@dataclass(frozen=True)
class Listed:
    """Files that are each a row, given one by one or as a folder."""

    paths: tuple[Path, ...]
    suffixes: frozenset[str]


@dataclass(frozen=True)
class Located:
    source: Source | InMemory | Listed  # a table is now one file
    base: Path
    role: Role = "main"
    taken: frozenset[Path] = frozenset()  # files that match, but belong to validation or test


def locate(config: DataConfig, data: Data | None) -> list[Located]:
    """What to read, in order: the main source, then any for validation and test."""
    paths = _as_paths(data)
    base = config.base
    if paths:
        main = [found for path in paths for found in _locate_path(config, path)]
        base = paths[0] if paths[0].is_dir() else paths[0].parent
        if all(isinstance(found.source, Listed) for found in main):
            main = [Located(Listed(tuple(paths), _row_suffixes(config)), Path())]
    elif data is not None:
        main = [Located(InMemory(data, config.source if isinstance(config.source, Table) else None), base)]
    elif config.source is None:
        hint = "add a `table`, `arrays`, `files` or `dataset` under `data`, or pass --data"
        raise DataError(error("no-data", "this spec does not say where its data is", config.origin, hint))
    else:
        main = list(_in_folders(config.source, _search_folders(config, config.source, base), "main"))
    others: list[tuple[Role, float | Source]] = [("validation", config.validation), ("test", config.test)]
    held_out: list[Located] = []
    for role, source in others:
        if isinstance(source, Source):
            folders = _search_folders(config, source, base) if data is None else iter([base])
            held_out += _in_folders(_with_layout_of(source, config.source), folders, role)
    # A pattern such as `*.csv` may also match the test files, which must not be trained on.
    taken = frozenset(path for found in held_out for path in _files_of(found))
    apart = [replace(found, taken=taken) for found in main if not (taken and _is_among(found, taken))]
    return (apart or main) + held_out


def _is_among(found: Located, files: frozenset[Path]) -> bool:
    return isinstance(found.source, Table | Files) and _files_of(found) <= files


def _files_of(found: Located) -> set[Path]:
    if isinstance(found.source, Files):
        return {found.base / path for path, _ in matching_files(found.source, found.base)}
    return {Path(found.source.path)} if isinstance(found.source, Table) else set()


def _as_paths(data: Data | None) -> list[Path]:
    items = data if isinstance(data, list | tuple) else [data]
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else []


def _locate_path(config: DataConfig, path: Path) -> Iterator[Located]:
    """What one `--data` path stands for."""
    source = config.source
    if not path.exists():
        raise missing_file(path, None)
    if not path.is_dir() and path.suffix.lower() in _row_suffixes(config):
        yield Located(Listed((path,), _row_suffixes(config)), Path())
    elif path.suffix.lower() in (".npz", ".npy"):
        yield Located(Arrays(path.name, Span(str(path))), path.parent)
    elif replaces_source(config, path):
        table = source if isinstance(source, Table) else Table("", Span(str(path)))
        table = replace(table, path=path.name, replaces_file=Path(table.path).name != path.name)
        yield from _in_folders(table, iter([path.parent]), "main")
    elif isinstance(source, Files) and not _is_in(source, path) and _is_in(inner := _from_wildcard(source), path):
        yield Located(inner, path)
    elif isinstance(source, Files) and not _is_in(source, path) and _holds_rows(config, path):
        yield Located(Listed((path,), _row_suffixes(config)), Path())
    elif source is None or isinstance(source, LibraryDataset):
        message = f"{path} is a folder, but the spec names no file to look for in it"
        raise DataError(error("no-data", message, source.span if source else config.origin, "give the file itself"))
    else:
        yield from _in_folders(source, iter([path]), "main")


def replaces_source(config: DataConfig, path: Path) -> bool:
    """Whether `--data` names the table itself, rather than a folder that holds the spec's files."""
    if not path.is_dir() or path.suffix.lower() == ".parquet":
        return True
    return is_one_table(path) and not (isinstance(config.source, Table) and _is_in(config.source, path))


def _from_wildcard(source: Files) -> Files:
    """`{label}/*.jpg` for `train/{label}/*.jpg`, to read a folder that is itself such a `train`."""
    return replace(source, pattern=re.sub(r"^([^{*?/]*/)+", "", source.pattern))


def _row_suffixes(config: DataConfig) -> frozenset[str]:
    """The kinds of file that are a row each, rather than a table."""
    own = Path(config.source.pattern).suffix.lower() if isinstance(config.source, Files) else ""
    return config.file_suffixes | {own} if own[1:].isalnum() else config.file_suffixes


def _holds_rows(config: DataConfig, folder: Path) -> bool:
    """Whether this is a folder of new files to answer for, which are not sorted into the pattern's classes."""
    unsplit = config.validation == 0 and config.test == 0 and config.where is None
    suffixes = _row_suffixes(config)
    return unsplit and any(path.suffix.lower() in suffixes for path in files_under(folder))


def _search_folders(config: DataConfig, source: Source, base: Path) -> Iterator[Path]:
    """Where the spec's files may be. Nothing is downloaded unless they are not beside the spec."""
    yield base
    if config.downloads:
        folders = list(_breadth_first(downloaded(config.downloads, _file_names(config))))
        if isinstance(source, Files):  # a logo beside the class folders also matches, from the folder above
            folders.sort(key=lambda folder: -len(matching_files(source, folder)))
        yield from folders


def _file_names(config: DataConfig) -> set[str]:
    sources = config.source, config.validation, config.test
    tables = [Path(source.path) for source in sources if isinstance(source, Table)]
    arrays = [path for source in sources if isinstance(source, Arrays) for path in array_files(source, config.base)]
    return {path.name for path in tables + arrays}


def _breadth_first(folder: Path) -> Iterator[Path]:
    """A folder and its subfolders."""
    level = [folder]
    while level:
        yield from level
        level = [inner for outer in level for inner in sorted(outer.iterdir()) if inner.is_dir()]
        level = [inner for inner in level if not inner.name.startswith((".", "__MACOSX"))]


def _in_folders(source: Source, folders: Iterator[Path], role: Role) -> Iterator[Located]:
    """The source in the first folder that has it; failing that, where it should have been, for the error to name."""
    tried = []
    for base in folders:
        if _is_in(source, base):
            break
        tried.append(base)
    else:
        base = tried[min(1, len(tried) - 1)]
    if not isinstance(source, Table):
        yield Located(source, base, role)
        return
    files = table_files(source, base)
    if not files:
        raise missing_file(base / source.path, source.span)
    yield from (Located(replace(source, path=str(file)), base, role) for file in files)


def _is_in(source: Source, base: Path) -> bool:
    if isinstance(source, Table):
        return bool(table_files(source, base))
    if isinstance(source, Arrays):
        return all(path.is_file() for path in array_files(source, base))
    return not isinstance(source, Files) or bool(matching_files(source, base))


def _with_layout_of(source: Source, main: Source | None) -> Source:
    """A validation or test table inherits the main table's options, unless it gives its own."""
    if not isinstance(source, Table) or not isinstance(main, Table):
        return source
    if source.columns is None and source.header is None:
        source = replace(source, columns=main.columns, header=main.header)
    return replace(source, encoding=source.encoding or main.encoding, decimal=source.decimal or main.decimal)


def for_evaluating(config: DataConfig, names: Sequence[str] = ()) -> DataConfig:
    """The config under which a run reads new rows. `names` are the columns that it was trained on."""
    source = config.source
    if isinstance(config.test, Table | Arrays | Files):  # in a folder that has both, the training rows are not meant
        source = _with_layout_of(config.test, source)
    if isinstance(source, Table) and source.header is False and source.columns is None and names:
        source = replace(source, columns=tuple(names))  # so that a file without the target is not read shifted
    return replace(config, source=source, validation=0, test=0)


def for_predicting(config: DataConfig, names: Sequence[str] = ()) -> DataConfig:
    return replace(for_evaluating(config, names), where=None)

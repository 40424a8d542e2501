"""The files that rows point to, through a column of paths or a template, and those that cannot be read."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from graphdsl.core.diagnostics import DataError, Span, error
from graphdsl.tables.cells import texts
from graphdsl.tables.names import folded
from graphdsl.tables.needs import ROW_FIELD, TEMPLATE_FIELD
from graphdsl.tables.rows import Rows

_MOST_NAMED = 1000
_NAMED_OF_ALL = 10  # where no file at all was found, the folder or the template is wrong, and a few show how


def paths_in_column(rows: Rows, column: str) -> list[str]:
    """A path for each row, beside the file that the row came from; empty where the cell is."""
    return _beside_their_files(rows, texts(rows, column))


def paths_from_template(rows: Rows, template: str) -> list[str]:
    """A field is only ever a column's name, and a cell is only ever text: neither reaches `str.format`."""
    pieces = [
        [piece] * len(rows) if index % 2 == 0 else _field(rows, piece)
        for index, piece in enumerate(TEMPLATE_FIELD.split(template))
    ]
    paths = ["".join(parts) if all(parts[1::2]) else "" for parts in zip(*pieces, strict=True)]
    return _beside_their_files(rows, paths)


def _field(rows: Rows, name: str) -> list[str]:
    return [str(position) for position in rows.positions.tolist()] if name == ROW_FIELD else texts(rows, name)


def _beside_their_files(rows: Rows, paths: list[str]) -> list[str]:
    bases = [str(file.base.absolute()) for file in rows.files]
    return [
        path and os.path.join(bases[index], path)  # noqa: PTH118 - ten times quicker than a Path for each row
        for index, path in zip(rows.file_indices.tolist(), paths, strict=True)
    ]


@dataclass
class Reading:
    """One pass over some rows. It gathers the files that fail, so that one error can name them all."""

    cached: bool = False  # whether decoded images are kept for the next run
    files_found: int = 0
    _faults: dict[str, Span] = field(default_factory=dict)
    _listings: dict[Path, dict[str, Path]] = field(default_factory=dict)

    def respelled(self, path: str) -> str:
        """The file that a path means on Windows or macOS, where `a\\b.jpg` finds `a/b.JPG`; else the path itself."""
        wanted = Path(path.replace("\\", "/"))
        if wanted.parent not in self._listings:
            try:
                self._listings[wanted.parent] = {folded(file.name): file for file in sorted(wanted.parent.iterdir())}
            except (OSError, ValueError):
                self._listings[wanted.parent] = {}
        return str(self._listings[wanted.parent].get(folded(wanted.name), path))

    def fail(self, rows: Rows, index: int, path: str, what: str) -> None:
        row = f"row {rows.positions[index]} of {rows.file_of(index).name}"
        self._faults.setdefault(f"{path} {what}" if path else f"{row} names no file", rows.span(index))

    @property
    def failed(self) -> bool:
        return bool(self._faults)

    def finish(self) -> None:
        """Raise one error for every file that failed."""
        if not self._faults:
            return
        count, most = len(self._faults), _MOST_NAMED if self.files_found else _NAMED_OF_ALL
        lines = [*list(self._faults)[:most], *([f"and {count - most:,} more"] if count > most else [])]
        message = lines[0] if count == 1 else "\n  ".join([f"{count:,} files are missing or broken:", *lines])
        hint = "mend or replace them, or leave their rows out with `where`"
        if not self.files_found:
            hint = "paths are relative to the folder of the data that is being read"
        raise DataError(error("bad-files", message, next(iter(self._faults.values())), hint))

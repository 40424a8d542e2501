"""Many image files at once: from the cache where it has them, else decoded on every core."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Sequence
from typing import BinaryIO, TypeVar

import numpy as np

from graphdsl.features.cell_files import Reading
from graphdsl.features.images.decoding import BadImage, Form, decode_file
from graphdsl.features.images.pixel_cache import PixelCache, stamp_of
from graphdsl.tables.machine import on_all_cores
from graphdsl.tables.rows import Rows

File = TypeVar("File", str, BinaryIO)


def file_pictures(rows: Rows, paths: Sequence[str], form: Form, reading: Reading) -> list[np.ndarray | None]:
    """The picture at each row's path, or None where it fails, which `reading` is told."""
    files: dict[str, str] = {}  # the file that each path means
    stamps: dict[str, str] = {}
    for path in filter(None, dict.fromkeys(paths)):
        if (stamp := _stamp(file := path)) or (stamp := _stamp(file := reading.respelled(path))):
            files[path], stamps[file] = file, stamp
    reading.files_found += len(files)

    cache = PixelCache(rows.files[0].base, form) if reading.cached else None
    pictures = cache.find(stamps) if cache else {}
    decoded, broken = _decoded([file for file in stamps if file not in pictures], form)
    if cache and decoded:
        cache.keep(stamps, decoded)
    pictures.update(decoded)

    found = [pictures.get(files.get(path, "")) for path in paths]
    for index, path in enumerate(paths):
        if found[index] is None:
            reading.fail(rows, index, files.get(path, path), broken.get(files.get(path, ""), "is missing"))
    return found


def stored_pictures(rows: Rows, column: str, form: Form, reading: Reading) -> list[np.ndarray | None]:
    """Likewise for a column that holds each file's bytes, as Parquet data sets often do."""
    files: list[BinaryIO] = [io.BytesIO(cell.as_py()) for cell in rows.column(column)]
    pictures, broken = _decoded(files, form)
    reading.files_found += len(files)
    for index, file in enumerate(files):
        if file in broken:
            reading.fail(rows, index, f"row {rows.positions[index]} of {rows.file_of(index).name}", broken[file])
    return [pictures.get(file) for file in files]


def _decoded(files: Sequence[File], form: Form) -> tuple[dict[File, np.ndarray], dict[File, str]]:
    """The pixels of the files that could be decoded, and what is wrong with the others."""

    def decode(file: File) -> np.ndarray | str:
        try:
            return decode_file(file, form)
        except BadImage as fault:
            return str(fault)

    pictures, broken = {}, {}
    for file, found in zip(files, on_all_cores(decode, files, ahead=len(files)), strict=True):
        if isinstance(found, str):
            broken[file] = found
        else:
            pictures[file] = found
    return pictures, broken


def _stamp(path: str) -> str | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each of a million files costs more than the call
    except (OSError, ValueError):
        return None
    return stamp_of(status) if stat.S_ISREG(status.st_mode) else None

"""`arrays`: `.npy` and IDX files, or one `.npz`. Nothing in them is ever unpickled."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from graphdsl.core.config import Arrays
from graphdsl.core.diagnostics import DataError, Place, error
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.conversion import from_numpy
from graphdsl.tables.sources.opening import open_bytes, unreadable
from graphdsl.tables.sources.request import CHUNK_BYTES, Request, missing_file

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NUMPY_FAULTS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def array_files(source: Arrays, base: Path) -> list[Path]:
    """Where the files are or should be. People often have an IDX file unpacked, or have it still packed."""
    paths = [base / name for name in ([source.files] if isinstance(source.files, str) else source.files.values())]
    twins = [path.with_suffix("") if path.suffix == ".gz" else Path(f"{path}.gz") for path in paths]
    return [twin if twin.is_file() and not path.is_file() else path for path, twin in zip(paths, twins, strict=True)]


def read_arrays(source: Arrays, request: Request) -> Iterator[Rows]:
    paths = array_files(source, request.base)
    for path in paths:
        if not path.is_file():
            raise missing_file(path, source.span)
    if isinstance(source.files, str) and zipfile.is_zipfile(paths[0]) and paths[0].suffix.lower() != ".npy":
        arrays = _from_archive(paths[0], request)
    else:
        names = [only_column(request, source.span)] if isinstance(source.files, str) else list(source.files)
        wanted = request.wanted(request.file("`arrays`", names))
        arrays = {name: _load(paths[index]) for name, index in (wanted or {names[0]: 0}).items()}
    count = common_length({name: array.shape for name, array in arrays.items()}, source.span)
    file = request.file(paths[0], list(arrays))
    step = max(1, CHUNK_BYTES // max(1, sum(array[:1].nbytes for array in arrays.values())))
    for start in range(0, max(count, 1), step):
        columns = {name: from_numpy(array[start : start + step]) for name, array in arrays.items()}
        yield Rows.of(file, columns, range(start + 1, min(count, start + step) + 1))


def only_column(request: Request, place: Place) -> str:
    """The name for an array that came without one."""
    required = list(dict.fromkeys(need.column for need in request.needs if not need.optional))
    if len(required) != 1:
        message = f"one array cannot fill {len(required)} columns"
        raise DataError(error("unnamed-array", message, place, "give each column by name, in a dict or an .npz"))
    return required[0]


def common_length(shapes: Mapping[str, tuple[int, ...]], place: Place) -> int:
    lengths = {shape[0] if shape else None for shape in shapes.values()}
    if len(lengths) > 1 or None in lengths:
        told = ", ".join(f"`{name}` has {shape[0] if shape else 'no'} rows" for name, shape in shapes.items())
        raise DataError(error("uneven-arrays", f"the columns differ in length: {told}", place))
    return next(iter(lengths), 0) or 0


def _from_archive(path: Path, request: Request) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            wanted = request.wanted(request.file(path, archive.files))
            return {name: _require_plain(path, archive[name]) for name in wanted}
    except _NUMPY_FAULTS as reason:
        raise _load_error(path, reason) from None


def _load(path: Path) -> np.ndarray:
    with open_bytes(path) as (content, _):
        start = content.peek(4)[:4]
        try:
            if len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES:
                return _idx(content.read())
            if start != b"\x93NUM":
                raise unreadable(path, "it is neither a .npy nor an IDX file")
            if path.suffix.lower() == ".npy":
                return _require_plain(path, np.asarray(np.load(path, mmap_mode="r", allow_pickle=False)))
            return _require_plain(path, np.lib.format.read_array(content, allow_pickle=False))
        except _NUMPY_FAULTS as reason:
            raise _load_error(path, reason) from None


def _idx(content: bytes) -> np.ndarray:
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    values = np.frombuffer(content, _IDX_TYPES[content[2]], offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"it has {len(values):,} values, but its header promises {math.prod(shape):,}")
    return values.reshape(shape)


def _require_plain(path: Path, array: object) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufSUM":
        raise unreadable(path, "it holds something other than an array of numbers, text or dates")
    return array


def _load_error(path: Path, reason: Exception) -> DataError:
    if "object" in str(reason).lower():
        hint = "save arrays of numbers or of fixed-width text, as `array.astype(str)` gives"
        return unreadable(path, "it holds pickled Python objects, and opening those can run code", hint)
    return unreadable(path, str(reason))

"""Decoded pictures kept between runs in the user's cache folder, never beside the data."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import PIL

from graphdsl.features.images.decoding import Form
from graphdsl.tables.machine import cache_folder

MOST_BYTES = 20 * 2**30

_REVISION = 5  # goes up whenever `decoding` would give other pixels
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS pictures (path BLOB PRIMARY KEY, stamp TEXT, height INT, width INT, pixels BLOB);
"""


class PixelCache:
    """One SQLite file for each data folder and form. A cache that cannot be used only makes reading slower."""

    def __init__(self, folder: Path, form: Form) -> None:
        name = hashlib.sha256(os.fsencode(f"{folder.resolve()} {form} {PIL.__version__} {_REVISION}")).hexdigest()[:32]
        self._path = cache_folder("images", f"{name}.sqlite")
        self._dtype = form.dtype

    def find(self, stamps: Mapping[str, str]) -> dict[str, np.ndarray]:
        """The pixels of those paths that have not changed."""
        found = {}
        query = "SELECT height, width, pixels FROM pictures WHERE path = ? AND stamp = ?"
        with contextlib.suppress(OSError, sqlite3.Error), contextlib.closing(self._open()) as database:
            database.execute("BEGIN")
            for path, stamp in stamps.items():
                for height, width, pixels in database.execute(query, (os.fsencode(path), stamp)):
                    found[path] = np.frombuffer(pixels, self._dtype).reshape(height, width, -1)
        return found

    def keep(self, stamps: Mapping[str, str], pictures: Mapping[str, np.ndarray]) -> None:
        records = ((os.fsencode(at), stamps[at], *each.shape[:2], each.tobytes()) for at, each in pictures.items())
        with contextlib.suppress(OSError, sqlite3.Error), contextlib.closing(self._open()) as database, database:
            if self._make_room(sum(pixels.nbytes for pixels in pictures.values())):
                database.executemany("INSERT OR REPLACE INTO pictures VALUES (?, ?, ?, ?, ?)", records)

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path)
        try:
            database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as fault:
            database.close()
            if not isinstance(fault, sqlite3.OperationalError):  # damaged, rather than busy: start again next time
                self._path.unlink()
            raise
        os.utime(self._path)
        return database

    def _make_room(self, size: int) -> bool:
        """Drop the caches that were used longest ago, until `size` more bytes fit."""
        files = sorted(self._path.parent.glob("*.sqlite"), key=lambda file: file.stat().st_mtime_ns)
        total = size + sum(file.stat().st_size for file in files)
        for file in files:
            if total > MOST_BYTES and file != self._path:
                total -= file.stat().st_size
                file.unlink()
        return total <= MOST_BYTES

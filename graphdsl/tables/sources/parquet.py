"""A Parquet file, a few megabytes at a time and only in the columns that are needed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from graphdsl.core.config import Table
from graphdsl.tables.progress import progress
from graphdsl.tables.rows import Rows
from graphdsl.tables.sources.conversion import from_arrow
from graphdsl.tables.sources.opening import unreadable
from graphdsl.tables.sources.request import CHUNK_BYTES, Request

_BUFFER_BYTES = 2**18
_NULL_IN_PATH = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(path: Path, table: Table, request: Request) -> Iterator[Rows]:
    try:
        # Without a buffer of fixed size, a whole row group is read at once, and that may be the whole file.
        # Spark's INT96 times are read as microseconds, since nanoseconds end in the year 2262.
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        with pyarrow.parquet.ParquetFile(pa.OSFile(str(path)), **options) as content:
            yield from _chunks(content, path, table, request)
    except (pa.ArrowException, OSError) as reason:
        raise unreadable(path, str(reason)) from None


def _chunks(content: pyarrow.parquet.ParquetFile, path: Path, table: Table, request: Request) -> Iterator[Rows]:
    stored = content.schema_arrow.names
    # A partitioned table has some columns only in its folders' names, as `year=2024/part-0.parquet`.
    folders = takewhile(lambda folder: "=" in folder, reversed(path.parent.parts))
    in_path = dict(unquote(folder).replace(_NULL_IN_PATH, "").split("=", 1) for folder in folders)
    own = list(dict.fromkeys([*stored, *in_path]))
    file = request.file(path, request.own_or_given_names(table, own))
    wanted = {name: own[index] for name, index in request.wanted(file).items()}
    total = content.metadata.num_rows
    read = [name for name in wanted.values() if name in stored]
    batches = content.iter_batches(_rows_per_chunk(content.metadata), columns=read)
    position = 1
    with progress(f"Reading {path.name}", total) as advance:
        for batch in batches if total else [content.schema_arrow.empty_table()]:
            columns = {
                name: from_arrow(batch.column(key) if key in read else pa.repeat(in_path[key], batch.num_rows))
                for name, key in wanted.items()
            }
            yield Rows.of(file, columns, range(position, position + batch.num_rows))
            position += batch.num_rows
            advance(batch.num_rows)


def _rows_per_chunk(metadata: pyarrow.parquet.FileMetaData) -> int:
    if not metadata.num_rows:
        return 1
    group = max(map(metadata.row_group, range(metadata.num_row_groups)), key=lambda group: group.num_rows)
    # Values that repeat take far less room in the file than in memory.
    decoded = sum(8 * group.column(index).num_values for index in range(group.num_columns))
    return max(1, CHUNK_BYTES * group.num_rows // max(1, decoded, group.total_byte_size))

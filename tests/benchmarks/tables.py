"""From a table on disk to rows that are ready to train on, against pandas only reading the same file."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import graphdsl
from graphdsl.analysis.data_needs import declared_slots
from graphdsl.datasets.dataset import read_dataset
from tests.benchmarks.harness import Table, duration, ratio, side_by_side, timed

MILLION = 1_000_000
NUMBERS = [f"x{index}" for index in range(16)]
LABELS = ["shop", "kind", "town"]


def million_rows(seed=0):
    """20 columns: 16 of numbers, one of them with gaps, three of labels, and a class."""
    random = np.random.default_rng(seed)
    columns = {name: random.normal(50, 20, MILLION).round(4) for name in NUMBERS}
    columns["x0"] = pa.array(columns["x0"], mask=random.random(MILLION) < 0.05)
    for name, count in zip([*LABELS, "y"], (5, 20, 100, 2), strict=True):
        columns[name] = np.array([f"{name}{code}" for code in range(count)])[random.integers(0, count, MILLION)]
    return pa.table(columns)


def write_csv(path, table, more=()):
    with pyarrow.csv.CSVWriter(
        path, table.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")
    ) as file:
        for part in itertools.chain([table], more):
            file.write(part)


def write_european(path, table):
    write_csv(path, table)
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


JOBS = {
    "csv": ("CSV, a million rows", write_csv, pd.read_csv),
    "semicolons": (
        "the same with decimal commas",
        write_european,
        lambda path: pd.read_csv(path, sep=";", decimal=","),
    ),
    "parquet": ("the same as Parquet", lambda path, table: pyarrow.parquet.write_table(table, path), pd.read_parquet),
    "ten-million": (
        "CSV, ten million rows",
        lambda path, table: write_csv(path, table, map(million_rows, range(1, 10))),
        pd.read_csv,
    ),
    "copies": (
        "CSV, a million rows ten times over",
        lambda path, table: write_csv(path, table, [table] * 9),
        pd.read_csv,
    ),
}


def make_ready(path):
    """Read, split, fit the features and hold every row against them."""
    output = {
        "from": "x",
        "apply": {"Dense": {"units": 2, "activation": "softmax"}},
        "target": {"category": "y"},
        "loss": "sparse_categorical_crossentropy",
    }
    inputs = {"x": {"read": [{"number": "x0..x15"}, {"category": LABELS}]}}
    definition = graphdsl.load({"data": {"table": str(path)}, "inputs": inputs, "outputs": {"y": output}}).definition
    training = read_dataset(definition.data, declared_slots(definition.graph)).prepare().train
    return next(iter(training.chunks())) if training.streams else training.arrays()


def tables(jobs):
    table, rows = million_rows(), []
    for name, (title, write, read) in JOBS.items():
        if jobs and name not in jobs:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table")
            write(path, table)
            seconds = side_by_side(ours=timed(lambda: make_ready(path)), pandas=timed(lambda: read(path)))  # noqa: B023
        rows.append(
            [title, duration(seconds["ours"]), duration(seconds["pandas"]), ratio(seconds["ours"], seconds["pandas"])]
        )
    yield Table("A table of 20 columns", ["file", "ready to train", "pandas reads it", "ours over pandas'"], rows)

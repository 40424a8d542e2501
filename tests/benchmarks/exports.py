"""`graphdsl export` as a whole command: its memory on a large model, and how its work grows with the columns.

The jobs are `memory` and `columns`. They count processor time; `columns` takes the least of three rounds.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import graphdsl
from tests.benchmarks.checking import GRAPHDSL
from tests.benchmarks.harness import Table

FORMATS = {"ONNX": "model.onnx", "TFLite": "model.tflite", "SavedModel": "model"}
ROWS = 12


def train_resnet(folder):
    random = np.random.default_rng(0)
    data = {"image": random.random((ROWS, 224, 224, 3), np.float32), "label": np.arange(ROWS) % 2}
    spec = graphdsl.load("resnet50", overrides={"train.epochs": 1, "train.batch_size": 2, "train.optimizer": "sgd"})
    return spec.train(data, output=folder, verbose=False)


def wide_table(kind, count):
    """A spec that reads `count` columns of one kind, and rows for it."""
    random = np.random.default_rng(0)
    cells = random.normal(size=(ROWS, count)) if kind == "number" else random.choice(list("abc"), (ROWS, count))
    table = pd.DataFrame(cells).add_prefix("x")
    spec = {
        "inputs": {"x": {"read": {kind: list(table)}}},
        "outputs": {"y": {"from": "x", "apply": {"Dense": 1}, "target": {"number": "y"}, "loss": "mse"}},
        "train": {"epochs": 1},
    }
    return spec, table.assign(y=random.normal(size=ROWS))


def train_wide(kind, count, folder):
    spec, table = wide_table(kind, count)
    return graphdsl.load(spec).train(table, output=folder, verbose=False)


def usage(run, name):
    """The processor seconds and the peak GiB of one export."""
    with subprocess.Popen([GRAPHDSL, "export", run, "-o", f"{run}-{name}"], stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{process.args} failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20


def memory_table(folder):
    train_resnet(run := folder / "resnet50")
    used = {title: usage(run, name) for title, name in FORMATS.items()}
    rows = [[title, f"{seconds:.0f} s", f"{peak:.2f} GiB"] for title, (seconds, peak) in used.items()]
    return Table("Exporting ResNet-50", ["format", "processor time", "peak memory"], rows)


def columns_table(folder):
    rows = []
    for kind in ("number", "category"):
        runs = {count: folder / f"{kind}{count}" for count in (1, 500, 5000)}
        for count, run in runs.items():
            train_wide(kind, count, run)
        for title, name in FORMATS.items():
            start, few, many = (min(usage(run, name)[0] for _ in range(3)) for run in runs.values())
            times = (f"{seconds:.1f} s" for seconds in (start, few, many))
            rows.append([title, f"`{kind}`", *times, f"{(many - start) / (few - start):.1f}x"])
    return Table("Exporting many columns", ["format", "columns", "1", "500", "5,000", "growth after start-up"], rows)


def tables(jobs):
    with tempfile.TemporaryDirectory() as folder:
        for job, table in {"memory": memory_table, "columns": columns_table}.items():
            if not jobs or job in jobs:
                yield table(Path(folder))

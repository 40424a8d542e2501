"""Exporting: the whole command's memory on a large model, and how the work grows with the columns.

The jobs are `memory` and `columns`. They count processor time. `columns` leaves start-up out, and takes
the least of three rounds.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import graphdsl
from graphdsl_cli.program import take_over_process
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


def export_seconds(run, name):
    start = time.process_time()
    graphdsl.open_run(run).export(f"{run}-{name}")
    return time.process_time() - start


def columns_table(folder):
    take_over_process()  # the collector's settings, as the command has them
    rows = []
    for kind in ("number", "category"):
        runs = [train_wide(kind, count, folder / f"{kind}{count}").path for count in (500, 5000)]
        for title, name in FORMATS.items():
            few, many = (min(export_seconds(run, name) for _ in range(3)) for run in runs)
            rows.append([title, f"`{kind}`", f"{few:.2f} s", f"{many:.1f} s", f"{many / few:.1f}x"])
    return Table("Exporting many columns", ["format", "columns", "500", "5,000", "growth"], rows)


def tables(jobs):
    with tempfile.TemporaryDirectory() as folder:
        for job, table in {"memory": memory_table, "columns": columns_table}.items():
            if not jobs or job in jobs:
                yield table(Path(folder))

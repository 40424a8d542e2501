"""Whole commands, from start to exit, against a plain Keras script that does the same job."""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.checking import GRAPHDSL
from tests.benchmarks.harness import Table, command, duration, ratio, side_by_side
from tests.conftest import SHARED

DATA = SHARED / "data"
SCRIPT = Path(__file__).with_name("plain") / "script.py"
IRIS_1500 = ("--set", "train.epochs=1500", "--set", "train.callbacks.0.EarlyStopping.patience=1500")

# In this order: `predict` uses what `boston` trained.
JOBS = {
    "iris": ("train", "iris", *IRIS_1500),
    "houses": ("train", "houses", "--data", DATA / "houses"),
    "wide-deep": ("train", "wide-deep", "--data", DATA / "california.csv"),
    "diabetes": ("train", "diabetes", "--data", DATA),
    "mnist": ("train", "mnist", "--data", DATA / "mnist"),
    "boston": ("train", "boston", "--data", DATA),
    "predict": ("predict", "runs/boston", "row.data"),
    "build": ("build", "houses", "-o", "houses.keras"),
}


def with_empty_cache(arguments, folder):
    """As on a first run: no decoded images from the round before."""

    def measure():
        environment = os.environ | {"GRAPHDSL_CACHE": tempfile.mkdtemp(dir=folder)}
        return command(GRAPHDSL, *arguments, cwd=folder, env=environment)()

    return measure


def tables(jobs):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "row.data").write_text(" ".join((DATA / "housing.data").read_text().split()[:13]) + "\n")
        for job, arguments in JOBS.items():
            if not jobs or job in jobs or (job == "boston" and "predict" in jobs):
                plain = command(sys.executable, SCRIPT, job, DATA, cwd=folder)
                seconds = side_by_side(ours=with_empty_cache(arguments, folder), plain=plain)
                ours, theirs = seconds["ours"], seconds["plain"]
                rows.append([job, duration(ours), duration(theirs), ratio(theirs, ours)])
    yield Table("Whole commands", ["job", "graphdsl", "plain script", "ratio"], rows)

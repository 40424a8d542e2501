"""The reference specs' test scores over five seeds."""

import statistics
import tempfile
from pathlib import Path

import graphdsl
from tests.benchmarks.commands import DATA
from tests.benchmarks.harness import Table

CALIFORNIA = DATA / "california.csv"

# The data, then the output and the score to report.
JOBS = {
    "iris": (None, "species", "accuracy"),
    "iris-add": (None, "species", "accuracy"),
    "residual": (CALIFORNIA, "value", "loss"),
    "wide-deep": (CALIFORNIA, "value", "loss"),
    "wide-deep-aux": (CALIFORNIA, "main", "loss"),
    "diabetes": (DATA, "diabetes", "accuracy"),
    "boston": (DATA, "price", "mae"),
    "mnist": (DATA / "mnist", "digit", "accuracy"),
    "houses": (DATA / "houses", "price", "loss"),
}


def scores_of(name, folder):
    data, output, score = JOBS[name]
    for seed in range(5):
        run = graphdsl.load(name, {"train.seed": seed}).train(data, output=Path(folder, f"{name}{seed}"), verbose=False)
        yield run.metrics["test"][output][score]


def tables(jobs):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in jobs or JOBS:
            scores = list(scores_of(name, folder))
            rows.append(
                [name, JOBS[name][2], f"{statistics.median(scores):.3g}", ", ".join(f"{s:.3g}" for s in scores)]
            )
    yield Table("Test scores", ["spec", "score", "median", "seeds 0 to 4"], rows)

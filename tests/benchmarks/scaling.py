"""An epoch on one worker against two on loopback. Each is held to a core of its own, to stand for a machine."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.checking import GRAPHDSL
from tests.benchmarks.commands import DATA
from tests.benchmarks.harness import Table, duration, ratio, side_by_side
from tests.engine.test_parallel import loopback_cluster, run_together

# A run of this many epochs is taken off a longer one, which leaves start-up out.
FEW = 2
# A spec, its data, the batch size, and how many more epochs to time on one worker and on two.
JOBS = {
    "wide-deep": ("wide-deep", DATA / "california.csv", 32, (1000, 10)),
    "mnist": ("mnist", DATA / "mnist", 2000, (20, 20)),
    "houses": ("houses", DATA / "houses", 136, (15, 15)),
}


def seconds_for(spec, data, batch_size, epochs, workers):
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        train = [GRAPHDSL, "train", spec, "--data", data, "-o", run]
        train += ["--set", f"train.epochs={epochs}", "--set", f"train.batch_size={batch_size}"]
        commands = [["taskset", "-c", str(core), *train] for core in sorted(os.sched_getaffinity(0))[:workers]]
        outcomes = run_together(commands, loopback_cluster(workers) if workers > 1 else [{}])
        if any(status for status, _ in outcomes):
            raise RuntimeError(outcomes)
        return json.loads((run / "metrics.json").read_text())["seconds"]


def epoch_seconds(job, workers):
    *settings, epochs = JOBS[job]
    more = epochs[workers - 1]
    return (seconds_for(*settings, FEW + more, workers) - seconds_for(*settings, FEW, workers)) / more


def tables(jobs):
    rows = []
    for job in jobs or JOBS:
        one, two = side_by_side(one=partial(epoch_seconds, job, 1), two=partial(epoch_seconds, job, 2)).values()
        rows.append([f"{job}, batches of {JOBS[job][2]:,}", duration(one), duration(two), ratio(one, two)])
    yield Table("An epoch on two workers", ["job", "one worker", "two workers", "speed-up"], rows)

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

# A spec, its data, the batch size, and two numbers of epochs, whose difference leaves start-up out.
JOBS = {
    "wide-deep": ("wide-deep", DATA / "california.csv", 32, (2, 12)),
    "mnist": ("mnist", DATA / "mnist", 2000, (2, 22)),
    "houses": ("houses", DATA / "houses", 136, (2, 17)),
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
    *settings, (few, many) = JOBS[job]
    return (seconds_for(*settings, many, workers) - seconds_for(*settings, few, workers)) / (many - few)


def tables(jobs):
    rows = []
    for job in jobs or JOBS:
        one, two = side_by_side(one=partial(epoch_seconds, job, 1), two=partial(epoch_seconds, job, 2)).values()
        rows.append([f"{job}, batches of {JOBS[job][2]:,}", duration(one), duration(two), ratio(one, two)])
    yield Table("An epoch on two workers", ["job", "one worker", "two workers", "speed-up"], rows)

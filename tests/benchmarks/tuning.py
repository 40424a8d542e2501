"""`graphdsl tune`: its time against Optuna around plain `model.fit`, and its memory over a long search.

The jobs are `time` and `memory`. A number among them replaces their counts of trials, as in `tuning:time,5`.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.checking import GRAPHDSL
from tests.benchmarks.harness import Table, command, duration, ratio, side_by_side
from tests.conftest import SHARED

DATA = SHARED / "data"
SCRIPT = Path(__file__).with_name("plain") / "search.py"
WIDE_DEEP = (GRAPHDSL, "tune", "wide-deep", "--data", DATA / "california.csv")
SPACES = {
    "9 architectures": {},
    "a new architecture in every trial": {"tune.space": {"params.width": {"int": [8, 512]}}},
}


def time_table(trials, folder):
    ours = command(*WIDE_DEEP, "--trials", trials, cwd=folder)
    plain = command(sys.executable, SCRIPT, DATA, trials, cwd=folder)
    seconds = side_by_side(rounds=1, ours=ours, plain=plain)  # each is already the sum of many trainings
    row = [f"{trials} trials", *map(duration, seconds.values()), ratio(seconds["plain"], seconds["ours"]).split()[0]]
    return Table("Searching wide-deep, from start to exit", ["job", "graphdsl", "Optuna and `fit`", "ratio"], [row])


def megabytes_after_each_trial(trials, settings, folder):
    options = [f"--set={path}={json.dumps(value)}" for path, value in {"train.epochs": 2, **settings}.items()]
    arguments = [*map(str, WIDE_DEEP), f"--trials={trials}", *options]
    sizes = []
    with subprocess.Popen(
        arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as search:
        for line in search.stderr:
            if re.match(r"trial +\d+/\d+ +(complete|pruned|failed)", line):
                status = Path(f"/proc/{search.pid}/status").read_text()
                sizes.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) // 1024)
    if search.returncode:
        raise RuntimeError(f"{arguments} failed")
    return sizes


def memory_table(trials, folder):
    ends = [trials * quarter // 4 for quarter in range(1, 5)]
    rows = []
    for name, settings in SPACES.items():
        sizes = megabytes_after_each_trial(trials, settings, folder)
        rows.append([name, *(f"{max(sizes[:end]):,} MB" for end in ends)])
    return Table(
        "Most memory between trials, without mapped libraries", ["space", *(f"by trial {end}" for end in ends)], rows
    )


def tables(jobs):
    trials = next((int(job) for job in jobs if job.isdigit()), None)
    named = [job for job in jobs if not job.isdigit()]
    with tempfile.TemporaryDirectory() as folder:
        if not named or "time" in named:
            yield time_table(trials or 30, folder)
        if not named or "memory" in named:
            yield memory_table(trials or 200, folder)

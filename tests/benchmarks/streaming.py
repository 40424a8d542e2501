"""Training on data three times the size of a cap on the process's memory, against the same training in memory.

Both data sets are sorted by class, which a poor shuffle does not survive. Linux only. It takes some minutes, 10 GB of
disk, and 12 GB of memory for the runs without a cap.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.benchmarks.harness import Table, duration

CAP = 3 * 2**29
SIDE = 256
COLUMNS = 200
CLASSES = 4

HEAD = [{"Dense": {"units": 32, "activation": "relu"}}, {"Dense": {"units": CLASSES, "activation": "softmax"}}]


def spec_for(data, node, steps, rows, batch_size):
    """One epoch, with a rate that falls to nothing, so that the last few batches do not decide the score."""
    rate = {"CosineDecay": {"initial_learning_rate": 1e-3, "decay_steps": int(0.7 * rows / batch_size)}}
    output = {"target": {"category": "label"}, "loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}
    return {
        "data": data,
        "inputs": {"x": node},
        "outputs": {"label": {"from": "x", "apply": [*steps, *HEAD], **output}},
        "train": {"epochs": 1, "batch_size": batch_size, "optimizer": {"Adam": {"learning_rate": rate}}},
    }


def write_images(folder, size):
    """Each class is a coarse pattern under noise. `size` is of the decoded pixels, a byte each."""
    random = np.random.default_rng(0)
    each = size // (SIDE * SIDE * 3 * CLASSES) + 1
    for label, pattern in enumerate(random.normal(0, 5, (CLASSES, 8, 8, 3))):
        (folder / str(label)).mkdir()
        for number in range(each):
            pixels = (128 + pattern + random.normal(0, 30, pattern.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((SIDE, SIDE), Image.NEAREST).save(folder / f"{label}/{number}.jpg")
    node = {"shape": [SIDE, SIDE, 3], "read": {"image": {"column": "path", "range": [-1, 1]}}}
    return spec_for({"files": "{label}/*.jpg"}, node, [{"AveragePooling2D": SIDE // 8}, "Flatten"], CLASSES * each, 8)


def write_parquet(folder, size):
    """Each class is a cloud of float64 points, which do not compress."""
    random = np.random.default_rng(0)
    each = size // (8 * COLUMNS * CLASSES) + 1
    for label, centre in enumerate(random.normal(0, 0.15, (CLASSES, COLUMNS, 1))):
        values = centre + random.normal(size=(COLUMNS, each))
        table = pa.table({f"n{at}": column for at, column in enumerate(values)})
        table = table.append_column("label", pa.array(np.full(len(table), label)))
        pq.write_table(table, folder / f"part-{label}.parquet", row_group_size=100_000, use_dictionary=False)
    return spec_for({"table": "part-*.parquet"}, {"read": {"number": f"n0..n{COLUMNS - 1}"}}, [], CLASSES * each, 512)


def confine(cap):
    # The cap counts every thread's stack, and there are more threads for more cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


def train(spec, run, cap):
    """Test accuracy, peak resident bytes and seconds. Under a cap, graphdsl works out its own budget."""
    environment = {
        **os.environ,
        "GRAPHDSL_CACHE": str(run.parent / "cache"),
        "GRAPHDSL_MEMORY": "" if cap else str(3 * CAP),
        # Arrow's own allocator reserves a gigabyte that it does not use, which this kind of cap would count.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    start = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("graphdsl"), "train", spec, "-o", run, "--json"],
        stdout=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: confine(cap),
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"training ended with status {status}: {printed.decode()}")
    return json.loads(printed)["test"]["label"]["accuracy"], usage.ru_maxrss * 1024, time.perf_counter() - start


def measure(name, write):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "data")
        folder.mkdir()
        # A child starts with its parent's peak as its own, so the writing is done elsewhere.
        with ProcessPoolExecutor(1) as pool:
            (folder / "spec.yaml").write_text(json.dumps(pool.submit(write, folder, 3 * CAP).result()))
        for way, cap in (("under the cap", CAP), ("in memory", None)):
            accuracy, peak, seconds = train(folder / "spec.yaml", Path(scratch, way), cap)
            yield [name, way, f"{accuracy:.4f}", f"{peak / 2**30:.2f} GiB", duration([seconds])]


def tables(jobs):
    writers = {"images": write_images, "parquet": write_parquet}
    rows = [row for name, write in writers.items() if not jobs or name in jobs for row in measure(name, write)]
    title = f"{3 * CAP / 2**30} GiB of data under a cap of {CAP / 2**30} GiB"
    yield Table(title, ["data", "trained", "test accuracy", "peak resident memory", "whole command"], rows)

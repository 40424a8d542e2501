"""`check` and `render` as whole commands, beside the time that Python takes to import Keras and do nothing."""

import sys
import tempfile
from pathlib import Path

from graphdsl.language import bundled_specs
from tests.benchmarks.harness import Table, command, duration, ratio, side_by_side

GRAPHDSL = Path(sys.executable).with_name("graphdsl")


def chain_of(layers, folder):
    nodes = "".join(
        f"  n{i + 1}: {{from: n{i}, apply: {{Dense: {{units: 8, activation: relu}}}}}}\n" for i in range(layers)
    )
    path = Path(folder, f"chain{layers}.yaml")
    path.write_text(f"inputs: {{n0: {{shape: [8]}}}}\nlayers:\n{nodes}outputs: {{y: {{from: n{layers}}}}}\n")
    return path


def tables(jobs):
    with tempfile.TemporaryDirectory() as folder:
        calls = {f"{verb} {name}": (verb, name) for name in ("houses", "resnet50") for verb in ("check", "render")}
        calls[f"check all {len(bundled_specs())} bundled specs"] = ("check", *bundled_specs())
        for layers in (1_000, 10_000, 40_000):
            calls[f"check {layers:,} nodes of one layer each"] = ("check", chain_of(layers, folder))
        ours = {title: command(GRAPHDSL, *arguments, cwd=folder) for title, arguments in calls.items()}
        seconds = side_by_side(keras=command(sys.executable, "-c", "import keras"), **ours)
    rows = [[title, duration(seconds[title]), ratio(seconds["keras"], seconds[title])] for title in calls]
    yield Table(
        "Checking and drawing", ["command", "time", f"against `import keras` ({duration(seconds['keras'])})"], rows
    )

"""A small table with something of every kind in it, and specs that learn from it."""

import json

import numpy as np
import pandas as pd
from click.testing import CliRunner

from graphdsl_cli.main import main


def flats(rows=120, seed=0):
    random = np.random.default_rng(seed)
    area, town = random.uniform(30, 150, rows).round(1), random.choice(["east", "north", "=west"], rows)
    return pd.DataFrame(
        {
            "id": [f"{number:04}" for number in range(rows)],
            "area": area,
            "noise": random.normal(size=rows).round(3),
            "town": town,
            "price": (3000 * area + 50_000 * (town == "north") + random.normal(0, 9000, rows)).round(),
            "size": np.select([area < 90, area < 130], ["small", "medium"], "large"),
        }
    )


def flats_spec(**changes):
    spec = {
        "name": "flats",
        "data": {"table": "flats.csv", "validation": 0.2},
        "inputs": {"facts": {"read": [{"number": ["area", "noise"]}, {"category": "town"}]}},
        "layers": {"hidden": {"from": "facts", "apply": {"Dense": {"units": 8, "activation": "relu"}}}},
        "outputs": {
            "price": {
                "from": "hidden",
                "apply": {"Dense": {"units": 1, "kernel_regularizer": {"L2": 0.01}}},
                "target": {"number": {"columns": "price", "scale": "standard"}},
                "loss": "mse",
                "metrics": ["mae", "R2Score"],
                "loss_weight": 0.5,
            },
            "size": {
                "from": "hidden",
                "apply": {"Dense": {"units": 3, "activation": "softmax"}},
                "target": {"category": "size"},
                "loss": "sparse_categorical_crossentropy",
                "metrics": ["accuracy"],
            },
        },
        "train": {"optimizer": {"Adam": 0.03}, "epochs": 12},
    }
    return spec | changes


def one_output(node, **changes):
    """The same inputs under one output of the test's own."""
    return flats_spec(outputs={"y": {"from": "hidden", **node}}, **changes)


def write_project(folder, spec):
    flats().to_csv(folder / "flats.csv", index=False)
    (folder / "flats.yaml").write_text(json.dumps(spec))
    return folder / "flats.yaml"


def rows_in(run, split, frame):
    splits = run.splits
    return frame.iloc[splits["row"][splits["split"] == split] - 1]


def same_weights(one, other):
    return all(map(np.array_equal, one.model.get_weights(), other.model.get_weights()))


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)

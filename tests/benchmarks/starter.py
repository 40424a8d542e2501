"""Specs as `init` writes them, against scikit-learn's MLP on the same split."""

import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import graphdsl
from graphdsl.analysis.data_needs import declared_slots
from graphdsl.datasets.dataset import read_dataset
from graphdsl.starter import write_starter
from tests.benchmarks.commands import DATA
from tests.benchmarks.harness import Table


def bundled(load):
    return lambda: load(as_frame=True).frame


def published(name, target, unused=(), **options):
    def load():
        frame = pd.read_csv(DATA / name, na_values="?", skipinitialspace=True, **options)
        frame = frame.rename(columns={target: "target"}).dropna(subset="target").drop(columns=list(unused))
        return frame.rename(columns=lambda column: f"c{column + 1}" if isinstance(column, int) else column)

    return load


def made(make, rows, **options):
    def load():
        x, y = make(rows, random_state=0, **options)
        return pd.DataFrame(x).add_prefix("x").assign(target=y)

    return load


# Ids are taken out beforehand, so that scikit-learn is not held back by them.
JOBS = {
    "wine": bundled(datasets.load_wine),
    "moons": made(datasets.make_moons, 200, noise=0.2),
    "linear": made(datasets.make_regression, 200, n_features=8, noise=10),
    "breast-cancer": published("wild/breast-cancer.csv", 9, header=None, quotechar="'"),
    "horse-colic": published("wild/horse-colic.csv", 23, [2], header=None),
    "diabetes": bundled(datasets.load_diabetes),
    "boston": published("housing.data", 13, header=None, sep=r"\s+"),
    "pima": published("pima-indians-diabetes.csv", 8, header=None),
    "titanic": published("wild/titanic.csv", "Survived", ["PassengerId", "Name", "Ticket", "Cabin"]),
    "digits": bundled(datasets.load_digits),
    "friedman": made(datasets.make_friedman1, 5000, noise=0.5),
    "california": published("california.csv", "MedHouseVal"),
    "adult": published("wild/adult-train.csv", 14, header=None),
    "pollution": published("wild/pollution.csv", "pm2.5", ["No"]),
    "clusters": made(datasets.make_classification, 50_000, n_informative=10, n_classes=5),
}


def rival_score(frame, split, metric, seed):
    """The MLP with its defaults, on filled, scaled and one-hot columns. It also trains on our validation rows."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    network = MLPClassifier(random_state=seed)
    if metric == "mae":
        network = TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler())
    x, y = frame.drop(columns="target"), frame["target"].to_numpy()
    known = np.append(split.train, split.validation)
    with warnings.catch_warnings(action="ignore"):
        answers = make_pipeline(columns, network).fit(x.iloc[known], y[known]).predict(x.iloc[split.test])
    return np.mean(np.abs(answers - y[split.test]) if metric == "mae" else answers == y[split.test])


def compare(name, folder):
    frame = JOBS[name]()
    frame.to_csv(folder / "table.csv", index=False)
    path = write_starter(folder / "table.csv", "target", folder / "spec.yaml").path
    ours, theirs = [], []
    for seed in range(5 if len(frame) < 5000 else 1):
        spec = graphdsl.load(path, {"train.seed": seed})
        scores = spec.train(output=folder / f"run{seed}", verbose=False).metrics["test"]["target"]
        metric = "mae" if "mae" in scores else "accuracy"
        split = read_dataset(spec.definition.data, declared_slots(spec.definition.graph), seed=seed).split
        ours.append(scores[metric])
        theirs.append(rival_score(frame, split, metric, seed))
    return [name, f"{len(frame):,}", metric, f"{statistics.mean(ours):.3g}", f"{statistics.mean(theirs):.3g}"]


def tables(jobs):
    rows = []
    for name in jobs or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(name, Path(folder)))
    yield Table("Starter specs, unedited", ["table", "rows", "score", "graphdsl", "scikit-learn's MLP"], rows)

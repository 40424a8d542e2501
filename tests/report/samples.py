"""Reports with made-up but plausible contents."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from graphdsl.datasets.counts import Count
from graphdsl.features import targets
from graphdsl.report.content import Probe, Report, Row, Search, Trial
from graphdsl.scoring.summary import Answers, ScoreLine


def answers_of(kind, names, truth, predicted, labels=None):
    """Under a target whose feature only has names, and scales nothing."""
    source = SimpleNamespace(names=tuple(names), decode=lambda values: values)
    target = type(kind.__name__, (kind,), {"encoder": source})("y", source, predicted.shape[1:], labels)
    return Answers(target, truth, predicted, np.ones(truth.shape))


Classes, Tags = (
    partial(answers_of, kind, labels=labels) for kind, labels in ((targets.Classes, "index"), (targets.Tags, "binary"))
)
Numbers, Pictures = partial(answers_of, targets.Numbers), partial(answers_of, targets.Picture, ())


def Masks(truth, chosen):
    return answers_of(targets.Mask, "0123", truth, np.eye(4)[chosen], "index")


def report(name, scores, guessing=None, metrics=None, **contents):
    rows = {"train": 272, "validation": 30, "test": 90}
    columns = {"test": scores} | ({"always guessing": guessing} if guessing else {})
    lines = [
        ScoreLine(output, label, {column: some[output][label] for column, some in columns.items()})
        for output in scores
        for label in scores[output]
    ]
    usual = {"rows": rows, "scored_on": "test", "test": scores, "kept_epoch": None}
    return Report(name=name, metrics=usual | (metrics or {}), scores=lines, **{"row": numbered_row} | contents)


def numbered_row(at):
    return Row(f"row {at + 1}")


def folds(output, name, *values):
    each = {f"fold {number}": value for number, value in enumerate(values, 1)}
    return [ScoreLine(output, name, each | {"mean": np.mean(values), "spread": np.std(values, ddof=1)})]


def history(epochs):
    noise = np.random.default_rng(0).normal(1, 0.03, (2, epochs))
    loss = 20 + 900 / np.arange(1, epochs + 1) ** 0.8
    return {"mae": loss**0.5, "loss": loss * noise[0], "val_loss": (loss + 8) * noise[1], "val_mae": (loss + 8) ** 0.5}


def classes(count, rows=600):
    random = np.random.default_rng(0)
    truth = random.integers(count, size=rows)
    odds = np.exp(random.normal(size=(rows, count)) + 3 * np.eye(count)[truth])
    return Classes([f"kind {at}" for at in range(count)], truth, odds / odds.sum(axis=1, keepdims=True))


def prices():
    random = np.random.default_rng(0)
    table = random.uniform(1, 5, (90, 3))

    def predict(arrays):
        return {"price": arrays["table"] @ np.array([[2e5], [5e4], [0]])}

    predicted = predict({"table": table})["price"]
    answers = Numbers(["price"], predicted * random.lognormal(0, 0.25, predicted.shape), predicted)
    names = ["area", "bathrooms", "door number"]
    places = {name: [("table", at)] for at, name in enumerate(names)}

    def row(at):
        photo = np.random.default_rng(at).integers(256, size=(16, 16, 3), dtype=np.uint8)
        return Row(f"houses.csv:{at + 2}", dict(zip(names, map(str, table[at]), strict=True)), {"photo": photo})

    trials = [
        Trial(0, "failed", {"params.width": 0, "params.rate": 0.1}, note="units must be at least 1"),
        Trial(1, "complete", {"params.width": 32, "params.rate": 0.00123}, 31.0, 1.5),
        Trial(2, "pruned", {"params.width": 16, "params.rate": 0.01}, 20.0, 0.2),
        Trial(3, "complete", {"params.width": 64, "params.rate": 0.002}, 27.0, 2.5),
    ]
    return report(
        "houses",
        {"price": {"loss": 24.31, "mae": 141_201.5}},
        guessing={"price": {"loss": 61.2, "mae": 350_000}},
        metrics={"kept_epoch": 9000},
        folds=folds("price", "loss", 22.0, 25.0, 28.0),
        description="Prices from a table and a photo.",
        facts={"parameters": "89,881", "seed": "0"},
        versions={"keras": "3.16.0", "numpy": "2.4.6"},
        notices=["3 test rows are also among the training rows"],
        history=history(10_000),
        stage_starts=[4000],
        answers={"price": answers},
        row=row,
        probe=Probe({"table": table}, {"price": answers}, places, predict, rows_trained=50_000),
        repairs=[Count("filled", "area", 12)],
        search=Search("val_loss", trials),
    )


def every_kind():
    random = np.random.default_rng(0)
    pixels = random.uniform(0, 255, size=(12, 8, 8, 1))
    ids = random.integers(4, size=(12, 8, 8))
    series = random.normal(size=(5000, 3, 2))
    answers = {
        "few": classes(3),
        "many": classes(200, rows=5000),
        "tags": Tags(["red", "round", "ripe"], random.integers(2, size=(50, 3)), random.uniform(size=(50, 3))),
        "weather": Numbers(["heat", "wind"], series, series + random.normal(0, 0.3, series.shape)),
        "copy": Pictures(pixels, pixels * 0.8),
        "mask": Masks(ids, np.roll(ids, 1, axis=1)),
    }
    return report(
        "every kind",
        {name: {"loss": 0.25} for name in answers},
        history=history(5),
        answers=answers,
        row=lambda at: Row(f"reviews.csv:{at + 2}", {"stars": "4", "review": "A long and winding review. " * 30}),
    )

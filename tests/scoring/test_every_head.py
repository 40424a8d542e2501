"""A metric means the same under every head, and a model that would learn something else is not trained."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import graphdsl
from graphdsl.engine.libraries import keras
from graphdsl.scoring.summary import score_lines

SPARSE = "SparseCategoricalCrossentropy"
BELOW = {"Recall": {"class_id": 0, "thresholds": 0.6, "name": "first"}}


def dense(activation=None, units="$target"):
    return {"Dense": {"units": units, "activation": activation}}


def logits(name):
    return {name: {"from_logits": True}}


def node(head, target, loss, *metrics, **keys):
    return {"from": "x", "apply": head, "target": target, "loss": loss, "metrics": list(metrics), **keys}


def columns(rows=150):
    draw = np.random.default_rng(0)
    x = draw.normal(size=(rows, 3))
    noisy = x + draw.normal(size=x.shape)
    return dict(zip("abc", x.T, strict=True)) | {
        "two": np.where(noisy[:, 0] > 0.4, "yes", "no"),
        "many": noisy.argmax(axis=1),
        "marks": (noisy > 0).astype(int),
        "tags": np.array([",".join(np.array(list("uvw"))[row > 0]) for row in noisy]),
        "count": draw.poisson(np.exp(1.5 * x[:, 0])),
        "grid": draw.integers(0, 2, (rows, 2, 4, 3)).astype("float32"),
        "photo": draw.integers(0, 256, (rows, 4, 4, 1), "uint8"),
        "mask": 255 * draw.integers(0, 2, (rows, 4, 4), "uint8"),
    }


OUTPUTS = {
    "two": node(dense(), {"category": "two"}, logits("BinaryCrossentropy"), "mse", {"AUC": {"curve": "PRGAIN"}}),
    "soft": node(dense("softmax", 2), {"category": "two"}, "bce", BELOW),
    "one": node(dense("sigmoid"), {"category": "two"}, "bce", {"F1Score": {"average": "micro"}}),
    "many": node(dense(), {"category": "many"}, logits(SPARSE), "mse", "bce"),
    "tags": node(dense(), {"tags": "tags"}, logits("BinaryCrossentropy"), "mae", "ce", "AUC"),
    "margins": node(dense(), {"tags": "tags"}, "hinge", "accuracy"),
    "range": node(dense(), {"number": "count"}, "pinball", "PearsonCorrelation", quantiles=[0.1, 0.5, 0.9]),
    "count": node(dense("softplus"), {"number": "count"}, "poisson"),
    "grid": node([dense("sigmoid", 24), {"Reshape": [2, 4, 3]}], {"array": "grid"}, {"Dice": {"axis": [1, 2]}}),
    "mask": node(dense("sigmoid", 1), {"image": "mask"}, "bce", "Recall", threshold=0.4) | {"from": "photo"},
    "hinted": node(dense(), {"number": "a"}, "mse") | {"from": "answer"},
}
INPUTS = {
    "x": {"read": {"number": ["a", "b", "c"]}},
    "photo": {"read": {"image": "photo"}},
    "answer": {"read": {"category": "two"}},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    spec = {"data": {"validation": 0.3}, "inputs": INPUTS, "outputs": OUTPUTS}
    spec["train"] = {"epochs": 4, "optimizer": {"Adam": 0.05}}
    return graphdsl.load(spec).train(columns(), output=tmp_path_factory.mktemp("heads"), verbose=False, baselines=True)


def rows_of(run, split):
    chosen = run.splits["row"][run.splits["split"] == split].to_numpy() - 1
    return {name: values[chosen] for name, values in columns().items()}


def test_metrics_are_of_what_predict_answers(run):
    rows = rows_of(run, "test")
    answers, is_yes, one_hot = run.predict(rows), rows["two"] == "yes", np.eye(3)[rows["many"]]
    classes, tags = answers[["many.0", "many.1", "many.2"]].to_numpy(), answers[["tags.u", "tags.v", "tags.w"]]
    said = [[tag in cell for tag in "uvw"] for cell in answers["margins"]]
    grids, true_grids = np.stack(answers["grid"]), rows["grid"]
    gains = keras.metrics.AUC(curve="PRGAIN", num_thresholds=5000)(is_yes, answers["two.yes"].to_numpy())
    expected = {
        ("two", "mse"): sk.brier_score_loss(is_yes, answers["two.yes"]),
        ("soft", "first"): sk.recall_score(~is_yes, answers["soft.no"] > 0.6),
        ("many", "mse"): sk.mean_squared_error(one_hot, classes),
        ("many", "bce"): sk.log_loss(one_hot.ravel(), classes.ravel()),
        ("tags", "mae"): sk.mean_absolute_error(rows["marks"], tags),
        ("tags", "ce"): sk.log_loss(rows["marks"].ravel(), np.ravel(tags)),
        ("margins", "accuracy"): 1 - sk.hamming_loss(rows["marks"], said),
        ("range", "PearsonCorrelation"): np.corrcoef(rows["count"], answers["range"])[0, 1],
        ("grid", "loss"): np.mean(1 - 2 * (grids * true_grids).sum((1, 2)) / (grids + true_grids).sum((1, 2))),
        ("mask", "Recall"): sk.recall_score(rows["mask"].ravel(), np.stack(answers["mask"]).ravel(), pos_label=255),
    }
    assert {key: run.metrics["test"][key[0]][key[1]] for key in expected} == pytest.approx(expected, 1e-4)
    assert run.metrics["test"]["two"]["AUC"] == pytest.approx(float(gains), abs=0.05)


def test_a_binary_loss_does_not_take_a_softmaxs_logits_for_a_sigmoids(run):
    rows = rows_of(run, "validation")
    expected = sk.log_loss(rows["two"], run.predict(rows)["soft.yes"])
    assert run.history["val_soft_loss"].iloc[-1] == pytest.approx(expected, 1e-4)


def test_the_table_names_the_class_of_one_unit_whatever_the_average(run):
    lines = score_lines(run.definition.graph, run.preprocessor.targets, {"test": run.metrics["test"]})
    assert "F1Score (class `yes`)" in [line.label for line in lines]


def test_a_constant_ranks_no_row_above_another(run):
    assert run.metrics["guessing"]["tags"]["AUC"] == 0.5


def test_baselines_suit_the_loss_and_see_only_the_outputs_own_inputs(run):
    train, test = rows_of(run, "train"), rows_of(run, "test")
    x, unseen = (np.column_stack([rows[name] for name in "abc"]) for rows in (train, test))
    rates = make_pipeline(StandardScaler(), PoissonRegressor()).fit(x, train["count"]).predict(unseen)
    linear, boosting = run.metrics["baselines"].values()
    assert linear["count"]["loss"] == pytest.approx(np.mean(rates - test["count"] * np.log(rates)), 1e-3)
    assert boosting["two"]["mse"] > 0.05  # the input `answer` holds this target
    assert 0 < boosting["grid"]["loss"] < 1


@pytest.mark.parametrize(
    ("code", "changes"),
    [
        ("never-adapted", {"apply": ["Normalization", dense("softmax")]}),
        ("activation-twice", {"apply": [dense("softmax"), "Softmax"]}),
        ("loss-activation", {"apply": dense("sigmoid")}),
        ("unused-setting", {"apply": dense("softmax", 3), "loss": None}),
    ],
)
def test_a_model_that_would_learn_something_else_is_built_but_not_trained(code, changes, here):
    sound = node(dense("softmax"), {"category": "many"}, SPARSE)
    inputs = {"x": INPUTS["x"]}
    spec = graphdsl.load({"inputs": inputs, "outputs": {"y": sound | changes, "z": sound}, "train": {"epochs": 1}})
    assert (code, "warning") in [(found.code, found.severity) for found in spec.diagnostics]
    spec.build(data=columns()).save("model.keras")
    with pytest.raises(graphdsl.SpecError) as refusal:
        spec.train(columns(), verbose=False)
    assert [(found.code, found.severity) for found in refusal.value.diagnostics] == [(code, "error")]
    if code == "never-adapted":
        assert spec.train(columns(), weights="model.keras", verbose=False).metrics["epochs"] == 1

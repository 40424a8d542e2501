"""Ordinary jobs on which a careless score is false, run as a user runs them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import graphdsl
from graphdsl.engine.libraries import keras
from tests.export import runtimes
from tests.runs.examples import cli, cli_json, flats, flats_spec, one_output, rows_in

SIGMOID = {"Dense": {"units": "$target", "activation": "sigmoid"}}


@pytest.fixture
def case(shared, here):
    return lambda name: shutil.copytree(
        shared / "cases/faults" / name, here, dirs_exist_ok=True, copy_function=shutil.copyfile
    ).chmod(0o755)


def screening(rows=3000):
    """A rare illness that shows in `a` and `b`. `c` decides a common harmless case, and `d` nothing."""
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(rows, 4)), columns=list("abcd"))
    return frame.assign(ill=np.where(frame["a"] + frame["b"] + draw.normal(0, 0.5, rows) > 2.4, "yes", "no"))


def screening_spec(**keys):
    output = {
        "from": "x",
        "apply": SIGMOID,
        "target": {"category": "ill"},
        "loss": "bce",
        "metrics": ["Precision", "Recall"],
    }
    return {
        "data": {"validation": 0.25},
        "inputs": {"x": {"read": {"number": "a..d"}}},
        "outputs": {"y": output | keys},
        "train": {"epochs": 6, "optimizer": {"Adam": 0.05}},
    }


def test_two_classes_under_a_softmax_are_scored_for_the_positive_one(case):
    case("two-class-softmax")
    shown = cli("train", "spec.yaml", "-o", "run").stdout
    run = graphdsl.open_run("run")
    test = rows_in(run, "test", pd.read_csv("imb.csv"))
    answers = run.predict(test)
    found = run.metrics["test"]["y"]
    assert found["Recall"] == pytest.approx(sk.recall_score(test["flag"], answers["y"])) and found["Recall"] < 0.2
    assert found["AUC"] == pytest.approx(sk.roc_auc_score(test["flag"], answers["y.1"]))
    assert "Recall (class `1`)" in shown and run.metrics["positive"] == {"y": "1"}


@pytest.mark.parametrize("score", ["AUC", "F1Score"])
def test_an_undefined_score_is_shown_so_and_stops_nothing(case, score):
    case("no-positive-rows")
    changes = [
        f"outputs.y.metrics=[{score}]",
        f"train.callbacks.0.EarlyStopping.monitor=val_{score}",
        "outputs.y.class_weight=balanced",
    ]
    result = cli_json("train", "spec.yaml", "-o", "run", *(word for change in changes for word in ("--set", change)))
    assert (result["epochs"], result["kept_epoch"]) == (30, None)
    assert "undefined-score" in [found["code"] for found in result["diagnostics"]]
    if score == "AUC":
        assert result["test"]["y"]["AUC"] is None and pd.read_csv("run/history.csv")["val_AUC"].isna().all()
        assert "undefined" in cli("evaluate", "run").stdout


@pytest.mark.filterwarnings("error")
def test_padding_is_neither_scored_nor_guessed(case):
    case("tagger-padding")
    result = cli_json("train", "spec.yaml", "--set", "train.epochs=1", "--set", "outputs.y.class_weight=balanced")
    assert result["test"]["y"]["accuracy"] == pytest.approx(0.25, abs=0.07)
    assert result["guessing"]["y"] == pytest.approx({"loss": np.log(4), "accuracy": 0.25}, abs=0.05)


def test_a_metric_of_classes_on_prices_is_undefined(here):
    node = {
        "apply": {"Dense": 1},
        "target": {"number": "price"},
        "loss": "mae",
        "metrics": ["accuracy", "AUC", "Recall"],
    }
    run = graphdsl.load(one_output(node, train={"epochs": 1})).train(flats(), verbose=False)
    assert np.isnan([run.metrics["test"]["y"][name] for name in node["metrics"]]).all()
    assert run.history[[*node["metrics"], "val_accuracy", "val_AUC"]].isna().all(axis=None)


def test_void_pixels_count_nowhere(case):
    case("void-pixels")
    result = cli_json("train", "spec.yaml", "-o", "run")
    assert result["test"]["mask"]["accuracy"] > 0.98
    assert pd.read_csv("run/history.csv")["val_accuracy"].iloc[-1] > 0.98


def test_rows_of_a_class_that_training_never_saw_are_mistakes(case):
    case("new-class-in-test")
    result = cli_json("train", "spec.yaml", "-o", "run", "--set", "outputs.y.metrics=[accuracy, F1Score, Recall]")
    run = graphdsl.open_run("run")
    test = rows_in(run, "test", pd.read_csv("d.csv"))
    assert result["test"]["y"]["accuracy"] == pytest.approx(0.55, abs=0.01) and len(test) == 200
    assert result["test"]["y"]["accuracy"] == sk.accuracy_score(test["y"], run.predict(test)["y"])
    assert result["test"]["y"]["loss"] > 7


def test_each_unseen_class_lowers_a_mean_over_classes(here):
    node = flats_spec()["outputs"]["size"] | {"metrics": ["F1Score"]}
    run, rows = graphdsl.load(flats_spec(outputs={"size": node})).train(flats(), verbose=False), flats(200, seed=3)
    rows.loc[:5, "size"], rows.loc[6:8, "size"] = "huge", "tiny"
    with pytest.warns(UserWarning):
        found = run.evaluate(rows)["size"]["F1Score"]
    assert found == pytest.approx(sk.f1_score(rows["size"], run.predict(rows)["size"], average="macro"))


def test_a_row_teaches_the_targets_that_it_has(case):
    case("sparse-second-target")
    result = cli_json("train", "spec.yaml", "-o", "run")
    run = graphdsl.open_run("run")
    test = rows_in(run, "test", pd.read_csv("d.csv"))
    answers, rated = run.predict(test), test["rating"].notna()
    assert sum(result["rows"].values()) == 2000
    assert result["test"]["bought"]["accuracy"] == pytest.approx(sk.accuracy_score(test["bought"], answers["bought"]))
    assert result["test"]["rating"]["loss"] == pytest.approx(
        sk.mean_squared_error(test["rating"][rated], answers["rating"][rated])
    )


def test_one_hot_rows_under_a_sparse_loss_are_told_the_right_loss(case):
    case("one-hot-under-sparse-loss")
    (found,) = cli_json("train", "spec.yaml", status=1)["diagnostics"]
    assert "`loss: categorical_crossentropy`" in found["hint"]
    assert cli_json("train", "spec.yaml", "--set", "outputs.y.loss=categorical_crossentropy")["test"]["y"]["loss"] > 0


def test_early_stopping_watches_a_percentage_of_the_true_values(here):
    node = {
        "apply": {"Dense": 1},
        "target": {"number": {"columns": "price", "scale": "standard"}},
        "loss": "mse",
        "metrics": ["mape"],
    }
    stopping = {"EarlyStopping": {"monitor": "val_mape", "patience": 2, "restore_best_weights": True}}
    run = graphdsl.load(
        one_output(node, train={"epochs": 40, "optimizer": {"Adam": 0.03}, "callbacks": [stopping]})
    ).train(flats(), verbose=False)
    rows = rows_in(run, "validation", flats())
    assert run.history["val_mape"].min() == pytest.approx(
        100 * sk.mean_absolute_percentage_error(rows["price"], run.predict(rows)["y"]), 1e-4
    )
    assert run.history["val_mape"].min() < 10


def test_a_plugins_loss_inherits_the_record_of_its_parent(here, monkeypatch):
    class Weighted(keras.losses.BinaryCrossentropy):
        def __init__(self, **settings):
            super().__init__(**settings | {"from_logits": True})

    def declared(truth, logits):
        return keras.losses.binary_crossentropy(truth, logits, from_logits=True)

    declared.traits = graphdsl.Loss(labels="binary", takes="logits")
    frame = flats().assign(tags=lambda frame: frame["town"] + "," + frame["size"])
    for name, loss in {"Weighted": Weighted, "declared": declared}.items():
        monkeypatch.setitem(keras.saving.get_custom_objects(), f"Custom>{name}", loss)
        node = {"apply": {"Dense": "$target"}, "target": {"tags": "tags"}, "loss": name, "metrics": ["Recall"]}
        run = graphdsl.load(one_output(node)).train(frame, verbose=False)
        test = rows_in(run, "test", frame)
        truth, answers = test["tags"].str.get_dummies(","), run.predict(test)
        chosen = answers["y"].str.get_dummies(",").reindex(columns=truth.columns, fill_value=0)
        assert run.metrics["test"]["y"]["Recall"] == pytest.approx(sk.recall_score(truth, chosen, average="macro"))
        assert answers.drop(columns="y").stack().between(0, 1).all()


@pytest.mark.parametrize("rule", ["f1", {"recall": 0.9}, {"precision": 0.9}], ids=str)
def test_a_threshold_is_the_best_on_the_validation_rows(rule, here):
    data = screening()
    run = graphdsl.open_run(graphdsl.load(screening_spec(threshold=rule)).train(data, verbose=False).path)
    rows = rows_in(run, "validation", data)
    truth, answers = rows["ill"] == "yes", run.predict(rows)
    precisions, recalls, _ = sk.precision_recall_curve(truth, answers["y.yes"])
    precision, recall, f1, _ = sk.precision_recall_fscore_support(truth, answers["y"] == "yes", average="binary")
    if rule == "f1":
        assert f1 == pytest.approx(np.max(2 * precisions * recalls / (precisions + recalls + 1e-12)))
    elif "recall" in rule:
        assert recall >= 0.9 and precision == pytest.approx(precisions[recalls >= 0.9].max())
    else:
        assert precision >= 0.9 and recall == pytest.approx(recalls[precisions >= 0.9].max())
    assert ((answers["y.yes"] > run.metrics["thresholds"]["y"]["yes"]) == (answers["y"] == "yes")).all()


@pytest.mark.parametrize("suffix", runtimes.SUFFIXES)
def test_exports_obey_thresholds_and_give_quantiles(suffix, here):
    data = screening(600).assign(
        tags=lambda rows: np.where(rows["a"] > 0, "up,", "") + np.where(rows["b"] > 1, "far", "")
    )
    spec = screening_spec(threshold=0.05)
    spec["outputs"] |= {
        "marks": {"from": "x", "apply": SIGMOID, "target": {"tags": "tags"}, "loss": "bce", "threshold": {"recall": 1}},
        "z": {
            "from": "x",
            "apply": {"Dense": "$target"},
            "target": {"number": "e"},
            "loss": "pinball",
            "quantiles": [0.9, 0.1, 0.5],
        },
    }
    run = graphdsl.load(spec).train(data.assign(e=data["a"] + np.arange(600) % 7), verbose=False)
    answers = run.predict(data)
    found = runtimes.answers(run.export(f"model{suffix}"), data)
    assert list(found["y"]) == list(answers["y"]) != list(np.where(answers["y.yes"] > 0.5, "yes", "no"))
    assert [",".join(filter(None, row)) for row in found["marks"]] == list(answers["marks"])
    for name in ("z", "z.q10", "z.q90"):
        np.testing.assert_allclose(found[name.replace(".", "_")], answers[name], atol=1e-4)
    plain = keras.saving.load_model(run.path / "model.keras")({"x": np.random.default_rng(0).normal(0, 9, (99, 4))})
    assert (np.diff(plain["z"]) >= 0).all()


def test_sample_weights_train_as_in_plain_keras(here):
    data = screening(64).assign(w=np.arange(64) % 4, ill=["no", "no", "no", "yes"] * 16)
    spec = screening_spec(sample_weight="w", class_weight={"yes": 3}) | {"data": {"validation": 0, "test": 0}}
    spec["inputs"]["x"]["read"] = {"number": {"columns": "a..d", "scale": "none"}}
    spec = graphdsl.load(spec | {"train": {"epochs": 3, "batch_size": 64, "optimizer": {"SGD": 0.3}}})
    plain, truth = spec.build(data), (data["ill"] == "yes").to_numpy(float)
    weights = (data["w"] / data["w"].mean() * (1 + 2 * truth)).to_numpy()
    plain.fit({"x": data[list("abcd")].to_numpy()}, {"y": truth[:, None]}, 64, 3, 0, sample_weight={"y": weights})
    run = spec.train(data, verbose=False)
    np.testing.assert_allclose(run.model.get_weights()[0], plain.get_weights()[0], atol=1e-5)
    np.testing.assert_allclose(run.history["loss"], plain.history.history["loss"], 1e-5)


def test_class_weights_on_tags_weigh_each_tag_by_itself(here):
    data = screening(400).assign(
        a=0.0, b=0.0, c=0.0, d=np.arange(400) * 1e-9, ill=["rare,often", *["often"] * 6, *[""] * 3] * 40
    )
    spec = screening_spec(target={"tags": "ill"}) | {
        "data": {"validation": 0, "test": 0},
        "train": {"epochs": 200, "batch_size": 400, "optimizer": {"Adam": 0.1}},
    }
    spec["inputs"]["x"]["read"] = {"number": {"columns": "a..d", "scale": "none"}}
    for weights, expected in [("balanced", [0.5, 0.5]), ({"rare": 9}, [0.7, 0.5])]:
        run = graphdsl.load(spec, {"outputs.y.class_weight": weights}).train(data, verbose=False)
        np.testing.assert_allclose(run.predict(data[:1])[["y.often", "y.rare"]].iloc[0], expected, atol=0.01)


def test_columns_are_ranked_by_the_weights_that_the_model_trained_under(here):
    run = graphdsl.load(screening_spec(class_weight="balanced")).train(screening(), verbose=False)
    ranking = (run.path / "report.html").read_text().partition('class="importance"')[2]
    assert sorted(sorted("abcd", key=lambda name: ranking.index(f">{name}</th>"))[:2]) == ["a", "b"]


def test_baselines_are_scikit_learns_on_the_same_rows(here):
    data = screening(900).assign(e=lambda rows: rows["a"] * rows["b"])
    data.to_csv("d.csv", index=False)
    spec = screening_spec(metrics=["AUC"]) | {"data": {"table": "d.csv"}}
    spec["outputs"]["z"] = {"from": "x", "apply": {"Dense": 1}, "target": {"number": "e"}, "loss": "mse"}
    (here / "spec.yaml").write_text(graphdsl.load(spec).to_yaml())
    shown = cli("train", "spec.yaml", "--baselines", "-o", "run").stdout
    run = graphdsl.open_run("run")
    train, test = (rows_in(run, split, data) for split in ("train", "test"))
    x, unseen = (StandardScaler().fit(train[list("abcd")]).transform(it[list("abcd")]) for it in (train, test))
    chances = LogisticRegression().fit(x, train["ill"]).predict_proba(unseen)[:, 1]
    error = sk.mean_squared_error(test["e"], HistGradientBoostingRegressor().fit(x, train["e"]).predict(unseen))
    found = run.metrics["baselines"]
    assert found["linear"]["y"]["loss"] == pytest.approx(sk.log_loss(test["ill"], chances), 1e-3)
    assert found["boosting"]["z"]["loss"] == pytest.approx(error, 1e-3)
    assert shown.split()[:7] == ["output", "score", "test", "always", "guessing", "linear", "boosting"]
    assert f"{error**0.5:.4g}" in next(line for line in shown.splitlines() if "rmse" in line)

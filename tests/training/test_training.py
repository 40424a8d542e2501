import json
import random
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss
from sklearn.utils.class_weight import compute_sample_weight

import graphdsl
from graphdsl.engine.libraries import load_keras
from graphdsl.training.callbacks import higher_is_better
from tests.runs.examples import cli, cli_json, flats, flats_spec, one_output, rows_in, same_weights, write_project

SCALED = {"number": {"columns": "price", "scale": "standard"}}
PRICE = {"apply": {"Dense": 1}, "target": {"number": "price"}, "loss": "mse"}
SIZE = flats_spec()["outputs"]["size"]


def test_the_runs_own_spec_trains_again_to_the_same_weights_under_a_free_name(flats_run, here):
    (here / "runs" / "flats").mkdir(parents=True)
    fields = cli_json("train", flats_run.path / "spec.yaml")
    assert fields["run"] == "runs/flats-2"
    assert (fields["epochs"], fields["rows"]) == (12, {"train": 72, "validation": 24, "test": 24})
    assert (fields["test"], fields["diagnostics"]) == (flats_run.metrics["test"], [])
    assert fields["seconds"] > 0
    assert same_weights(graphdsl.open_run(fields["run"]), flats_run)


def test_a_loop_that_samples_and_trains_draws_anew_each_time(here):
    spec, drawn = graphdsl.load(one_output(PRICE, train={"epochs": 1})), []
    for _ in range(2):
        spec.train(flats(), verbose=False)
        drawn += [random.random(), tuple(flats().sample(frac=1).index)]
    assert len(set(drawn)) == 4


def test_plain_keras_opens_the_model_and_agrees_with_the_history(flats_run):
    frame = flats()
    train, held = rows_in(flats_run, "train", frame), rows_in(flats_run, "validation", frame)
    numbers = ["area", "noise", "price"]
    scaled = (held[numbers] - train[numbers].mean()) / train[numbers].std(ddof=0)
    x = np.column_stack([scaled[["area", "noise"]], *(held["town"] == town for town in ("=west", "east", "north"))])
    y = {
        "price": scaled[["price"]].to_numpy(),
        "size": held["size"].map({"large": 0, "medium": 1, "small": 2}).to_numpy(),
    }
    model = load_keras().saving.load_model(flats_run.path / "model.keras")
    plain = model.evaluate({"facts": x}, y, return_dict=True, verbose=0)
    last, plain["price_mae"] = flats_run.history.iloc[-1], plain["price_mae"] * train["price"].std(ddof=0)
    assert {name: last[f"val_{name}"] for name in plain} == pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize("class_weight", ["balanced", {"large": 5}])
def test_class_weights_weigh_the_training_rows_only(here, class_weight):
    spec = flats_spec(train={"optimizer": {"SGD": 0.0}, "epochs": 1})
    spec["outputs"]["size"]["class_weight"] = class_weight
    run = graphdsl.load(spec).train(flats(), verbose=False)

    def losses(split):
        rows = rows_in(run, split, flats())
        answers = run.predict(rows)
        return rows["size"], -np.log([answers.loc[at, f"size.{label}"] for at, label in rows["size"].items()])

    labels, training = losses("train")
    weighted = np.mean(compute_sample_weight(class_weight, labels) * training)
    assert run.history.loc[0, "size_loss"] == pytest.approx(weighted, rel=1e-4)
    assert run.history.loc[0, "val_size_loss"] == pytest.approx(losses("validation")[1].mean(), rel=1e-4)


def test_a_class_weight_for_no_class_is_refused(here):
    with pytest.raises(graphdsl.DataError, match=r"(?s)names `larg`.*did you mean `large`"):
        graphdsl.load(one_output(SIZE | {"class_weight": {"larg": 2}})).train(flats())
    assert not list(here.iterdir())


def test_stages_go_on_from_given_weights_and_callbacks_write_inside_the_run(flats_run, here):
    callbacks = [
        "CSVLogger",
        {"ModelCheckpoint": {"monitor": "val_size_accuracy", "save_best_only": True}},
        "TensorBoard",
    ]
    stages = [
        {"epochs": 2, "freeze": ["hidden", "size"]},
        {"epochs": 1, "freeze": ["hidden", "price"], "callbacks": callbacks},
    ]
    spec = graphdsl.load(flats_spec(train={"stages": stages, "seed": 5}))
    run = spec.train(flats(), output="{odd}", weights=flats_run.path / "model.keras", verbose=False)

    def moved(name):
        return not np.array_equal(run.model.get_layer(name).kernel, flats_run.model.get_layer(name).kernel)

    assert [moved(name) for name in ("hidden", "price", "size")] == [False, True, True]
    assert run.history[["epoch", "stage"]].to_numpy().tolist() == [[1, 1], [2, 1], [3, 2]]
    assert [path.name for path in here.iterdir()] == ["{odd}"]
    written = sorted(path.name for path in (run.path / "callbacks" / "stage-2").iterdir())
    assert written == ["CSVLogger.csv", "ModelCheckpoint.keras", "TensorBoard"]


def test_which_way_is_better_is_known_for_each_output():
    spec = flats_spec()
    spec["outputs"]["size"]["metrics"] += ["sparse_top_k_categorical_accuracy", "sparse_categorical_crossentropy"]
    graph = graphdsl.load(spec).definition.graph
    higher = ["val_size_accuracy", "price_R2Score", "val_size_sparse_top_k_categorical_accuracy"]
    lower = ["val_loss", "val_price_loss", "val_price_mae", "size_sparse_categorical_crossentropy"]
    assert [name for name in [*higher, *lower] if higher_is_better(graph, name)] == higher


def test_an_output_to_minimize_and_one_with_no_loss(here):
    outputs = {
        "small": {"compute": "mean(square(hidden - 1), axis=-1)", "loss": "minimize"},
        "code": {"from": "hidden"},
    }
    run = graphdsl.load(flats_spec(outputs=outputs)).train(flats(), verbose=False)
    answers = run.predict(rows_in(run, "test", flats()))
    assert run.metrics["test"] == {"small": {"loss": pytest.approx(answers["small"].mean(), rel=1e-4)}}
    assert np.square(np.stack(answers["code"]) - 1).mean() == pytest.approx(answers["small"].mean(), rel=1e-4)
    assert run.history["loss"].iloc[-1] < run.history["loss"].iloc[0]


@pytest.mark.parametrize("term", ["mean(square(hidden))", "mean(square(hidden), axis=0)"])
def test_a_term_of_the_whole_batch_is_minimized_and_is_no_answer(here, term):
    outputs = {
        "term": {"compute": term, "loss": "minimize"},
        "pairs": {"compute": "square(hidden[:, :, None] * hidden[:, None, :3])", "loss": "minimize"},
        "code": {"from": "hidden"},
    }
    run = graphdsl.load(flats_spec(outputs=outputs)).train(flats(), verbose=False)
    answers = graphdsl.open_run(run.path).predict(rows_in(run, "test", flats()))
    assert list(answers) == ["pairs", "code"]
    assert run.metrics["test"]["term"]["loss"] == pytest.approx(np.square(np.stack(answers["code"])).mean(), rel=1e-4)
    assert run.history["term_loss"].iloc[-1] < run.history["term_loss"].iloc[0]
    assert set(json.loads((run.export("served") / "interface.json").read_text())["outputs"]) == set(answers)
    assert runpy.run_path(run.export("model.py"))["build_model"]().output["term"].shape == (1,)
    (here / "model.py").write_text("mine")
    with pytest.raises(graphdsl.SpecError, match="not replaced"):
        run.export("model.py")
    assert "build_model" in run.export("model.py", force=True).read_text()


def test_a_metric_for_each_class_is_given_as_their_mean(here):
    node = SIZE | {"loss": "categorical_crossentropy", "metrics": ["F1Score"]}
    run = graphdsl.load(one_output(node)).train(flats())
    held, test = (rows_in(run, split, flats()) for split in ("validation", "test"))
    f1 = [f1_score(rows["size"], run.predict(rows)["y"], average="macro") for rows in (held, test)]
    assert [run.history["val_F1Score"].iloc[-1], run.metrics["test"]["y"]["F1Score"]] == pytest.approx(f1, rel=1e-4)


def test_tensorboard_that_is_not_installed_is_said_before_training(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(graphdsl.SpecError, match="this callback needs `tensorboard`"):
        graphdsl.load(flats_spec(train={"stages": [{}, {"callbacks": ["TensorBoard"]}]})).train(flats())


def test_folds_are_reported_each_and_with_their_mean_and_spread(here):
    spec = write_project(here, one_output(SIZE, train={"epochs": 3}))
    text = cli("train", spec, "--folds", 3).stdout
    folds = json.loads((here / "runs/flats/metrics.json").read_text())["folds"]
    losses = [fold["y"]["loss"] for fold in folds["each"]]
    assert len(set(losses)) == 3
    assert folds["mean"]["y"]["loss"] == pytest.approx(np.mean(losses))
    assert folds["spread"]["y"]["loss"] == pytest.approx(np.std(losses, ddof=1))
    assert all(words in text for words in ("fold 3", "spread", "always guessing", "`small`, the commonest class"))


def test_a_fold_is_neither_trained_on_nor_watched_and_has_its_own_features():
    from graphdsl.training.run_plan import make_plan, prepare

    spec = graphdsl.load(one_output(SIZE, train={"callbacks": ["EarlyStopping"]}))
    plan = make_plan(spec.checked, flats(), folds=4)
    outside_test = sorted(set(range(120)) - set(plan.dataset.split.test))
    assert sorted(np.concatenate([fold.test for fold in plan.folds])) == outside_test
    for fold in plan.folds:
        assert len(fold.validation) and sorted([*fold.train, *fold.validation, *fold.test]) == outside_test
        numbers = prepare(spec.definition, plan.dataset, fold)[1].preprocessor.inputs["facts"].encoders[0]
        assert numbers.centre[0] == pytest.approx(flats()["area"][fold.train].mean())


@pytest.mark.parametrize(
    ("node", "optimizer", "cause"),
    [
        (PRICE, "sgd", "the target of `y` holds values as large as"),
        (PRICE | {"target": SCALED}, {"SGD": 1e6}, "the learning rate is too high"),
        (PRICE | {"apply": [{"Dense": 1}, "ops.log"], "target": SCALED}, "adam", "`log` met a value"),
    ],
)
def test_a_loss_that_is_not_finite_stops_the_run_with_its_cause(here, node, optimizer, cause):
    spec = write_project(here, one_output(node, train={"optimizer": optimizer, "epochs": 30}))
    (fault,) = [it for it in cli_json("train", spec, "-o", "run", status=1)["diagnostics"] if it["severity"] == "error"]
    assert (fault["code"], fault["line"]) == ("non-finite-loss", 1)
    assert cause in fault["message"]
    assert not (here / "run").exists()


def test_a_folder_that_holds_anything_is_never_written_to(here):
    spec = write_project(here, flats_spec())
    for options in ([], ["--resume"]):
        assert (
            "exists already, and a run overwrites nothing" in cli("train", spec, "-o", here, *options, status=1).stderr
        )
    assert sorted(path.name for path in here.iterdir()) == ["flats.csv", "flats.yaml"]


def test_a_fault_in_the_data_leaves_no_run(here):
    with pytest.raises(graphdsl.DataError, match="area"):
        graphdsl.load(flats_spec()).train(flats().drop(columns="area"))
    assert not list(here.iterdir())


def test_a_spec_with_no_loss_has_nothing_to_train(here):
    with pytest.raises(graphdsl.SpecError, match="no output has a loss"):
        graphdsl.load(one_output({})).train(flats())


def test_freezing_everything_is_refused_unless_weights_are_given(flats_run, here):
    spec = graphdsl.load(flats_spec(train={"epochs": 1, "freeze": ["*"]}))
    with pytest.raises(graphdsl.SpecError, match="`freeze` leaves no weights to train"):
        spec.train(flats(), verbose=False)
    assert same_weights(spec.train(flats(), weights=flats_run.path / "model.keras", verbose=False), flats_run)


def test_outputs_in_mixed_precision_are_scored_and_written(here):
    outputs = {
        "code": {"from": "hidden", "apply": {"Dense": {"units": 1, "dtype": "mixed_bfloat16"}}},
        "small": {
            "from": "hidden",
            "apply": {"Dense": {"units": 1, "activation": "sigmoid", "dtype": "mixed_bfloat16"}},
            "target": {"category": "is_small"},
            "loss": "binary_crossentropy",
        },
    }
    frame = flats().assign(is_small=lambda frame: frame["area"] < 90)
    frame.to_csv("flats.csv", index=False)
    run = graphdsl.load(flats_spec(outputs=outputs, train={"epochs": 1})).train(verbose=False)
    cli("predict", run.path, "flats.csv", "-o", "out.csv")
    expected = log_loss(
        rows_in(run, "test", frame)["is_small"], rows_in(run, "test", pd.read_csv("out.csv"))["small.True"]
    )
    assert run.evaluate()["small"]["loss"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("units", "width"), [("$vocabulary", 4), ("$vocabulary - 2", 2)])
def test_a_width_from_the_data_that_misses_the_classes_is_refused_before_training(here, units, width):
    steps = [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 2}}, "Flatten", {"Dense": units}, "Softmax"]
    spec = {
        "inputs": {"town": {"read": {"category": {"columns": "town", "as": "index"}}}},
        "outputs": {"size": SIZE | {"from": "town", "apply": steps}},
    }
    with pytest.raises(graphdsl.SpecError, match=f"`size` has {width} units, but its target needs 3"):
        graphdsl.load(spec).train(flats(), verbose=False)

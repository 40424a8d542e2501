"""`--weights` from a run goes on with its features, and no row that it trained on is scored."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphdsl
from graphdsl.check import check
from graphdsl.training.run_plan import make_plan
from tests.features.samples import classifier, spec_of
from tests.runs.examples import cli, cli_json, flats, flats_spec, rows_in, write_project

FORMAT_1 = Path(__file__).parents[1] / "runs" / "kept" / "format-1"


def plan_for(spec, data, weights, folds=None, **overrides):
    return make_plan(check(graphdsl.load(spec, overrides).definition), data, folds, weights)


def scored_rows(plan):
    """Every row that a score or a callback would be shown."""
    splits = [plan.dataset.split, *plan.folds]
    return np.concatenate([rows for split in splits for rows in (split.validation, split.test)])


def train(spec, data, weights=None, **overrides):
    return graphdsl.load(spec, {"train.epochs": 1} | overrides).train(data, weights=weights, verbose=False)


def test_coin_flips_stay_coin_flips(shared, here):
    case = shared / "cases/faults/warm-start-leak"
    first = graphdsl.open_run(cli_json("train", case / "spec.yaml")["run"])
    again = ["train", case / "spec.yaml", "--weights", first.path, "--set", "train.epochs=2"]
    folded = cli_json(*again, "--folds", 3)
    assert folded["folds"]["mean"]["y"]["accuracy"] < 0.75
    assert folded["repairs"] == [{"what": "trained", "column": "folds", "rows": 350}]
    second = graphdsl.open_run(cli_json(*again, "--data", case / "more.npz")["run"])

    def pictures(run, file, split):
        return {each.tobytes() for each in np.load(case / file)["x"][run.splits.query("split == @split")["row"] - 1]}

    for split, least in (("test", 80), ("validation", 30)):
        scored = pictures(second, "more.npz", split)
        assert len(scored) > least and not scored & pictures(first, "d.npz", "train")


def test_each_word_keeps_its_vector_in_a_model_that_was_copied(shared, here):
    import keras

    case = shared / "cases/faults/warm-start-vocabulary"
    first = Path(cli_json("train", case / "spec.yaml")["run"])
    shutil.move(first / "model.keras", "copy.keras")
    shutil.rmtree(first)
    frozen = ["--set", "train.epochs=1", "--set", 'train.freeze=["*"]']
    fields = cli_json("train", case / "spec.yaml", "--weights", "copy.keras", "--data", case / "more.csv", *frozen)
    assert fields["test"]["y"]["accuracy"] > 0.97
    weights = keras.saving.load_model("copy.keras").get_weights()
    assert all(map(np.array_equal, weights, graphdsl.open_run(fields["run"]).model.get_weights()))


def test_the_same_data_and_seed_give_the_same_split(flats_run):
    plan = plan_for(flats_spec(), flats(), flats_run.path)
    assert plan.record.fingerprint == flats_run.record.fingerprint


def test_scales_labels_and_answers_go_on_as_they_were(flats_run, here):
    other = flats(seed=1).assign(area=lambda rows: rows["area"] * 2).query("town != 'east' and size != 'large'")
    run = train(flats_spec(), other, flats_run.path, **{"train.freeze": ["*"]})
    pd.testing.assert_frame_equal(run.predict(flats()), flats_run.predict(flats()), rtol=1e-5)
    assert not run.diagnostics


def test_no_row_is_scored_through_a_chain_of_shuffled_and_longer_files(flats_run, here):
    trained, weights, frame = set(rows_in(flats_run, "train", flats())["price"]), flats_run.path, flats()
    for seed in (1, 2):
        frame = pd.concat([frame, flats(60, seed)]).sample(frac=1, random_state=seed).astype({"noise": "float32"})
        assert frame["price"].is_unique
        plan = plan_for(flats_spec(), frame, weights, 3, **{"train.seed": seed, "train.callbacks": ["EarlyStopping"]})
        assert not frame["price"].iloc[scored_rows(plan)].isin(trained).any()
        assert len(plan.prepared.test) == pytest.approx(0.2 * len(frame), abs=3)
        run = train(flats_spec(), frame, weights, **{"train.seed": seed})
        trained, weights = trained | set(rows_in(run, "train", frame)["price"]), run.path / "model.keras"


def test_new_rows_are_mostly_trained_on_where_all_old_ones_were(here):
    first = train(flats_spec(), flats(400), **{"data.test": 0, "data.validation": 0})
    plan = plan_for(flats_spec(), pd.concat([flats(400), flats(100, seed=1)]), first.path)
    assert scored_rows(plan).min() >= 400 and len(scored_rows(plan)) == 40
    with pytest.raises(graphdsl.DataError, match="that the weights were not trained on to set some aside for `test`"):
        plan_for(flats_spec(), flats(400), first.path)


@pytest.mark.parametrize(
    "facts", [np.indices((3, 3)).reshape(2, -1).T, np.random.default_rng(0).random((15, 8))], ids=["few", "towns"]
)
def test_coarse_rows_are_known_by_their_place_and_fresh_ones_are_scored(here, facts):
    def coarse(seed):
        random = np.random.default_rng(seed)
        return pd.DataFrame(random.choice(facts, 300)).add_prefix("c").assign(y=random.integers(3, size=300))

    spec = spec_of({"number": f"c0..c{facts.shape[1] - 1}"}, classifier(), {})
    first = train(spec, coarse(0))
    plan = plan_for(spec, pd.concat([coarse(0), coarse(1)]), first.path, 2, **{"train.seed": 4})
    assert not np.isin(scored_rows(plan), rows_in(first, "train", coarse(0)).index).any()
    fresh = plan_for(spec, coarse(1), first.path)
    assert fresh.record.fingerprint == plan_for(spec, coarse(1), None).record.fingerprint


def test_pictures_are_known_at_another_size(here):
    data = {"x": np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8), "y": np.arange(60) % 2}
    output = classifier() | {"apply": ["GlobalAveragePooling2D", {"Dense": 2}, "Softmax"]}
    first = train(spec_of({"image": "x"}, output, {}, shape=[4, 4, 1]), data)
    plan = plan_for(spec_of({"image": "x"}, output, {"seed": 3}, shape=[8, 8, 1]), data, first.path)
    assert not np.isin(scored_rows(plan) + 1, first.splits.query("split == 'train'")["row"]).any()


def test_a_forecast_is_scored_only_on_days_that_were_not_trained_on(here):
    series = pd.DataFrame({"day": range(100), "v": np.arange(100) % 7})
    output = {"from": "x", "apply": ["Flatten", {"Dense": 1}], "target": {"window": "v"}, "loss": "mse"}
    spec = spec_of({"window": {"columns": "v", "length": 3}}, output, {"split": {"time": "day"}})
    first = train(spec, series)
    plan = plan_for(spec, series[10:], first.path, **{"data.validation": 0.3})
    assert series["day"][10:].iloc[scored_rows(plan)].min() == 70
    with pytest.raises(graphdsl.DataError, match="every row of a fold is known from training"):
        plan_for(spec, series, first.path, 3)


@pytest.mark.parametrize(
    ("read", "sizes", "told"),
    [
        ({"number": ["noise", "area"]}, {}, "trained with `columns: [area, noise]` here"),
        ({"number": {"columns": ["area", "noise"], "scale": "max"}}, {}, "trained with `scale: standard` here"),
        ({"number": ["area", "noise"]}, {"large": "huge"}, "the weights have no unit for `huge`"),
    ],
)
def test_features_that_would_give_the_weights_another_meaning_are_refused(flats_run, read, sizes, told):
    spec = flats_spec(inputs={"facts": {"read": [read, {"category": "town"}]}})
    with pytest.raises(graphdsl.DataError) as caught:
        plan_for(spec, flats(seed=1).replace(sizes), flats_run.path)
    assert [(found.code, told in found.message) for found in caught.value.diagnostics] == [("refitted-features", True)]


def test_wholly_other_classes_are_a_new_task(flats_run):
    plan = plan_for(flats_spec(), flats(seed=1).replace({"small": "s", "medium": "m", "large": "l"}), flats_run.path)
    assert plan.prepared.preprocessor.targets["size"].names == ("l", "m", "s")


def test_a_run_of_format_1_needs_its_data_unless_nothing_is_scored(here):
    old = shutil.copytree(FORMAT_1, here / "runs" / "old")
    trained = rows_in(graphdsl.open_run(old), "train", flats()).index
    longer = pd.concat([flats(), flats(50, seed=1)])
    assert not np.isin(scored_rows(plan_for(flats_spec(), longer, old, 2)), trained).any()
    with pytest.raises(graphdsl.SpecError, match="do not record which rows they were trained on"):
        plan_for(flats_spec(), longer[::-1], old / "model.keras")
    unscored = train(flats_spec(), longer[::-1], old, **{"data.test": 0, "data.validation": 0})
    assert unscored.preprocessor.inputs == graphdsl.open_run(old).preprocessor.inputs
    with pytest.raises(graphdsl.SpecError, match="do not record which rows they were trained on"):
        plan_for(flats_spec(), longer, unscored.path)
    write_project(here, flats_spec())
    assert not np.isin(169 - scored_rows(plan_for(flats_spec(), longer[::-1], old)), trained).any()


@pytest.fixture
def series_run(here):
    """An interrupted run of format 1, on a series with absent days, clock offsets, float pixels and binary masks."""
    shutil.copytree(FORMAT_1.with_name("format-1-series"), here, dirs_exist_ok=True)
    return graphdsl.open_run(here / "run")


@pytest.mark.filterwarnings("ignore:.* rows? ")
def test_a_run_of_format_1_reads_its_rows_as_it_did(series_run):
    then = json.loads(Path("answers.json").read_text())
    answers = series_run.predict("days.csv")[3:]
    np.testing.assert_allclose(answers["next"], then["next"], atol=1e-4)
    np.testing.assert_allclose(np.stack(answers["mask"]), then["mask"], atol=1)
    assert series_run.evaluate()["next"] == pytest.approx(then["test"], rel=1e-4)
    assert "def build_model" in series_run.export("model.py").read_text()
    Path("days.csv").write_text(Path("days.csv").read_text().replace("2024-03-02T08", "2024-03-02T09"))
    with pytest.raises(graphdsl.DataError, match="the data has changed"):
        series_run.evaluate()


def test_a_run_of_format_1_is_a_warm_start_however_its_rows_are_read_today(series_run):
    Path("run/again.yaml").write_text(Path("run/spec.yaml").read_text().replace("class_weight: balanced", ""))
    spec = graphdsl.load("run/again.yaml", {"data.test": 0.5, "data.validation": 0, "train.epochs": 1})
    run = spec.train(weights="run", output="again", verbose=False)
    scored = run.splits.query("split != 'train'")["row"]
    assert len(scored)
    assert scored.min() > series_run.splits.query("split == 'train'")["row"].max()


def test_an_unfinished_run_of_format_1_is_not_resumed(here):
    old, spec = shutil.copytree(FORMAT_1, here / "runs" / "old"), write_project(here, flats_spec())
    assert cli_json("train", spec, "-o", old, "--resume")["rows"]["test"] == 24
    record = json.loads((old / "run.json").read_text())
    (old / "run.json").write_text(json.dumps(record | {"status": "interrupted"}))
    assert "was started by an earlier graphdsl" in cli("train", spec, "-o", old, "--resume", status=1).stderr


def test_an_interrupted_warm_start_is_scored_on_its_own_test_rows(flats_run, here):
    flats().to_csv("flats.csv", index=False)
    run = train(flats_spec(), "flats.csv", flats_run.path, **{"train.seed": 9})
    reopened = graphdsl.open_run(run.path)
    reopened.metrics["test"] = {}
    assert reopened.evaluate()["price"] == pytest.approx(run.metrics["test"]["price"], rel=1e-4)


def test_a_damaged_record_of_rows_is_named(flats_run, here):
    with zipfile.ZipFile(flats_run.path / "model.keras") as whole, zipfile.ZipFile("cut.keras", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 200 if name.endswith(".npy") else None])
    with pytest.raises(graphdsl.SpecError, match=r"`cut\.keras` cannot be read"):
        plan_for(flats_spec(), flats(), Path("cut.keras"))

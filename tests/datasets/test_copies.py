"""Copies of a row stay on one side of every split, and rows that merely coincide fall as they will."""

import numpy as np
import pandas as pd
import pytest

from graphdsl.datasets.partitioning import Partitioner
from tests.features.samples import UNSPLIT, classifier, counts, dataset_of, fault, prepare, spec_of
from tests.runs.examples import cli, cli_json

NUMBERS = {"number": "a..d"}


def measured(rows=150, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)).round(2), columns=list("abcd"))
    return frame.assign(y=random.choice(["no", "yes"], rows), original=range(rows))


def sides(partition, values):
    return [set(np.asarray(values)[rows]) for rows in (partition.train, partition.validation, partition.test)]


def assert_apart(dataset, originals):
    folds = dataset.partitioner.folds(dataset.split, 3)
    for partition in (dataset.split, *folds, dataset.partitioner.scored_fold(folds[0], 0.1)):
        found = sides(partition, originals)
        assert all(found) and sum(map(len, found)) == len(set.union(*found))


def assert_split_as_if_all_differed(dataset, labels):
    plain = Partitioner(dataset.config, dataset.rows, 0, pd.factorize(labels)[0]).split()
    assert sides(dataset.split, range(len(labels))) == sides(plain, range(len(labels)))


@pytest.mark.parametrize(
    "also",
    [
        [],
        [{"number": "serial"}],
        [{"category": "code"}],
        [{"text": "code"}],
        [{"date": "day"}],
        [{"category": "day"}],
        [{"number": "digits"}],
        [{"category": "export"}, {"number": "serial"}],
    ],
    ids=str,
)
def test_copies_stay_together_though_an_id_or_a_date_differs(also):
    exports = (measured().assign(day=f"2024-0{n}-01", digits=20240001 + 100 * n, export="-ABC"[n]) for n in (1, 2, 3))
    frame = pd.concat(exports).sample(frac=1, random_state=0)
    frame = frame.assign(serial=range(450), code=[f"r{number}" for number in range(450)])
    dataset = dataset_of(spec_of([NUMBERS, *also], classifier(), {}), frame)
    assert_apart(dataset, frame["original"])
    assert (len(dataset.split.test), len(dataset.split.validation)) == pytest.approx((90, 45), abs=3)


@pytest.mark.parametrize("kind", ["image", "array", "text"])
def test_copies_of_a_single_feature_stay_together(kind):
    random = np.random.default_rng(0)
    originals = random.permutation([*range(100), *range(20)])
    cells = random.integers(256, size=(100, 12, 12), dtype=np.uint8)[originals]
    if kind == "text":
        cells = [" ".join(f"w{word}" for word in cell[0]) for cell in cells]
    spec = spec_of({kind: "x"}, classifier() | {"apply": ["Flatten", {"Dense": 2}, "Softmax"]}, {})
    assert_apart(dataset_of(spec, {"x": cells, "y": originals % 2}), originals)


def test_a_rare_class_that_was_oversampled_is_scored_on_other_rows():
    frame = measured(500).assign(y=lambda rows: rows["original"] < 20)
    frame = pd.concat([frame, *[frame[:20]] * 23])
    assert_apart(dataset_of(spec_of(NUMBERS, classifier(), {}), frame), frame["original"])


def coinciding(kind, random):
    if kind == "coarse":
        return random.integers(6, size=(900, 4))
    if kind == "dependent":
        return (random.random((900, 1)) < 0.5) ^ (random.random((900, 24)) < 0.1)
    if kind == "sparse":
        return random.random((900, 30)) < 0.03
    return random.random((20, 8))[random.integers(20, size=900)]  # facts about each row's town


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", ["coarse", "dependent", "sparse", "towns"])
def test_rows_that_coincide_fall_as_they_will(kind, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(coinciding(kind, random) * 1.0).add_prefix("c")
    read, frame["y"] = {"number": list(frame)}, random.integers(2, size=900)
    assert frame.duplicated().sum() > 50
    assert_split_as_if_all_differed(dataset_of(spec_of(read, classifier(), {}), frame), frame["y"])


def test_one_very_common_row_is_on_every_side(shared):
    frame = pd.read_csv(shared / "data/wild/mammography.csv", names=[*"abcdef", "y"])
    assert_split_as_if_all_differed(dataset_of(spec_of({"number": "a..f"}, classifier(), {}), frame), frame["y"])


def test_three_exports_of_coin_flips_cannot_be_learned(shared, here):
    cli("init", shared / "cases/faults/init/copied-rows.csv", "--target", "y", "-o", "spec.yaml")
    fields = cli_json("train", "spec.yaml")
    assert 0.3 < fields["test"]["y"]["accuracy"] < 0.7 and fields["rows"]["test"] > 150


@pytest.mark.parametrize("source", ["test", "validation"])
def test_copies_in_a_source_of_its_own_are_not_scored(tmp_path, source):
    measured()[:100].to_csv(tmp_path / "main.csv")
    measured()[90:].astype({"a": "float32"}).to_parquet(tmp_path / "more.parquet")
    data = UNSPLIT | {"folder": str(tmp_path), "table": "main.csv", source: {"table": "more.parquet"}}
    prepared = prepare(spec_of(NUMBERS, classifier(), data))
    assert getattr(prepared, source).rows.tolist() == list(range(110, 160))
    assert list(map(str, prepared.counts)) == [f"{source}: 10 rows with a copy in another split, and left out"]
    measured()[:50].to_parquet(tmp_path / "more.parquet")
    assert fault(spec_of(NUMBERS, classifier(), data)).code == "nothing-to-score"


def test_a_glob_leaves_out_the_test_file_and_a_group_in_both_is_not_scored(tmp_path):
    (tmp_path / "train.csv").write_text("a,patient\n1,Ann\n2,Bo\n")
    (tmp_path / "test.csv").write_text("a,patient\n3,Cy\n4,Bo\n")
    data = {"folder": str(tmp_path), "table": "*.csv", "test": {"table": "test.csv"}, "split": {"group": "patient"}}
    prepared = prepare(spec_of({"number": "a"}, data=UNSPLIT | data))
    assert [split.arrays()["x.0"].tolist() for split in (prepared.train, prepared.test)] == [[[1], [2]], [[3]]]
    assert counts(prepared) == {("shared group", "test"): 1}


def test_a_group_under_a_new_name_goes_with_its_original_and_a_stray_copy_is_not_scored():
    frame = measured(200).assign(patient=lambda rows: rows["original"] // 5)
    strays = frame[::5].assign(patient=lambda rows: 39 - rows["patient"])
    for copies, is_whole in ((frame.assign(patient=frame["patient"] + 100), True), (strays, False)):
        both = pd.concat([frame, copies])
        dataset = dataset_of(spec_of(NUMBERS, classifier(), {"split": {"group": "patient"}}), both)
        assert_apart(dataset, both["original"])
        assert_apart(dataset, both["patient"])
        assert (dataset.split.left_out == ()) == is_whole


def test_a_later_copy_is_not_scored_in_time():
    frame = pd.concat([measured(190), measured(190)[:10]]).assign(day=range(200))
    prepared = prepare(spec_of(NUMBERS, classifier(), {"split": {"time": "day"}}), frame)
    assert (prepared.test.rows.tolist(), counts(prepared)) == (list(range(160, 190)), {("copy", "test"): 10})


def test_days_that_a_test_file_repeats_are_history_and_are_not_scored(tmp_path):
    series = pd.DataFrame({"day": range(40), "v": np.arange(40) % 3})
    series[:30].to_csv(tmp_path / "main.csv")
    series[20:].to_csv(tmp_path / "more.csv")
    data = UNSPLIT | {"folder": str(tmp_path), "table": "main.csv", "test": {"table": "more.csv"}}
    output = {"from": "x", "apply": ["Flatten", {"Dense": 1}], "target": {"window": "v"}, "loss": "mse"}
    test = prepare(spec_of({"window": {"columns": "v", "length": 4}}, output, data | {"split": {"time": "day"}})).test
    assert (test.rows - 10).tolist() == list(range(30, 39))

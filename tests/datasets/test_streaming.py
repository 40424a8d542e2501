import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphdsl
from graphdsl.core.diagnostics import DataError
from graphdsl.datasets.value_store import ValueStore
from graphdsl.engine import Arrays, Stream
from graphdsl.features.base import RawValues
from graphdsl.tables.machine import memory_budget
from tests.features.samples import classifier, dataset_of, prepare, slots_of, spec_of

ROWS = 60_000
MIXED = spec_of(
    [{"number": {"columns": "at", "scale": "none"}}, {"category": ["c", "t"]}, {"text": "t"}], classifier(), {}
)


@pytest.fixture(scope="module")
def sorted_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("sorted") / "t.parquet"
    at = np.arange(ROWS)
    words = [f"w{row % 50} " * (row % 4) for row in at]
    pd.DataFrame({"at": at, "c": at // 7000, "t": words, "y": at >= ROWS / 2}).to_parquet(path, row_group_size=5000)
    return path


def epoch_of(stream, epoch):
    return list(stream.batches(epoch).as_numpy_iterator())


@given(st.lists(st.integers(0, 2999), max_size=40), st.sampled_from([(), (3,), (700,)]))
def test_rows_come_back_from_disk_in_the_order_asked(indices, shape):
    values = np.arange(3000 * np.prod(shape, dtype=int), dtype=np.int32).reshape(3000, *shape)
    store = ValueStore()
    store.append(RawValues(values[:1000]))
    store.move_to_disk()
    store.append(RawValues(values[1000:]))
    np.testing.assert_array_equal(store.take(np.array(indices, int)).values, values[indices])


def test_data_beyond_the_budget_gives_the_same_features_and_rows(sorted_table, monkeypatch):
    held = prepare(MIXED, sorted_table)
    expected, fingerprint = held.test.source(None, 100), dataset_of(MIXED, sorted_table).fingerprint
    monkeypatch.setenv("GRAPHDSL_MEMORY", "100k")
    streamed = prepare(MIXED, sorted_table)
    stream = streamed.test.source(None, 100)
    assert (type(expected), type(stream)) == (Arrays, Stream)
    assert streamed.preprocessor == held.preprocessor
    assert dataset_of(MIXED, sorted_table).fingerprint == fingerprint
    batches = epoch_of(stream, 0)
    for key, values in expected.columns.items():
        np.testing.assert_array_equal(np.concatenate([batch[key] for batch in batches]), values)


def test_a_stream_of_sorted_rows_is_well_shuffled_and_repeatable(sorted_table, monkeypatch):
    monkeypatch.setenv("GRAPHDSL_MEMORY", "100k")
    train = prepare(MIXED, sorted_table).train
    stream = train.source(None, 128, seed=1)
    first, again, second = ([batch["x.0"][:, 0] for batch in epoch_of(stream, epoch)] for epoch in (0, 0, 1))
    assert len(list(train.shuffled_buffers(1, 0))) > 2
    assert [len(batch) for batch in first] == [128] * (len(train) // 128) + [len(train) % 128]
    assert sorted(np.concatenate(first)) == train.rows.tolist()
    assert np.array_equal(np.concatenate(first), np.concatenate(again))
    assert np.mean(np.concatenate(first) == np.concatenate(second)) < 0.01
    # Under a perfect shuffle, a batch's share of one class has a deviation of 0.5 / sqrt(128).
    assert np.std([np.mean(batch >= ROWS / 2) for batch in first[:-1]]) < 1.2 * 0.5 / np.sqrt(128)


def test_sorted_rows_train_to_the_same_score_streamed(tmp_path, monkeypatch):
    labels = np.repeat(np.arange(3), 20_000)
    table = {"a": np.random.default_rng(0).normal(labels, 0.7), "y": labels}
    output = {**classifier(), "metrics": ["accuracy"]}
    spec = graphdsl.load(
        {**spec_of({"number": "a"}, output, {}), "train": {"epochs": 2, "batch_size": 128, "optimizer": {"Adam": 0.02}}}
    )
    held = spec.train(data=table, output=tmp_path / "held", verbose=False).metrics["test"]["y"]
    monkeypatch.setenv("GRAPHDSL_MEMORY", "10k")
    streamed = spec.train(data=table, output=tmp_path / "streamed", verbose=False).metrics["test"]["y"]
    assert held["accuracy"] > 0.65
    assert streamed == pytest.approx(held, abs=0.01)


@pytest.mark.parametrize(("setting", "size"), [("4G", 2**32), ("1.5 MiB", 3 * 2**19), ("1000", 1000)])
def test_the_budget_can_be_set(monkeypatch, setting, size):
    monkeypatch.setenv("GRAPHDSL_MEMORY", setting)
    assert memory_budget() == size


def test_a_budget_that_is_no_size_is_an_error(monkeypatch):
    monkeypatch.setenv("GRAPHDSL_MEMORY", "lots")
    with pytest.raises(DataError, match="GRAPHDSL_MEMORY is `lots`, which is not a size"):
        memory_budget()


def test_another_trial_reads_no_file_again(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n2,0\n4,0\n")
    dataset = dataset_of(spec_of({"number": "a"}), tmp_path / "t.csv")
    (tmp_path / "t.csv").unlink()
    same, other = (
        graphdsl.load(spec_of({"number": read})).definition for read in ("a", {"columns": "a", "scale": "max"})
    )
    assert dataset.for_slots(slots_of(same)) is dataset
    assert dataset.for_slots(slots_of(other)).prepare().preprocessor.inputs["x"].encoders[0].spread == (4,)


def test_reading_fitting_and_parsing_import_no_tensorflow(sorted_table):
    code = (
        "import sys; from tests.features import samples; from tests.datasets import test_streaming as test;"
        "samples.prepare(test.MIXED, sys.argv[1]).train.arrays();"
        "print(sorted({'keras', 'tensorflow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, sorted_table], capture_output=True, text=True).stdout == "[]\n"

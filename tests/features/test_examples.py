"""The bundled examples of each kind of data, on the data that they name."""

import shutil
import tarfile

import pytest

import graphdsl
from tests.features.samples import prepare


@pytest.fixture(scope="module")
def folders(shared, tmp_path_factory):
    """Where each example's data is. Photos of rooms stand in for those of flowers."""
    scratch = tmp_path_factory.mktemp("examples")
    for name in ("review_polarity.tar.gz", "spoken-digits.tar.xz"):
        with tarfile.open(shared / "data/wild" / name) as archive:
            archive.extractall(scratch, filter="data")
    shutil.unpack_archive(shared / "data/wild/IndoorMovement.zip", scratch)
    for room in ("bathroom", "bedroom", "kitchen"):
        (scratch / "rooms" / room).mkdir(parents=True)
        for house in range(1, 11):
            shutil.copy(shared / f"data/houses/{house}_{room}.jpg", scratch / "rooms" / room)
    wild = shared / "data/wild"
    unpacked = {"reviews": scratch / "txt_sentoken", "flowers": scratch / "rooms", "spoken-digits": scratch}
    return {"census": wild, "temperatures": wild, "indoor-movement": scratch, **unpacked}


@pytest.mark.parametrize(
    ("name", "rows", "targets"),
    [
        ("census", 32_561, {"income": 1}),
        # Ten years, less the first history, each part's last days, and those before the two days that are absent.
        ("temperatures", 3652 - 27 - 3 * 3 - 4, {"forecast": 3}),
        ("reviews", 2000, {"verdict": 2}),
        ("flowers", 30, {"kind": 3}),
        ("spoken-digits", 600, {"digit": 10}),
        ("indoor-movement", 314, {"changes_room": 1}),
    ],
)
def test_an_example_reads_its_data(folders, name, rows, targets):
    prepared = prepare(name, folders[name])
    assert len(prepared.train) + len(prepared.validation) + len(prepared.test) == rows
    assert prepared.preprocessor.sizes().targets == targets


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "low", "high"),
    [
        ("census", "accuracy", 0.85, 1),
        ("temperatures", "mae", 0, 2),
        ("reviews", "accuracy", 0.8, 1),
        ("spoken-digits", "accuracy", 0.85, 1.01),
        ("indoor-movement", "accuracy", 0.8, 1.01),
    ],
)
def test_an_example_learns(folders, tmp_path, name, metric, low, high):
    run = graphdsl.load(name).train(data=folders[name], output=tmp_path / "run", verbose=False)
    (scores,) = run.metrics["test"].values()
    assert low < scores[metric] < high

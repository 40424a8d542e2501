import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pyarrow import parquet

from graphdsl.core.diagnostics import DataError
from graphdsl.serving.prediction_files import write_predictions
from graphdsl.serving.predictions import Predictions, json_objects


def words(*cells):
    return np.array(cells, dtype=object)


CHUNKS = [
    Predictions({"id": words(None, None), "price": np.array([1.5, 2.5]), "code": np.array([[1, 2], [3, 4]])}),
    Predictions({"id": words('007, "a"\nb'), "price": np.array([np.nan]), "code": np.array([[5, 6]])}),
]


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_has_one_header_and_a_column_for_each_element_of_an_array(tmp_path):
    assert write_predictions(CHUNKS, tmp_path / "out.csv") == 3
    assert csv_rows(tmp_path / "out.csv") == [
        ["id", "price", "code.0", "code.1"],
        ["", "1.5", "1", "2"],
        ["", "2.5", "3", "4"],
        ['007, "a"\nb', "", "5", "6"],
    ]


def test_parquet_keeps_arrays_whole(tmp_path):
    write_predictions(CHUNKS, tmp_path / "out.parquet")
    frame = pd.read_parquet(tmp_path / "out.parquet")
    assert np.stack(frame["code"]).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert frame["id"][2] == '007, "a"\nb'


def test_json_lines_are_strict_json_keyed_by_output(tmp_path):
    spread = Predictions({"at.x": np.array([1.0]), "at.y": np.array([np.inf])}, parts={"at": ["x", "y"]})
    write_predictions([spread], tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"at": {"x": 1.0, "y": None}}


@given(arrays(st.sampled_from(["float32", "float64", "int64", "uint8", "bool"]), array_shapes()), st.text())
def test_json_holds_what_python_would_write(cells, name):
    chunk = Predictions({f"{name}.": cells, "label": words(*[name] * len(cells))})
    written = json.dumps([{f"{name}.": cell, "label": name} for cell in cells.tolist()])
    expected = json.loads(written, parse_constant=lambda _: None)
    assert repr(list(map(json.loads, json_objects(chunk)))) == repr(expected)


@pytest.mark.parametrize("formula", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "  =1", "-1\n=2"])
def test_a_formula_stays_text_in_cells_and_headers(tmp_path, formula):
    write_predictions([Predictions({formula: words(formula)})], tmp_path / "out.csv")
    assert csv_rows(tmp_path / "out.csv") == [[f"'{formula}"], [f"'{formula}"]]


def test_signed_numbers_are_left_as_they_are(tmp_path):
    write_predictions([Predictions({"label": words("-1", "+1", "-2.5e3", "a=b")})], tmp_path / "out.csv")
    assert csv_rows(tmp_path / "out.csv")[1:] == [["-1"], ["+1"], ["-2.5e3"], ["a=b"]]


def test_pictures_become_files_numbered_across_chunks(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 1, 3, 4)
    write_predictions([Predictions({"mask": some}, pictures=["mask"]) for some in pixels], tmp_path / "out.csv")
    names = [name for (name,) in csv_rows(tmp_path / "out.csv")[1:]]
    assert names == ["out-mask/000001.png", "out-mask/000002.png"]
    assert np.array_equal([np.asarray(Image.open(tmp_path / name)) for name in names], pixels[:, 0])


def test_a_fault_part_way_leaves_the_earlier_file_as_it_was(tmp_path):
    def failing():
        yield CHUNKS[0]
        raise DataError()

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(DataError):
        write_predictions(failing(), tmp_path / "out.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "earlier")]


def test_an_unknown_suffix_lists_the_formats(tmp_path):
    with pytest.raises(DataError, match=r"\.csv, \.parquet, \.jsonl"):
        write_predictions(CHUNKS, tmp_path / "out.xls")


def test_kept_hashes_bytes_lists_and_gaps_are_written_in_every_format(tmp_path):
    kept = {"hash": words(2**64 - 1, None), "uuid": words(b"\xff=", None), "list": words([1, 2], [3])}
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        write_predictions([Predictions(kept | {"gap": words(np.nan, 1.5)})], tmp_path / name)
    assert csv_rows(tmp_path / "out.csv")[1:] == [[str(2**64 - 1), "ff3d", "[1, 2]", ""], ["", "", "[3]", "1.5"]]
    first = {"hash": 2**64 - 1, "uuid": "ff3d", "list": [1, 2], "gap": None}
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0]) == first
    assert parquet.read_table(tmp_path / "out.parquet").to_pylist()[0] == first | {"uuid": b"\xff="}


def test_a_folder_of_pictures_replaces_earlier_answers_and_nothing_else(tmp_path):
    def write(rows):
        pictures = Predictions({"mask": np.zeros((rows, 3, 4), np.uint8)}, pictures=["mask"])
        write_predictions([pictures], tmp_path / "out.csv")

    write(2)
    write(1)
    (tmp_path / "out-mask/mine.png").write_text("mine")
    with pytest.raises(DataError, match=r"mine\.png"):
        write(2)
    assert sorted(path.name for path in (tmp_path / "out-mask").iterdir()) == ["000001.png", "mine.png"]

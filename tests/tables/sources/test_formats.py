"""Folders of Parquet parts, Delta tables, workbooks and ARFF read as their own programs show them."""

import datetime
import gzip
import json
import uuid
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.io import arff

import graphdsl
from graphdsl.starter import write_starter
from graphdsl.tables.cells import numbers, texts
from graphdsl.tables.dates import dates
from tests.tables.asking import config_of, fault_of, needs, read_rows, read_text, words


def write_parts(folder, parts):
    for name, value in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table({"n": [value]}), folder / name)


def test_uuids_are_labels_and_int96_reaches_past_2262(tmp_path):
    key, day = uuid.UUID(int=7), datetime.datetime(9999, 12, 31)
    table = pa.table({"id": pa.array([key.bytes, None], pa.uuid()), "until": [day, None]})
    parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    for data in (tmp_path / "t.parquet", pd.DataFrame({"id": [key, None], "until": [day, None]})):
        rows = read_rows(config_of(tmp_path), needs("id", "until"), data)
        assert (words(rows, "id"), dates(rows, "until").values.tolist()) == ([str(key), None], [day, None])


def test_a_folder_gives_its_finished_parts_whatever_their_names(tmp_path):
    write_parts(tmp_path / "out", {"000000_0": 1, "part-1.parquet": 2, "_temporary/0/part-2.parquet": 3, ".x.crc": 4})
    for name in ("_SUCCESS", "README.md"):
        (tmp_path / "out" / name).write_text("")
    assert words(read_rows(config_of(tmp_path, table="out"), needs("n")), "n") == ["1", "2"]
    assert words(read_rows(config_of(tmp_path, table="t.csv"), needs("n"), tmp_path / "out"), "n") == ["1", "2"]
    assert words(read_rows(config_of(tmp_path, table="000000_0"), needs("n"), tmp_path / "out"), "n") == ["1"]
    assert words(read_rows(config_of(tmp_path, table="out/**/*.parquet"), needs("n")), "n") == ["2"]


def test_numbered_files_are_parts_and_named_ones_are_not(tmp_path):
    write_parts(tmp_path / "out", {"export000": 1, "export001": 2})
    write_parts(tmp_path / "sets", {"train.parquet": 1, "test.parquet": 2})
    assert words(read_rows(config_of(tmp_path, table="t.csv"), needs("n"), tmp_path / "out"), "n") == ["1", "2"]
    assert fault_of(read_rows, config_of(tmp_path, table="t.csv"), needs("n"), tmp_path / "sets").code == "missing-file"
    (tmp_path / "out/_SUCCESS").touch()
    assert words(read_rows(config_of(tmp_path, table="out/*"), needs("n")), "n") == ["1", "2"]


def test_bytes_of_a_fixed_size_are_labels(tmp_path):
    table = pa.table({"id": pa.array([uuid.UUID(int=7).bytes, None], pa.binary(16))})
    assert words(read_rows(config_of(tmp_path), needs("id"), table), "id") == [uuid.UUID(int=7).hex, None]


def write_log(folder, commits):
    (folder / "_delta_log").mkdir(exist_ok=True)
    for version, actions in commits.items():
        (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("table", [".", "**/*.parquet", "k=a b"])
def test_a_delta_table_is_its_latest_version(tmp_path, table):
    write_parts(tmp_path, {f"k=a b/{n}.parquet": n for n in range(5)})
    add, remove = ([{action: {"path": f"k=a%20b/{n}.parquet"}} for n in range(5)] for action in ("add", "remove"))
    write_log(tmp_path, {11: [remove[1], add[3]]})
    assert "log is damaged or incomplete" in fault_of(read_rows, config_of(tmp_path, table=table), needs("n")).message
    checkpoint = pa.Table.from_struct_array(pa.array([remove[0], add[1], add[2]]))
    parquet.write_table(checkpoint, tmp_path / f"_delta_log/{10:020}.checkpoint.parquet")
    assert words(read_rows(config_of(tmp_path, table=table), needs("n")), "n") == ["2", "3"]


@pytest.mark.parametrize(
    ("action", "told"),
    [
        ({"add": {"path": "0.parquet", "deletionVector": {"pathOrInlineDv": "x"}}}, "deletion vectors"),
        ({"add": {"path": "gone.parquet"}}, "not in its folder"),
        ({"metaData": {"schemaString": '{"delta.columnMapping.physicalName": "col-1"}'}}, "column mapping"),
    ],
)
def test_a_delta_table_that_would_be_misread_is_refused(tmp_path, action, told):
    write_parts(tmp_path, {"0.parquet": 0})
    write_log(tmp_path, {0: [{"add": {"path": "0.parquet"}}], 1: [action, {"remove": {"path": "0.parquet"}}]})
    assert told in fault_of(read_rows, config_of(tmp_path, table="."), needs("n")).message


def test_merged_cells_errors_and_escapes_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    old = datetime.datetime(1850, 1, 2)
    lines = [["Report"], ["town", "a", "b", "note"], ["Delft", 1, None, "x_x000D_y"], [None, "#N/A", 2, old], ["#N/A"]]
    for line in [*lines, ["Gouda", 3, 4, "#N/A"]]:
        book.active.append(line)
    for cells in ("A1:D1", "A3:A4", "B3:C3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    rows = read_rows(config_of(tmp_path, table="t.xlsx"), needs("town..note"))
    assert words(rows, "town") == ["Delft", "Delft", None, "Gouda"]
    assert (words(rows, "a"), words(rows, "b")) == (["1", None, None, "3"], ["1", "2", None, "4"])
    assert texts(rows, "note") == ["x\ry", "1850-01-02", "", ""]
    assert np.isnan(numbers(read_text(tmp_path, "a,b\n#N/A,1\n", "a"), "a")).all()


def test_an_old_workbook():
    rows = read_rows(config_of(Path(__file__).parent, table="samples/flats.xls"), needs("town..rent"))
    cells = [words(rows, column) for column in ("town", "built", "rent")]
    assert cells == [["Delft", "Delft"], ["1998-03-14", "2003-09-21"], ["1050", "890.5"]]


ARFF = r"""% Made up
@RELATION 'the flats'
@ATTRIBUTE 'floor area' NUMERIC % square metres
@attribute town{Delft, 'Den Haag'}
@attribute note string

@DATA
48.5, 'Den Haag', 'it\'s 5%, {sic}'
% between the rows
?,?,"x"
{2 y}
"""


@pytest.mark.parametrize("name", ["t.arff", "t.arff.gz", "download"])
def test_arff_with_quotes_comments_and_sparse_rows(tmp_path, name):
    rows = read_text(tmp_path, gzip.compress(ARFF.encode()) if "gz" in name else ARFF, "floor area..note", name=name)
    assert (words(rows, "floor area"), words(rows, "town")) == (["48.5", None, "0"], ["Den Haag", None, "Delft"])
    assert (texts(rows, "note"), rows.lines.tolist()) == (["it's 5%, {sic}", "x", "y"], [8, 10, 11])


@pytest.mark.parametrize("row", ["1,Delft", "1,Delft,x,{0.5}", "{7 y}"])
def test_a_bad_row_of_arff_is_an_error_at_its_line(tmp_path, row):
    assert fault_of(read_text, tmp_path, ARFF + row, "town", name="t.arff").span.line == 12


def test_arff_reads_as_in_scipy(shared):
    expected, _ = arff.loadarff(shared / "cases/faults/tables/plants.arff")
    rows = read_rows(config_of(shared / "cases/faults/tables", table="plants.arff"), needs("height", "leaf"))
    assert numbers(rows, "height").tolist() == expected["height"].tolist()
    assert words(rows, "leaf") == expected["leaf"].astype(str).tolist()


@pytest.mark.parametrize(
    ("name", "target"),
    [("uuid.parquet", "y"), ("three-header-rows.csv", "Close"), ("plants.arff", "class")],
)
def test_init_starts_from_the_shared_cases(shared, tmp_path, name, target):
    spec = write_starter(shared / "cases/faults/tables" / name, target, tmp_path / "s.yaml").path
    assert {found.code for found in graphdsl.load(spec).check(with_data=True)} <= {"header-rows", "identical-rows"}


def test_a_folder_of_parts_goes_through_init_train_and_predict(tmp_path):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=40), "y": list("ab") * 20})
    frame.to_parquet(tmp_path / "out", partition_cols=["y"])
    write_parts(tmp_path / "out", {"_temporary/part-0.parquet": 0})
    spec = graphdsl.load(write_starter(tmp_path / "out", "y", tmp_path / "s.yaml").path, {"train.epochs": 1})
    run = spec.train(tmp_path / "out", output=tmp_path / "run", verbose=False)
    assert sum(run.metrics["rows"].values()) == len(run.predict(tmp_path / "out")) == 40
    assert graphdsl.load(run.path / "spec.yaml").definition.data.source.path == "out"

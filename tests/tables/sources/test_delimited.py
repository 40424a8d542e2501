import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdsl.core.diagnostics import DataError
from graphdsl.tables.cells import numbers, texts
from graphdsl.tables.locating import for_predicting
from graphdsl.tables.reading import read_chunks
from graphdsl.tables.sources import delimited
from tests.tables.asking import ASKED_AT, config_of, fault_of, needs, read_rows, read_text, words

CLEAN = 'name,price,zip\nZoë,1234.5,01234\n"Li, J",-0.25,NA\nBo,7,1234\n'
SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": "name;price;zip\nZoë;1.234,5;01234\nLi, J;-0,25;NA\nBo;7;1234\n",
    "tabs": "name\tprice\tzip\nZoë\t1234.5\t01234\nLi, J\t-0.25\tNA\nBo\t7\t1234\n",
    "bars": "name|price|zip\nZoë|1,234.5|01234\nLi, J|-0.25|NA\nBo|7|1234\n",
    "runs of spaces": ' name   price  zip\n Zoë  1234.5 01234 \n"Li, J" -0.25 \t NA\nBo 7 1234\n',
    "single quotes": "'name','price','zip'\n'Zoë','1234.5','01234'\n'Li, J','-0.25','NA'\n'Bo','7','1234'\n",
    "spaces after commas": 'price, name, zip\n1234.5, Zoë , 01234\n-0.25, "Li, J", NA\n7, Bo, 1234\n',
    "titles": "Prices, spring\nExported,2024\n\n" + CLEAN,
    "padded titles": "price,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\nBo", "\n\n,,\n  \nBo") + ",,\n\n",
    "bare separators only": CLEAN + ",,\n",
    "other names": CLEAN.replace("name,price,zip", " Name ,PRICE,Zip "),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "closing separators under the header": CLEAN.replace("\n", ",\n").replace("zip,", "zip"),
    "stated separator": "sep=,\n" + CLEAN,
    "totals": CLEAN + "Total,1241.25,\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, content):
    rows = read_text(tmp_path, content, "name", "price", "zip")
    assert words(rows, "name") == ["Zoë", "Li, J", "Bo"]
    assert numbers(rows, "price").tolist() == [1234.5, -0.25, 7]
    assert words(rows, "zip") == ["01234", "NA", "1234"]
    assert rows.positions.tolist() == [1, 2, 3]


def test_a_compressed_file_and_a_named_encoding(tmp_path):
    rows = read_text(
        tmp_path, gzip.compress("a,b\n日本,1\n".encode("shift_jis")), "a", name="t.CSV.gz", encoding="shift_jis"
    )
    assert words(rows, "a") == ["日本"]


def test_a_byte_order_mark_outranks_the_stated_encoding(tmp_path):
    assert words(read_text(tmp_path, "a,b\né,1\n".encode("utf-8-sig"), "a", encoding="cp1252"), "a") == ["é"]


def test_a_last_row_called_total_stays_unless_it_is_one(tmp_path):
    assert len(read_text(tmp_path, "firm,sales\nShell,3\nBP,4\nTotal,5\n", "sales")) == 3
    assert read_text(tmp_path, "firm,sales\nShell,3\nBP,4\nTotal,7\n", "sales").warnings[0].code == "totals-row"


@pytest.mark.parametrize("block", [7, 100, 10**6])
def test_totals_are_left_out_of_a_file_of_any_size(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", block)
    content = "firm,sales,\n" + "BP,2,\n" * 230 + "Total (230 firms),460,\n" + "\n" * 20
    assert numbers(read_text(tmp_path, content, "sales"), "sales").tolist() == [2] * 230


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("a\n1\n\n3\n\n\n", ["1", "", "3"]),
        ("a\n\n2\n \n\n5\n", ["", "2", "", "", "5"]),
        ('a\n1\n""\n', ["1", ""]),
        ("Title\n\na\n1\n", ["1"]),
        ("a\r\r\n1\r\r\n2\r\r\n", ["1", "2"]),  # Python's writer on Windows, without `newline=""`
    ],
)
def test_an_empty_line_in_a_lone_column_is_an_empty_cell(tmp_path, content, cells):
    rows = read_text(tmp_path, content, "a")
    assert (texts(rows, "a"), rows.positions[-1]) == (cells, len(cells))


def test_text_between_tabs_may_have_stray_quotes(tmp_path):
    rows = read_text(tmp_path, 'y\ttext\n1\t"Fine, she said\n0\tNo\n1\t5" wide\n', "y", "text")
    assert texts(rows, "text") == ['"Fine, she said', "No", '5" wide']


def test_a_lone_column_keeps_its_spaces_commas_and_missing_cells(tmp_path):
    assert texts(read_text(tmp_path, 'text\ngood film\n""\nbad, very\n', "text"), "text") == [
        "good film",
        "",
        "bad, very",
    ]


@pytest.mark.parametrize(
    ("content", "code", "line", "told"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "wrong-field-count", 3, "has 3 fields, but the table has 2"),
        ("a,b\n1,2,3\n4,5,6\n", "wrong-field-count", 2, "has 3 fields"),
        ("a,b,c\n1,2,3\n4,Li, J,\n", "wrong-field-count", 3, "has 4 fields"),
        ('a,b\n"x\ny",2\n\n3\n', "wrong-field-count", 5, "has 1 field,"),
        ('a,b\n1,"open\n2,x\n3,y\n', "open-quote", 2, "never closed"),
        ('a,b\n1,"open\n2,"x"\n3,y\n', "open-quote", 2, "never closed"),
        ('a,b\n1,x\n2,"open\n', "open-quote", 3, "never closed"),
        ("", "no-rows", None, "is empty"),
        ("a,b\n", "no-rows", None, "has no rows"),
        ("a,b\n1,2\n".encode("utf-16-le"), "unreadable-file", None, "not text"),
        (b"a,b\n\x81,2\n", "bad-encoding", None, "is not UTF-8"),
    ],
)
def test_a_damaged_file_is_an_error_at_its_line(tmp_path, content, code, line, told):
    fault = fault_of(read_text, tmp_path, content, "a", "b")
    assert (fault.code, fault.span.file, fault.span.line) == (code, str(tmp_path / "t.csv"), line)
    assert told in fault.message


def test_a_missing_column_or_file_is_placed_in_the_spec_with_a_near_match(tmp_path):
    fault = fault_of(read_text, tmp_path, CLEAN, "name", "prise")
    assert (fault.code, fault.span, fault.hint) == ("missing-column", ASKED_AT, "did you mean `price`?")
    config = config_of(tmp_path, table="t.cvs")
    fault = fault_of(read_rows, config, needs("name"))
    assert (fault.code, fault.span, fault.hint) == ("missing-file", config.source.span, "did you mean `t.csv`?")
    assert "if it has no header" in fault_of(read_text, tmp_path, "1,2\n3,4\n", "price").hint


def test_a_repeated_name_matters_only_when_it_is_needed(tmp_path):
    assert words(read_text(tmp_path, "a,a,b,B\n1,2,3,4\n", "B"), "B") == ["4"]
    assert "columns 1 and 2" in fault_of(read_text, tmp_path, "a,a,b\n1,2,3\n", "a").message


def test_a_file_without_a_header(tmp_path):
    rows = read_text(tmp_path, "Readings\n1,5;2,5\n3,5;4,5\n", "a..b", columns=["a", "b"])
    assert numbers(rows, "b").tolist() == [2.5, 4.5]
    assert words(read_text(tmp_path, "1 2\n3 4\n", "c2", header=False), "c2") == ["2", "4"]
    assert words(read_text(tmp_path, "x,y\n3,4\n", "b", columns=["a", "b"], header=True), "b") == ["4"]
    assert fault_of(read_text, tmp_path, "1 2\n3 4 5\n6 7 8\n", "a", columns=["a", "b", "c"]).span.line == 1


@pytest.mark.parametrize("content", ["9,1,2\n", "1,2\n", "b,a\n2,1\n", "id,a,y,b\n7,1,9,2\n"])
def test_a_file_to_predict_may_lack_the_target_or_gain_a_header(tmp_path, content):
    (tmp_path / "new.csv").write_text(content)
    config = for_predicting(config_of(tmp_path, table={"path": "t.csv", "columns": ["y", "a", "b"]}, where="y > 99"))
    rows = read_rows(config, needs("a", "b", optional=["y"]), tmp_path / "new.csv")
    assert (words(rows, "a"), words(rows, "b")) == (["1"], ["2"])


def test_numbered_columns_do_not_shift_when_the_target_is_gone(tmp_path):
    (tmp_path / "new.csv").write_text("1,2\n")
    config = for_predicting(config_of(tmp_path, table={"path": "t.csv", "header": False}), ["c1", "c2", "c3"])
    assert words(read_rows(config, needs("c2", optional=["c1"]), tmp_path / "new.csv"), "c2") == ["1"]


def test_a_glob_reads_its_files_in_natural_order_and_by_column_name(tmp_path):
    (tmp_path / "part2.csv").write_text("a,b,c,d\n1,2,3,0\n")
    (tmp_path / "part10.csv").write_text("C;d;A;B\n6,5;0;4;5\n")
    rows = read_rows(config_of(tmp_path, table="part*.csv"), needs("a..c"))
    assert {name: numbers(rows, name).tolist() for name in rows.columns} == {"a": [1, 4], "b": [2, 5], "c": [3, 6.5]}
    assert rows.span(1).file.endswith("part10.csv")


CELL = st.text(st.sampled_from('ab1 ,;"\né'), max_size=5)


@settings(max_examples=150)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=12), st.sampled_from(",;\t"), st.integers(1, 60))
def test_what_python_writes_comes_back_however_it_is_cut_into_blocks(tmp_path_factory, table, separator, block):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([("n", "x", "y"), *((n, *row) for n, row in enumerate(table))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "CHUNK_BYTES", block)
        patch.setattr(delimited, "_SAMPLED_LINES", 1)
        rows = read_text(tmp_path_factory.mktemp("csv"), written.getvalue(), "n..y")
    assert list(zip(texts(rows, "x"), texts(rows, "y"), strict=True)) == [(x.strip(), y.strip()) for x, y in table]
    assert rows.lines.tolist() == np.cumsum([2] + [1 + (x + y).count("\n") for x, y in table])[:-1].tolist()


@settings(max_examples=200)
@given(
    st.text(st.sampled_from("ab1 ,;\t\"'\n\r\0#"), max_size=30),
    st.sampled_from([{}, {"columns": ["a", "b"]}, {"header": False}]),
)
def test_any_text_gives_rows_or_a_diagnostic(tmp_path_factory, content, table):
    column = "c1" if "header" in table else "a"
    try:
        rows = read_text(tmp_path_factory.mktemp("csv"), content, column, **table)
    except DataError as fault:
        assert fault.diagnostics[0].span
    else:
        assert len(words(rows, column)) == len(rows) > 0


def test_chunks_are_bounded_and_a_late_fault_keeps_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1000)
    (tmp_path / "t.csv").write_bytes(b"a,b\n" + b"1,2\n" * 2000 + b"caf\xe9,2\n")
    chunks = list(read_chunks(config_of(tmp_path, table="t.csv"), needs("a")))
    assert max(map(len, chunks)) < 500
    fault = fault_of(numbers, chunks[-1], "a")
    assert (fault.message, fault.span.line) == ("`café` is not a number (row 2001, column `a`)", 2002)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("california.csv", {}),
        ("housing.data", {"header": None, "sep": r"\s+"}),
        ("wild/titanic.csv", {}),
        ("wild/pollution.csv", {}),
        ("wild/daily-min-temperatures.csv", {}),
        ("wild/adult-test.csv", {"header": None}),
        ("wild/horse-colic.csv", {"header": None}),
        ("wild/breast-cancer.csv", {"header": None, "quotechar": "'"}),
    ],
)
def test_published_files_read_as_pandas_reads_them_when_told_how(shared, name, options):
    expected = pd.read_csv(shared / "data" / name, dtype=str, keep_default_na=False, **options)
    names = [f"c{column + 1}" if "header" in options else column for column in expected]
    table = {"path": name} | ({"header": False} if "header" in options else {})
    rows = read_rows(config_of(shared / "data", table=table), needs(*names))
    for ours, theirs in zip(names, expected, strict=True):
        assert texts(rows, ours) == expected[theirs].str.strip().replace("?", "").tolist()


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [("a,b\n1.234,0.5\n", ",", 1.234), ("a;b\n1.234;0,5\n", ".", 1234), ("a;b\n1.234;1.2\n", ",", 1234)],
)
def test_a_stated_decimal_mark_yields_to_a_file_that_plainly_has_the_other(tmp_path, content, decimal, value):
    assert numbers(read_text(tmp_path, content, "a", decimal=decimal), "a").tolist() == [value]


def test_a_closing_separator_that_could_stand_in_for_a_left_out_target_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("1,2,\n3,4,\n")
    last = config_of(tmp_path, table={"path": "t.csv", "columns": ["a", "b", "y"]})
    assert words(read_rows(last, needs("a", "b", optional=["y"])), "b") == ["2", "4"]
    first = config_of(tmp_path, table={"path": "t.csv", "columns": ["y", "a", "b"]})
    fault = fault_of(read_rows, first, needs("a", "b", optional=["y"]))
    assert fault.message == "every row ends in an empty field: either `b` is missing, or the targets are left out"
    assert str(fault.span).endswith("t.csv:1")

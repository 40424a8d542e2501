import numpy as np
import pytest

import graphdsl
from graphdsl.tables import formulas
from graphdsl.tables.cells import numbers
from graphdsl.tables.locating import for_predicting
from graphdsl.tables.sources import delimited
from tests.tables.asking import config_of, fault_of, needs, read_rows, words

TABLE = """id,rooms,floor area,zip,price,built,sold
1,4,100,01234,10,2020-01-01,2020-01-11
2,0,50,1234,unknown,2021-06-01,2021-06-02
3,,80,01234,30,2022-01-01,
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    return tmp_path


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("`floor area` / rooms", [25, np.nan, np.nan]),
        ("sqrt(abs(-rooms)) + log(1)", [2, 0, np.nan]),
        ("rooms > 1", [1, 0, np.nan]),
        ("1 if rooms > 1 else 2", [1, 2, np.nan]),
        ("null if price == 'unknown' else price", [10, np.nan, 30]),
        ("max(rooms, 2, id) ** 2 % 7", [2, 4, np.nan]),
        ("count(zip)", [2, 1, 2]),
        ("sold - built", [10, 1, np.nan]),
        ("len(zip)", [5, 4, 5]),
        ("7", [7, 7, 7]),
        ("rooms or 9", [4, 9, 9]),
        ("rooms and id + 5", [6, 0, np.nan]),
    ],
)
def test_derived_numbers(folder, formula, expected):
    rows = read_rows(config_of(folder, table="t.csv", derive={"new": formula}), needs("new"))
    np.testing.assert_array_equal(numbers(rows, "new"), expected)


@pytest.mark.parametrize(
    ("formula", "told"),
    [("built > '01/02/2021'", "one certain date"), ("round(id, rooms)", "fixed whole"), ("zip[id]", "fixed whole")],
)
def test_a_constant_that_is_open_or_no_constant_is_refused(folder, formula, told):
    assert told in fault_of(read_rows, config_of(folder, table="t.csv", derive={"new": formula}), needs("new")).message


def test_derived_labels_may_build_on_each_other(folder):
    derive = {"area": "zip[:2]", "size": "'big' if `floor area` > 60 else 'small'", "both": "area + '-' + size"}
    assert words(read_rows(config_of(folder, table="t.csv", derive=derive), needs("both")), "both") == [
        "01-big",
        "12-small",
        "01-big",
    ]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("zip == '01234'", [1, 3]),
        ("zip not in ['01234', 'x']", [2]),
        ("rooms in [0, 4]", [1, 2]),
        ("rooms != null", [1, 2]),
        ("not rooms > 1", [2]),
        ("rooms > 1 or id == 3", [1, 3]),
        ("60 < `floor area` < 90", [3]),
        ("price != 'unknown' and price > 20", [3]),
        ("built >= '2021-06-01'", [2, 3]),
        ("built > '31/05/2021'", [2, 3]),
        ("built < '2 Jun 2021'", [1, 2]),
        ("built in ['2022/01/01']", [3]),
        ("built >= '2021'", [2, 3]),
        ("zip < '2000'", [1, 2, 3]),
        ("'unk' in price", [2]),
        ("count(zip) >= 2", [1, 3]),
    ],
)
def test_where_keeps_rows_with_their_positions(folder, monkeypatch, where, kept):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1)
    monkeypatch.setattr(delimited, "_SAMPLED_LINES", 2)
    assert read_rows(config_of(folder, table="t.csv", where=where), needs("id")).positions.tolist() == kept


def test_where_removes_rows_before_the_rest_is_derived(folder):
    config = config_of(folder, table="t.csv", derive={"price": "price * 2"}, where="id != 2")
    assert numbers(read_rows(config, needs("price")), "price").tolist() == [20, 60]


def test_predicting_keeps_every_row_and_needs_nothing_of_the_target(folder):
    config = for_predicting(
        config_of(folder, table="t.csv", derive={"y": "log(price)", "x": "id + 1"}, where="price > 0")
    )
    rows = read_rows(config, needs("x", optional=["y"]), {"id": [5, 3]})
    assert (numbers(rows, "x").tolist(), rows.has("y")) == ([6, 4], False)


def test_a_derived_count_comes_from_the_training_rows(folder):
    config = config_of(folder, table="t.csv", derive={"id": "id * 10", "n": "count(zip)"})
    rows = read_rows(config, needs("id", "n"))
    again = formulas.derived(config, rows, formulas.learn_counts(config, rows.take([0])))
    assert (numbers(again, "n").tolist(), numbers(again, "id").tolist()) == ([1, 0, 1], [10, 20, 30])


@pytest.mark.parametrize(
    ("where", "code", "told"),
    [
        ("room > 1", "missing-column", "did you mean `rooms`?"),
        ("price > 1", "not-a-number", "`unknown` is not a number (row 2"),
        ("rooms > 99", "no-rows", "keeps none of the 3 rows"),
        ("rooms * 'a'", "bad-expression", "needs a number"),
    ],
)
def test_a_formula_that_fails_says_why(folder, where, code, told):
    fault = fault_of(read_rows, config_of(folder, table="t.csv", where=where), needs("id"))
    assert fault.code == code and told in str(fault)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("zip if rooms != null else id", ["01234", "1234", "3"]),
        ("null if id == 2 else zip if id == 1 else price", ["01234", None, "30"]),
        ("(zip if id == 1 else id) + '/' + (zip if id == 2 else id)", ["01234/1", "2/1234", "3/3"]),
        ("(sold if sold != null else built) - built", ["10", "1", "0"]),
    ],
)
def test_a_choice_between_columns_keeps_their_cells_as_written(folder, formula, expected):
    assert words(read_rows(config_of(folder, table="t.csv", derive={"new": formula}), needs("new")), "new") == expected


def test_a_later_file_spells_its_dates_as_the_first_did(tmp_path):
    (tmp_path / "a.csv").write_text("id,day\n1,13/02/2024\n")
    (tmp_path / "b.csv").write_text("id,day\n2,01/02/2024\n3,02/01/2024\n")
    config = config_of(tmp_path, table="a.csv", test={"table": "b.csv"}, where="day >= '2024-02-01'")
    assert words(read_rows(config, needs("id")), "id") == ["1", "2"]


def test_a_date_feature_s_format_holds_in_formulas(tmp_path):
    (tmp_path / "t.csv").write_text("id,Day\n1,01/02/2024\n2,02/01/2024\n")
    spec = {
        "data": {"folder": str(tmp_path), "table": "t.csv", "where": "day >= '2024-02-01'"},
        "inputs": {"x": {"read": {"date": {"column": "Day", "format": "%m/%d/%Y"}}}},
        "outputs": {"y": {"from": "x", "apply": {"Dense": 1}}},
    }
    assert words(read_rows(graphdsl.load(spec).definition.data, needs("id")), "id") == ["2"]

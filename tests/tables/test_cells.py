import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from graphdsl.core.diagnostics import DataError
from graphdsl.tables.cells import arrays, labels, number_matrix, numbers
from graphdsl.tables.dates import dates
from tests.tables.asking import config_of, fault_of, needs, read_rows, read_text, words


def column(folder, cells, separator=",", beside="1", **table):
    lines = [f'{beside}{separator}"{cell}"' for cell in cells]
    return read_text(folder, "\n".join([f"n{separator}x", *lines]), "x", **table)


@pytest.mark.parametrize(
    ("cells", "separator", "beside", "expected"),
    [
        (["", "?", "NA", "n/a", "NaN", "null", " 2 "], ",", "1", [np.nan] * 6 + [2]),
        (["1e3", "+2", ".5", "\N{MINUS SIGN}3"], ",", "1", [1000, 2, 0.5, -3]),
        (["1.234"], ",", "1", [1.234]),
        (["1,234", "1,234,567"], ",", "1", [1234, 1234567]),
        (["1,234", "0,5"], ",", "1", [1.234, 0.5]),
        (["1,234"], ",", "0.5", [1234]),
        (["12,500", "980"], ",", "1", [12500, 980]),
        (["1.234"], ";", "0,5", [1234]),
        (["1,234"], ";", "0,5", [1.234]),
        (["1.234"], ";", "0.5", [1.234]),
        (["1\N{NO-BREAK SPACE}234,5", "2'000"], ";", "1", [1234.5, 2000]),
        (["12,34,567.5"], ",", "1", [1234567.5]),
        (["$1,234.50", "-$2", "$-3", "($4.00)", "NA", "0"], ",", "1", [1234.5, -2, -3, -4, np.nan, 0]),
        ([" $ 1,234.50 ", " $ (4.00)", " $ -   "], ",", "1", [1234.5, -4, 0]),
        (["1.234,50\N{NO-BREAK SPACE}€", "-2 €", " -   € "], ";", "1", [1234.5, -2, 0]),
        (["R$ 1.234"], ";", "R$ 0,50", [1234]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, separator, beside, expected):
    np.testing.assert_array_equal(numbers(column(tmp_path, cells, separator, beside), "x"), expected)


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";"), ("1,234", "\t")])
def test_a_mark_that_could_be_either_is_not_guessed(tmp_path, cell, separator):
    fault = fault_of(numbers, column(tmp_path, [cell], separator), "x")
    assert (fault.code, fault.span.line, fault.span.column) == ("ambiguous-number", 2, 2)
    assert "decimal:" in fault.hint
    assert numbers(column(tmp_path, [cell], separator, decimal=cell[1]), "x") == 1.234
    assert numbers(column(tmp_path, [cell], separator, decimal={".": ",", ",": "."}[cell[1]]), "x") == 1234


def test_a_list_of_ids_in_another_column_does_not_turn_points_into_thousands(tmp_path):
    assert fault_of(numbers, column(tmp_path, ["1.234"], "\t", beside="3,17"), "x").code == "ambiguous-number"


@pytest.mark.parametrize("cell", ["None", "-", "12 kg", "$5", "1,2,3", "1,5", "inf", "1e999", "0x1F", "true"])
def test_any_other_word_among_numbers_is_a_placed_error(tmp_path, cell):
    fault = fault_of(numbers, column(tmp_path, ["0.5", "2.5", cell, "3.5"]), "x")
    assert (fault.code, fault.span.line, fault.span.column) == ("not-a-number", 4, 2)
    assert fault.message.startswith(f"`{cell}` is not a") and fault.message.endswith("(row 3, column `x`)")


@pytest.mark.parametrize(
    ("cells", "told"),
    [(["$1", "$2", "€3"], "one currency"), (["$1", "$2", "$3M"], "bare number"), (["$1", "$2", "$1,234"], "decimal:")],
)
def test_money_that_is_not_plain_is_not_guessed(tmp_path, cells, told):
    fault = fault_of(numbers, column(tmp_path, cells), "x")
    assert (fault.span.line, told in fault.hint) == (4, True)


def test_one_file_may_have_a_currency_sign_and_another_none(tmp_path):
    (tmp_path / "1.csv").write_text("x\n1\n2\n3\n")
    (tmp_path / "2.csv").write_text("x\n£4\n", "utf-8")
    assert numbers(read_rows(config_of(tmp_path, table="*.csv"), needs("x")), "x").tolist() == [1, 2, 3, 4]


def test_a_percentage_is_not_guessed_and_the_hint_reads_it(tmp_path):
    hint = fault_of(numbers, column(tmp_path, ["12,5 %", "-3%", "", "0,4"], ";"), "x").hint
    assert hint.startswith("12% could stand for 12 or for 0.12")
    config = config_of(tmp_path, table="t.csv", **yaml.safe_load(hint.partition("with: ")[2]))
    np.testing.assert_array_equal(numbers(read_rows(config, needs("x")), "x"), [0.125, -0.03, np.nan, 0.4])


def test_every_faulty_column_is_reported_at_once(tmp_path):
    with pytest.raises(DataError) as raised:
        number_matrix(read_text(tmp_path, "a,b,c\nx,1,y\n", "a..c"), ["a", "b", "c"])
    assert [fault.span.column for fault in raised.value.diagnostics] == [1, 3]


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,"]))
def test_grouped_numbers_read_back(tmp_path_factory, cents, marks):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert numbers(column(tmp_path_factory.mktemp("n"), cells, ";"), "x").tolist() == [value / 100 for value in cents]


def test_codes_stay_text_and_spellings_of_one_label_merge(tmp_path):
    cells = ["01234", "1234", "NA", "None", "", "?", " a ", "a", "1", "1.0", "TRUE", "true", "e\u0301", "é"]
    rows = column(tmp_path, cells)
    assert words(rows, "x") == ["01234", "1234", "NA", "None", None, None, "a", "a", "1", "1", "true", "true", "é", "é"]
    assert "TRUE" in labels(rows, "x").spellings


def test_arrays_written_as_text(tmp_path):
    assert arrays(column(tmp_path, ["1 2", "[3, 4.5]"]), "x").tolist() == [[1, 2], [3, 4.5]]
    assert fault_of(arrays, column(tmp_path, ["1", "two"]), "x").span.line == 3


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y", "%A %dth %B %Y"),
    ],
)
@pytest.mark.parametrize("time", ["", " %H:%M", " %I:%M:%S %p"])
def test_dates_in_the_usual_spellings(tmp_path, spelling, time):
    moments = np.array(["1999-01-04T15:30", "1999-11-25T00:00"], "datetime64[us]")
    cells = [moment.strftime(spelling + time) for moment in moments.tolist()]
    expected = moments if time else moments.astype("datetime64[D]")
    np.testing.assert_array_equal(
        dates(column(tmp_path, [*cells, "", "NA"]), "x").values, [*expected, *np.full(2, "NaT", "M8[D]")]
    )


def test_offsets_give_the_same_instant(tmp_path):
    cells = ["2024-01-02T10:00:00Z", "2024-01-02 15:30:00+05:30", "2024-01-02T10:00"]
    assert set(dates(column(tmp_path, cells), "x").values) == {np.datetime64("2024-01-02T10:00", "us")}


def test_day_or_month_first_is_never_guessed(tmp_path):
    rows = column(tmp_path, ["01/01/2024", "01/02/2024"])
    fault = fault_of(dates, rows, "x")
    assert (fault.code, fault.span.line) == ("ambiguous-date", 3)
    assert fault.hint == 'say which, with `format: "%d/%m/%Y"` or `format: "%m/%d/%Y"`, or write dates as 2024-01-31'
    assert dates(rows, "x", "%d/%m/%Y").values[1] == np.datetime64("2024-02-01")
    usual = dates(column(tmp_path, ["12/31/2023 10:00"]), "x").format
    assert dates(column(tmp_path, ["01/01/2024", "01/02/2024"]), "x", usual=usual).values[1] == np.datetime64(
        "2024-01-02"
    )


@pytest.mark.parametrize("cells", [["2024-01-02", "2024-02-30"], ["13/01/2024", "01/13/2024"], ["2024-01-02", "today"]])
def test_a_cell_that_is_no_date_is_a_placed_error(tmp_path, cells):
    fault = fault_of(dates, column(tmp_path, cells), "x")
    assert (fault.code, fault.span.line) == ("not-a-date", 3)
    assert fault.message.startswith(f"`{cells[1]}` is not a date")


def test_a_short_year_that_may_come_first_is_not_guessed(tmp_path):
    assert fault_of(dates, column(tmp_path, ["24/01/30", "24/01/31", "24/02/01"]), "x").code == "ambiguous-date"
    for cells in (["30/01/24", "31/01/24", "01/02/24"], ["30/01/24"]):
        assert dates(column(tmp_path, cells), "x").values[0] == np.datetime64("2024-01-30")


def test_one_cell_with_a_time_of_another_form_is_read(tmp_path):
    cells = [f"13/01/2024 10:{minute:02}" for minute in range(60)] + ["13/01/2024"] + ["13/01/2024 1:00:05 PM"]
    assert dates(column(tmp_path, cells), "x").values[-1] == np.datetime64("2024-01-13T13:00:05")

import numpy as np
import pandas as pd
import pytest

from graphdsl.core.diagnostics import DataError
from graphdsl.datasets import column_store
from tests.features.samples import UNSPLIT, fault, inputs, new_inputs, parse, prepare, spec_of

DAYS = pd.date_range("2024-01-05", periods=36)  # ends in early February, where day and month could be swapped
READ = {"date": {"column": "d", "parts": ["yearday"]}}
SPELLINGS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y%m%d"]


def write(path, days, spelling):
    pd.DataFrame({"d": days.strftime(spelling), "n": 1}).to_csv(path, index=False)
    return path


def encoded(days):
    angle = 2 * np.pi * (days.day_of_year.to_numpy() - 1) / 366
    return pytest.approx(np.column_stack([np.sin(angle), np.cos(angle)]), abs=1e-6)


@pytest.mark.parametrize("format", [{}, {"format": "%d.%m.%y"}])
def test_each_file_of_a_glob_has_its_own_spelling(tmp_path, monkeypatch, format):
    monkeypatch.setattr(column_store, "_LONGEST_PIECE", 5)  # so that some pieces do not show their order
    for at, spelling in enumerate(SPELLINGS):
        write(tmp_path / f"{at}.csv", DAYS, spelling)
    pd.DataFrame({"d": DAYS, "n": 1}).to_parquet(tmp_path / "9.parquet")
    data = {"table": "*.*", "where": 'n == 1 and d >= "2024-01-05"', **UNSPLIT}
    spec = spec_of({"date": {**READ["date"], **format}}, data=data)
    assert inputs(prepare(spec, tmp_path).train) == encoded(DAYS.append([DAYS] * len(SPELLINGS)))


@pytest.mark.parametrize("trained", ["%d/%m/%Y", "%Y%m%d"])
@pytest.mark.parametrize("later", SPELLINGS)
def test_a_test_file_and_a_file_to_predict_have_their_own(tmp_path, trained, later):
    write(tmp_path / "a.csv", DAYS, trained)
    path = write(tmp_path / "b.csv", DAYS, later)
    spec = spec_of(READ, data={"table": "a.csv", "test": {"table": "b.csv"}, "split": {"time": "d"}})
    prepared = prepare(spec, tmp_path)
    assert inputs(prepared.test) == encoded(DAYS)
    assert new_inputs(spec, prepared, path) == encoded(DAYS)


def test_an_open_file_follows_the_others_only_where_they_agree(tmp_path):
    spec = spec_of(READ, data={"table": "*.csv", **UNSPLIT})
    write(tmp_path / "1.csv", DAYS[:1], "%m/%d/%Y")
    write(tmp_path / "2.csv", DAYS, "%Y-%m-%d")
    write(tmp_path / "3.csv", DAYS, "%m/%d/%Y")
    assert inputs(prepare(spec, tmp_path).train)[:1] == encoded(DAYS[:1])
    write(tmp_path / "4.csv", DAYS, "%d/%m/%Y")
    found = fault(spec, tmp_path)
    assert (found.code, found.span.file) == ("ambiguous-date", str(tmp_path / "1.csv"))


def test_a_long_file_is_never_read_in_two_orders(tmp_path, monkeypatch):
    spec = spec_of(READ)
    prepared = prepare(spec, {"d": DAYS.strftime("%d/%m/%Y")})
    monkeypatch.setattr(column_store, "_LONGEST_PIECE", 5)
    with pytest.raises(DataError, match="`01/13/2024` is not a date in the form `%d/%m/%Y`, in which other rows"):
        parse(spec, prepared, write(tmp_path / "new.csv", DAYS, "%m/%d/%Y"))

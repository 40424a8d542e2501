"""Windows follow time: steps, gaps, copies of a moment, `lag`, and looking ahead."""

import numpy as np
import pandas as pd
import pytest

import graphdsl
from graphdsl.check import check_statically
from graphdsl.language import read_spec
from graphdsl.serving.records import RecordReader
from tests.datasets.test_windows import forecast
from tests.features.samples import counts, dataset_of, fault, inputs, parse, prepare, regressor, spec_of, targets

WHOLE = {"validation": 0, "test": 0}
HOURS = pd.date_range("2021-01-04", periods=24 * 30, freq="h")
BERLIN = pd.date_range("2021-03-01", "2021-11-15", freq="30min", tz="Europe/Berlin")
MONTHS = pd.date_range("2001-01-01", periods=60, freq="MS")
DAYS = pd.date_range("2021-01-01", periods=90)
WEEKS = pd.date_range("2020-01-06", periods=90, freq="7D")

# Times without a gap, and the step that they show.
SERIES = {
    "hours": (HOURS.strftime("%Y-%m-%d %H:%M"), "1h"),
    "typed": (HOURS, "1h"),
    "utc": (HOURS.strftime("%Y-%m-%dT%H:%M:%SZ"), "1h"),
    "am and pm": (HOURS.strftime("%m/%d/%Y %I:%M %p"), "1h"),
    "day first": (DAYS.strftime("%d/%m/%Y"), "1d"),
    "named months": (MONTHS.strftime("%b %Y"), "1mo"),
    "digits": (DAYS.strftime("%Y%m%d").astype(int), "1d"),
    "months in digits": (MONTHS.strftime("%Y%m").astype(int), "1mo"),
    "month ends": (pd.date_range("2001-01-01", periods=60, freq="ME").strftime("%F"), "1mo"),
    "quarters": (pd.date_range("2001-01-01", periods=60, freq="QS").strftime("%Y-%m"), "3mo"),
    "years": (pd.date_range("1950-01-01", periods=60, freq="YS").strftime("%F"), "1y"),
    "four weeks": (pd.date_range("2001-01-01", periods=60, freq="28D").strftime("%F"), "4w"),
    "weekdays": (pd.bdate_range("2021-01-01", periods=90).strftime("%F"), "1d, on Mon Tue Wed Thu Fri"),
    "office hours": (HOURS[(HOURS.day_of_week < 5) & HOURS.hour.isin(range(9, 17))], "1h, 40 times a week"),
    "zone": (BERLIN, "30min"),
    "offsets": ([it.isoformat() for it in BERLIN], "30min"),
    "local clock": (BERLIN.tz_localize(None).astype(str), "30min"),
    "local days": (pd.date_range("2021-03-01", periods=90, tz="Europe/Berlin"), "1d"),
    "two hours of UTC": (BERLIN[::4], "2h"),
    "London's days in UTC": (pd.date_range("2021-01-01", periods=99, tz="Europe/London").tz_convert("UTC"), "1d"),
    "named quarters": (pd.period_range("2001Q1", periods=60, freq="Q").astype(str), "3mo"),
    "named weeks": (WEEKS.strftime("%G-W%V"), "1w"),
    "weeks in digits": (WEEKS.strftime("%G%V").astype(int), "1w"),
    "hours in digits": (HOURS.strftime("%Y%m%d%H").astype(int), "1h"),
    "last weekdays": (pd.date_range("2001-01-01", periods=60, freq="BME").strftime("%F"), "1mo"),
    "counts": (np.arange(60) * 5, "5"),
    "fractions of a year": ((1949 + np.arange(60) / 12).round(3), "0.083"),
    "wavering": (HOURS + pd.to_timedelta(np.random.default_rng(0).integers(-20, 20, len(HOURS)), "s"), "1h"),
}


@pytest.mark.parametrize("name", SERIES)
def test_an_absent_moment_is_a_blank_row(name):
    times, step = SERIES[name]
    table = pd.DataFrame({"t": times, "v": np.arange(len(times), dtype=float)})
    gone = table.index.isin([20, 21, 22, 40])
    spec = forecast(**WHOLE)
    dataset = dataset_of(spec, table[~gone])
    absent, blank = dataset.prepare(), prepare(spec, table.assign(v=table.v.mask(gone)))
    assert str(dataset.step) == step
    assert counts(absent)["absent", "t"] == 4
    assert targets(absent.train).ravel().tolist() == table.v[~gone][3:].tolist()
    np.testing.assert_array_equal(inputs(absent.train), inputs(blank.train))


@pytest.mark.parametrize(
    "name", [it for it in SERIES if it not in ("counts", "fractions of a year", "wavering") and "digits" not in it]
)
def test_an_absent_moment_has_its_own_date_parts(name):
    table = pd.DataFrame({"t": SERIES[name][0], "v": 1.0})
    read = {"date": {"column": "t", "parts": ["month", "day", "weekday", "hour", "minute", "elapsed"]}}
    spec = spec_of({"window": {"read": read, "length": 2}}, None, {"split": {"time": "t"}, **WHOLE})
    whole, holed = (inputs(prepare(spec, it).train) for it in (table, table.drop([20, 21, 22, 40])))
    np.testing.assert_array_equal(holed, whole)


def test_absent_hours_give_the_rows_of_blank_ones(shared):
    folder = shared / "cases/faults/absent-hours"
    absent, blank = (prepare(folder / "spec.yaml", folder / name) for name in ("absent.csv", "blank.csv"))
    for split in ("train", "validation", "test"):
        np.testing.assert_equal(getattr(absent, split).arrays(), getattr(blank, split).arrays())


def test_repeated_days_count_once(shared):
    folder = shared / "cases/faults/repeated-days"
    table = pd.read_csv(folder / "dup20.csv")
    repeated, once = prepare(folder / "spec.yaml"), prepare(folder / "spec.yaml", table.drop_duplicates())
    np.testing.assert_equal(repeated.test.arrays(), once.test.arrays())
    assert counts(repeated)["repeated", "day"] == table.duplicated().sum() > 0
    found = fault(folder / "spec.yaml", pd.concat([table, table[5:6].assign(sold=-1.0)]))
    assert (found.code, "row 6, but differs from it in `sold`" in found.message) == ("repeated-times", True)


def test_uneven_events_and_a_step_of_row_count_rows():
    times = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(1, 9999, 50).cumsum(), "s")
    tied = forecast(split={"time": "t", "every": "row"}, **WHOLE), np.arange(50) // 2 * 3 + (np.arange(50) > 20) * 9
    for spec, t in [(forecast(**WHOLE), times), tied]:
        assert targets(prepare(spec, {"t": t, "v": np.arange(50)}).train).ravel().tolist() == list(range(3, 50))


def test_a_stated_step_is_taken_at_its_word():
    table = {"t": pd.bdate_range("2021-01-04", periods=50), "v": np.arange(50)}
    assert counts(prepare(forecast(split={"time": "t", "every": "1d"}, **WHOLE), table))["absent", "t"] == 18
    for every, reason in [("1w", "same step"), (1, "holds dates"), ("1s", "steps absent")]:
        longer = {"t": pd.bdate_range("2021-01-04", periods=500), "v": np.arange(500)}
        assert reason in fault(forecast(split={"time": "t", "every": every}), longer).message


def test_a_long_gap_costs_little_and_no_window_spans_it():
    t = np.append(np.arange(30), 10**9 + np.arange(30))
    dataset = dataset_of(forecast(**WHOLE), {"t": t, "v": np.arange(60) + 100})
    history = (train := dataset.prepare().train).arrays()["x.0"][targets(train).ravel() == 131]
    np.testing.assert_array_equal(history.ravel(), [np.nan, np.nan, 130])
    assert len(dataset) < 2000


@pytest.mark.parametrize("where", ["kind == 'W'", "kind == 'W' and t < '2021-03-15' and shop == 'a'"])
def test_predict_builds_the_windows_that_training_did(where):
    table = pd.DataFrame({"t": DAYS, "v": np.arange(90.0), "shop": "a"})
    table["kind"] = np.where((DAYS.day_of_week < 5) & (table.v != 33), "W", "U")
    spec = forecast(where=where, split={"time": "t", "group": "shop"}, **WHOLE)
    prepared = prepare(spec, table)
    (parsed,) = parse(spec, prepared, table.assign(shop="b"))
    assert parsed.answerable.tolist() == ((table.kind == "W") & (table.v >= 4)).tolist()
    answered = {tuple(row) for row in np.nan_to_num(parsed.arrays["x.0"][..., 0], nan=-1)}
    trained = {tuple(row) for row in np.nan_to_num(prepared.train.arrays()["x.0"][..., 0], nan=-1)}
    assert (32, -1, 34) in trained <= answered


def test_copies_of_a_row_get_the_same_answer():
    spec, table = forecast(), pd.DataFrame({"t": np.arange(100), "v": np.arange(100)})
    (parsed,) = parse(spec, prepare(spec, table), table.iloc[[0, 1, 2, 2, 3]])
    assert parsed.arrays["x.0"][..., 0].tolist() == [[0, 1, 2], [0, 1, 2], [1, 2, 3]]


def test_lag_follows_time_within_each_series():
    table = pd.DataFrame([(s, t, 100 * s + t * t) for s in (1, 2) for t in range(20) if t != 9], columns=list("stv"))
    data = {"derive": {"old": "lag(v, 2)", "rise": "lag(v, 1) - old if t > 0 else 0"}, **WHOLE}
    read = {"number": {"columns": ["old", "rise"], "scale": "none", "missing": "drop"}}
    spec = spec_of(read, regressor({"number": "v"}), data | {"split": {"time": "t", "group": "s"}})
    prepared = prepare(spec, table.sample(frac=1, random_state=0))
    kept = table[~table.t.isin([0, 1, 10, 11])]
    expected = sorted(zip(100 * kept.s + (kept.t - 2) ** 2, 2 * kept.t - 3, kept.v, strict=True))
    assert sorted(map(tuple, np.hstack([inputs(prepared.train), targets(prepared.train)]))) == expected
    (parsed,) = parse(spec, prepared, table)
    assert parsed.answerable.tolist() == table.index.isin(kept.index).tolist()


def future_of(spec, table, new):
    reader = RecordReader(graphdsl.load(spec).definition, prepare(spec, table).preprocessor)
    (parsed,) = reader.inputs(reader.find(new), future=True)
    return parsed


@pytest.mark.parametrize(
    "times",
    [
        MONTHS[:54].strftime("%Y-%m-28"),
        MONTHS[:54].strftime("%Y/%m/30").str.replace("/02/30", "/02/28"),
        SERIES["month ends"][0][:54],
        pd.date_range("2001-01-01", periods=56, freq="BME"),
        pd.date_range("2001-01-01", periods=56, freq="BMS"),
        pd.date_range("2021-03-20", "2021-03-28 04:00", freq="h", tz="Europe/Berlin"),
        pd.date_range("2021-10-20", "2021-10-31 03:00", freq="h", tz="Europe/Berlin"),
        *(SERIES[it][0] for it in ("hours", "named quarters", "named weeks", "weeks in digits", "hours in digits")),
    ],
)
def test_the_future_has_the_dates_that_the_series_goes_on_to(times):
    table = pd.DataFrame({"t": times[:-4], "v": 1.0})
    assert future_of(forecast(steps=4, **WHOLE), table, table).future.keys["t"].tolist() == times[-4:].tolist()


def test_the_future_starts_before_planned_rows_that_derive_fills():
    table = pd.DataFrame({"t": range(20), "v": 1.0, "a": 2.0})
    spec = looking_ahead("a", derive={"v": "0 if v == null else v"})
    assert future_of(spec, table, table.assign(v=table.v[:15])).future.keys["t"].tolist() == [15]


def test_planned_rows_take_no_share_of_the_split():
    table, spec = (
        pd.DataFrame({"t": range(150), "a": 1.0, "v": pd.Series(range(100))}, index=range(150)),
        looking_ahead("a", test=0.2),
    )
    assert targets(prepare(spec, table).test).ravel().tolist() == list(range(81, 100))


def test_steps_past_the_end_are_not_counted_as_missing():
    table, spec = pd.DataFrame({"t": range(20), "v": 1.0}), looking_ahead("t")
    spec["inputs"]["x"]["read"] = [spec["inputs"]["x"]["read"], {"window": {"columns": "v", "length": 2}}]
    assert counts(future_of(spec, table, table.assign(v=table.v.drop(18)))) == {("filled", "v"): 1}


def looking_ahead(columns, length=2, target="window", **data):
    read = {"window": {"columns": columns, "ahead": 1, "length": length, "scale": "none"}}
    return spec_of(read, regressor({target: "v"}), {"split": {"time": "t"}, **WHOLE, **data})


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        (looking_ahead("v"), "leaking-column"),
        (looking_ahead("w", derive={"w": "log(V)"}), "leaking-column"),
        (looking_ahead("w", derive={"w": "lag(v, 1)"}), "leaking-column"),
        (looking_ahead(["a", "b"], derive={"v": "a / b"}), "leaking-column"),
        (looking_ahead("b", derive={"v": "a / b"}), None),
        (looking_ahead("w", derive={"w": "lag(v, 2)"}), None),
        (looking_ahead("w", target="number", derive={"w": "lag(v, 2)"}), "leaking-column"),
        (looking_ahead("w", target="number", derive={"w": "lag(v, 3)"}), None),
        (looking_ahead("w", derive={"w": "lag(v, -1)"}), "bad-expression"),
        (looking_ahead("a", derive={"w": "lag(v, 1)"}, where="w > 0"), "bad-expression"),
        (looking_ahead("a", split={"time": "t", "every": "daily"}), "bad-value"),
        (spec_of({"number": "w"}, None, {"derive": {"w": "lag(v, 1)"}}), "window-without-time"),
    ],
)
def test_check_refuses_a_look_at_the_future(spec, code):
    found = check_statically(read_spec(spec)).diagnostics
    assert [it.code for it in found if it.severity == "error"] == [code] * bool(code)


def test_an_input_looks_ahead_at_all_but_the_target():
    table = {"t": np.arange(20), "a": np.arange(20) + 100, "v": np.arange(20), "b": np.arange(20)}
    train = prepare(looking_ahead("a"), table).train
    np.testing.assert_array_equal(inputs(train)[..., 0], targets(train) + np.array([100, 101]))
    assert fault(looking_ahead("a..b"), table).code == "leaking-column"


def test_training_holds_each_step_once_and_gathers_the_same_windows():
    table = {"t": np.arange(500), "v": np.arange(500.0)}
    train = prepare(forecast(length=50, steps=4, **WHOLE), table).train
    source = train.source(lambda parsed: parsed, 32)
    assert sum(array.nbytes for array in source.columns.values()) == 4 * len(train)
    for key, expected in train.arrays().items():
        np.testing.assert_array_equal(source.encode(source.columns)[key], expected)

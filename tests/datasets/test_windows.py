import numpy as np
import pandas as pd
import pytest

from graphdsl.datasets.windows import Windows
from tests.features.samples import counts, fault, inputs, parse, prepare, regressor, spec_of, targets


def forecast(length=3, ahead=1, steps=1, scale="none", **data):
    target = {"window": {"columns": "v", "length": steps, "ahead": ahead}}
    read = {"window": {"columns": "v", "length": length, "scale": scale}}
    return spec_of(read, regressor(target, steps), {"split": {"time": "t"}, **data})


def two_series(days=40):
    """Shuffled, with values that tell the series and the day: 1000 + day and 2000 + day."""
    table = pd.DataFrame(
        [(shop, day, 1000 * shop + day) for shop in (1, 2) for day in range(days)], columns=list("stv")
    )
    return table.sample(frac=1, random_state=0)


@pytest.mark.parametrize(("length", "ahead", "steps"), [(3, 1, 1), (1, 2, 2), (5, 1, 3)])
def test_windows_stay_in_their_series_and_targets_in_their_part(length, ahead, steps):
    prepared = prepare(forecast(length, ahead, steps, split={"time": "t", "group": "s"}), two_series())
    for part, first, last in [(prepared.train, 0, 27), (prepared.validation, 28, 31), (prepared.test, 32, 39)]:
        history, future = inputs(part)[..., 0], targets(part)
        now = history[:, -1:]
        np.testing.assert_array_equal(history, now + np.arange(1 - length, 1))
        np.testing.assert_array_equal(future, now + ahead + np.arange(steps))
        days = range(max(first, length - 1), last - ahead - steps + 2)
        assert sorted(now.ravel()) == [1000 * shop + day for shop in (1, 2) for day in days]


def test_the_scale_comes_from_the_training_windows():
    prepared = prepare(forecast(scale="minmax"), {"t": np.arange(100), "v": np.arange(100.0)})
    assert (inputs(prepared.train).min(), inputs(prepared.train).max()) == (0, 1)
    assert inputs(prepared.validation)[:, -1].min() > 1


def test_a_gap_is_filled_as_history_and_never_used_as_a_target():
    values = np.where(np.arange(10) == 5, np.nan, np.arange(10))
    prepared = prepare(forecast(validation=0, test=0), {"t": np.arange(10), "v": values})
    assert targets(prepared.train).ravel().tolist() == [3, 4, 6, 7, 8, 9]
    assert np.isfinite(inputs(prepared.train)).all()
    assert counts(prepared) == {("filled", "v"): 1, ("no window", "t"): 3, ("no target", "v"): 1}


def test_predicting_answers_every_row_that_has_history_in_the_order_given():
    spec = forecast(split={"time": "t", "group": "s"})
    new = two_series(days=4)
    (parsed,) = parse(spec, prepare(spec, two_series()), new)
    assert parsed.answerable.tolist() == (new.t >= 2).tolist()
    assert parsed.arrays["x.0"][:, -1, 0].tolist() == new.v[new.t >= 2].tolist()


def test_new_days_are_ordered_by_the_training_spelling():
    days = pd.date_range("2020-01-01", periods=60).strftime("%d/%m/%Y")
    spec = forecast(split={"time": "t", "every": "row"})
    prepared = prepare(spec, {"t": days, "v": np.arange(60)})
    (parsed,) = parse(spec, prepared, {"t": ["01/03/2021", "02/02/2021", "03/01/2021"], "v": [3, 2, 1]})
    assert parsed.arrays["x.0"].ravel().tolist() == [1, 2, 3]


def test_several_series_without_a_group_are_refused():
    found = fault(forecast(), two_series())
    assert found.code == "repeated-times"
    assert "group: COLUMN" in found.hint


def test_a_part_too_short_for_its_windows_is_an_error():
    found = fault(forecast(ahead=5), {"t": np.arange(30), "v": np.arange(30)})
    assert found.message.startswith("none of the 3 validation rows has a whole window")


def test_a_window_reads_each_step_as_its_features_read_a_row():
    days = pd.date_range("2020-01-01", periods=30)
    table = {"t": days, "v": np.arange(30.0), "kind": list("abc") * 10}
    read = [{"number": "v"}, {"category": "kind"}, {"date": {"column": "t", "parts": ["weekday"]}}]
    data = {"split": {"time": "t"}, "validation": 0, "test": 0}
    rows = inputs(prepare(spec_of(read, None, data), table).train)
    windows = inputs(prepare(spec_of({"window": {"read": read, "length": 4}}, None, data), table).train)
    np.testing.assert_allclose(windows, np.stack([rows[at : at + 4] for at in range(27)]), atol=1e-6)


@pytest.mark.parametrize(("season", "drift", "found"), [(7, 0, 7), (12, 0.02, 12), (48, 0, 48), (1, 0, 1), (1, 1, 1)])
def test_a_season_is_found_in_the_values(season, drift, found):
    steps = np.arange(600)
    values = np.sin(2 * np.pi * steps / season) + drift * steps + np.random.default_rng(0).normal(0, 0.05, 600)
    assert Windows(np.zeros(600)).season(values) == found

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdsl.datasets.partitioning import Partitioner
from tests.tables.asking import config_of, fault_of, needs, read_rows

CONFIG = functools.cache(lambda: config_of("."))


def rows_of(columns, **settings):
    config = replace(CONFIG(), **settings)
    return config, read_rows(config, needs(*columns), columns)


def split(*arguments):
    return Partitioner(*arguments).split()


def folds(config, rows, whole, count, *arguments):
    return Partitioner(config, rows, *arguments).folds(whole, count)


def parts(found):
    return found.train, found.validation, found.test


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(0, 99))
def test_sorted_classes_split_in_proportion_and_each_keeps_a_training_row(counts, seed):
    classes = np.repeat(np.arange(len(counts) + 1), [40, *counts])
    found = split(*rows_of({"y": classes}), seed, classes)
    assert sorted(np.concatenate(parts(found))) == list(range(len(classes)))
    assert (len(found.test), len(found.validation)) == (round(0.2 * len(classes)), round(0.1 * len(classes)))
    assert set(classes[found.train]) == set(classes)
    assert np.abs(np.bincount(classes[found.test], minlength=len(counts) + 1) - 0.2 * np.bincount(classes)).max() < 2


def test_counts_seeds_and_a_test_set_that_does_not_move_with_validation():
    config, rows = rows_of({"x": np.arange(100)}, test=7, validation=0)
    found = split(config, rows, 0)
    assert [len(part) for part in parts(found)] == [93, 0, 7]
    assert split(replace(config, validation=0.3), rows, 0).test.tolist() == found.test.tolist()
    assert split(config, rows, 1).test.tolist() != found.test.tolist()
    assert "leave none to train on" in fault_of(split, replace(config, test=100), rows, 0).message


def test_another_source_is_kept_whole_and_laid_out_like_the_first(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n" * 10)
    (tmp_path / "b.csv").write_text("3,4\n" * 2)
    config = config_of(tmp_path, table={"path": "a.csv", "columns": ["x", "y"]}, test={"table": "b.csv"})
    found = split(config, read_rows(config, needs("x")), 0)
    assert (len(found.train), len(found.validation), found.test.tolist()) == (9, 1, [10, 11])


@given(st.lists(st.integers(1, 30), min_size=10, max_size=30), st.integers(0, 99))
def test_a_group_is_never_on_two_sides(counts, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    config, rows = rows_of({"g": groups}, group="g")
    whole = split(config, rows, seed)
    dealt = folds(config, rows, whole, 2, seed)
    for found in (whole, *dealt, Partitioner(config, rows, seed).scored_fold(dealt[0], 0.2)):
        members = [set(groups[part]) for part in parts(found)]
        assert sum(map(len, members)) == len(set.union(*members))


def test_time_splits_cut_every_series_at_one_moment():
    days = np.random.default_rng(0).permutation(np.repeat(np.arange("2023-12-01", "2024-01-20", dtype="M8[D]"), 2))
    cells = [day.strftime("%d/%m/%Y") for day in days.tolist()]
    config, rows = rows_of({"day": cells, "shop": np.arange(100) % 2}, time="day", group="shop")
    whole = split(config, rows, 0)
    assert [len(part) for part in parts(whole)] == [70, 10, 20]
    for found in (whole, *folds(config, rows, whole, 3, 0)):
        assert (
            days[found.train].max()
            < days[found.validation].min()
            <= days[found.validation].max()
            < days[found.test].min()
        )


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        (["1", "2", "x"], "not-a-number"),
        (["1", "", "3"], "missing-value"),
        (["01/02/2024"] * 3, "ambiguous-date"),
        (["31122023", "1012024"], "not-a-date"),
        (["311223", "010124"], "not-a-date"),
    ],
)
def test_a_time_that_cannot_be_ordered_is_an_error(cells, code):
    assert fault_of(split, *rows_of({"t": cells * 5}, time="t"), 0).code == code


@pytest.mark.parametrize(
    "cells",
    [
        ["11.2023", "12.2023", "01.2024"],
        ["2023.8", "2023.9", "2023.10"],
        ["2023.1", "2023.25", "2023.5"],
        ["201011", "201012", "201101"],
    ],
)
def test_months_that_look_like_numbers_are_in_the_order_of_time(cells):
    assert split(*rows_of({"t": cells}, time="t", test=1, validation=0), 0).test.tolist() == [2]


def test_folds_validate_each_row_once_in_proportion():
    classes = np.repeat([0, 1], [80, 20])
    config, rows = rows_of({"y": classes})
    whole = split(config, rows, 0, classes)
    dealt = folds(config, rows, whole, 4, 0, classes)
    assert sorted(np.concatenate([fold.validation for fold in dealt])) == sorted([*whole.train, *whole.validation])
    assert [(len(fold.train), classes[fold.validation].sum()) for fold in dealt] == [(60, 4)] * 4
    assert "too few different rows" in fault_of(folds, config, rows, whole, 81, 0).message


@given(st.lists(st.integers(1, 4), min_size=20, max_size=60), st.integers(0, 99))
def test_copies_are_never_on_two_sides_and_no_row_is_lost(counts, seed):
    units = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    copies = np.unique(units, return_index=True)[1][units]
    partitioner = Partitioner(*rows_of({"x": units}), seed, units % 3, copies)
    whole = partitioner.split()
    dealt = partitioner.folds(whole, 3)
    for found in (whole, *dealt, partitioner.scored_fold(dealt[0], 0.2)):
        members = [set(units[part]) for part in parts(found)]
        assert sum(map(len, members)) == len(set.union(*members))
    assert sum(map(len, parts(whole))) == len(units) and set(units[whole.train] % 3) == {0, 1, 2}
    assert abs(len(whole.test) - 0.2 * len(units)) <= 7


def test_a_seed_draws_the_rows_that_it_always_has():
    classes = np.arange(20) % 2
    found = split(*rows_of({"y": classes}), 0, classes)
    assert (found.validation.tolist(), found.test.tolist()) == ([8, 9], [4, 6, 13, 19])

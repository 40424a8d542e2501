"""What a space may hold, and which points are tried. Nothing here trains."""

import importlib.util

import optuna
import pytest

import graphdsl
from graphdsl.check import check
from graphdsl.datasets import dataset
from graphdsl.language import read_spec
from graphdsl.tune.comparability import refuse_incomparable_space
from graphdsl.tune.proposals import distributions_of, propose
from graphdsl.tune.space import Space
from graphdsl.tune.trial_data import TrialData
from tests.runs.examples import cli, flats_spec, write_project
from tests.tune.searches import RATES, search_of


def space_of(source, overrides=None):
    definition = read_spec(source, overrides)
    return Space(definition, definition.tune)


def values_tried(space, trials, score=lambda values: 0.0):
    """A score of None is a failure."""
    done = []
    for _ in range(space.at_most(trials)):
        point = propose(space, done, maximise=False)
        value = score(space.values_at(point))
        state = optuna.trial.TrialState.FAIL if value is None else optuna.trial.TrialState.COMPLETE
        done.append(optuna.create_trial(state=state, params=point, distributions=distributions_of(space), value=value))
    return [space.values_at(trial.params) for trial in done]


def test_a_small_grid_is_tried_once_over_whatever_its_choices_are():
    steps = [{"Dense": 4}, [{"Dense": 4}, "ReLU"], None, 1, 1.0, True, "1"]
    space = space_of(search_of({"layers.hidden.apply": [*steps, {"Dense": 4}], "train.epochs": {"int": [1, 3]}}))
    tried = [repr(tuple(values.values())) for values in values_tried(space, 100)]
    assert sorted(tried) == sorted(repr((step, epochs)) for step in steps for epochs in (1, 2, 3))


def test_ranges_keep_their_kind_and_their_ends():
    ranges = {"train.batch_size": {"log": [8, 256]}, "params.penalty": {"uniform": [0, 1]}, **RATES}
    for values in values_tried(space_of(search_of(ranges)), 15):
        assert type(values["train.batch_size"]) is int
        assert 8 <= values["train.batch_size"] <= 256
        assert 0 < values["params.penalty"] < 1
        assert 1e-4 <= values["params.rate"] <= 1e-1


def test_the_seed_decides_the_search():
    first, again, other = (values_tried(space_of(search_of(RATES), {"train.seed": seed}), 3) for seed in (0, 0, 1))
    assert first == again != other


def test_the_search_closes_in_on_good_values_and_learns_from_failures():
    def score(values):
        return None if values["params.penalty"] > 0.5 else abs(values["params.penalty"] - 0.3)

    tried = values_tried(space_of(search_of({"params.penalty": {"uniform": [0, 1]}})), 40, score)
    scores = [score(values) for values in tried[20:]]
    # By chance, 10 of these would fail and 4 be this close.
    assert scores.count(None) <= 5
    assert sum(value is not None and value < 0.1 for value in scores) >= 8


def test_set_pins_a_path_of_the_space():
    space = space_of(search_of({**RATES, "train.epochs": [1, 2]}), {"params.rate": 0.5})
    assert [values["params.rate"] for values in values_tried(space, 9)] == [0.5, 0.5]


def test_editing_the_spec_does_not_reach_a_running_search(tmp_path):
    path = write_project(tmp_path, search_of(RATES))
    space = space_of(path)
    write_project(tmp_path, flats_spec())
    variant = space.spec_with({"params.rate": 0.5})
    assert [output.name for output in variant.graph.outputs] == ["y"]
    assert variant.data.base == tmp_path


@pytest.mark.parametrize(
    ("spec", "code", "words"),
    [
        (flats_spec(), "nothing-to-tune", "has no `tune` section"),
        (search_of(RATES) | {"data": {"table": "flats.csv", "validation": 0}}, "no-validation", "--folds"),
        (search_of({"outputs.y.loss": ["mse", "mae"]}), "incomparable-trials", "set `tune.metric`"),
        (search_of({"outputs.y.target.number.columns": ["area"]}), "incomparable-trials", "has to predict"),
        (
            search_of({"data.test": {"uniform": [0.2, 0.3]}}),
            "incomparable-trials",
            "`data.test=0.3` changes which rows",
        ),
        (search_of({"data.where": ["area > 50"]}), "incomparable-trials", "which rows are held out"),
        (search_of({"train.seed": {"int": [0, 10**30]}}), "bad-value", "between -1e15 and 1e15"),
        (search_of(RATES, metric="learning_rate"), "unknown-monitor", "not a loss or a metric"),
    ],
)
def test_a_search_that_could_not_rank_its_trials_is_refused_before_any(here, spec, code, words):
    message = cli("tune", write_project(here, spec), status=1).stderr
    assert f"[{code}]" in message
    assert words in message
    assert not (here / "runs").exists()


@pytest.mark.parametrize(
    "spec",
    [
        search_of({"outputs.y.loss": ["mse", "mae"]}, metric="val_mae"),
        search_of({"outputs.y.target.number.scale": ["none", "minmax"], "outputs.y.loss_weight": [0.1, 1]}),
    ],
)
def test_what_leaves_the_ranking_comparable_is_allowed(spec):
    assert refuse_incomparable_space(space_of(spec)) is None


def test_a_missing_extra_says_how_to_install_it(here, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "optuna" else find(name))
    assert 'pip install ".[tune]"' in cli("tune", write_project(here, search_of(RATES)), status=1).stderr


def test_rows_are_read_again_only_for_other_data_settings_and_stay_in_their_parts(tmp_path, monkeypatch):
    spec = search_of(RATES)
    spec["params"]["power"] = 1
    spec["data"]["derive"] = {"bent": "area ** $power", "gappy": "noise if area > 40 else None"}
    spec["inputs"] = {"facts": {"read": {"number": {"columns": ["bent", "gappy"]}}}}
    space = space_of(write_project(tmp_path, spec))
    data, reads, read = TrialData(check(space.base), None, None), [], dataset.read_chunks
    monkeypatch.setattr(dataset, "read_chunks", lambda *arguments: reads.append(1) or read(*arguments))

    def ranked_rows(values):
        return data.folds_for(check(space.spec_with(values)))[0].ranked.rows.tolist()

    usual = ranked_rows({})
    assert ranked_rows({"params.power": 1, "data.validation": 0.2, "train.seed": 9}) == usual
    assert ranked_rows({"inputs.facts.read.number.scale": "minmax"}) == usual
    assert not reads
    assert [ranked_rows({"params.power": power}) for power in (2, 3, 2, 3)] == [usual] * 4
    assert len(reads) == 2
    with pytest.raises(graphdsl.SpecError, match="changes which rows are held out"):
        ranked_rows({"inputs.facts.read.number.missing": "drop"})

"""Which point to try next. This follows from the seed and the trials so far alone, so a resumed search is the same."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from graphdsl.core.config import Range
from graphdsl.tune.space import Point, Space

_MOST_REPEATS = 10


def distributions_of(space: Space) -> dict[str, Any]:
    def distribution(axis: Range | dict[str, Any]) -> Any:
        if not isinstance(axis, Range):
            return CategoricalDistribution(list(axis))
        return (IntDistribution if axis.integer else FloatDistribution)(axis.low, axis.high, log=axis.log)

    return {path: distribution(axis) for path, axis in space.axes.items()}


def propose(space: Space, trials: Sequence[FrozenTrial], maximise: bool) -> Point:
    """A point that none of `trials` has. There must be one."""
    draws = random.Random(f"{space.base.train.seed} {len(trials)}")
    sampler = optuna.samplers.TPESampler(seed=draws.getrandbits(32))
    # A scratch study, so that a repeat leaves no trace in the real one.
    study = optuna.create_study(sampler=sampler, direction="maximize" if maximise else "minimize")
    study.add_trials(map(_as_lesson, trials))
    tried, distributions = [trial.params for trial in trials], distributions_of(space)
    for _ in range(_MOST_REPEATS):
        point = study.ask(distributions).params
        if point not in tried:
            return point
    grid = space.grid
    while grid and point in tried:
        point = {path: draws.choice(axis) for path, axis in grid.items()}
    return point


def _as_lesson(trial: FrozenTrial) -> FrozenTrial:
    """The sampler passes over a failed trial, and would keep trying rates that diverge. This one ranks last."""
    if trial.state != TrialState.FAIL:
        return trial
    return optuna.create_trial(state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions)

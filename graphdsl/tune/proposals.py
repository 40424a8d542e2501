"""The sampler and the pruner. Both depend on the seed and the earlier trials alone, so a resumed search is the same."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from graphdsl.core.config import Range, Stage
from graphdsl.tune.space import Point, Space

_MOST_REPEATS = 10


def distributions_of(space: Space) -> dict[str, BaseDistribution]:
    return {
        path: (IntDistribution if axis.integer else FloatDistribution)(axis.low, axis.high, log=axis.log)
        if isinstance(axis, Range)
        else CategoricalDistribution(list(axis))
        for path, axis in space.axes.items()
    }


def propose(space: Space, trials: Sequence[FrozenTrial], maximise: bool) -> Point:
    """A point that none of `trials` has. There must be one."""
    draws = random.Random(f"{space.base.train.seed} {len(trials)}")
    sampler = optuna.samplers.TPESampler(seed=draws.getrandbits(32))
    # A scratch study, so that a repeat leaves no trace in the real one.
    study = optuna.create_study(sampler=sampler, direction="maximize" if maximise else "minimize")
    study.add_trials(map(_for_sampler, trials))
    tried, distributions = [trial.params for trial in trials], distributions_of(space)
    for _ in range(_MOST_REPEATS):
        point = study.ask(distributions).params
        if point not in tried:
            return point
    grid = space.grid
    while grid and point in tried:
        point = {path: draws.choice(axis) for path, axis in grid.items()}
    return point


def _for_sampler(trial: FrozenTrial) -> FrozenTrial:
    """TPE ignores a failed trial, and would keep trying rates that diverge. As a pruned one, it ranks last."""
    if trial.state != TrialState.FAIL:
        return trial
    return optuna.create_trial(state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions)


_LEAST_COMPLETE = 4
_SHARE_AHEAD = 0.75  # of the complete trials, which are the better ones already
# A slow starter often wins, so only the last few doublings of a trial's epochs count.
_DOUBLINGS_JUDGED = 2


def judged_epochs(stages: Sequence[Stage]) -> list[int]:
    """When to consider pruning: at powers of two, which trials of any length share. Callbacks may stop at any."""
    powers = [2**power for power in range((sum(stage.epochs for stage in stages) - 1).bit_length())]
    return powers if any(stage.callbacks for stage in stages) else powers[-1 - _DOUBLINGS_JUDGED :]


class Pruner(optuna.pruners.BasePruner):
    """A percentile pruner whose warm-up follows the trials' real length, and which counts early-stopped ones."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        complete, step = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]), trial.last_step or 0
        if len(complete) < _LEAST_COMPLETE:
            return False
        if step * 2**_DOUBLINGS_JUDGED < statistics.median(other.last_step or 0 for other in complete):
            return False
        sign = -1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1
        ours = trial.intermediate_values.values()
        theirs = [
            other.intermediate_values.get(step) if step <= (other.last_step or 0) else other.value for other in complete
        ]
        ahead = sum(value is not None and all(sign * value < sign * own for own in ours) for value in theirs)
        return ahead >= _SHARE_AHEAD * len(complete)

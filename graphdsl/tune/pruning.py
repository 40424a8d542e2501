"""When a trial is judged, and whether it has fallen behind by then."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from graphdsl.core.config import Stage

_LEAST_COMPLETE = 4
_SHARE_AHEAD = 0.75  # of the complete trials, which are the better ones already
# A slow starter often wins, so only the last few doublings of a trial's epochs count.
_DOUBLINGS_JUDGED = 2


def judged_epochs(stages: Sequence[Stage]) -> list[int]:
    """Powers of two, so that trials of different lengths meet. With callbacks, any of them may be the last."""
    powers = [2**power for power in range((sum(stage.epochs for stage in stages) - 1).bit_length())]
    return powers if any(stage.callbacks for stage in stages) else powers[-1 - _DOUBLINGS_JUDGED :]


class Pruner(optuna.pruners.BasePruner):
    """Unlike Optuna's own, it goes by how long trials really take, and also compares with those that stopped early."""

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

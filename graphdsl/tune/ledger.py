"""An Optuna study as a list of jobs that any number of workers take on, and that no death leaves undone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from graphdsl.tune.heartbeats import Heartbeats
from graphdsl.tune.pruning import Pruner

CAUSE = "cause"

_GivenUpError = optuna.exceptions.UpdateFinishedTrialError


class Ledger:
    """A trial that failed by its own fault has a cause. One without was lost or withdrawn, and does not count."""

    def __init__(self, storage: Any, name: str, heartbeats: Heartbeats, maximise: bool = False) -> None:
        self._storage, self._heartbeats = storage, heartbeats
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize" if maximise else "minimize",
            sampler=optuna.samplers.RandomSampler(),  # never asked, since a trial is begun with its point
            pruner=Pruner(),
            load_if_exists=True,
        )
        self._id = storage.get_study_id_from_name(name)

    def trials(self) -> list[FrozenTrial]:
        """Those that count, running or finished. Any whose worker has died is given up first."""
        counted = []
        for trial in self.study.get_trials(deepcopy=False):
            if self._heartbeats.is_lost(trial):
                self._give_up(trial._trial_id)
            elif _counts(trial):
                counted.append(trial)
        return counted

    @contextlib.contextmanager
    def taking(self, point: Mapping[str, Any], distributions: Mapping[str, Any], most: int) -> Iterator[Job | None]:
        """Begin a trial. It is None if another worker was quicker to this point, or to the last of `most` places."""
        template = optuna.create_trial(state=TrialState.RUNNING, params=point, distributions=distributions)
        identifier = self._storage.create_new_trial(self._id, template)
        try:
            trial = optuna.Trial(self.study, identifier)
            earlier = [it.params for it in self.study.get_trials(deepcopy=False)[: trial.number] if _counts(it)]
            with self._heartbeats.beating(trial):
                yield Job(trial, len(earlier) + 1) if len(earlier) < most and point not in earlier else None
        finally:
            self._give_up(identifier)

    def _give_up(self, identifier: int) -> None:
        with contextlib.suppress(_GivenUpError):  # it has finished
            self._storage.set_trial_state_values(identifier, TrialState.FAIL)


def _counts(trial: FrozenTrial) -> bool:
    return trial.state != TrialState.FAIL or CAUSE in trial.user_attrs


class Job:
    """A running trial. If others took this worker for dead, they do the trial again and what it says is dropped."""

    def __init__(self, trial: optuna.Trial, number: int) -> None:
        self._trial, self.number = trial, number

    def has_fallen_behind(self, step: int, value: float) -> bool:
        try:
            self._trial.report(value, step)
        except _GivenUpError:
            return True
        return self._trial.should_prune()

    def finish(self, state: TrialState, value: float | None = None, **notes: Any) -> None:
        with contextlib.suppress(_GivenUpError):
            for key, note in notes.items():
                self._trial.set_user_attr(key, note)
            values = None if value is None else [value]
            self._trial.storage.set_trial_state_values(self._trial._trial_id, state, values)

"""An Optuna study that any number of workers add trials to, and in which a dead worker's trial is run again."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning, OptunaError, UpdateFinishedTrialError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from graphdsl.tune.proposals import Pruner
from graphdsl.tune.space import Point

CAUSE = "cause"


class TrialStore:
    """A failed trial counts only if it has a `CAUSE`. One without was withdrawn, or its worker died."""

    def __init__(self, storage: RDBStorage, name: str, maximise: bool = False) -> None:
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize" if maximise else "minimize",
            sampler=optuna.samplers.RandomSampler(),  # never asked, since a trial starts with its parameters
            pruner=Pruner(),
            load_if_exists=True,
        )
        self._storage, self._id = storage, storage.get_study_id_from_name(name)
        self._seen: set[int] = set()

    def trials(self) -> list[FrozenTrial]:
        """The trials that count, running or finished. Call it between this worker's own trials."""
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            identifier = self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.number)
            if self._storage.heartbeat_interval is None:  # not shared, so an earlier process left it
                self._fail(identifier)
            elif identifier not in self._seen:  # Optuna never fails a trial that has had no heartbeat
                self._seen.add(identifier)
                self._storage.record_heartbeat(identifier)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            optuna.storages.fail_stale_trials(self.study)
        return list(filter(_counts, self.study.get_trials(deepcopy=False)))

    @contextlib.contextmanager
    def start(
        self, point: Point, distributions: Mapping[str, BaseDistribution], most: int
    ) -> Iterator[RunningTrial | None]:
        """Start a trial. It is None if another worker took this point first, or the last of `most` places."""
        template = optuna.create_trial(state=TrialState.RUNNING, params=point, distributions=distributions)
        identifier = self._storage.create_new_trial(self._id, template)
        is_over = threading.Event()
        heart = threading.Thread(target=self._beat, args=(identifier, is_over), name="heartbeat", daemon=True)
        heart.start()
        try:
            trial = optuna.Trial(self.study, identifier)
            earlier = [it.params for it in self.study.get_trials(deepcopy=False)[: trial.number] if _counts(it)]
            is_free = len(earlier) < most and point not in earlier
            yield RunningTrial(trial, identifier, len(earlier) + 1) if is_free else None
        finally:
            is_over.set()
            heart.join()
            self._fail(identifier)

    def _beat(self, identifier: int, is_over: threading.Event) -> None:
        """Optuna's own thread runs only inside `Study.optimize`, which cannot start a trial at a given point."""
        while (seconds := self._storage.heartbeat_interval) and not is_over.wait(seconds):
            with contextlib.suppress(OptunaError):  # the main thread will meet the same fault, and report it
                self._storage.record_heartbeat(identifier)

    def _fail(self, identifier: int) -> None:
        with contextlib.suppress(UpdateFinishedTrialError):
            self._storage.set_trial_state_values(identifier, TrialState.FAIL)


def _counts(trial: FrozenTrial) -> bool:
    return trial.state != TrialState.FAIL or CAUSE in trial.user_attrs


@dataclass(frozen=True)
class RunningTrial:
    """If other workers took this one for dead, they run the trial again and what it reports is dropped."""

    trial: optuna.Trial
    identifier: int
    number: int  # from 1, among the trials that count

    def should_prune(self, step: int, value: float) -> bool:
        try:
            self.trial.report(value, step)
        except UpdateFinishedTrialError:
            return True
        return self.trial.should_prune()

    def finish(self, state: TrialState, value: float | None = None, **attributes: object) -> None:
        with contextlib.suppress(UpdateFinishedTrialError):
            for key, attribute in attributes.items():
                self.trial.set_user_attr(key, attribute)
            self.trial.storage.set_trial_state_values(self.identifier, state, None if value is None else [value])

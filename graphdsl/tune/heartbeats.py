"""Telling a worker that has died from one that is busy.

Optuna's own heartbeats work only inside `Study.optimize`, and never give up a trial whose worker died before its first.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator

import optuna
from optuna.trial import FrozenTrial, TrialState

SECONDS_BETWEEN_BEATS = 2.0
SECONDS_UNTIL_LOST = 30.0

_BEAT = "beat"


class Heartbeats:
    """A running trial counts its beats in the study. Each worker times the others' by its own clock."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, float]] = {}

    @contextlib.contextmanager
    def beating(self, trial: optuna.Trial) -> Iterator[None]:
        is_over = threading.Event()

        def beat() -> None:
            for count in itertools.count():
                if is_over.wait(SECONDS_BETWEEN_BEATS):
                    return
                with contextlib.suppress(optuna.exceptions.OptunaError):  # the main thread will meet it, and say so
                    trial.set_user_attr(_BEAT, count)

        heart = threading.Thread(target=beat, name="heartbeat", daemon=True)
        heart.start()
        try:
            yield
        finally:
            is_over.set()
            heart.join()  # a last beat must not outlive the connection

    def is_lost(self, trial: FrozenTrial) -> bool:
        if trial.state != TrialState.RUNNING:
            return False
        beat, now = trial.user_attrs.get(_BEAT), time.monotonic()
        if trial.number not in self._seen or self._seen[trial.number][0] != beat:
            self._seen[trial.number] = beat, now
        return now - self._seen[trial.number][1] > SECONDS_UNTIL_LOST


class SoleWorker(Heartbeats):
    """With the run's folder locked, a trial that is found running was left by a process that died."""

    @contextlib.contextmanager
    def beating(self, trial: optuna.Trial) -> Iterator[None]:
        yield

    def is_lost(self, trial: FrozenTrial) -> bool:
        return trial.state == TrialState.RUNNING

"""Run one process's share of a study's trials, and show how each one ended."""

from __future__ import annotations

import gc
import math
import time
from dataclasses import asdict, replace

from optuna.trial import FrozenTrial, TrialState

from graphdsl.core.diagnostics import Diagnostic, Span, SpecError, error, printable
from graphdsl.core.wording import duration, figure
from graphdsl.report.content import Search, Trial
from graphdsl.tables.progress import announce
from graphdsl.training.display import display_for_stderr
from graphdsl.tune.objective import Objective
from graphdsl.tune.proposals import distributions_of, propose
from graphdsl.tune.space import Space, Values, described
from graphdsl.tune.study import CAUSE, RunningTrial, TrialStore
from graphdsl.tune.trial import TrialResult, TrialRunner
from graphdsl.tune.trial_data import TrialData

SECONDS_BETWEEN_POLLS = 0.5

_STATE_NAMES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
_MOST_CAUSES = 3


class Worker:
    def __init__(self, space: Space, data: TrialData, objective: Objective, store: TrialStore, verbose: bool) -> None:
        self._space, self._objective, self._store, self._verbose = space, objective, store, verbose
        self._runner = TrialRunner(space, data, objective)
        self._has_waited = False

    def advance(self, total: int) -> bool:
        """Run a trial, or else wait a moment for others' trials, since a worker may die. False once all are done."""
        trials = self._store.trials()
        if len(trials) < total:
            point = propose(self._space, trials, self._objective.maximise)
            with self._store.start(point, distributions_of(self._space), total) as running:
                if running:
                    self._run(running, self._space.values_at(point), total)
            return True
        if all(trial.state.is_finished() for trial in trials):
            return False
        if self._verbose and not self._has_waited:
            announce("waiting for the other workers' last trials")
        self._has_waited = True
        time.sleep(SECONDS_BETWEEN_POLLS)
        return True

    def so_far(self) -> Search:
        trials = enumerate(self._store.trials(), 1)
        finished = [self._described(number, trial) for number, trial in trials if trial.state.is_finished()]
        return Search(self._objective.name, finished, self._objective.maximise)

    def all_failed(self) -> SpecError:
        trials = self._store.trials()
        causes: dict[tuple[str, Span | None], Diagnostic] = {}
        for number, trial in enumerate(trials, 1):
            cause, values = _cause_of(trial), described(self._space.values_at(trial.params))
            noted = replace(cause, notes=(*cause.notes, f"trial {number}: {values}"))
            causes.setdefault((cause.code, cause.span), noted)
        message = "the only trial failed" if len(trials) == 1 else f"all {len(trials):,} trials failed"
        summary = error("all-trials-failed", message, self._space.settings.origin.at("space"))
        return SpecError(*list(causes.values())[:_MOST_CAUSES], summary)

    def _run(self, running: RunningTrial, values: Values, total: int) -> None:
        title, started = f"trial {running.number:{len(str(total))}}/{total}  ", time.monotonic()
        display = display_for_stderr() if self._verbose else None
        outcome = "stopped"
        try:
            result = self._runner.run(values, running.should_prune, title, display)
            seconds = round(time.monotonic() - started, 3)
            notes = {CAUSE: asdict(result.cause)} if result.cause else {}
            value = result.value if math.isfinite(result.value or 0) else None
            running.finish(result.state, value, seconds=seconds, **notes)
            outcome = self._outcome(result, values, seconds) if display else ""
        finally:
            if display:
                display.close(printable(title + outcome))
        gc.collect()  # a model and its graphs are full of cycles

    def _outcome(self, result: TrialResult, values: Values, seconds: float) -> str:
        search = self.so_far()
        value = "" if result.value is None else f"{self._objective.name} {figure(result.value)}"
        best = f"(best {figure(search.winner.value or 0)})" if search.has_winner else ""
        parts = [f"{_STATE_NAMES[result.state]:8}", value, best, duration(seconds), described(values)]
        return "  ".join(filter(None, parts)) + (f"\n  {result.cause.message}" if result.cause else "")

    def _described(self, number: int, trial: FrozenTrial) -> Trial:
        note = _cause_of(trial).message if trial.state == TrialState.FAIL else ""
        values, seconds = self._space.values_at(trial.params), trial.user_attrs.get("seconds")
        return Trial(number, _STATE_NAMES[trial.state], values, trial.value, seconds, note)


def _cause_of(trial: FrozenTrial) -> Diagnostic:
    saved = trial.user_attrs[CAUSE]
    return Diagnostic(**saved | {"span": saved["span"] and Span(**saved["span"]), "notes": tuple(saved["notes"])})

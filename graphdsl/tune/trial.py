"""One trial: check its spec, train it, and give it up once it has fallen behind."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from graphdsl.check import check
from graphdsl.compiler.keras_state import complaint
from graphdsl.core.diagnostics import Diagnostic, GraphdslError, SpecError, error
from graphdsl.engine.trainer import Progress as Position
from graphdsl.engine.trainer import Trainer
from graphdsl.training.display import Display, Progress
from graphdsl.training.history import epochs_in
from graphdsl.training.stages import Supervisor, TrainingJob
from graphdsl.tune.fairness import refuse_unfair
from graphdsl.tune.objective import Objective
from graphdsl.tune.pruning import judged_epochs
from graphdsl.tune.space import Space, Values
from graphdsl.tune.trial_data import TrialData

# Told how far a trial has come, in epochs or folds, and its value there. Says whether it has fallen behind.
Referee = Callable[[int, float], bool]


@dataclass(frozen=True)
class Ending:
    state: Literal["complete", "pruned", "failed"]
    value: float | None = None
    cause: Diagnostic | None = None


class _FallenBehindError(Exception):
    def __init__(self, value: float) -> None:
        self.value = value


class TrialRunner:
    def __init__(self, space: Space, data: TrialData, objective: Objective) -> None:
        self._space, self._data, self._objective = space, data, objective

    def run(self, values: Values, referee: Referee, title: str, display: Display | None) -> Ending:
        try:
            return Ending("complete", self._train(values, referee, title, display))
        except _FallenBehindError as behind:
            return Ending("pruned", behind.value)
        except GraphdslError as fault:
            return Ending("failed", cause=next(found for found in fault.diagnostics if found.severity == "error"))
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError) as fault:
            return Ending("failed", cause=error("training-failed", f"Keras stopped the training: {complaint(fault)}"))

    def _train(self, values: Values, referee: Referee, title: str, display: Display | None) -> float:
        definition = self._space.spec_with(values)
        checked = check(definition).raise_on_error()
        refuse_unfair(self._space, definition, "this trial", self._space.settings.origin.at("space"))
        rounds, scores = self._data.rounds(checked), []
        for number, rows in enumerate(rounds, 1):
            fit = TrainingJob(check(definition, rows.prepared.preprocessor.sizes()).raise_on_error(), rows.prepared)
            measure = self._objective.measure(definition.graph, fit.built.model, rows)
            fold = f"fold {number}/{len(rounds)}  " if len(rounds) > 1 else ""
            fit.train(_TrialSupervisor(title + fold, display, measure, None if fold else referee))
            scores.append(measure())
            if not math.isfinite(scores[-1]):
                raise SpecError(error("non-finite-loss", f"`{self._objective.name}` came out as {scores[-1]}"))
            if number < len(rounds) and referee(number, statistics.fmean(scores)):
                raise _FallenBehindError(statistics.fmean(scores))
        return statistics.fmean(scores)


class _TrialSupervisor(Supervisor):
    """Looks at the model after a few epochs only. Between them the engine runs as it would for `train`."""

    def __init__(
        self, title: str, display: Display | None, measure: Callable[[], float], referee: Referee | None
    ) -> None:
        self._title, self._display, self._measure, self._referee = title, display, measure, referee

    def run_stage(self, fit: TrainingJob, trainer: Trainer) -> None:
        stages, referee = fit.checked.definition.train.stages, self._referee
        before = sum(map(epochs_in, fit.stages))
        pauses = [epoch - before for epoch in judged_epochs(stages) if epoch > before] if referee else []
        most = before + sum(stage.epochs for stage in stages[len(fit.stages) :])
        progress = Progress(self._title, most, True, self._display) if self._display else None

        def on_progress(position: Position) -> None:
            if progress:
                progress.update(before + position.epoch + position.step / (position.steps or 1), position.logs)
            if referee and position.epoch in pauses and not position.step and not trainer.model.stop_training:
                value = self._measure()
                if referee(before + position.epoch, value):
                    raise _FallenBehindError(value)

        trainer.train(fit.stage.epochs, on_progress, pauses)

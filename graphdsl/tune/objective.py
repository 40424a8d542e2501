"""The one number by which trials are ranked.

It is worked out as test scores are: in the target's own units, with no penalty or class weight. What training logs
would favour whichever trial has the weakest regularizer, the smallest loss weight or the narrowest scale.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphdsl.core.diagnostics import SpecError
from graphdsl.core.graph import Graph
from graphdsl.engine.libraries import keras
from graphdsl.scoring.baselines import guess_for, scaled_targets
from graphdsl.scoring.evaluator import Evaluator, metric_labels
from graphdsl.training.callbacks import higher_is_better
from graphdsl.training.run_plan import Plan
from graphdsl.tune.fairness import DEFAULT_METRIC, ranked_scores
from graphdsl.tune.trial_data import Fold


class Objective:
    """`base` is the plan of the spec as it was written, whose loss weights hold for every trial."""

    def __init__(self, base: Plan) -> None:
        graph, settings = base.definition.graph, base.definition.tune
        assert settings is not None
        self._metric, place = settings.metric or DEFAULT_METRIC, settings.origin.at("metric")
        self.name = f"val_{self._metric.removeprefix('val_')}"
        outputs = [output for output, _ in ranked_scores(graph, self._metric, place)]
        is_sum = len(outputs) > 1
        self._weights = {output.name: output.loss_weight if is_sum else 1.0 for output in outputs}
        # In a sum, a price's loss in its own units would drown the others, which its scale was there to prevent.
        self._relative = set(scaled_targets(base.prepared.preprocessor)) if is_sum else set()
        try:
            self.maximise = higher_is_better(graph, self._metric, place)
        except SpecError as fault:
            hint = 'give the metric a class with `_direction = "up"` or `"down"`, as Keras\' own have'
            raise SpecError(replace(fault.diagnostics[0], hint=hint)) from None

    def measure(self, graph: Graph, model: keras.Model, rows: Fold) -> Callable[[], float]:
        """A function that gives the model's value as it stands."""
        scores = ranked_scores(graph, self._metric)
        evaluator = Evaluator(graph, model, rows.prepared.preprocessor)
        relative = (output for output, _ in scores if output.name in self._relative)
        guesses = {output.name: guess_for(output, rows.prepared.train) for output in relative}

        def value() -> float:
            scored, total = evaluator.score(rows.ranked, guesses), 0.0
            for output, position in scores:
                label = "loss" if position is None else metric_labels(output)[position]
                unit = scored.guessed[output.name][label] if output.name in guesses else 1.0
                total += self._weights[output.name] * scored.scores[output.name][label] / (unit or 1.0)
            return total

        return value

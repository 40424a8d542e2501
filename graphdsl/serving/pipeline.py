"""The one way from records to a trained model's answers and scores."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphdsl.core.config import Definition, Files
from graphdsl.core.diagnostics import Diagnostic
from graphdsl.datasets.counts import Count
from graphdsl.datasets.split import Split
from graphdsl.features.base import places_in_rows
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Target
from graphdsl.serving.answering import Tabulator, kept_columns
from graphdsl.serving.predictions import Predictions
from graphdsl.serving.records import Labelled, RecordReader, Sources

if TYPE_CHECKING:
    import keras

    from graphdsl.engine.inference import Predictor
    from graphdsl.scoring.evaluator import Scores


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    rows: int
    counts: Sequence[Count] = ()
    diagnostics: Sequence[Diagnostic] = ()  # warnings


class Pipeline:
    """Reads, encodes, runs and decodes. Threads may share one: they read side by side, and take turns at the model.

    It looks for no files. `reader.find` does that for a caller's own data, and `reader.given` takes bare records.
    """

    def __init__(
        self, definition: Definition, preprocessor: Preprocessor, open_model: Callable[[], keras.Model]
    ) -> None:
        self.reader = RecordReader(definition, preprocessor)
        self._definition, self._preprocessor, self._open_model = definition, preprocessor, open_model
        self._model: keras.Model | None = None
        self._lock = threading.RLock()  # Keras' layers and tracing keep state between calls

    @property
    def model(self) -> keras.Model:
        """It is opened at its first use, so that rows can be read while TensorFlow loads."""
        with self._lock:
            if self._model is None:
                self._model = self._open_model()
            return self._model

    def answer(self, sources: Sources, keep: Sequence[str] = (), future: bool = False) -> Iterator[Predictions]:
        """Answer every row in order, in pieces of bounded size, or else each series' `future` steps.

        `keep` names columns to copy over.
        """
        for parsed in self.reader.inputs(sources, keep, future):
            rows = parsed.rows
            are_files = rows.has("path") and (
                isinstance(self._definition.data.source, Files) or rows.names == ("path",)
            )
            answers, answered = self._outputs(parsed.arrays), parsed.answerable
            if ahead := parsed.future:
                answers = {name: ahead.spread(name, answers[name]) for name in ahead.offsets}
                table = self.tabulator.table(answers, np.repeat(answered, len(ahead.steps)), ahead.keys)
            else:
                by_step = [it for node, it in self._preprocessor.targets.items() if it.steps_of and node in answers]
                answers |= {it.node: self._steps(it, parsed.split, answers[it.node]) for it in by_step}
                kept = kept_columns(rows, ["path", *keep] if are_files else keep)
                table = self.tabulator.table(
                    answers, answered, kept, {it.node: parsed.split.lengths(it) for it in by_step}
                )
            yield replace(table, counts=parsed.counts, diagnostics=rows.warnings)

    def score(self, rows: Labelled) -> Evaluation:
        from graphdsl.scoring.evaluator import Evaluator

        with self._lock:
            scores = Evaluator(self._definition.graph, self.model, rows.split.preprocessor).score(rows.split).scores
        return Evaluation(scores, len(rows.split), rows.counts, rows.diagnostics)

    @cached_property
    def tabulator(self) -> Tabulator:
        from graphdsl.compiler.model import answering_outputs

        answering = answering_outputs(self.model)
        names = [output.name for output in self._definition.graph.outputs if output.name in answering]
        return Tabulator(names, self._preprocessor.targets)

    @cached_property
    def _predictor(self) -> Predictor:
        from graphdsl.engine.inference import Predictor

        return Predictor(self.model, self._preprocessor.encode_inputs, self._preprocessor.decode)

    def _steps(self, target: Target, split: Split, first: np.ndarray) -> np.ndarray:
        """The answers for every real step, end to end. A row that is too long is answered a piece at a time."""

        def real(answer: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return answer[np.arange(answer.shape[1]) < counts[:, None]]

        lengths = split.lengths(target)
        rest = [real(self._outputs(arrays)[target.node], counts) for arrays, counts in split.overflow(target)]
        steps = np.empty((lengths.sum(), *first.shape[2:]), first.dtype)
        steps[np.argsort(places_in_rows(lengths) >= first.shape[1], kind="stable")] = np.concatenate(
            [real(first, lengths), *rest]
        )
        return steps

    def _outputs(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        from graphdsl.scoring.evaluator import model_faults

        rows = len(next(iter(arrays.values())))
        if not rows:  # some kernels fail on an empty batch, so a stand-in row shows what form the answers have
            arrays = {key: _stand_in(values) for key, values in arrays.items()}
        with self._lock, model_faults():
            return {name: answer[:rows] for name, answer in self._predictor(arrays).items()}


def _stand_in(values: np.ndarray) -> np.ndarray:
    return np.full((1, *values.shape[1:]), "" if values.dtype == object else 0, values.dtype)

"""`Run`: a trained model with all that it needs to answer for new rows."""

from __future__ import annotations

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphdsl import catalog
from graphdsl.analysis.data_needs import declared_slots
from graphdsl.check import check, read_data
from graphdsl.core.config import Definition, Files
from graphdsl.core.diagnostics import DataError, Diagnostic, Span, SpecError, error, has_errors, listing
from graphdsl.core.writing import write_source
from graphdsl.datasets.counts import Count
from graphdsl.features.kinds import plugin_features
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.language import read_spec
from graphdsl.runs import folder
from graphdsl.runs.record import Record
from graphdsl.runs.saved_spec import refuse_other_data
from graphdsl.serving.answering import Tabulator, kept_columns
from graphdsl.serving.predictions import Predictions
from graphdsl.serving.records import read_for_prediction, read_for_scoring

if TYPE_CHECKING:
    import pandas as pd

    from graphdsl.datasets.split import Split
    from graphdsl.scoring.evaluator import Scores


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    rows: int
    counts: Sequence[Count] = ()
    diagnostics: Sequence[Diagnostic] = ()


class Run:
    """Get one from `Spec.train` or `graphdsl.open_run`."""

    def __init__(
        self,
        path: Path,
        record: Record,
        definition: Definition,
        preprocessor: Preprocessor,
        metrics: dict[str, Any],
        model: Any = None,
        diagnostics: Sequence[Diagnostic] = (),
    ) -> None:
        self.path, self.record, self.definition, self.preprocessor = path, record, definition, preprocessor
        self.metrics = metrics  # as in `metrics.json`
        self.diagnostics = diagnostics  # warnings
        self._model = model
        self._folder = path.absolute()  # a notebook may change its directory

    @property
    def model(self) -> Any:
        """The Keras model. It takes encoded tensors; `predict` takes rows as they are."""
        if self._model is None:
            self._model = self._open_model()
        return self._model

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch."""
        import pandas as pd

        with folder.reading(self._folder / folder.HISTORY) as file:
            return pd.read_csv(file)

    @property
    def splits(self) -> pd.DataFrame:
        """Which rows went where: each one's `file`, its `row` there from 1, and its `split`."""
        import pandas as pd

        with folder.reading(self._folder / folder.SPLITS) as file, np.load(file, allow_pickle=False) as saved:
            parts = [
                {"file": saved["files"][saved[f"{name}_files"]], "row": saved[name].astype(int), "split": name}
                | ({"path": saved[f"{name}_paths"]} if f"{name}_paths" in saved else {})
                for name in folder.PARTS
            ]
        return pd.concat(map(pd.DataFrame, parts)).sort_values(["file", "row"], ignore_index=True)

    @property
    def best(self) -> dict[str, Any] | None:
        """After `tune`, the winner's value for each path in the space."""
        return self._of_search("best")

    @property
    def trials(self) -> pd.DataFrame | None:
        """After `tune`, a row for each trial."""
        import pandas as pd

        trials = self._of_search("trials")
        return None if trials is None else pd.DataFrame(trials)

    def predict(self, data: Any, keep: str | Sequence[str] = ()) -> pd.DataFrame:
        """One row out for each row in. `keep` names columns to copy over, such as an id.

        `data` is a path, a list of paths, a DataFrame or a dict of arrays. A DataFrame's index is kept.
        """
        import pandas as pd

        kept = [str(name) for name in np.atleast_1d(np.array(keep, object))]
        chunks = list(self.predictions(data, kept))
        _warn(total_counts(count for chunk in chunks for count in chunk.counts))
        _warn(dict.fromkeys(found.message for chunk in chunks for found in chunk.diagnostics))
        frames = [chunk.to_frame() for chunk in chunks]
        frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
        if kept:  # they come as Python's own values, since a large id with a gap beside it would be rounded
            untyped = (name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and not frame[name].hasnans)
            frame = frame.assign(**{str(name): frame[name].infer_objects() for name in untyped})
        for name in self._tabulator.flags:
            frame[name] = frame[name].str.lower().map({"false": False, "true": True})
        if isinstance(data, pd.DataFrame) and len(data) == len(frame):
            frame.index = data.index
        return frame

    def predictions(self, data: Any, keep: Sequence[str] = ()) -> Iterator[Predictions]:
        """What `predict` gives, in pieces of bounded size."""
        config = self.definition.data
        for parsed in read_for_prediction(self.preprocessor, config, data, declared_slots(self.definition.graph), keep):
            rows = parsed.rows
            are_files = rows.has("path") and (isinstance(config.source, Files) or rows.names == ("path",))
            kept = kept_columns(rows, ["path", *keep] if are_files else keep)
            table = self._tabulator.table(self._answer(parsed.arrays), parsed.answerable, kept)
            yield replace(table, counts=parsed.counts, diagnostics=rows.warnings)

    def evaluate(self, data: Any = None) -> Scores:
        """Each output's `loss` and metrics on `data`, or else on the run's own test rows."""
        evaluation = self.evaluation(data)
        _warn([*evaluation.counts, *(found.message for found in evaluation.diagnostics)])
        return evaluation.scores

    def evaluation(self, data: Any = None) -> Evaluation:
        if data is not None:
            given = read_for_scoring(
                self.preprocessor, self.definition.data, declared_slots(self.definition.graph), data
            )
            return Evaluation(self._score(given.part), len(given.part), given.counts, given.diagnostics)
        if self.metrics.get("test"):
            return Evaluation(self.metrics["test"], self.metrics["rows"]["test"])
        part = self._test_rows()
        return Evaluation(self._score(part), len(part))

    def export(self, path: str | Path, *, force: bool = False) -> Path:
        """Write `.onnx`, `.tflite`, a SavedModel folder, or `.py` for the model's plain Keras code.

        A `.py` file that graphdsl did not write, or that has been edited since, is replaced only with `force`.
        """
        from graphdsl.export import exporting

        if (path := Path(path)).suffix.lower() == ".py":
            write_source(path, exporting.fitted_source(self._folder / folder.SPEC, self.preprocessor), force)
        else:
            written = exporting.export(self.model, self.preprocessor, self.definition.data.derive, path)
            _warn(found.message for found in written.diagnostics)
        return path

    def __repr__(self) -> str:
        return f"<graphdsl.Run {str(self.path)!r}>"

    def _of_search(self, key: str) -> Any:
        with folder.reading(self._folder / folder.SEARCH) as file:
            return json.loads(file.read_bytes())[key] if file.exists() else None

    def _test_rows(self) -> Split:
        """An interrupted run was never scored, so its data is read again."""
        hint = "name the rows to score"
        if self.definition.data.test == 0:
            raise DataError(error("no-data", f"`{self.path}` has no test rows", Span(str(self.path)), hint))
        dataset = read_data(check(self.definition))
        refuse_other_data(self.path, self.record.fingerprint, dataset.fingerprint, hint)
        return dataset.prepare().test

    def _score(self, part: Split) -> Scores:
        from graphdsl.scoring.evaluator import Evaluator

        return Evaluator(self.definition.graph, self.model, self.preprocessor).score(part).scores

    def _answer(self, arrays: dict[str, Any]) -> dict[str, Any]:
        from graphdsl.scoring.evaluator import model_faults

        rows = len(next(iter(arrays.values())))
        if not rows:  # some kernels fail on an empty batch, so a stand-in row shows what form the answers have
            arrays = {key: _stand_in(cells) for key, cells in arrays.items()}
        with model_faults():
            return {name: answer[:rows] for name, answer in self._predictor(arrays).items()}

    @cached_property
    def _predictor(self) -> Any:
        from graphdsl.engine.inference import Predictor

        return Predictor(self.model, self.preprocessor.encode_inputs, self.preprocessor.decode)

    @cached_property
    def _tabulator(self) -> Tabulator:
        from graphdsl.compiler.model import answering_outputs

        answering = answering_outputs(self.model)
        names = [output.name for output in self.definition.graph.outputs if output.name in answering]
        return Tabulator(names, self.preprocessor.targets)

    def _open_model(self) -> Any:
        file, graph = self._folder / folder.MODEL, self.definition.graph
        model = open_trained(file, self.record)
        with folder.reading(file):
            shapes = {name: tensor.shape[1:] for name, tensor in model.input.items()}
            ranks = {name: len(feed.shape) for name, feed in self.preprocessor.inputs.items()}
            if {name: len(shape) for name, shape in shapes.items()} != ranks or any(
                size not in (None, fed)
                for name, shape in shapes.items()
                for size, fed in zip(shape, self.preprocessor.inputs[name].shape, strict=True)
            ):
                raise ValueError("its inputs are not those of the run's features")
            if set(model.output) != {output.name for output in graph.outputs}:
                raise ValueError("its outputs are not those of the run's spec")
        return model


def open_trained(file: Path, record: Record) -> Any:
    """A plugin's loss, metric or optimizer may not come back from its config, and scores and answers do without."""
    from graphdsl.compiler.model_files import open_model

    return open_model(
        file, compiled=all(catalog.lookup("layer", name) for name in record.plugins if name in catalog.plugins())
    )


def _stand_in(cells: np.ndarray) -> np.ndarray:
    return np.full((1, *cells.shape[1:]), "" if cells.dtype == object else 0, cells.dtype)


def total_counts(counts: Iterable[Count]) -> list[Count]:
    totals: Counter[Count] = Counter()
    for count in counts:
        totals[replace(count, rows=0)] += count.rows
    return [replace(count, rows=rows) for count, rows in totals.items()]


def _warn(notes: Iterable[object]) -> None:
    for note in notes:
        warnings.warn(str(note), stacklevel=3)


def open_run(path: str | Path) -> Run:
    """Open a run's folder. No code in it is run; a model that uses plugins needs them imported first."""
    run = read_run(Path(path))
    _ = run.model  # so that a model which may not be opened is refused now
    return run


def read_run(path: Path) -> Run:
    """All but the model, which is opened when it is first needed."""
    record = folder.read_record(path)
    if missing := [name for name in record.plugins if name not in (*catalog.plugins(), *plugin_features())]:
        message = f"this run uses {listing(missing)} from a plugin, and a run holds no code"
        hint = "pass the file that registers it with --plugin; in Python, import it first"
        raise SpecError(error("needs-plugin", message, Span(str(path)), hint))
    if record.status == "training" and not (path / folder.MODEL).exists():
        hint = "wait for it, or if it was stopped, run the same `graphdsl train` with --resume"
        raise SpecError(error("unfinished-run", f"`{path}` has no model yet", Span(str(path)), hint))
    for name in (folder.MODEL, folder.SPEC):
        with folder.reading(path / name) as file:
            file.stat()
    # The model is trained, so nothing under `train` has to be understood again, a plugin's callback included.
    definition = read_spec(path / folder.SPEC, {"train": {"seed": record.seed}, "tune": None})
    if has_errors(definition.diagnostics):
        raise SpecError(*definition.diagnostics)
    preprocessor = _read_features(path / folder.FEATURES)
    metrics = _read_metrics(path / folder.METRICS) if record.status != "training" else {}
    return Run(path, record, definition, preprocessor, metrics)


def _read_features(file: Path) -> Preprocessor:
    try:
        with folder.reading(file):
            return Preprocessor.from_json(json.loads(file.read_bytes()))
    except SpecError as fault:
        raise SpecError(*(replace(found, span=Span(str(file))) for found in fault.diagnostics)) from None


def _read_metrics(file: Path) -> dict[str, Any]:
    with folder.reading(file):
        metrics = json.loads(file.read_bytes())
        metrics["test"] = {
            output: {name: float("nan" if value is None else value) for name, value in scores.items()}
            for output, scores in metrics["test"].items()
        }
        metrics["rows"] = {name: int(metrics["rows"][name]) for name in folder.PARTS}
        scored = (metrics["scored_on"], "guessing", "guesses") if "scored_on" in metrics else ()
        if missing := [key for key in ("epochs", "kept_epoch", "seconds", *scored) if key not in metrics]:
            raise ValueError(f"it lacks `{missing[0]}`")
        return metrics

"""Train the run's model, then each fold's, then score, and write what came of it."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.process import deep_graphs
from graphdsl.core.writing import WriteError, replacing, strict_json, write_text
from graphdsl.diagram import svg
from graphdsl.engine.parallel import Cluster, WorkerLost
from graphdsl.report.content import Search
from graphdsl.report.page import page_of
from graphdsl.runs import folder
from graphdsl.runs.record import Record, Status
from graphdsl.runs.run import Run
from graphdsl.runs.run_files import open_trained
from graphdsl.scoring.baselines import guess_for
from graphdsl.scoring.evaluator import Evaluator, Scores
from graphdsl.training import history
from graphdsl.training.checkpoints import Checkpoint, read_checkpoint
from graphdsl.training.devices import device_name, device_warnings
from graphdsl.training.interrupts import Interrupted
from graphdsl.training.reporting import report_of
from graphdsl.training.run_plan import Plan, prepare
from graphdsl.training.stages import Diverged, TrainingJob
from graphdsl.training.supervision import RunSupervisor

_GO_ON = "run the same command with --resume to go on"


def train_run(
    plan: Plan, place: Path | None, earlier: Record | None, cluster: Cluster | None, started: float, verbose: bool
) -> Run:
    """`earlier` is the record of the unfinished run at `place`, where one is taken up."""
    cluster = cluster or Cluster()
    fit = TrainingJob(plan.checked, plan.prepared, plan.weights, cluster)
    name = plan.definition.name
    elsewhere = contextlib.nullcontext(place or next(folder.default_places(name)))
    with folder.claimed(name, place, resuming=earlier is not None) if cluster.is_chief else elsewhere as path:
        return Session(plan, path, earlier, cluster, started, verbose).run(fit)


class Session:
    """`run.json` is written last at each step, so its status never promises a file that is not there."""

    def __init__(
        self, plan: Plan, path: Path, earlier: Record | None, cluster: Cluster, started: float, verbose: bool
    ) -> None:
        self._plan, self._path, self._record, self._cluster = plan, path, earlier or plan.record, cluster
        checkpoint = read_checkpoint(path) if earlier else Checkpoint()
        self._supervisor = RunSupervisor(path, checkpoint, started, cluster.is_chief, verbose)
        # Graphviz lays the report's diagram out in another process, while this one trains.
        drawing = ThreadPoolExecutor(1)
        self._diagram = drawing.submit(svg, plan.definition, plan.checked.analysis)
        drawing.shutdown(wait=False)

    def run(self, fit: TrainingJob, search: Search | None = None) -> Run:
        try:
            self._set_status("training")
            if self._cluster.is_chief:
                self._plan.write(self._path)
            model, trained = self._train_model(fit)
            self._train_folds(trained)
            metrics = self._finish(model, trained, search) if self._cluster.is_chief else self._metrics(trained)
        except Diverged:
            if self._cluster.is_chief and self._supervisor.checkpoint.model is None:
                (self._path / folder.CHECKPOINT).unlink(missing_ok=True)  # going on would diverge in the same way
            raise
        except WriteError as fault:
            raise WriteError(*(replace(it, hint=f"make room, then {_GO_ON}") for it in fault.diagnostics)) from fault
        except WorkerLost as fault:
            raise SpecError(error("worker-lost", str(fault), hint=f"on every worker, {_GO_ON}")) from fault
        plan = self._plan
        warnings = (*plan.diagnostics, *device_warnings())
        return Run(self._path, self._record, plan.definition, plan.prepared.preprocessor, metrics, model, warnings)

    def _train_model(self, fit: TrainingJob) -> tuple[Any, dict[str, Any]]:
        supervisor = self._supervisor
        if supervisor.checkpoint.model is not None:
            return open_trained(self._path / folder.MODEL, self._record), supervisor.checkpoint.model
        supervisor.train(fit)
        model, trained = fit.local_model(), {"stages": fit.stages, "kept_epoch": fit.kept_epoch}
        if self._cluster.is_chief:
            with replacing(self._path / folder.MODEL) as draft, deep_graphs():
                model.save(draft)
            write_text(self._path / folder.HISTORY, history.as_csv(fit.stages))
        if fit.interrupted:
            raise self._interrupted(trained)
        supervisor.checkpoint = replace(supervisor.checkpoint, model=trained)
        supervisor.save(supervisor.checkpoint)
        return model, trained

    def _train_folds(self, trained: dict[str, Any]) -> None:
        plan, supervisor = self._plan, self._supervisor
        for split in plan.folds[len(supervisor.checkpoint.folds) :]:
            checked, prepared = prepare(plan.definition, plan.dataset, split)
            fit = TrainingJob(checked, prepared, plan.weights, self._cluster)
            supervisor.train(fit, f"fold {len(supervisor.checkpoint.folds) + 1}/{len(plan.folds)}  ")
            if fit.interrupted:
                raise self._interrupted(trained)
            evaluator = Evaluator(plan.definition.graph, fit.local_model(), prepared.preprocessor)
            supervisor.checkpoint.folds.append(evaluator.score(prepared.test).scores)
            supervisor.save(supervisor.checkpoint)

    def _finish(self, model: Any, trained: dict[str, Any], search: Search | None) -> dict[str, Any]:
        plan, folds = self._plan, self._supervisor.checkpoint.folds
        prepared, graph = plan.prepared, plan.definition.graph
        name = next(name for name in reversed(folder.SPLIT_NAMES) if plan.rows[name])
        part, evaluator = getattr(prepared, name), Evaluator(graph, model, prepared.preprocessor)
        taught = [output for output in graph.outputs if output.name in prepared.preprocessor.targets]
        guesses = {output.name: guess_for(output, prepared.train) for output in taught}
        scored = evaluator.score(part, guesses)
        metrics = self._metrics(trained) | {
            "scored_on": name,
            name: scored.scores,
            "guessing": scored.guessed,
            "guesses": {output: guess.what for output, guess in guesses.items()},
        }
        if folds:
            metrics["folds"] = _summary(folds)
        report = report_of(plan, trained["stages"], metrics, evaluator, scored)
        write_text(self._path / folder.REPORT, page_of(replace(report, diagram=self._diagram.result(), search=search)))
        self._write_metrics(metrics)
        self._set_status("finished")
        (self._path / folder.CHECKPOINT).unlink(missing_ok=True)
        return metrics

    def _metrics(self, trained: dict[str, Any]) -> dict[str, Any]:
        return {
            "epochs": sum(map(history.epochs_in, trained["stages"])),
            "kept_epoch": trained["kept_epoch"],
            "seconds": round(self._supervisor.seconds, 3),
            "device": device_name(self._cluster),
            "rows": self._plan.rows,
            "repairs": [asdict(count) for count in self._plan.prepared.counts],
            "test": {},
        }

    def _interrupted(self, trained: dict[str, Any]) -> Interrupted:
        metrics = self._metrics(trained)
        if self._cluster.is_chief:
            self._write_metrics(metrics)
            self._set_status("interrupted")
        return Interrupted(self._path, metrics, f"`{self._path}` holds the model as it stands; {_GO_ON}")

    def _write_metrics(self, metrics: dict[str, Any]) -> None:
        write_text(self._path / folder.METRICS, strict_json(metrics, indent=2) + "\n")

    def _set_status(self, status: Status) -> None:
        self._record = replace(self._record, status=status)
        if self._cluster.is_chief:
            write_text(self._path / folder.RECORD, self._record.to_json())


def _summary(folds: list[Scores]) -> dict[str, Any]:
    def over_folds(measure: Any) -> Scores:
        return {
            output: {name: float(measure([fold[output][name] for fold in folds])) for name in scores}
            for output, scores in folds[0].items()
        }

    with np.errstate(invalid="ignore"):  # a score may be infinite
        return {"each": folds, "mean": over_folds(np.mean), "spread": over_folds(partial(np.std, ddof=1))}

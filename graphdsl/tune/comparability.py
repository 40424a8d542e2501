"""Refuse trials that cannot be ranked together: those with another metric, other targets or other held-out rows."""

from __future__ import annotations

from dataclasses import fields, is_dataclass

from graphdsl.analysis.metric_info import MetricInfo, logged_scores
from graphdsl.core.config import Definition
from graphdsl.core.diagnostics import Place, SpecError, choices_hint, error, has_errors
from graphdsl.core.feature import Feature
from graphdsl.core.graph import Graph, Output
from graphdsl.tune.space import Space, described

DEFAULT_METRIC = "val_loss"

_ROW_SETTINGS = ("source", "base", "downloads", "where", "validation", "test", "group", "time", "every", "seed")


def ranked_scores(graph: Graph, metric: str, place: Place = None) -> list[tuple[Output, MetricInfo | None]]:
    """The scores that a log's name stands for: each an output and its metric, or None for its loss."""
    by_name: dict[str, list[tuple[Output, MetricInfo | None]]] = {
        "loss": [(output, None) for output in graph.outputs if output.loss is not None],
        **{name: [score] for name, score in logged_scores(graph).items()},
    }
    if scores := by_name.get(metric.removeprefix("val_")) or by_name.get(metric):
        return scores
    hint = choices_hint(metric, (f"val_{name}" for name in by_name))
    raise SpecError(error("unknown-monitor", f"`{metric}` is not a loss or a metric to rank trials by", place, hint))


def refuse_incomparable_space(space: Space) -> None:
    """Find now what would otherwise fail trial after trial. A value that makes a faulty spec is left to its trial."""
    for path, value in space.extremes():
        try:
            variant = space.spec_with({path: value})
        except SpecError:
            continue
        if not has_errors(variant.diagnostics):
            refuse_incomparable(space, variant, f"`{described({path: value})}`", space.settings.origin.at(path))


def refuse_incomparable(space: Space, variant: Definition, subject: str, place: Place) -> None:
    base, metric = space.base, space.settings.metric or DEFAULT_METRIC
    if any(unplaced(getattr(base.data, key)) != unplaced(getattr(variant.data, key)) for key in _ROW_SETTINGS):
        raise other_rows(subject, place)
    ours = ranked_scores(base.graph, metric, space.settings.origin.at("metric"))
    theirs = ranked_scores(variant.graph, metric, place)
    if _measures(ours) != _measures(theirs):
        message = f"{subject} changes what `{metric}` measures, so trials could not be ranked by it"
        hint = "set `tune.metric` to a metric that every trial has under `metrics`, such as `val_mae` or `val_accuracy`"
        raise SpecError(error("incomparable-trials", message, place, hint))
    for (output, _), (other, _) in zip(ours, theirs, strict=True):
        if _targets(base.graph, output) != _targets(variant.graph, other):
            message = f"{subject} changes what `{output.name}` has to predict, so trials could not be ranked by it"
            raise SpecError(error("incomparable-trials", message, place, "train each such variant with --set"))


def other_rows(subject: str, place: Place) -> SpecError:
    message = f"{subject} changes which rows are held out, and all trials must be ranked on the same ones"
    return SpecError(error("incomparable-trials", message, place, "train each such variant with --set"))


def unplaced(value: object) -> object:
    """A setting without the places where it was written."""
    if isinstance(value, dict):
        return {key: unplaced(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(unplaced, value))
    if is_dataclass(value):
        kept = (field.name for field in fields(value) if field.name not in ("span", "origin"))
        return type(value), {name: unplaced(getattr(value, name)) for name in kept}
    return value


def _measures(scores: list[tuple[Output, MetricInfo | None]]) -> list[object]:
    return [(it.name, it.sample_weight, metric.given if metric else (it.loss, it.traits)) for it, metric in scores]


def _targets(graph: Graph, output: Output) -> list[Feature]:
    """What an output predicts. A number's `scale` is left out, since numbers are scored in their own units."""
    features: tuple[Feature, ...] = (output.target,) if output.target else ()
    if output.target and (copied := output.target.copied_input):
        features = next(node.read for node in graph.inputs if node.name == copied)
    unscaled = len(features) == 1 and output.traits.labels is None
    return [feature.unscaled() if unscaled else feature for feature in features]

"""A compiled model's optimizer, losses and metrics, by output."""

import inspect
from collections.abc import Callable

from graphdsl import catalog
from graphdsl.core.diagnostics import Diagnostic, Place, choices_hint, warning
from graphdsl.core.graph import Obj, Value, Yaml
from graphdsl.core.losses import MINIMIZE
from graphdsl.engine.keras_internals import snake_case, wrapped_function
from graphdsl.engine.libraries import keras
from graphdsl.importer.settings import Describer, NoSpecForm, spec_name
from graphdsl.importer.writer import written


class CompileSettings:
    """What cannot be written is left out with a warning: the model is the same without it."""

    def __init__(self, given: dict[str, Value], graph: keras.Model, place: Place) -> None:
        self.given, self.graph, self.place = given, graph, place
        self.describer = Describer(lambda layer: None)
        self.diagnostics: list[Diagnostic] = []

    def train(self) -> dict[str, Yaml]:
        optimizer = self.given.get("optimizer")
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        described = optimizer and self._tried("optimizer", lambda: self.describer.describe("optimizer", optimizer))
        return {"optimizer": described} if described else {}

    def outputs(self) -> list[dict[str, Yaml]]:
        """In the order of the model's outputs."""
        losses, weights = self._by_output("loss"), self._by_output("loss_weights")
        metrics = zip(self._by_output("metrics"), self._by_output("weighted_metrics"), strict=True)
        return [self._output(*each) for each in zip(losses, weights, metrics, strict=True)]

    def _output(self, loss: Value, weight: Value, metrics: Value) -> dict[str, Yaml]:
        losses = [each for each in keras.tree.flatten(loss) if each is not None]
        described = self._tried("loss", lambda: self._loss(losses)) if losses else None
        if described is None:
            return {}
        entries = {"loss": described}
        weight = keras.tree.flatten(weight)[0]
        if weight not in (None, 1):
            entries["loss_weight"] = float(weight)
        given = [metric for metric in keras.tree.flatten(metrics) if metric is not None]
        found = [self._tried("metric", lambda: self._scorer("metric", metric)) for metric in given]  # noqa: B023
        return entries | ({"metrics": [metric for metric in found if metric]} if any(found) else {})

    def _by_output(self, setting: str) -> list[Value]:
        """Keras takes one for all, a list in order, or a dict by key or by layer name."""
        value, outputs = self.given.get(setting), self.graph.outputs
        if len(outputs) == 1 or not isinstance(value, dict | list | tuple):
            return [value] * len(outputs)
        paths = [path for path, _ in keras.tree.flatten_with_path(self.graph.output)]
        if isinstance(value, dict) and not isinstance(self.graph.output, dict):
            paths = [(name,) for name in self.graph.output_names]
        elif len(value) == len(outputs) and not isinstance(value, dict):
            return list(value)
        return [_at(value, path) for path in paths]

    def _loss(self, losses: list[Value]) -> Yaml:
        if len(losses) > 1:
            raise NoSpecForm("a list of losses for one output", "add an output for each, with `from`")
        return MINIMIZE if losses[0] is keras.ops.add else self._scorer("loss", losses[0])

    def _scorer(self, kind: str, given: Value) -> Yaml:
        if type(given).__name__ in ("MeanMetricWrapper", "LossFunctionWrapper"):
            given = wrapped_function(given)
        if isinstance(given, str):
            name = given.rpartition(">")[2]
            if catalog.lookup(kind, name) is None:
                raise NoSpecForm(f"`{name}`, which a spec does not know", choices_hint(name, catalog.names(kind)))
            return name
        if inspect.isfunction(given):
            return given.__name__ if _is_keras_function(kind, given) else spec_name(kind, given)
        described = self.describer.describe(kind, given)
        # Keras numbers unnamed metrics through the session: `auc_3`.
        usual = snake_case(described.name)
        if str(described.args.get("name")).rstrip("_0123456789") == usual.rstrip("_0123456789"):
            arguments = {key: value for key, value in described.args.items() if key != "name"}
            return Obj(kind, described.name, arguments, described.origin)
        return described

    def _tried(self, what: str, describe: Callable[[], Value]) -> Yaml:
        try:
            return written(describe())
        except NoSpecForm as lack:
            self.diagnostics.append(warning("left-out", f"the {what} is left out: it is {lack}", self.place, lack.hint))
            return None


def _is_keras_function(kind: str, function: Callable[..., object]) -> bool:
    return function.__module__.startswith("keras.") and catalog.lookup(kind, function.__name__) is not None


def _at(value: Value, path: tuple[Value, ...]) -> Yaml:
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list | tuple):
            value = value[key] if isinstance(key, int) and key < len(value) else None
    return value

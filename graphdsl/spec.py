"""`Spec`, the library's front door. Each method delegates, and imports what it needs when it is called."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from graphdsl import check
from graphdsl.check import require_room
from graphdsl.compiler.random_state import keeping_random_state
from graphdsl.core.config import Definition
from graphdsl.core.diagnostics import Diagnostic
from graphdsl.language import read_spec, write_yaml

if TYPE_CHECKING:
    from graphdsl.compiler.model import Built
    from graphdsl.runs.run import Run

PathLike = str | Path


class Spec:
    """A spec that has been read and found sound. Get one from `graphdsl.load`."""

    def __init__(self, definition: Definition, text: str | None = None) -> None:
        self.definition = definition
        self.checked = check.check_statically(definition).raise_on_error()
        self._text = text

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The warnings found on loading."""
        return self.checked.diagnostics

    def check(self, data: Any = None, *, with_data: bool = False) -> tuple[Diagnostic, ...]:
        """Check as the command does, asking Keras where no rule answers. Raises on an error; gives the warnings."""
        if with_data or data is not None:
            return check.check_with_data(self.definition, data).raise_on_error().diagnostics
        return check.check(self.definition).raise_on_error().diagnostics

    def build(self, data: Any = None, *, weights: PathLike | None = None) -> Any:
        """A compiled functional `keras.Model`. The data is read only where a size depends on it."""
        return build(check.buildable(self.checked, data), weights).model

    def render(
        self, path: PathLike | None = None, *, depth: int | None = None, direction: Literal["down", "right"] = "down"
    ) -> Path:
        """Draw the graph as SVG, PNG, PDF or DOT, by the path's suffix."""
        from graphdsl.diagram import default_path, render

        return render(self.definition, self.checked.analysis, path or default_path(self.name), depth, direction)

    def train(
        self,
        data: Any = None,
        *,
        output: PathLike | None = None,
        resume: bool = False,
        folds: int | None = None,
        weights: PathLike | None = None,
        devices: int = 1,
        verbose: bool = True,
    ) -> Run:
        """Train on the spec's data, or on a path, a DataFrame or a dict of arrays; score; and write a run."""
        from graphdsl.training.train import train

        return train(self.definition, data, output, resume, folds, weights, devices, verbose)

    def tune(
        self,
        data: Any = None,
        *,
        output: PathLike | None = None,
        trials: int | None = None,
        folds: int | None = None,
        resume: bool = False,
        storage: str | None = None,
        verbose: bool = True,
    ) -> Run | None:
        """Search `tune.space`, and give the winner's run; see its `best` and `trials`.

        Only a worker that shares a `storage` can get None: when another wrote the run on a disk that it cannot see.
        """
        from graphdsl.tune.tuning import tune

        return tune(self.definition, data, output, trials, folds, resume, storage, verbose).run

    def to_yaml(self) -> str:
        """The spec as text, with its overrides and includes written in."""
        return self._text or write_yaml(self.definition.document)

    @keeping_random_state()
    def to_python(self, data: Any = None) -> str:
        """The source of a plain Keras module whose `build_model()` gives this model."""
        from graphdsl.codegen import python_source

        analysis = check.buildable(self.checked, data).analysis
        require_room(analysis)
        return python_source(self.definition, analysis.sizes)

    def __repr__(self) -> str:
        return f"<graphdsl.Spec {self.name!r}>"

    def _repr_svg_(self) -> str:
        from graphdsl.diagram import svg

        return svg(self.definition, self.checked.analysis)


def load(source: PathLike | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Spec:
    """Read and check a spec: a path, a bundled spec's name, or a dict. `overrides` maps dotted paths to values."""
    return Spec(read_spec(source, overrides))


def from_keras(model: Any) -> Spec:
    """A Keras model, or a file that holds one, as a spec. Its `diagnostics` say what was left out."""
    from graphdsl.importer import import_model

    imported = import_model(model)
    definition = read_spec(imported.document)
    return Spec(replace(definition, diagnostics=(*imported.diagnostics, *definition.diagnostics)), imported.text)


@keeping_random_state()
def build(checked: check.Checked, weights: PathLike | None = None) -> Built:
    """The model of a buildable spec, frozen and compiled as for the first stage of training."""
    from graphdsl.compiler.freezing import freeze
    from graphdsl.compiler.model import build_model
    from graphdsl.compiler.objects import compile_model

    require_room(checked.analysis)
    graph, train = checked.definition.graph, checked.definition.train
    built = build_model(graph, checked.analysis.sizes, train.seed, pretrained=weights is None)
    if weights is not None:
        from graphdsl.compiler.weights import load_weights

        load_weights(built, Path(weights))
    stage = train.stages[0]
    freeze(built, stage.freeze, stage.origin.at("freeze"))
    compile_model(built.model, graph, stage)
    return built

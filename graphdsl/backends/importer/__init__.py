"""Write a Keras model as a spec: read it into an outline, condense what repeats, and lay it out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphdsl.analysis import analyse
from graphdsl.backends.importer.blocks import condense
from graphdsl.backends.importer.layout import spec_text
from graphdsl.backends.importer.original_names import chosen_name, end_names
from graphdsl.backends.importer.reader import read_model
from graphdsl.backends.importer.training import CompileSettings
from graphdsl.backends.importer.writer import Writer
from graphdsl.backends.keras_files import open_model, saved_by
from graphdsl.backends.keras_model import model_name, trace
from graphdsl.backends.keras_session import deep_graphs, fresh_names
from graphdsl.backends.keras_uses import functional
from graphdsl.diagnostics import Diagnostic, Span, SpecError, error, has_errors, warning
from graphdsl.language import read_spec

_FIRST_KERAS_WITHOUT_DEFAULTS = (3, 16)
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Imported:
    text: str
    document: dict[str, Any]  # what the text holds, as plain values
    diagnostics: tuple[Diagnostic, ...]  # warnings of what was left out


def import_model(source: Any) -> Imported:
    """`source` is a Keras model, or the path of a `.keras`, `.h5` or JSON file."""
    path = Path(source) if isinstance(source, str | Path) else None
    place = Span(str(path)) if path else None
    model, left_out = _open(path) if path else (source, [])
    graph = functional(model, place)
    with fresh_names(), deep_graphs():
        outline = read_model(model, place, bool(path and saved_by(path) < _FIRST_KERAS_WITHOUT_DEFAULTS))
        condense(outline)
        inputs, outputs = end_names(graph)
        name = chosen_name(model) or (path.stem if path else "model")
        document = {
            "name": model_name(name)[:_LONGEST_NAME],
            "inputs": dict(zip(inputs, map(_input, graph.inputs), strict=True)),
            **Writer(outline).sections(inputs, outputs),
        }
        settings = CompileSettings(model, graph, place)
        for output, entries in zip(outputs, settings.outputs(), strict=True):
            document["outputs"][output].update(entries)
        freezing = {"freeze": [f"*.{name}" for name in outline.frozen]} if outline.frozen else {}
        if train := settings.train() | freezing:
            document["train"] = train
    _require_same_size(document, model, place)
    comment = f"Imported from Keras: {model.count_params():,} parameters."
    diagnostics = (*left_out, *_input_warnings(graph, place), *dict.fromkeys(settings.diagnostics))
    return Imported(spec_text(document, comment), document, diagnostics)


def _require_same_size(document: dict[str, Any], model: Any, place: Span | None) -> None:
    """Weights can be tied in ways that the wiring does not show, such as one cell in two RNNs."""
    definition = read_spec(document)
    faults = definition.diagnostics
    if not has_errors(faults):
        if analyse(definition).total_parameters == model.count_params():
            return
        traced = trace(definition.graph)
        faults = traced.diagnostics
        sizes = {id(weight): math.prod(weight.shape) for layer in traced.layers.values() for weight in layer.weights}
        if not faults and sum(sizes.values()) != model.count_params():
            message = (
                f"the spec would have {sum(sizes.values()):,} parameters, and the model has {model.count_params():,}"
            )
            hint = "a spec shares whole layers and models; share those rather than their cells or weights"
            raise SpecError(error("no-spec-form", message, place, hint))
    if has_errors(faults):
        said = "this model has no form in a spec"
        raise SpecError(*(error("no-spec-form", f"{said}: {each.message}", place, each.hint) for each in faults))


def _open(path: Path) -> tuple[Any, list[Diagnostic]]:
    try:
        return open_model(path), []
    except SpecError as refusal:
        model = open_model(path, compiled=False)
        said = "the compile settings are left out"
        return model, [
            warning("left-out", f"{said}: {each.message}", each.span, each.hint) for each in refusal.diagnostics
        ]


def _input(tensor: Any) -> dict[str, Any]:
    return {"shape": list(tensor.shape[1:])} | ({} if tensor.dtype == "float32" else {"dtype": tensor.dtype})


def _input_warnings(graph: Any, place: Span | None) -> Iterator[Diagnostic]:
    for tensor in graph.inputs:
        layer = tensor._keras_history.operation
        traits = [trait for trait in ("sparse", "ragged", "optional") if getattr(layer, trait, False)]
        if tensor.shape[0] is not None:
            traits.append(f"fixed at {tensor.shape[0]} rows")
        if traits:
            message = f"the input `{layer.name}` is {' and '.join(traits)}; in the spec it is a plain batch of any size"
            yield warning("left-out", message, place)

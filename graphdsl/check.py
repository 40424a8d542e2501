"""Every mistake in a spec. This alone decides when static rules are not enough, and Keras or the data is asked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from graphdsl.analysis import Analysis, KerasFindings, analyse, data_slots
from graphdsl.backends.room import has_room
from graphdsl.config import Definition
from graphdsl.diagnostics import DataError, Diagnostic, SpecError, has_errors, tidied
from graphdsl.graph import DataSizes


@dataclass(frozen=True)
class Checked:
    definition: Definition
    analysis: Analysis
    diagnostics: tuple[Diagnostic, ...]

    def sound(self) -> Checked:
        """Itself, unless it holds an error."""
        if has_errors(self.diagnostics):
            raise SpecError(*self.diagnostics)
        return self


def check_statically(definition: Definition, sizes: DataSizes | None = None) -> Checked:
    """What the rules can tell in a blink. A step without a rule is left unknown."""
    analysis = analyse(definition, sizes)
    return Checked(definition, analysis, tidied((*definition.diagnostics, *analysis.diagnostics)))


def check(definition: Definition, sizes: DataSizes | None = None) -> Checked:
    """The rules, and Keras' own word on the steps that have none."""
    checked = check_statically(definition, sizes)
    if not checked.analysis.needs_keras or not has_room(checked.analysis):  # Keras makes weights as it answers
        return checked
    from graphdsl.backends.keras_model import trace

    traced = trace(definition.graph, checked.analysis.sizes)
    analysis = analyse(definition, sizes, KerasFindings.of(traced.tensors, traced.layers))
    ours = (*definition.diagnostics, *analysis.diagnostics)
    told = {(found.span.file, found.span.line) for found in ours if found.span and found.severity == "error"}
    complaints = [
        found for found in traced.diagnostics if not (found.span and (found.span.file, found.span.line) in told)
    ]
    return Checked(definition, analysis, tidied((*ours, *complaints)))


def check_with_data(definition: Definition, data: Any = None) -> Checked:
    """Also read the data as training would, and hold the graph to the sizes that it gives."""
    checked = check(definition)
    if has_errors(checked.diagnostics):
        return checked
    from graphdsl.data.dataset import read_dataset

    slots = data_slots(definition, checked.analysis)
    try:
        prepared = read_dataset(definition.data, slots, data, definition.train.seed).prepare()
    except DataError as fault:
        raise DataError(*checked.diagnostics, *fault.diagnostics) from None
    checked = check(definition, prepared.features.sizes())
    return replace(checked, diagnostics=(*checked.diagnostics, *prepared.diagnostics))


def buildable(checked: Checked, data: Any = None) -> Checked:
    """With every size known, which may take reading the data."""
    if checked.sound().analysis.needs_data or data is not None:
        return check_with_data(checked.definition, data).sound()
    return checked

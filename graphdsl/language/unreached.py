"""Steps that are never applied, in an unused block or under a false `when`: their names are checked all the same."""

from collections.abc import Iterator
from dataclasses import replace

from graphdsl.core.diagnostics import Diagnostic, SpecError
from graphdsl.language.expand import Expander
from graphdsl.language.objects import argument_mistakes, given_arguments
from graphdsl.language.placed import Placed
from graphdsl.language.steps import head_of, keras_entry
from graphdsl.language.values import Names


def unreached_mistakes(root: Placed, expander: Expander, names: Names) -> Iterator[Diagnostic]:
    """Warnings only: the model is sound without these steps, and one may name a plugin that is not loaded."""
    blocks = root.entries("blocks").values()
    holders = [*root.entries("layers").values(), *root.entries("outputs").values(), *blocks]
    holders += [node for block in blocks for node in block.entries("layers").values()]
    pending = [*root.entries("shared").values(), *(step for holder in holders for step in holder.each("apply"))]
    for step in pending:
        if isinstance(step.value, list):
            pending += step.value
        elif step.value is not None and step not in expander.reached:
            for mistake in _mistakes(step, expander, names):
                yield replace(mistake, severity="warning", notes=("this step is not applied as the spec stands",))


def _mistakes(step: Placed, expander: Expander, names: Names) -> list[Diagnostic]:
    """What is wrong whatever the step's `$` names come to."""
    try:
        head = head_of(step, names)
        if "$" in head.name or expander.own.is_step(head.name):
            return []
        entry = keras_entry(head, names, expander.own)
    except SpecError as fault:
        return list(fault.diagnostics)
    given = given_arguments(head.arguments, entry.parameters, None, expander.own.is_step)
    optional = dict.fromkeys(entry.parameters, False)
    return argument_mistakes(head.name, given, optional, names.origin(head.span)) if given else []

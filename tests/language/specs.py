"""Small specs for the language's tests."""

import textwrap
from pathlib import Path

from graphdsl.check import check_statically
from graphdsl.core.diagnostics import SpecError
from graphdsl.language import read_spec


def written(text, name="spec.yaml"):
    """Write a spec in the current folder, so that messages name it briefly."""
    path = Path(name)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def sound(text, overrides=None):
    return check_statically(read_spec(written(text), overrides)).raise_on_error()


def diagnostics(source, overrides=None):
    try:
        return check_statically(
            read_spec(written(source) if isinstance(source, str) else source, overrides)
        ).diagnostics
    except SpecError as fault:
        return fault.diagnostics


def steps(checked):
    """Each call as its op's name and the arguments that were given."""
    return [
        (op.name, dict(op.args)) for op in (checked.analysis.ops[call.id] for call in checked.definition.graph.calls)
    ]


def with_steps(apply, top="", shape="[8]"):
    return (
        f"{textwrap.dedent(top)}\ninputs:\n  x: {{shape: {shape}}}\noutputs:\n  y:\n    from: x\n    apply: {apply}\n"
    )

"""A step as it is written: its name apart from its modifiers, what that name means, and where it stands."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from graphdsl import catalog
from graphdsl.catalog import Entry
from graphdsl.diagnostics import SpecError, error, near_match
from graphdsl.graph import Scope
from graphdsl.language.hints import unknown_name
from graphdsl.language.modifiers import MODIFIERS
from graphdsl.language.objects import Named, named
from graphdsl.language.placed import Placed
from graphdsl.language.values import Names

_STEP_KINDS = ("layer", "op", "application")


@dataclass
class CallArguments:
    """A `call` modifier. On a block or a shared step it reaches every layer inside that takes the argument."""

    written: Placed
    names: Names
    offered: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Site:
    """Where a step stands."""

    names: Names
    scope: Scope
    depth: int = 0
    calls: tuple[CallArguments, ...] = ()


def head_of(step: Placed, names: Names) -> Named:
    """A step's name and arguments, apart from its modifiers."""
    if not isinstance(step.value, dict):
        return named(step, names, "step")
    own = {key: item for key, item in step.value.items() if key not in MODIFIERS}
    for key in list(own)[1:]:
        if hint := near_match(key, MODIFIERS):
            raise SpecError(
                error("unknown-key", f"a step has no modifier `{key}`", names.origin(step.key_spans[key]), hint)
            )
    if not own:
        hint = "a modifier stands beside a step's name, with no `- ` of its own"
        raise SpecError(error("bad-modifier", "this step names no layer", names.origin(step.span), hint))
    return named(step.with_entries(own), names, "step")


def keras_entry(head: Named, names: Names, own_steps: Collection[str]) -> Entry:
    """The layer, op or application that a step names. `own_steps` are the spec's, for a near match."""
    for kind in _STEP_KINDS:
        if entry := catalog.lookup(kind, head.name):
            return entry
    raise SpecError(unknown_name("layer", head.name, head.span, names, own_steps, *map(catalog.names, _STEP_KINDS)))

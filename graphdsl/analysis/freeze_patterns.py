"""How a `freeze` pattern picks layers."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from graphdsl.core.diagnostics import Diagnostic, Place, choices_hint, error
from graphdsl.core.graph import Call

# The names that lead to a layer: its node, the blocks around it, the models around it and itself.
# Each step has several spellings, since a layer answers to its name and to its class.
Trail = tuple[tuple[str, ...], ...]


def scope_trails(call: Call) -> Iterator[Trail]:
    """The ways to a call: from its node, and from each shared step around it."""
    scopes = call.scope.path()
    for start, first in enumerate(scopes):
        if start == 0 or first.kind == "shared":
            yield tuple((scope.name,) for scope in scopes[start:])


def globs_of(pattern: str) -> list[str]:
    return pattern.removeprefix("!").split(".")


def matches(globs: Sequence[str], trail: Trail) -> bool:
    """The first glob fits the trail's start, and the others fit later steps in order."""

    def fits(glob: str, step: tuple[str, ...]) -> bool:
        return any(fnmatchcase(name, glob) for name in step)

    rest = iter(trail[1:])
    return fits(globs[0], trail[0]) and all(any(fits(glob, step) for step in rest) for glob in globs[1:])


def matches_nothing(pattern: str, trails: Sequence[Trail], place: Place) -> Diagnostic:
    globs = globs_of(pattern)
    inside = {f"{globs[0]}.{step[0]}": None for trail in trails if matches(globs[:1], trail) for step in trail[1:]}
    starts = {trail[0][0]: None for trail in trails}
    hint = choices_hint(".".join(globs), inside) if inside else choices_hint(globs[0], starts)
    return error("freeze-matches-nothing", f"`{pattern}` matches no layer, so it would change nothing", place, hint)

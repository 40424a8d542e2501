"""Hold some of a model's weights still, as a stage's `freeze` asks."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from graphdsl.backends.keras_model import Built
from graphdsl.backends.keras_session import keras
from graphdsl.diagnostics import Place, SpecError, choices_hint, error

# The names that lead to a layer: its node, the blocks around it, the models around it and itself.
# Each step has several spellings, since a layer answers to its name and to its class.
Trail = tuple[tuple[str, ...], ...]


def freeze(built: Built, patterns: Sequence[str], place: Place = None) -> None:
    """Make trainable just what the patterns leave so; a later pattern overrules an earlier one. Compile afterwards.

    A pattern is a node or shared step, then globs for things inside it, joined by dots. `!` makes it an exception.
    """
    trails = list(_trails(built))
    frozen = {layer: layer in built.fixed for layer, _ in trails}
    faults = []
    for pattern in patterns:
        globs = pattern.removeprefix("!").split(".")
        matched = [layer for layer, trail in trails if _matches(globs, trail)]
        frozen.update(dict.fromkeys(matched, not pattern.startswith("!")))
        if not matched:
            message = f"`{pattern}` matches no layer, so it would change nothing"
            faults.append(error("freeze-matches-nothing", message, place, _hint(globs, trails)))
    if faults:
        raise SpecError(*faults)
    for layer in built.layers.values():
        _set_trainable(layer, frozen)


def _parts(layer: Any) -> list[Any]:
    if isinstance(layer, keras.Model):
        return [part for part in layer.layers if not isinstance(part, keras.layers.InputLayer)]
    return [layer.layer] if isinstance(layer, keras.layers.TimeDistributed) else []


def _leaves(layer: Any, trail: Trail) -> Iterator[tuple[Any, Trail]]:
    trail = (*trail, (layer.name, type(layer).__name__))
    parts = _parts(layer)
    if not parts:
        yield layer, trail
    for part in parts:
        yield from _leaves(part, trail)


def _trails(built: Built) -> Iterator[tuple[Any, Trail]]:
    for call in built.graph.calls:
        if call.layer in built.layers:
            scopes = call.scope.path()
            for start in (at for at, scope in enumerate(scopes) if at == 0 or scope.kind == "shared"):
                yield from _leaves(built.layers[call.layer], tuple((scope.name,) for scope in scopes[start:]))


def _matches(globs: Sequence[str], trail: Trail) -> bool:
    """The first glob fits the trail's start, and the others fit later steps in order."""

    def fits(glob: str, step: tuple[str, ...]) -> bool:
        return any(fnmatchcase(name, glob) for name in step)

    rest = iter(trail[1:])
    return fits(globs[0], trail[0]) and all(any(fits(glob, step) for step in rest) for glob in globs[1:])


def _hint(globs: Sequence[str], trails: list[tuple[Any, Trail]]) -> str | None:
    inside = {step[0]: None for _, trail in trails if _matches(globs[:1], trail) for step in trail[1:]}
    if inside:
        return choices_hint(".".join(globs), [f"{globs[0]}.{name}" for name in inside])
    return choices_hint(globs[0], {trail[0][0]: None for _, trail in trails})


def _set_trainable(layer: Any, frozen: dict[Any, bool]) -> None:
    # Setting `trainable` sets it all the way down, and an untrainable whole hides its trainable parts.
    layer.trainable = not all(frozen.get(leaf, False) for leaf, _ in _leaves(layer, ()))
    for part in _parts(layer):
        _set_trainable(part, frozen)

"""Inputs that give a target away: its own column, those that it is derived from, or one that is derived from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from graphdsl.core.config import DataConfig
from graphdsl.core.diagnostics import Diagnostic, error, listing
from graphdsl.core.slots import Slot
from graphdsl.features.base import Encoder
from graphdsl.features.fitting import keyed_features
from graphdsl.features.kinds.window import look_ahead_faults
from graphdsl.tables.formulas import made_from
from graphdsl.tables.names import Names, Need


def leaking_inputs(
    config: DataConfig, slots: Sequence[Slot], encoders: Mapping[str, Encoder], header: Sequence[str]
) -> Iterator[Diagnostic]:
    """Yield an error for each feature that gives away the target of an output that it reaches."""
    keyed, columns = keyed_features(slots), _Columns(config, header)
    yield from look_ahead_faults(
        config, [(it.role, feature, encoders[key].columns) for key, (it, feature) in keyed.items()]
    )
    for key, (output, _) in keyed.items():
        target = encoders[key]
        if output.role != "target" or target.offsets:  # a window to predict lies ahead of its inputs
            continue
        inputs = {key: encoders[key] for key, (slot, _) in keyed.items() if slot.node in output.reached_by}
        leaks = {key: found for key, encoder in inputs.items() if (found := columns.leaks(encoder, target, inputs))}
        if columns.is_reconstruction(target, [inputs[key] for key in leaks], inputs):
            continue
        for reader, found in leaks.items():
            slot, feature = keyed[reader]
            message = f"`{slot.node}` reads {listing(found)}, from which the target of `{output.node}` follows"
            hint = (
                "leave out the target and what is derived with it; a range `a..b` takes in every column between. "
                f"An output that is meant to give back an input has `target: {{input: {slot.node}}}`"
            )
            yield error("leaking-column", message, feature.origin, hint)


class _Columns:
    def __init__(self, config: DataConfig, header: Sequence[str]) -> None:
        self._config, self._key = config, Names(header, "").key

    def leaks(self, encoder: Encoder, target: Encoder, inputs: Mapping[str, Encoder]) -> list[str]:
        """The columns of this input that give the target away."""
        if encoder.templates or target.templates:  # the columns only help to find a file
            return [template for template in encoder.templates if template in target.templates]
        own = self._keys(target)
        # A number or label may follow from others. A text or a picture holds more than what is derived from it.
        known = {source for each in inputs.values() if each.per_column for source in self._sources(*each.columns)}
        is_plain = target.per_column or target.answer in ("classes", "tags") or target.shape == (1,)
        settled = [sources for sources in map(self._sources, target.columns) if is_plain and sources <= known]

        def gives_away(column: str) -> bool:
            sources = self._sources(column)
            is_made_of_target = (
                is_plain and not (encoder.opens_files and encoder.answer != "sequence") and sources & own
            )
            return (
                self._key(column) in own
                or bool(is_made_of_target)
                or (encoder.per_column and any(sources & it for it in settled))
            )

        return list(filter(gives_away, encoder.columns))

    def is_reconstruction(self, target: Encoder, readers: Sequence[Encoder], inputs: Mapping[str, Encoder]) -> bool:
        """Whether the model is meant to give back what it reads, as an autoencoder is, perhaps given a label too."""
        own = self._keys(target)
        if any(each.offsets or not self._keys(each) <= own or not _alike(each, target) for each in readers):
            return False
        others = [each for each in inputs.values() if each not in readers]
        is_whole_array = not target.per_column and target.answer in ("picture", "numbers") and target.shape != (1,)
        return not others or (is_whole_array and not any(_alike(each, target) for each in others))

    def _keys(self, encoder: Encoder) -> set[str]:
        return set(map(self._key, encoder.columns))

    def _sources(self, *columns: str) -> set[str]:
        return {self._key(need.column) for need in made_from(self._config, [*map(Need, columns)], same_row=True)}


def _alike(encoder: Encoder, target: Encoder) -> bool:
    """Whether both read their cells as the same kind of thing."""
    return encoder.kind == target.kind or (encoder.per_column and target.per_column)

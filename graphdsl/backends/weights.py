"""Load a saved model's weights into a built spec."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

import h5py

from graphdsl.backends.keras_files import holds_weights_alone, open_model
from graphdsl.backends.keras_model import Built
from graphdsl.backends.keras_session import complaint, deep_graphs, keras
from graphdsl.backends.keras_uses import functional, uses
from graphdsl.backends.pairing import Mismatch, form, pair_layers, weighted
from graphdsl.diagnostics import Span, SpecError, error


def copy_weights(model: Any, original: Any, place: Span | None = None) -> None:
    """Give every layer of `model` the weights of the layer at its place in `original`, or change nothing."""
    try:
        originals = pair_layers(model, original)
    except Mismatch as mismatch:
        raise _refusal(str(mismatch), place) from None
    for ours, theirs in originals.items():
        ours.set_weights(theirs.get_weights())
        if isinstance(ours, keras.layers.Normalization):
            ours.finalize_state()


def load_weights(built: Built, path: Path) -> None:
    """From a `.keras` or `.h5` model, or from a file of weights alone."""
    place = Span(str(path))
    if path.suffix == ".json":
        raise SpecError(error("bad-model-file", "a JSON config holds no weights", place))
    if holds_weights_alone(path):
        _load_by_order(built, path, place)
    else:
        original = open_model(path, compiled=False)
        functional(original, place)
        copy_weights(built.model, original, place)


def _load_by_order(built: Built, path: Path, place: Span) -> None:
    """Such a file has no wiring, only each class's layers in Keras' order."""
    hint = "load them into the original model, save that as `.keras`, and give that file"
    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        layers = file.get("layers", file)
        kinds = Counter(re.sub(r"_\d+$", "", name) for name in layers)
        layers.visititems(lambda _, item: sizes.append(getattr(item, "size", 0)))
    if sum(sizes) != built.model.count_params():
        raise _refusal(f"it holds {sum(sizes):,} values, and the spec {built.model.count_params():,}", place)
    with deep_graphs():
        if not _order_is_certain(built.model, kinds):
            reason = "the file holds weights alone, which cannot tell the model's like branches apart"
            raise _refusal(reason, place, hint)
        try:
            built.model.load_weights(path)
        except (ValueError, KeyError) as fault:
            raise _refusal(complaint(fault), place, hint) from fault


def _order_is_certain(model: Any, kinds: Counter[str]) -> bool:
    """Layers of one form on different branches are ordered by depth, which any layer shifts, and then by output."""
    outputs = list(model.output.values())
    forward, backward = (
        sorted(weighted(keras.Model(model.inputs, ends).layers), key=lambda layer: form(layer, layer))
        for ends in (outputs, outputs[::-1])
    )
    branches = len(outputs) > 1 or any(len(use.tensors) > 1 for use in uses(model).values())
    has_twins = len({form(layer, layer) for layer in forward}) < len(forward)
    ours = Counter(keras.src.utils.naming.to_snake_case(type(layer).__name__) for layer in model.layers)
    return forward == backward and (ours == kinds or not (branches and has_twins))


def _refusal(reason: str, place: Span | None, hint: str | None = None) -> SpecError:
    hint = hint or "`graphdsl import` writes the spec that fits a model; layers without weights may then be changed"
    return SpecError(error("weights-mismatch", f"these weights do not fit the spec: {reason}", place, hint))

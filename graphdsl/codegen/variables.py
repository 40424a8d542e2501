"""Names in generated Python: its variables, and the names that its layers keep."""

import builtins
import keyword
from collections import Counter

from graphdsl.codegen.constructors import SHORT
from graphdsl.compiler.model import Built
from graphdsl.compiler.naming import identifier, unique
from graphdsl.core.graph import Ref
from graphdsl.engine.keras_internals import class_word, name_stem
from graphdsl.engine.libraries import keras

# Ruff calls the single letters ambiguous.
_RESERVED = {*keyword.kwlist, *dir(builtins), *SHORT, "keras", "model", "layer", "with_mask", "l", "I", "O", "_"}


class Variables:
    """A variable is free again once its tensor has been read for the last time."""

    def __init__(self) -> None:
        self.unread: Counter[Ref] = Counter()  # how many reads of each tensor are still to come
        self.holding: dict[str, Ref | None] = {}  # None is a layer, which stays

    def __contains__(self, name: object) -> bool:
        held = self.holding.get(str(name))
        return name in self.holding and (held is None or self.unread[held] > 0)

    def take(self, wish: str, holds: Ref | None) -> str:
        stem = identifier(wish, "x")
        name = unique(f"{stem}_" if stem in _RESERVED else stem, self)
        self.holding[name] = holds
        return name


class LayerNames:
    """Keras numbers what is not named, layers and operations alike, and no two in a model may have one name."""

    def __init__(self, built: Built) -> None:
        self.op_kinds = {
            class_word(each) for each in built.model.operations if not isinstance(each, keras.layers.Layer)
        }
        chosen = [*built.graph.nodes, *(layer.name for layer in built.layers.values() if not _is_made_up(layer))]
        self.chosen_stems = set(map(name_stem, chosen))

    def of(self, layer: keras.Layer) -> str | None:
        """None for a name that was made up, unless Keras might then take one that the spec chose."""
        if _is_made_up(layer) and class_word(layer) not in self.chosen_stems:
            return None
        return self.apart_from_ops(layer.name)

    def apart_from_ops(self, name: str) -> str:
        return f"{name}_layer" if name_stem(name) in self.op_kinds else name


def _is_made_up(layer: keras.Layer) -> bool:
    return name_stem(layer.name).replace("_", "")[1:].endswith(type(layer).__name__.lower())

"""Shared steps inside wrappers, in a form that survives a `.keras` file.

Keras builds any such model, but loads one only where each shared layer is wired in a single functional model.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.graph import Graph, Layer, Obj, Ref, Value, find
from graphdsl.engine.libraries import keras


def crossing_layers(graph: Graph) -> set[Layer]:
    """The layers that are used both inside a wrapper and outside it, or inside two wrappers."""

    def layers(graph: Graph) -> Iterator[Layer]:
        for layer in dict.fromkeys(call.layer for call in graph.calls):
            yield layer
            for nested in find(layer.op, Graph):
                yield from layers(nested)

    return {layer for layer, count in Counter(layers(graph)).items() if count > 1 and layer.op.kind != "op"}


def distributed_one_by_one(
    op: Obj, chain: Graph, layers: Mapping[Layer, keras.Layer], overrides: dict[str, Value]
) -> keras.Layer:
    """`TimeDistributed` of a chain, as a chain of `TimeDistributed`, which wires none of the layers inside."""
    before = [chain.inputs[0].id, *(call.id for call in chain.calls)]
    is_chain = all(
        call.layer in layers and list(call.arguments.values()) == [Ref(source)]
        for call, source in zip(chain.calls, before, strict=False)
    )
    if op.name != "TimeDistributed" or not is_chain:
        message = f"Keras could not load this model again: these steps are shared both inside {op.name} and elsewhere"
        hint = f"put the {op.name} itself under `shared`"
        raise SpecError(error("shared-in-wrapper", message, op.origin, hint))
    settings = {key: value for key, value in op.args.items() if key != "layer"}
    if len(chain.calls) == 1:
        return keras.layers.TimeDistributed(layers[chain.calls[0].layer], **settings, **overrides)
    wrappers = [keras.layers.TimeDistributed(layers[call.layer], **settings) for call in chain.calls]
    return keras.Sequential(wrappers, **overrides)


def keep_sharing_when_saved(model: keras.Model) -> None:
    """Serialise twice, since Keras marks a wrapped layer as shared only the second time that it meets it."""
    get_config = model.get_config

    def second_config() -> dict[str, object]:
        get_config()
        return get_config()

    model.get_config = second_config

"""Keras' recurrent layers and TimeDistributed obey a padding mask, but do not hand it on to the layers after them."""

from collections.abc import Iterator

from graphdsl.analysis.result import Analysis
from graphdsl.analysis.wiring import Wiring
from graphdsl.core.diagnostics import Diagnostic, warning
from graphdsl.core.graph import UNKNOWN, Ref

_RECURRENT = ("LSTM", "GRU", "SimpleRNN", "RNN", "Bidirectional")
_LOSE = (*_RECURRENT, "TimeDistributed")
_OBEY = (*_RECURRENT, "GlobalAveragePooling1D", "MultiHeadAttention", "Attention", "AdditiveAttention")
_HAND_ON = (
    *("Dense", "Activation", "ReLU", "Dropout", "SpatialDropout1D", "BatchNormalization", "LayerNormalization"),
    *("Add", "Concatenate", "MultiHeadAttention"),
)


def mask_faults(wiring: Wiring, analysis: Analysis) -> Iterator[Diagnostic]:
    padded: dict[Ref, str | None] = {}  # the sequences that hold padding, each with the layer that lost its mask
    for call in wiring.graph.calls:
        op, result = analysis.ops[call.id], Ref(call.id)
        losers = [padded[ref] for ref in call.refs if ref in padded]
        loser = losers[0] if losers and all(losers) else None
        if op.name == "Masking" or op.args.get("mask_zero"):
            padded[result] = None
        elif loser and op.name in _OBEY and not any(name.endswith("mask") for name in call.arguments):
            message = f"{op.name} reads the padding too: Keras' {loser} before it does not hand the mask on"
            hint = "make a node `keep: {compute: tokens != 0}`, and name it in `from` as this layer's mask"
            yield warning("mask-lost", message, call.origin, hint)
        elif losers and op.name in _HAND_ON:
            padded[result] = loser
        elif losers and op.name in _LOSE and (shape := analysis.shape(result)) is not UNKNOWN and len(shape) > 1:
            padded[result] = op.name

"""Which activation each tensor last went through, and so what values it can hold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphdsl import catalog
from graphdsl.analysis.result import Analysis
from graphdsl.analysis.wiring import REARRANGEMENTS
from graphdsl.core.diagnostics import Origin
from graphdsl.core.graph import Graph, Obj, Value, unwrapped

# The values that each activation can give.
BOUNDS = {
    **dict.fromkeys(("sigmoid", "hard_sigmoid", "softmax", "sparsemax"), (0.0, 1.0)),
    **dict.fromkeys(("tanh", "softsign", "hard_tanh"), (-1.0, 1.0)),
    **dict.fromkeys(("relu", "softplus", "exponential"), (0.0, math.inf)),
    **dict.fromkeys(("log_softmax", "log_sigmoid"), (-math.inf, 0.0)),
    **dict.fromkeys(("linear", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "mish"), (-math.inf, math.inf)),
    "relu6": (0.0, 6.0),
}

_BY_LAYER = {
    **dict.fromkeys(("BatchNormalization", "LayerNormalization", "GroupNormalization", "Embedding"), "linear"),
    **dict.fromkeys(("MultiHeadAttention", "RMSNormalization"), "linear"),
    "Softmax": "softmax",
    "LeakyReLU": "leaky_relu",
    "PReLU": "leaky_relu",
    "ELU": "elu",
}
_KEEP_DISTRIBUTION = (
    *REARRANGEMENTS,
    *("Dropout", "SpatialDropout", "Cropping", "UpSampling", "Resizing", "CenterCrop"),
    *("GlobalAveragePooling", "Average", "ops.mean"),
)
# These keep values within their bounds, but a softmax's no longer sum to 1.
_KEEP_BOUNDS = ("Concatenate", "ops.concatenate", "ops.stack", "ops.get_item", "MaxPooling", "GlobalMaxPooling")
_KEEP_UNBOUNDED = ("Add", "Subtract", "Multiply", "Dot", "ops.add", "ops.subtract", "ops.multiply", "ops.sum")


class Ending(NamedTuple):
    activation: str  # a key of BOUNDS
    origin: Origin  # of the step that decides it


def activation_of(op: Obj) -> str | None:
    """The activation that a step ends in, where it is one of Keras' own."""
    op = unwrapped(op)
    entry = catalog.lookup(op.kind, op.name)
    if entry is None or entry.plugin:
        return None
    args = catalog.with_defaults(op)
    found: Value
    if op.kind == "op":
        found = op.name.removeprefix("ops.")
    elif op.kind == "application":
        found = (args.get("classifier_activation", "softmax") or "linear") if args.get("include_top") else None
    elif op.name == "ReLU":
        found = None if args["max_value"] is not None else "leaky_relu" if args["negative_slope"] else "relu"
    elif "activation" in args:
        # A recurrent layer's activation is applied before its gates and beside its states.
        plain = "return_state" not in args or args["activation"] == "tanh"
        found = (args["activation"] or "linear") if plain else None
    else:
        found = _BY_LAYER.get(op.name)
    return found if isinstance(found, str) and found in BOUNDS else None


def endings_of(graph: Graph, analysis: Analysis) -> dict[int, Ending]:
    """By call, wherever it can be told."""
    endings: dict[int, Ending] = {}
    for call in graph.calls:
        op = unwrapped(analysis.ops.get(call.id, call.layer.op))
        given = [endings.get(ref.call) if ref.index == 0 else None for ref in call.refs]
        if op.name == "TimeDistributed" and isinstance(block := op.args.get("layer"), Graph):
            ending = endings_of(block, analysis).get(block.outputs[0].ref.call)
        elif (activation := activation_of(op)) and (op.name, activation) != ("Activation", "linear"):
            ending = Ending(activation, call.origin)
        else:
            ending = _handed_on(op, given)
        if ending:
            endings[call.id] = ending
    return endings


def _handed_on(op: Obj, given: Sequence[Ending | None]) -> Ending | None:
    first = given[0] if given else None
    if first is None or any(other is None or other.activation != first.activation for other in given):
        return None
    keeps = (
        activation_of(op) == "linear"
        or op.name.startswith(_KEEP_DISTRIBUTION)
        or (op.name.startswith(_KEEP_BOUNDS) and first.activation != "softmax")
        or (op.name in _KEEP_UNBOUNDED and first.activation == "linear" and not op.args.get("normalize"))
    )
    return first if keeps else None

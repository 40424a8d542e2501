"""What an output gives its loss: how wide it is, and which activation it last went through."""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphdsl import catalog
from graphdsl.analysis.result import Analysis
from graphdsl.analysis.wiring import REARRANGEMENTS, Wiring
from graphdsl.diagnostics import Origin
from graphdsl.graph import UNKNOWN, Dim, Obj, Output, Shape, Unknown, Value
from graphdsl.slots import Labels, labels_for, loss_key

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
_KEEP_VALUES = (
    *("Dropout", "SpatialDropout", "Cropping", "UpSampling", "Resizing", "CenterCrop"),
    *("GlobalAveragePooling", "AveragePooling", "ops.mean"),
)


@dataclass(frozen=True)
class Head:
    output: Output
    shape: Shape | Unknown
    width: Dim  # of the last axis
    dtype: str | None
    activation: str | None  # a key of BOUNDS, or None where it cannot be told
    origin: Origin  # of the step that decides the activation

    @property
    def name(self) -> str:
        return f"`{self.output.name}`"

    @property
    def loss(self) -> str:
        loss = self.output.loss
        return f"`{loss.name if isinstance(loss, Obj) else loss}`"

    @property
    def loss_key(self) -> str:
        return loss_key(self.output.loss)

    @property
    def labels(self) -> Labels | None:
        return labels_for(self.output.loss)

    @property
    def ending(self) -> str:
        """`has no activation`, `ends in relu`."""
        return "has no activation" if self.activation == "linear" else f"ends in {self.activation}"

    def at(self, key: str) -> Origin:
        return self.output.origin.at(key)


def unwrapped(op: Obj) -> Obj:
    while op.name == "TimeDistributed" and isinstance(op.args.get("layer"), Obj):
        op = op.args["layer"]
    return op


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


def _keeps_values(op: Obj) -> bool:
    passes_on = op.name == "Activation" and op.args.get("activation") in ("linear", None)
    return passes_on or op.name in REARRANGEMENTS or op.name.startswith(_KEEP_VALUES)


def head_of(output: Output, wiring: Wiring, analysis: Analysis) -> Head:
    tensor = analysis.tensor(output.ref)
    last = call = wiring.calls.get(output.ref.call)
    while call and len(wiring.reads[call.id]) == 1 and _keeps_values(analysis.ops[call.id]):
        call = wiring.calls.get(wiring.reads[call.id][0].call)
    width: Dim = UNKNOWN
    if tensor.shape is not UNKNOWN:
        width = tensor.shape[-1] if tensor.shape else 1
    elif last and last.layer.op.name == "Dense" and isinstance(units := analysis.ops[last.id].args.get("units"), int):
        width = units if units > 0 else UNKNOWN
    activation = activation_of(analysis.ops[call.id]) if call else None
    return Head(output, tensor.shape, width, tensor.dtype, activation, call.origin if call else output.origin)

"""Layers over sequences: recurrent layers, their wrappers, attention, and the spectrogram of a waveform."""

from dataclasses import replace

from graphdsl import catalog
from graphdsl.analysis.rules.core import affine_parameters
from graphdsl.analysis.rules.merging import cannot_combine
from graphdsl.analysis.rules.step import FLOAT, Operand, Result, Rule, Step, Undecided, gives
from graphdsl.core.graph import UNKNOWN, Graph, Obj, Shape
from graphdsl.core.tensors import TensorType, derived, differ, is_integer, product, shape_text, shapes_differ, total

_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}


def _initial_states(step: Step) -> tuple[Operand, ...]:
    given = step.args.get("initial_state")
    return () if given is None else tuple(map(step.operand, given if isinstance(given, tuple) else (given,)))


def _sequence(step: Step) -> Shape:
    operand = step.input
    if operand.shape is not UNKNOWN and len(operand.shape) == 1:
        step.mismatch(
            f"{step.name} needs (steps, features), but gets {step.describe(operand)}",
            "a recurrent layer before it needs `return_sequences: true`; ids need an Embedding; "
            f"and a plain series needs `Reshape: [{operand.shape[0] or -1}, 1]`",
        )
    return step.shape_of("steps", "features")


def recurrent(step: Step) -> Result:
    if step.args["stateful"]:
        step.invalid("stateful", f"a stateful {step.name} needs a fixed batch size, which a spec's inputs do not have")
    (steps, width), units = _sequence(step), step.args["units"]
    if step.args["unroll"] and steps is None:
        step.mismatch(f"{step.name} cannot unroll the free axis of {step.describe(step.input)}")
    states = (TensorType((units,), FLOAT),) * (2 if step.name == "LSTM" else 1)
    given = _initial_states(step)
    if given and len(given) != len(states):
        step.mismatch(
            f"`initial_state` of {step.name} takes {len(states)} of them, but is given {len(given)}",
            "an LSTM has two states, `node.1` and `node.2`; a GRU or SimpleRNN has one, `node.1`",
        )
    for state in given:
        if state.shape is not UNKNOWN and shapes_differ(state.shape, (units,)):
            step.mismatch(f"{step.name} has states of {shape_text((units,))}, but is given {step.describe(state)}")
    biases = bool(step.args["use_bias"]) * (2 if step.args.get("reset_after") else 1)
    parameters = product((_GATES[step.name], units, total((step.weighted(width), units, biases))))
    output = TensorType((steps, units) if step.args["return_sequences"] else (units,), FLOAT)
    return Result((output, *(states if step.args["return_state"] else ())), parameters, (width,))


def bidirectional(step: Step) -> Result:
    layer, merge_mode = step.args["layer"], step.args["merge_mode"]
    if step.args["backward_layer"] is not None or not isinstance(layer, Obj) or merge_mode is UNKNOWN:
        raise Undecided
    entry = catalog.lookup(layer.kind, layer.name)
    if entry and not entry.plugin and "go_backwards" not in entry.parameters:
        step.invalid("layer", f"Bidirectional wraps a recurrent layer, not {layer.name}", "use LSTM, GRU or SimpleRNN")
    if layer.name not in _GATES or layer.args.get("go_backwards"):
        raise Undecided
    states = _initial_states(step)
    if len(states) % 2:
        step.mismatch(f"Bidirectional needs states for both directions, but is given {len(states)}")
    halves = (states[: len(states) // 2], states[len(states) // 2 :])
    forward, _ = (step.around.run(layer, {"sequences": step.inputs, "initial_state": half or None}) for half in halves)
    output, *own_states = forward.tensors
    if merge_mode == "concat" and output.shape is not UNKNOWN:
        output = replace(output, shape=(*output.shape[:-1], product((output.shape[-1], 2))))
    outputs = (output, output) if merge_mode is None else (output,)
    return Result((*outputs, *own_states, *own_states), product((forward.parameters, 2)), forward.sized_by)


def time_distributed(step: Step) -> Result:
    shape, layer = step.shape(), step.args["layer"]
    if not isinstance(layer, Obj | Graph):
        raise Undecided
    if len(shape) < 2:
        step.shape_of("steps", "features")
    inner = step.around.run(layer, {"inputs": replace(step.input, shape=shape[1:])})
    if len(inner.tensors) != 1:
        raise Undecided
    each = inner.tensors[0].shape
    return gives(each if each is UNKNOWN else (shape[0], *each), inner.parameters, inner.sized_by)


def _attended(step: Step, query: Operand, value: Operand, key: Operand) -> tuple[Shape, Shape, Shape]:
    """The shapes of query, value and key, as sequences. Attention over more axes is left to Keras."""
    if any(operand.shape is not UNKNOWN and len(operand.shape) > 2 for operand in (query, value, key)):
        raise Undecided
    q, v, k = (step.shape_of("steps", "features", operand=operand) for operand in (query, value, key))
    if differ(v[0], k[0]):
        step.mismatch(
            f"{step.name} needs a key for each value, but gets {step.describe(key)} for {step.describe(value)}"
        )
    if (v[0] is None) != (k[0] is None):
        raise Undecided
    return q, v, k


def _projected(step: Step) -> tuple[Shape, Shape, Shape]:
    """Query, value and key of a layer that learns a projection of each."""
    if step.args["use_gate"] or step.args["flash_attention"] or step.args.get("attention_axes") is not None:
        raise Undecided
    query, value = step.operand(step.args["query"]), step.operand(step.args["value"])
    key = value if step.args.get("key") is None else step.operand(step.args["key"])
    shapes = _attended(step, query, value, key)
    for operand, shape in zip((query, value, key), shapes, strict=True):
        step.weighted(shape[-1], operand)
    return shapes


def multi_head_attention(step: Step) -> Result:
    q, v, k = _projected(step)
    width = step.args["output_shape"] or q[-1]
    scores = step.args.get("return_attention_scores")
    if not (width is UNKNOWN or (is_integer(width) and width > 0)) or (scores and q[0] != v[0]):
        raise Undecided
    heads = step.args["num_heads"]
    keys = product((heads, step.args["key_dim"]))
    values = product((heads, step.args["value_dim"] or step.args["key_dim"]))
    projections = ((q[-1], keys), (k[-1], keys), (v[-1], values), (values, width))
    parameters = total(affine_parameters(*sizes, step.args["use_bias"]) for sizes in projections)
    tensors = (TensorType((q[0], width), FLOAT), TensorType((heads, q[0], v[0]), FLOAT))
    return Result(tensors if scores else tensors[:1], parameters, (q[-1], v[-1], k[-1]))


def attention(step: Step) -> Result:
    """Attention and AdditiveAttention, which compare query and key as they are."""
    operands = step.operands()
    if len(operands) not in (2, 3):
        step.mismatch(f"{step.name} takes [query, value] or [query, value, key], but is given {len(operands)} tensors")
    if any(operand.shape is not UNKNOWN and len(operand.shape) != 2 for operand in operands):
        raise Undecided
    q, v, k = _attended(step, operands[0], operands[1], operands[-1])
    if 1 in (q[-1], k[-1]) and q[-1] != k[-1]:
        raise Undecided
    if differ(q[-1], k[-1]):
        cannot_combine(step, operands[0], operands[-1], free_axis=0)
    scale = 0 if not step.args["use_scale"] else step.weighted(q[-1], operands[0]) if step.name != "Attention" else 1
    tensors = (TensorType((q[0], v[-1]), FLOAT), TensorType((q[0], k[0]), FLOAT))
    parameters = total((scale, int(step.name == "Attention" and step.args["score_mode"] == "concat")))
    return Result(tensors if step.args.get("return_attention_scores") else tensors[:1], parameters, (scale,))


def mel_spectrogram(step: Step) -> Result:
    shape, bins = step.shape(), step.args["num_mel_bins"]
    window, stride = step.args["fft_length"], step.args["sequence_stride"]
    sizes = (bins, window, stride, used := step.args["sequence_length"] or window)
    if len(shape) != 1 or not all(is_integer(size) and size > 0 for size in sizes) or used > window:
        raise Undecided
    # Keras cannot pad a clip of half a window, and at a few lengths it states another shape than it computes.
    if is_integer(length := shape[0]) and (length <= window // 2 or window % 2 or (length + 1) % stride == 0):
        raise Undecided
    if step.args["window"] not in ("hann", "hamming", None):
        raise Undecided
    return gives((bins, derived(lambda samples: samples // stride + 1, length)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_GATES, recurrent),
    **dict.fromkeys(("Attention", "AdditiveAttention"), attention),
    "Bidirectional": bidirectional,
    "MelSpectrogram": mel_spectrogram,
    "TimeDistributed": time_distributed,
    "MultiHeadAttention": multi_head_attention,
}

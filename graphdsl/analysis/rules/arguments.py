"""The values that layers' arguments may take. Rules run only on arguments that have passed here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from graphdsl.analysis.tensors import is_integer, is_number
from graphdsl.diagnostics import Diagnostic, Origin, error, listing, near_match
from graphdsl.graph import UNKNOWN, Value


@dataclass(frozen=True)
class Expected:
    wording: str
    allows: Callable[[Value], bool]
    choices: tuple[str, ...] = ()


def _whole(value: Value, least: int) -> bool:
    return value is UNKNOWN or (is_integer(value) and value >= least)


def _one_or(count: int, allows: Callable[[Value], bool]) -> Callable[[Value], bool]:
    return lambda value: (
        (len(value) == count and all(map(allows, value))) if isinstance(value, tuple) else allows(value)
    )


def _optional(expected: Expected) -> Expected:
    return Expected(expected.wording, lambda value: value is None or expected.allows(value), expected.choices)


def _choice(*choices: str) -> Expected:
    return Expected(f"one of {listing(choices)}", lambda value: value in choices, choices)


def _per_axis(rank: int, least: int) -> Expected:
    wording = f"a whole number of at least {least}" + (f", or a list of {rank} of them" if rank > 1 else "")
    return Expected(wording, _one_or(rank, lambda value: _whole(value, least)))


def _margins(rank: int) -> Expected:
    both_ends = _one_or(2, lambda value: _whole(value, 0))
    if rank == 1:
        return Expected("a whole number of at least 0, or a pair of them", both_ends)
    return Expected(f"a whole number of at least 0, or a list of {rank} numbers or pairs", _one_or(rank, both_ends))


_COUNT = Expected("a whole number of at least 1", lambda value: _whole(value, 1))
_FRACTION = Expected("a number from 0 to 1", lambda value: is_number(value) and 0 <= value <= 1)
_NOT_NEGATIVE = Expected("a number of at least 0", lambda value: is_number(value) and value >= 0)
_FLAG = Expected("true or false", lambda value: value is None or isinstance(value, int))
_SIZES = Expected(
    "a list of whole numbers of at least 1, one of which may be -1",
    lambda value: isinstance(value, tuple) and value.count(-1) < 2 and all(_whole(n, 1) or n == -1 for n in value),
)
_AXES = Expected(
    "a whole number or a list of them",
    lambda value: all(map(is_integer, value)) if isinstance(value, tuple) else is_integer(value),
)

_COUNTS = (
    *("units", "filters", "depth_multiplier", "input_dim", "output_dim", "n", "height", "width", "num_tokens"),
    *("num_heads", "key_dim", "head_dim", "num_query_heads", "num_key_value_heads"),
)
_FLAGS = (
    *("use_bias", "center", "keepdims", "mask_zero", "normalize", "trainable", "include_top", "use_scale"),
    *("return_sequences", "return_state", "go_backwards", "stateful", "unroll", "reset_after"),
)
_EVERYWHERE = {
    **dict.fromkeys(_COUNTS, _COUNT),
    **dict.fromkeys(_FLAGS, _FLAG),
    **dict.fromkeys(("rate", "dropout", "recurrent_dropout", "momentum", "stddev"), _FRACTION),
    **dict.fromkeys(("epsilon", "negative_slope"), _NOT_NEGATIVE),
    "value_dim": _optional(_COUNT),
    "max_value": _optional(_NOT_NEGATIVE),
    "data_format": _optional(_choice("channels_last", "channels_first")),
    "merge_mode": _optional(_choice("concat", "sum", "mul", "ave")),
    "score_mode": _choice("dot", "concat"),
    "target_shape": _SIZES,
    "axis": _optional(_AXES),
    "axes": _AXES,
    "pooling": _optional(_choice("avg", "max")),
    "classes": _optional(_COUNT),
}
_RESAMPLING = _choice("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
_BY_LAYER = {
    "ReLU": {"threshold": _NOT_NEGATIVE},
    "ELU": {"alpha": Expected("a number", is_number)},
    "BatchNormalization": {"scale": _FLAG},
    "GroupNormalization": {
        "groups": Expected("a whole number of at least 1, or -1", lambda value: _whole(value, 1) or value == -1)
    },
    "RandomFlip": {"mode": _choice("horizontal", "vertical", "horizontal_and_vertical")},
    "Resizing": {"interpolation": _RESAMPLING},
    "UpSampling2D": {"interpolation": _RESAMPLING},
}


@cache
def _expectations(layer: str) -> Mapping[str, Expected]:
    expected = _EVERYWHERE | _BY_LAYER.get(layer, {})
    rank = next((rank for rank in (1, 2, 3) if f"{rank}D" in layer), None)
    if rank is None:
        return expected
    sizes = _per_axis(rank, 1)
    padding = _choice("valid", "same", "causal") if layer == "Conv1D" else _choice("valid", "same")
    return expected | {
        **dict.fromkeys(("kernel_size", "pool_size", "dilation_rate"), sizes),
        "size": sizes if rank > 1 else _COUNT,
        "strides": _optional(sizes) if "Pooling" in layer else sizes,
        "output_padding": _optional(_per_axis(rank, 0)),
        "groups": _COUNT,
        "cropping": _margins(rank),
        "padding": _margins(rank) if layer.startswith("ZeroPadding") else _any_case(padding, layer),
    }


def _any_case(padding: Expected, layer: str) -> Expected:
    """Convolutions take `SAME` for `same`; pooling layers do not."""
    if "Pooling" in layer:
        return padding
    return Expected(padding.wording, lambda value: padding.allows(str(value).lower()), padding.choices)


def argument_faults(layer: str, args: Mapping[str, Value], origin: Origin) -> Iterator[Diagnostic]:
    """An error for each of a layer's given arguments whose value Keras would refuse or misread."""
    expectations = _expectations(layer)
    for name, value in args.items():
        expected = expectations.get(name)
        if expected and value is not UNKNOWN and not expected.allows(value):
            message = f"`{name}` of {layer} must be {expected.wording}, not {_written(value)}"
            yield error("invalid-argument", message, origin.at(name), _hint(expected, value))


def _hint(expected: Expected, value: Value) -> str | None:
    if expected.choices:
        return near_match(value, expected.choices)
    if isinstance(value, float) and expected.allows(1) and not expected.allows(0.5):
        return "`/` gives a fraction; `//` and `round` give whole numbers"
    if expected is _FRACTION and is_number(value) and 5 <= value <= 100:
        return f"for {value:g}%, write {value / 100:g}"
    return None


def _written(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_written, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"`{value[:60]}`" if isinstance(value, str) else str(getattr(value, "name", value))[:60]

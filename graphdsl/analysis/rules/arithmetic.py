"""The elementwise functions and reductions of `keras.ops`."""

from graphdsl.analysis.rules.merging import broadcast, common_dtype
from graphdsl.analysis.rules.step import FLOAT, Operand, Result, Rule, Step, Undecided, gives
from graphdsl.core.graph import UNKNOWN, find
from graphdsl.core.tensors import is_integer, is_number

_TESTS = (
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal", "isnan", "isinf", "isfinite"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "all", "any"),
)
_ELEMENTWISE = (
    *("abs", "absolute", "negative", "sign", "square", "sqrt", "rsqrt", "reciprocal", "round", "floor", "ceil"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "clip", "nan_to_num", "stop_gradient", "copy"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"),
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "softplus", "softsign"),
    *("sigmoid", "log_sigmoid", "hard_sigmoid", "hard_silu", "hard_swish", "ones_like", "zeros_like", "cast"),
    *("isnan", "isinf", "isfinite", "logical_not"),
)
_BROADCASTING = (
    *("add", "subtract", "multiply", "divide", "true_divide", "divide_no_nan", "floor_divide", "mod", "power"),
    *("maximum", "minimum", "logaddexp", "arctan2", "where", "logical_and", "logical_or", "logical_xor"),
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
)
_REDUCTIONS = (
    *("sum", "mean", "max", "min", "amax", "amin", "prod", "std", "var", "logsumexp", "all", "any"),
    *("median", "argmax", "argmin"),
)
_ALWAYS_ACROSS_ROWS = ("ravel", "vstack", "vsplit", "flipud", "vdot", "outer", "corrcoef", "cov")
_PAIRWISE_PRODUCTS = ("dot", "inner", "kron")
_PLAIN_DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


def _dtype(step: Step, given: str | None) -> str | None:
    """The result's dtype. Keras' promotion of anything but floats is left unsaid."""
    function, asked = step.name.removeprefix("ops."), step.args.get("dtype")
    if asked is not None:
        if asked not in _PLAIN_DTYPES:
            raise Undecided
        return asked
    if function in _TESTS:
        return "bool"
    if function in ("argmax", "argmin"):
        return "int32"
    return FLOAT if given == FLOAT else None


def elementwise(step: Step) -> Result:
    if any(not (value is None or isinstance(value, int | float)) for value in _settings(step)):
        raise Undecided
    return gives(step.input.shape, dtype=_dtype(step, step.input.dtype))


def _settings(step: Step) -> list[object]:
    return [value for name, value in step.args.items() if value is not step.inputs and name != "dtype"]


def broadcasting(step: Step) -> Result:
    values = list(step.args.values())
    operands = [value for value in values if isinstance(value, Operand)]
    if not operands or not all(isinstance(value, Operand) or is_number(value) or value is UNKNOWN for value in values):
        raise Undecided
    shapes = list(map(step.shape, operands))
    for operand, shape in zip(operands, shapes, strict=True):
        if len(shape) != len(shapes[0]):
            step.on_batch_axis(
                f"{step.describe(operands[0])} and {step.describe(operand)} have different numbers of axes, "
                "so the batch of one lines up with another axis of the other",
                "keep the axis with `keepdims=True`, or add one with `[:, None]`",
            )
    valued = [operand for operand in operands if operand is not step.args.get("condition")]
    return gives(broadcast(step, operands), dtype=_dtype(step, common_dtype(valued) if valued else None))


def _axes(step: Step) -> list[int]:
    if step.args["axis"] is None:
        step.on_batch_axis("with no `axis` it takes in the whole batch", "give `axis`: -1 is the last axis of each row")
    return step.axes(step.args["axis"], len(step.shape()))


def reduction(step: Step) -> Result:
    reduced, shape = _axes(step), step.shape()
    if step.name.startswith("ops.arg") and (step.args["keepdims"] or not is_integer(step.args["axis"])):
        raise Undecided
    kept = [
        1 if index in reduced else size
        for index, size in enumerate(shape)
        if step.args["keepdims"] or index not in reduced
    ]
    return gives(tuple(kept), dtype=_dtype(step, step.input.dtype))


def along_axis(step: Step) -> Result:
    if isinstance(step.args["axis"], tuple):
        raise Undecided
    _axes(step)
    return gives(step.shape(), dtype=_dtype(step, step.input.dtype))


def one_hot(step: Step) -> Result:
    classes = step.args["num_classes"]
    if (
        step.args["axis"] != -1
        or step.args["sparse"]
        or not (classes is UNKNOWN or (is_integer(classes) and classes > 0))
    ):
        raise Undecided
    return gives((*step.shape(), classes), dtype=_dtype(step, FLOAT))


def norm(step: Step) -> Result:
    _axes(step)
    if step.args["ord"] not in (None, 1, 2) or not is_integer(step.args["axis"]):
        raise Undecided
    return reduction(step)


def keep_off_batch(step: Step) -> None:
    """For an op that has no rule, and of which Keras would say nothing: its arguments may still name the batch."""
    operands = list(find(step.args, Operand))
    if not any(find(step.inputs, Operand)) or any(operand.shape is UNKNOWN for operand in operands):
        return
    function, axis = step.name.rpartition(".")[2], step.args.get("axis", 1)
    if function in _ALWAYS_ACROSS_ROWS or (function in _PAIRWISE_PRODUCTS and len(operands) == 2):
        step.on_batch_axis("it treats the batch as one more axis of data", "use an op that takes an `axis`, or a layer")
    if (axis is None and function != "cross") or 0 in (axis if isinstance(axis, tuple) else (axis,)):
        _axes(step)


def _ops(names: tuple[str, ...], rule: Rule) -> dict[str, Rule]:
    return {f"ops.{name}": rule for name in names}


RULES: dict[str, Rule] = {
    **_ops(_ELEMENTWISE, elementwise),
    **_ops(_BROADCASTING, broadcasting),
    **_ops(_REDUCTIONS, reduction),
    **_ops(("softmax", "log_softmax", "normalize", "cumsum", "cumprod", "flip", "sort", "roll"), along_axis),
    **_ops(("norm", "linalg.norm"), norm),
    "ops.one_hot": one_hot,
}

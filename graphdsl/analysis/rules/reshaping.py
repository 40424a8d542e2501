"""Layers and ops that rearrange a tensor without changing its values."""

from graphdsl.analysis.rules.step import Result, Rule, Step, Undecided, gives
from graphdsl.core.graph import UNKNOWN, Dim, Shape, Value
from graphdsl.core.tensors import TensorType, derived, differ, is_integer, product, replaced, shape_text

_MOST_PARTS = 1024


def _rearranged(step: Step, shape: Shape) -> Result:
    return gives(shape, dtype=step.input.dtype)


def flatten(step: Step) -> Result:
    shape = step.input.shape
    return _rearranged(step, (UNKNOWN if shape is UNKNOWN else product(shape),))


def _size(step: Step) -> Dim:
    return UNKNOWN if step.input.shape is UNKNOWN else product(step.input.shape)


def reshape(step: Step) -> Result:
    wanted, size = step.args["target_shape"], _size(step)
    if wanted is UNKNOWN:
        raise Undecided
    given = product(n for n in wanted if n != -1)
    if is_integer(size) and is_integer(given) and (size % given if -1 in wanted else size != given):
        step.mismatch(
            f"Reshape cannot make {shape_text(wanted)} of {step.describe(step.input)}, which holds {size} values",
            f"the sizes leave out the batch and must multiply to {size}; one of them may be -1",
        )
    return _rearranged(step, tuple(derived(int.__floordiv__, size, given) if n == -1 else n for n in wanted))


def permute(step: Step) -> Result:
    order = step.args["dims"]
    if not (isinstance(order, tuple) and all(map(is_integer, order)) and sorted(order) == [*range(1, len(order) + 1)]):
        step.invalid("dims", "`dims` of Permute must list each axis once, counting from 1", "[2, 1] swaps two axes")
    shape = step.shape_of(*(f"axis {axis}" for axis in sorted(order)))
    return _rearranged(step, tuple(shape[axis - 1] for axis in order))


def repeat_vector(step: Step) -> Result:
    return gives((step.args["n"], *step.shape_of("features")))


def op_reshape(step: Step) -> Result:
    wanted, size = step.args["newshape"], _size(step)
    if not (isinstance(wanted, tuple) and wanted and all(is_integer(n) or n is UNKNOWN for n in wanted)):
        raise Undecided
    hint = "the first size is the batch's, and must be -1; the Reshape layer takes the sizes of one row"
    if wanted[0] != -1:
        step.on_batch_axis(f"it fixes the batch at {wanted[0]} rows", hint)
    if any(is_integer(n) and n < 1 for n in wanted[1:]):
        step.invalid("newshape", "`newshape` must be -1, for the batch, and then sizes of at least 1", hint)
    if differ(size, product(wanted[1:])):
        reason = f"a row of {step.describe(step.input)} holds {size} values, not {product(wanted[1:])}"
        step.on_batch_axis(reason, f"the sizes after the -1 must multiply to {size}")
    return _rearranged(step, wanted[1:])


def transpose(step: Step) -> Result:
    shape, order = step.shape(), step.args["axes"]
    if order is None:
        order = tuple(range(len(shape), -1, -1))
    if not (isinstance(order, tuple) and all(map(is_integer, order))):
        raise Undecided
    if len(order) != len(shape) + 1:
        message = f"`axes` lists {len(order)} axes, but {step.describe(step.input)} has {len(shape) + 1} with the batch"
        step.invalid("axes", message)
    if order[0] not in (0, -len(order)):
        step.on_batch_axis("it moves axis 0, the batch", "start `axes` with 0, as in [0, 2, 1]")
    return _rearranged(step, tuple(shape[index] for index in step.axes(order[1:], len(shape), "axes")))


def swapaxes(step: Step) -> Result:
    shape = step.shape()
    first, second = (step.axis(step.args[name], len(shape), name) for name in ("axis1", "axis2"))
    return _rearranged(step, replaced(replaced(shape, first, shape[second]), second, shape[first]))


def expand_dims(step: Step) -> Result:
    shape = step.shape()
    index = step.axis(step.args["axis"], len(shape) + 1)
    return _rearranged(step, (*shape[:index], 1, *shape[index:]))


def squeeze(step: Step) -> Result:
    if step.args["axis"] is None:
        step.on_batch_axis("with no `axis` it also removes the batch axis of a single row", "give `axis`, such as -1")
    shape = step.shape()
    removed = step.axes(step.args["axis"], len(shape))
    if any(differ(shape[index], 1) for index in removed):
        step.mismatch(f"{step.name} can only remove an axis of size 1, and gets {step.describe(step.input)}")
    if any(shape[index] is None for index in removed):
        raise Undecided
    return _rearranged(step, tuple(size for index, size in enumerate(shape) if index not in removed))


def repeat(step: Step) -> Result:
    if step.args["axis"] is None:
        step.on_batch_axis("with no `axis` it flattens the whole batch", "give `axis`, such as -1")
    shape, times = step.shape(), step.args["repeats"]
    index = step.axis(step.args["axis"], len(shape))
    if not (is_integer(times) and times > 0):
        raise Undecided
    return _rearranged(step, replaced(shape, index, product((shape[index], times))))


def split(step: Step) -> Result:
    shape, parts = step.shape(), step.args["indices_or_sections"]
    index = step.axis(step.args["axis"], len(shape))
    size = shape[index]
    if not (is_integer(parts) and 0 < parts <= _MOST_PARTS):
        raise Undecided
    if is_integer(size) and size % parts:
        step.mismatch(f"{step.name} cannot cut the {size} of {step.describe(step.input)} into {parts} equal parts")
    return Result(
        (TensorType(replaced(shape, index, derived(int.__floordiv__, size, parts)), step.input.dtype),) * parts
    )


def get_item(step: Step) -> Result:
    shape = step.shape()
    key = _spelt_out(step, step.args["key"], len(shape) + 1)
    if key[0] != slice(None):
        step.on_batch_axis("its first index picks among rows", "start with `:` for the batch, as in `x[:, 0]`")
    sizes = iter(shape)
    kept = [1 if part is None else _indexed(step, next(sizes), part) for part in key[1:]]
    return _rearranged(step, tuple(size for size, part in zip(kept, key[1:], strict=True) if not is_integer(part)))


def _spelt_out(step: Step, key: Value, axes: int) -> tuple[Value, ...]:
    """The key with an entry for every axis."""
    key = key if isinstance(key, tuple) else (key,)
    if key.count(...) > 1 or not all(
        part in (None, ...) or is_integer(part) or isinstance(part, slice) for part in key
    ):
        raise Undecided
    unnamed = axes - (len(key) - key.count(None) - key.count(...))
    if unnamed < 0:
        step.mismatch(f"there are more indices than {step.describe(step.input)} and the batch have axes")
    gap = key.index(...) if ... in key else len(key)
    return (*key[:gap], *[slice(None)] * unnamed, *key[gap + 1 :])


def _indexed(step: Step, size: Dim, part: int | slice) -> Dim:
    if isinstance(part, int):
        if is_integer(size) and not -size <= part < size:
            step.mismatch(f"index {part} is outside {step.describe(step.input)}", "indices count from 0")
        return 1
    if part.step == 0 or not all(end is None or is_integer(end) for end in (part.start, part.stop, part.step)):
        raise Undecided
    length = derived(lambda known: len(range(*part.indices(known))), size)
    if length == 0:
        step.vanishes("the slice is empty", "a slice stops before its end, and indices count from 0")
    return length


RULES: dict[str, Rule] = {
    "Flatten": flatten,
    "Reshape": reshape,
    "Permute": permute,
    "RepeatVector": repeat_vector,
    "ops.reshape": op_reshape,
    "ops.transpose": transpose,
    "ops.swapaxes": swapaxes,
    "ops.expand_dims": expand_dims,
    "ops.squeeze": squeeze,
    "ops.repeat": repeat,
    "ops.split": split,
    "ops.get_item": get_item,
}

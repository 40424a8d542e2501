"""Layers over space or time: convolution, pooling, padding, cropping, resizing and image augmentation."""

from graphdsl.analysis.rules.core import affine_parameters
from graphdsl.analysis.rules.step import Result, Rule, Step, Undecided, gives
from graphdsl.core.graph import UNKNOWN, Dim, Shape, Value
from graphdsl.core.tensors import derived, is_integer, is_number, product, total

_AXES = {1: ("steps",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def _split(step: Step, rank: int) -> tuple[Shape, Dim]:
    """An input's spatial sizes and its channels."""
    if step.channels_first:
        shape = step.shape_of("channels", *_AXES[rank])
        return shape[1:], shape[0]
    shape = step.shape_of(*_AXES[rank], "channels")
    return shape[:-1], shape[-1]


def _joined(step: Step, space: Shape, channels: Dim) -> Shape:
    return (channels, *space) if step.channels_first else (*space, channels)


def _each(value: Value, count: int) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,) * count


def _reach(step: Step) -> Shape:
    """How far the kernel stretches on each axis, once dilated."""
    sizes = zip(_each(step.args["kernel_size"], step.rank), _each(step.args["dilation_rate"], step.rank), strict=True)
    return tuple(derived(lambda kernel, dilation: (kernel - 1) * dilation + 1, *pair) for pair in sizes)


def _slid(step: Step, space: Shape, window: Shape, strides: Value) -> Shape:
    """The sizes left once a window has slid over the space."""
    padded = str(step.args["padding"]).lower() != "valid"
    left = tuple(
        derived(lambda size, reach, stride: (size - reach) // stride + 1, size, 1 if padded else reach, stride)
        for size, reach, stride in zip(space, window, _each(strides, len(space)), strict=True)
    )
    if any(is_integer(size) and size < 1 for size in left):
        step.vanishes(
            f"its window of {' x '.join(map(str, window))} does not fit",
            "use `padding: same`, fewer pooling or strided steps before it, or a larger input",
        )
    return left


def _strided_and_dilated(step: Step) -> bool:
    return all(
        any(is_integer(size) and size > 1 for size in _each(step.args[name], 1))
        for name in ("strides", "dilation_rate")
    )


def _refuse_strided_and_dilated(step: Step) -> None:
    if _strided_and_dilated(step):
        step.invalid("dilation_rate", f"{step.name} cannot have both `strides` and `dilation_rate` above 1")


def _kernel_cells(step: Step) -> Dim:
    return product(_each(step.args["kernel_size"], step.rank))


def convolution(step: Step) -> Result:
    filters, groups = step.args["filters"], step.args["groups"]
    _refuse_strided_and_dilated(step)
    if is_integer(filters) and is_integer(groups) and filters % groups:
        step.invalid("groups", f"{step.name} cannot divide {filters} filters into {groups} groups")
    space, channels = _split(step, step.rank)
    if is_integer(channels) and is_integer(groups) and channels % groups:
        step.mismatch(f"{step.name} cannot divide the channels of {step.describe(step.input)} into {groups} groups")
    fan_in = derived(lambda cells, n, parts: cells * n // parts, _kernel_cells(step), step.weighted(channels), groups)
    shape = _joined(step, _slid(step, space, _reach(step), step.args["strides"]), filters)
    return gives(shape, affine_parameters(fan_in, filters, step.args["use_bias"]), (channels,))


def depthwise_convolution(step: Step) -> Result:
    """A depthwise convolution, and the pointwise one that follows it in a separable layer."""
    if _strided_and_dilated(step):
        raise Undecided
    space, channels = _split(step, step.rank)
    width = product((step.weighted(channels), step.args["depth_multiplier"]))
    space = _slid(step, space, _reach(step), step.args["strides"])
    cells, biased = _kernel_cells(step), step.args["use_bias"]
    if step.name.startswith("Depthwise"):
        return gives(_joined(step, space, width), affine_parameters(cells, width, biased), (channels,))
    parameters = total((product((cells, width)), affine_parameters(width, step.args["filters"], biased)))
    return gives(_joined(step, space, step.args["filters"]), parameters, (channels,))


def transposed_convolution(step: Step) -> Result:
    _refuse_strided_and_dilated(step)
    strides, extras = _each(step.args["strides"], step.rank), _each(step.args["output_padding"], step.rank)
    if any(is_integer(a) and is_integer(b) and a >= b for a, b in zip(extras, strides, strict=True)):
        step.invalid("output_padding", f"`output_padding` of {step.name} must be less than its `strides`")
    padded = str(step.args["padding"]).lower() == "same"

    def grown(size: int, reach: int, stride: int, extra: int | None = None) -> int:
        if extra is None:
            return size * stride + (0 if padded else max(reach - stride, 0))
        return (size - 1) * stride + (reach % 2 if padded else reach) + extra

    space, channels = _split(step, step.rank)
    given = (space, _reach(step), strides) + (() if step.args["output_padding"] is None else (extras,))
    space = tuple(derived(grown, *sizes) for sizes in zip(*given, strict=True))
    if 0 in space:
        raise Undecided
    fan_in, filters = product((_kernel_cells(step), step.weighted(channels))), step.args["filters"]
    return gives(_joined(step, space, filters), affine_parameters(fan_in, filters, step.args["use_bias"]), (channels,))


def pooling(step: Step) -> Result:
    space, channels = _split(step, step.rank)
    window = _each(step.args["pool_size"], step.rank)
    return gives(_joined(step, _slid(step, space, window, step.args["strides"] or window), channels))


def global_pooling(step: Step) -> Result:
    _, channels = _split(step, step.rank)
    return gives(_joined(step, (1,) * step.rank if step.args["keepdims"] else (), channels))


def _margins(step: Step, given: Value) -> list[Dim]:
    """What is added or cut on each axis, at both ends together."""
    return [total(_each(ends, 2)) for ends in ((given,) if step.rank == 1 else _each(given, step.rank))]


def padding(step: Step) -> Result:
    space, channels = _split(step, step.rank)
    parts = zip(space, _margins(step, step.args["padding"]), strict=True)
    return gives(_joined(step, tuple(map(total, parts)), channels))


def cropping(step: Step) -> Result:
    space, channels = _split(step, step.rank)
    margins = _margins(step, step.args["cropping"])
    left = tuple(derived(lambda size, cut: size - cut, *pair) for pair in zip(space, margins, strict=True))
    if any(is_integer(size) and size < 1 for size in left):
        step.vanishes(
            f"it cuts off {' x '.join(map(str, margins))}", "each `cropping` is cut from both ends of its axis"
        )
    return gives(_joined(step, left, channels))


def upsampling(step: Step) -> Result:
    space, channels = _split(step, step.rank)
    factors = zip(space, _each(step.args["size"], step.rank), strict=True)
    return gives(_joined(step, tuple(map(product, factors)), channels))


def spatial_dropout(step: Step) -> Result:
    return gives(_joined(step, *_split(step, step.rank)))


# These inherit a `factor` argument, and refuse it.
_WITHOUT_FACTOR = (
    *("Resizing", "CenterCrop", "RandomCrop", "RandomFlip"),
    *("RandomZoom", "RandomTranslation", "RandomShear"),
)


def _image(step: Step) -> tuple[Shape, Dim]:
    if "bounding_box_format" in step.written or ("factor" in step.written and step.name in _WITHOUT_FACTOR):
        raise Undecided
    if step.input.shape is not UNKNOWN and len(step.input.shape) == 2:
        shown = step.describe(step.input)
        step.on_batch_axis(f"it takes a whole batch of {shown} for one image", "add a channel axis, as in [28, 28, 1]")
    return _split(step, 2)


def resizing(step: Step) -> Result:
    if step.args.get("fill_mode", "constant") != "constant":
        raise Undecided
    return gives(_joined(step, (step.args["height"], step.args["width"]), _image(step)[1]))


def _sides(value: Value) -> tuple[int, ...]:
    sides = _each(value, 2)
    if len(sides) != 2 or not all(is_integer(side) and side > 0 for side in sides):
        raise Undecided
    return sides


def extract_patches(step: Step) -> Result:
    size, strides = step.args["size"], step.args["strides"]
    window = _sides(size)
    usual = step.args["dilation_rate"] == 1 and step.args["padding"] in ("valid", "same")
    if not usual or step.args["data_format"] not in (None, "channels_last") or len(step.shape()) != 3:
        raise Undecided
    *space, channels = step.shape()
    left = _slid(step, tuple(space), window, _sides(size if strides is None else strides))
    return gives((*left, product((*window, channels))), dtype=step.input.dtype)


# The arguments whose bounds differ from one augmentation to the next. A number from 0 to 1 suits them all.
_AMOUNTS = ("factor", "height_factor", "width_factor", "x_factor", "y_factor")
_SIGNED = ("RandomZoom", "RandomRotation", "RandomTranslation", "RandomBrightness")  # a pair may start from -1
_SAFE_CHOICES = {"interpolation": ("nearest", "bilinear"), "fill_mode": ("reflect", "wrap", "constant", "nearest")}


def augmentation(step: Step) -> Result:
    def plain(amount: Value) -> bool:
        ends = _each(amount, 2)
        least = -1 if step.name in _SIGNED and isinstance(amount, tuple) else 0
        return len(ends) == 2 and all(is_number(end) and least <= end <= 1 for end in ends)

    low_and_high = _each(step.args.get("value_range", (0, 1)), 1)
    if not (
        all(plain(step.args[name]) for name in _AMOUNTS if step.args.get(name) is not None)
        and all(step.args.get(name, choices[0]) in choices for name, choices in _SAFE_CHOICES.items())
        and len(low_and_high) == 2
        and all(map(is_number, low_and_high))
    ):
        raise Undecided
    return gives(_joined(step, *_image(step)))


def colour_augmentation(step: Step) -> Result:
    if _image(step)[1] not in (3, UNKNOWN):
        raise Undecided
    return augmentation(step)


def _ranks(pattern: str, rule: Rule, most: int = 3) -> dict[str, Rule]:
    return {pattern.format(rank): rule for rank in range(1, most + 1)}


RULES: dict[str, Rule] = {
    **_ranks("Conv{}D", convolution),
    **_ranks("Conv{}DTranspose", transposed_convolution),
    **_ranks("DepthwiseConv{}D", depthwise_convolution, most=2),
    **_ranks("SeparableConv{}D", depthwise_convolution, most=2),
    **_ranks("MaxPooling{}D", pooling),
    **_ranks("AveragePooling{}D", pooling),
    **_ranks("GlobalMaxPooling{}D", global_pooling),
    **_ranks("GlobalAveragePooling{}D", global_pooling),
    **_ranks("ZeroPadding{}D", padding),
    **_ranks("Cropping{}D", cropping),
    **_ranks("UpSampling{}D", upsampling),
    **_ranks("SpatialDropout{}D", spatial_dropout),
    **dict.fromkeys(("Resizing", "CenterCrop", "RandomCrop"), resizing),
    "ops.image.extract_patches": extract_patches,
    **dict.fromkeys(("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomShear"), augmentation),
    **dict.fromkeys(("RandomBrightness", "RandomContrast", "RandomSharpness", "RandomInvert"), augmentation),
    **dict.fromkeys(("RandomHue", "RandomSaturation", "RandomColorDegeneration"), colour_augmentation),
}

"""The models of `keras.applications`, from a table that tests/analysis/application_table.py measures."""

import functools
import json
from pathlib import Path

from graphdsl.analysis.rules.step import Result, Step, Undecided, gives
from graphdsl.core.graph import UNKNOWN, Shape
from graphdsl.core.tensors import derived, differ, is_integer, shape_text

TABLE = Path(__file__).with_suffix(".json")
REDUCTION = 32  # how many times smaller than its image an application's last feature map is

# What else an application takes changes its layers, and is left to Keras.
_FOLLOWED = {"include_top", "weights", "input_shape", "pooling", "classes", "classifier_activation", "name"}


@functools.cache
def _table() -> dict[str, dict[str, int]]:
    return json.loads(TABLE.read_bytes())


def application(step: Step) -> Result:
    facts = _table().get(step.name)
    shape = step.shape_of("height", "width", "channels")
    if facts is None:
        raise Undecided
    if step.args["weights"] == "imagenet":
        _check_pretrained(step, shape, facts["size"])
    if (
        not step.written.keys() <= _FOLLOWED
        or step.args["input_shape"] not in (None, shape)
        or shape[-1] not in (3, UNKNOWN)
        or any(is_integer(size) and size < facts["smallest"] for size in shape[:-1])
    ):
        raise Undecided
    if step.args["include_top"]:
        if shape[:-1] != (facts["size"],) * 2 or step.args["classes"] is None:
            raise Undecided
        parameters = derived(lambda n: facts["body"] + facts["top"] + n * facts["per_class"], step.args["classes"])
        return gives((step.args["classes"],), parameters, shape)
    space = tuple(derived(lambda size: (size + facts["offset"]) // REDUCTION, size) for size in shape[:-1])
    return gives((*(() if step.args["pooling"] else space), facts["channels"]), facts["body"], shape)


def _check_pretrained(step: Step, shape: Shape, size: int) -> None:
    """`check` never downloads, so Keras itself would only complain of these once training began."""
    pretrained, shown = f"{step.name} with `weights: imagenet`", step.describe(step.input)
    if differ(shape[-1], 3):
        step.mismatch(
            f"{pretrained} needs 3 channels, but gets {shown}", "an `image` is read as colour if its shape ends in 3"
        )
    if not step.args["include_top"]:
        return
    own_top = "use `include_top: false` and `pooling: avg`, and add your own Dense layer"
    if differ(step.args["classes"], 1000):
        step.invalid("classes", f"the top of {pretrained} has 1000 classes", own_top)
    if "MobileNet" not in step.name and any(differ(side, size) for side in shape[:-1]):
        step.mismatch(f"the top of {pretrained} needs {shape_text((size, size, 3))}, but gets {shown}", own_top)

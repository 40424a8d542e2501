"""A target that does not suit its output or its loss, and windows without an order in time."""

from collections.abc import Iterator

from graphdsl.analysis.data_needs import declared_slots
from graphdsl.analysis.lints.activations import BOUNDS
from graphdsl.analysis.lints.heads import Head
from graphdsl.analysis.result import Analysis
from graphdsl.analysis.sizes import answer_of, holds_ids, target_shape
from graphdsl.analysis.wiring import Wiring
from graphdsl.core.config import Definition
from graphdsl.core.diagnostics import Diagnostic, Span, error, warning
from graphdsl.core.feature import Feature, Spread, column_count
from graphdsl.core.graph import UNKNOWN
from graphdsl.core.tensors import differ, fits, product, shape_text
from graphdsl.features.kinds.window import look_ahead_faults
from graphdsl.tables.names import folded

_ONE_AXIS_LESS = "Flatten, pool, or leave out `return_sequences` before the last layer"


def target_faults(head: Head, wiring: Wiring, analysis: Analysis) -> Iterator[Diagnostic]:
    yield from _class_settings(head)
    target = head.output.target
    held: tuple[Feature, ...] = (target,) if target else ()
    if target and target.copied_input:
        held = next((node.read for node in wiring.graph.inputs if node.name == target.copied_input), ())
    spreads = [spread for feature in held if (spread := feature.spread(head.traits.labels))]
    scale_faults = (fault for spread in spreads if (fault := _scale(head, spread) or _reach(head, spread)))
    if fault := _kind(head) or _shape(head, analysis) or next(scale_faults, None) or _doubtful_kind(head):
        yield fault


def _class_settings(head: Head) -> Iterator[Diagnostic]:
    output, target, labels = head.output, head.output.target, head.traits.labels
    has_labels = answer_of(output) in ("classes", "tags")
    is_plain = answer_of(output) != "sequence" and not (target and (target.is_window or target.copied_input))
    if output.class_weight is not None and not (has_labels or (labels and is_plain)):
        message = f"`class_weight` weighs classes, but the target of {head.name} is not a category"
        hint = "use `target: {category: COLUMN}`, or leave it out"
        yield error("class-weight", message, head.at("class_weight"), hint)
    elif head.traits.is_overlap and (output.class_weight or output.sample_weight):
        key = "class_weight" if output.class_weight else "sample_weight"
        message = f"{head.loss} is one ratio over many values, which `{key}` cannot weigh one by one"
        yield error("class-weight", message, head.at(key), "use binary_crossentropy, or leave the weights out")
    may_be_mask = labels in ("index", "one_hot") or (labels and answer_of(output) == "picture")
    if output.threshold and not (has_labels or (may_be_mask and is_plain)):
        message = f"`threshold` turns a probability into a label, but the target of {head.name} has no labels"
        yield error("bad-threshold", message, head.at("threshold"), "read the target as a `category` or as `tags`")


def _kind(head: Head) -> Diagnostic | None:
    answer = answer_of(head.output)
    if answer == "tags" and (head.activation == "softmax" or head.traits.labels in ("one_hot", "index")):
        message = f"a row can have any number of tags, but {head.name} chooses one class"
        return error("loss-target", message, head.at("target"), "use sigmoid with binary_crossentropy")
    if head.traits.quantiles and answer not in ("numbers", None):
        message = f"`pinball` learns quantiles of numbers, but the target of {head.name} is not a number"
        return error("loss-target", message, head.at("target"), "read it as a `number`, a `window` or an `array`")
    return None


def _doubtful_kind(head: Head) -> Diagnostic | None:
    answer = answer_of(head.output)
    if answer == "classes" and head.traits.is_distance:
        message = f"{head.loss} measures a distance between numbers, but the target of {head.name} is a category"
        hint = "use categorical_crossentropy or binary_crossentropy; or read the target as a `number`"
        return warning("loss-target", message, head.at("loss"), hint)
    if answer == "numbers" and head.activation == "softmax" and head.traits.is_distance:
        message = f"{head.name} ends in softmax, so its predictions will always sum to 1"
        return warning("target-range", message, head.origin, "leave the activation out to predict numbers")
    return None


def _shape(head: Head, analysis: Analysis) -> Diagnostic | None:
    wanted = target_shape(head.output, analysis.sizes.shapes)
    if wanted is UNKNOWN or head.traits.any_shape:
        return None
    if answer_of(head.output) in ("classes", "tags"):
        return _one_label(head)
    if head.shape is UNKNOWN:
        return None
    given = head.shape[:-1] if head.traits.labels == "index" else head.shape
    if fits(wanted, given) and not (given[:1] == (None,) and len(given) > len(wanted) and wanted[0] == 1):
        return None
    shapes = f"{head.name} gives {shape_text(head.shape)}, but its target is {shape_text(wanted)}"
    hint = "`$target` is the target's width, as in `Dense: $target`" if len(wanted) == 1 else "end in the same shape"
    if len(given) < len(wanted) and isinstance(values := product(wanted), int):
        ending = f"`Dense: {values}` and `Reshape: {list(wanted)}`"
        hint = f"`$target` is only the last axis; from a flat row, end in {ending}"
    elif len(given) > len(wanted):
        hint = f"it has an axis more than its target: {_ONE_AXIS_LESS}"
    message = f"{shapes}, and the loss would broadcast one over the other or fail"
    return error("target-shape", message, head.at("target"), hint)


def _one_label(head: Head) -> Diagnostic | None:
    """A row of a table has one label, or one set of tags. How many there are to choose from, the data checks."""
    if head.output.target and column_count(head.output.target.needed_columns) != 1:
        return None
    if head.shape is not UNKNOWN and any(differ(size, 1) or size is None for size in head.shape[:-1]):
        message = f"{head.name} gives {shape_text(head.shape)}, but its target is one label for each row"
        return error("target-shape", message, head.at("target"), _ONE_AXIS_LESS)
    return None


def _scale(head: Head, spread: Spread) -> Diagnostic | None:
    if head.traits.domain == "non_zero" and spread.low <= 0:
        problem, hint = "divides by the target, which {} takes to zero", "use `scale: max` or `scale: none`"
    elif head.traits.domain == "non_negative" and spread.low < 0:
        problem, hint = "needs a target of at least zero, which {} takes below it", "use `scale: max` or `scale: none`"
    elif holds_ids(head.output) and spread.scaled:
        problem, hint = "needs class ids, which {} turns into fractions", "read the target as a `category`"
    elif head.traits.labels in ("binary", "one_hot") and (spread.low < 0 or spread.high > 1):
        problem, hint = "needs a target from 0 to 1, which {} goes beyond", "scale it to 0..1, or use mse"
    else:
        return None
    return error("target-scale", f"{head.loss} {problem.format(spread.cause)}", head.at("target"), hint)


def _reach(head: Head, spread: Spread) -> Diagnostic | None:
    if head.activation is None or not head.traits.is_distance:
        return None
    low, high = BOUNDS[head.activation]
    if low <= spread.low and spread.high <= high:
        return None
    side = f"below {low:g}" if spread.low < low else f"above {high:g}"
    message = f"{head.name} {head.ending} and so never goes {side}, but {spread.cause} takes its target there"
    return error("target-range", message, head.origin, "leave the activation out, or scale the target to its range")


def window_faults(definition: Definition) -> Iterator[Diagnostic]:
    data, graph = definition.data, definition.graph
    lagging: dict[str, Span] = {}
    for name, formula in (*data.derive.items(), ("", data.where)):
        if formula and any(steps or folded(column) in lagging for column, steps in formula.reads):
            lagging[folded(name)] = formula.span
    if places := [lagging[it] for it in ("", folded(data.time or ""), folded(data.group or "")) if it in lagging]:
        hint = "`missing: drop` leaves out the rows that have no lagged value"
        yield error("bad-expression", "`where` and `split` come before `lag`, and cannot use it", places[0], hint)
    ordered = [("a `window`", it.origin.span) for it in graph.features if it.is_window]
    for what, place in [*ordered, *(("`lag`", span) for span in lagging.values())][: data.time is None]:
        message = f"{what} needs the rows in order of time, and a random split would leak the future into training"
        yield error("window-without-time", message, place, "add `split: {time: COLUMN}` under `data`")
    slots = declared_slots(graph)
    yield from look_ahead_faults(data, [(slot.role, it, it.needed_columns) for slot in slots for it in slot.features])

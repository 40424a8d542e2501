"""`read` and `target` entries, already held to the schema, become features."""

from typing import Any, Literal

from graphdsl.core.diagnostics import Origin, SpecError, error, listing
from graphdsl.core.feature import FEATURES, Feature, Image, InputCopy, Number, Window
from graphdsl.language.documents.placed import Placed
from graphdsl.language.schema import FEATURE_ARGUMENTS

_NAMES = ("column", "positive")
_LISTS_OF_NAMES = ("columns", "parts")
_WHERE_FROM = ("columns", "column", "path", "grid", "input")


def read_feature(written: Placed, role: Literal["input", "target"]) -> Feature:
    if written.is_faulty():
        raise SpecError()
    ((name, given),) = written.value.items()
    if not isinstance(given.value, dict):
        given = given.with_entries({next(iter(FEATURE_ARGUMENTS[name])): given})
    origin, kind = Origin(written.key_spans[name], given.value_spans()), FEATURES[name]
    choices = [key for key in FEATURE_ARGUMENTS[name] if key in _WHERE_FROM]
    if len(given.value.keys() & choices) != 1:
        needs = f"one of {listing(choices)}" if len(choices) > 1 else f"`{choices[0]}`"
        raise SpecError(error("missing-key", f"`{name}` needs {needs}", origin))
    arguments = {"as_" if key == "as" else key: _argument(key, item) for key, item in given.value.items()}
    if kind in (Number, Window):
        arguments.setdefault("scale", "standard" if role == "input" else "none")
    feature = kind(origin=origin, **arguments)
    _check(feature, role)
    return feature


def _argument(key: str, written: Placed) -> Any:
    if key in _LISTS_OF_NAMES:
        return tuple(item.text() for item in written.items())
    if key == "range":
        return tuple(map(float, written.frozen()))
    return written.text() if key in _NAMES else written.frozen()


def _check(feature: Feature, role: str) -> None:
    origin = feature.origin
    if isinstance(feature, InputCopy) and role == "input":
        raise SpecError(error("bad-value", "only a target can be an `input`", origin))
    if isinstance(feature, Window) and role == "input" and "ahead" in origin.arg_spans:
        hint = "an input is the rows up to now; put `ahead` on the target"
        raise SpecError(error("bad-value", "an input cannot look `ahead`", origin.at("ahead"), hint))
    if isinstance(feature, Image) and feature.range[0] >= feature.range[1]:
        raise SpecError(error("bad-value", "`range` goes from low to high, as in [0, 1]", origin.at("range")))
    if isinstance(feature, Image) and len({len(row) for row in feature.grid or ()}) > 1:
        raise SpecError(error("bad-value", "every row of `grid` needs the same number of pictures", origin.at("grid")))

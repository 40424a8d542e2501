"""The shape that each feature gives. `check` applies these rules to the spec, and the encoders to what they learn."""

from collections.abc import Sequence

from graphdsl.analysis.tensors import differ, product, shapes_differ, total
from graphdsl.core.feature import LINEAR_DATE_PARTS, Category, Date, Feature, Image, Number, Tags, Text, Window
from graphdsl.core.graph import UNKNOWN, Dim, Shape, Unknown


def column_count(columns: Sequence[str]) -> int | Unknown:
    """How many columns these name; only the table can say how many lie in a range."""
    return UNKNOWN if any(".." in column for column in columns) else len(columns)


def date_width(parts: Sequence[str]) -> int:
    return sum(1 if part in LINEAR_DATE_PARTS else 2 for part in parts)


def window_shape(window: Window, columns: Dim, role: str) -> Shape:
    return (columns,) if role == "target" and window.length == 1 else (window.length, columns)


def feature_shape(feature: Feature, role: str) -> Shape | Unknown:
    """As much of a feature's shape as the spec tells. A category is taken as an input's."""
    match feature:
        case Number() | Category(as_="index") | Category(positive=str()):
            return (column_count(feature.columns),)
        case Category() | Tags():
            return (UNKNOWN,)
        case Text():
            return (feature.length or UNKNOWN,)
        case Date():
            return (date_width(feature.parts),)
        case Window():
            return window_shape(feature, column_count(feature.columns), role)
    return UNKNOWN


def gives_ids(feature: Feature) -> bool:
    return isinstance(feature, Text) or (
        isinstance(feature, Category) and feature.as_ == "index" and not feature.positive
    )


def features_dtype(features: Sequence[Feature]) -> str | None:
    """Ids stay integers unless they are joined to something else. None where only the data can say."""
    if all(map(gives_ids, features)):
        return "int32"
    undecided = all(feature_shape(part, "input") is UNKNOWN and not isinstance(part, Image) for part in features)
    return None if undecided else "float32"


def joinable(shapes: Sequence[Shape]) -> bool:
    return not any(shapes_differ(shape[:-1], shapes[0][:-1]) for shape in shapes)


def joined(shapes: Sequence[Shape]) -> Shape:
    """The shape of joinable features side by side on the last axis."""
    return (*shapes[0][:-1], total(shape[-1] for shape in shapes))


def fits(given: Shape, declared: Shape) -> bool:
    """Whether features of the `given` shape can fill a node.

    They can where the shapes agree but for axes of size 1, and a flat row can be folded: 784 columns into (28, 28).
    """
    if not shapes_differ(given, declared):
        return True
    if len(given) == 1 and len(declared) != 1:
        return not differ(given[0], product(declared))
    return not shapes_differ(_without_ones(given), _without_ones(declared))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)

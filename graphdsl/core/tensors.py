"""What is known of a tensor before anything runs, and arithmetic on sizes that may be free or unknown."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from graphdsl.core.graph import UNKNOWN, Dim, Shape, Unknown


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape | Unknown = UNKNOWN  # without the batch axis
    dtype: str | None = None  # None where it is not known

    @property
    def known(self) -> bool:
        return self.shape is not UNKNOWN and UNKNOWN not in self.shape


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def derived(formula: Callable[..., int], *sizes: Dim) -> Dim:
    """`formula` of the sizes; free if any of them is free, and else unknown if any is unknown."""
    if None in sizes:
        return None
    return UNKNOWN if UNKNOWN in sizes else formula(*sizes)


def product(sizes: Iterable[Dim]) -> Dim:
    return derived(lambda *known: math.prod(known), *sizes)


def total(sizes: Iterable[Dim]) -> Dim:
    return derived(lambda *known: sum(known), *sizes)


def differ(first: Dim, second: Dim) -> bool:
    """Whether two sizes are certain to be unequal."""
    return isinstance(first, int) and isinstance(second, int) and first != second


def shapes_differ(first: Shape, second: Shape) -> bool:
    return len(first) != len(second) or any(map(differ, first, second))


def replaced(shape: Shape, index: int, size: Dim) -> Shape:
    return tuple(size if position == index % len(shape) else old for position, old in enumerate(shape))


def shape_text(shape: Shape | Unknown) -> str:
    """`(32, 32, 3)`, `(784,)`, `(None, ?)`."""
    return "?" if shape is UNKNOWN else str(tuple(shape))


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

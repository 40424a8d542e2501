"""What is known of a tensor before anything runs, and arithmetic on sizes that may be free or unknown."""

import math
from collections.abc import Callable, Iterable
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

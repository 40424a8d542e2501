"""What a mask rule is given: one call, the masks of its tensors, and ways to make the call."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from graphdsl import catalog
from graphdsl.compiler.padding.masks import Mask, first_axes
from graphdsl.core.graph import (
    Call,
    Obj,
    Ref,
    Value,
    find,
)
from graphdsl.engine.libraries import keras

if TYPE_CHECKING:
    from graphdsl.compiler.padding import Rewriter


@dataclass
class Step:
    """One of the spec's calls, on the tensors of the new graph. For TimeDistributed, `op` is the wrapped layer."""

    graph: "Rewriter"
    original: Call
    op: Obj
    layer: keras.Layer | None
    arguments: dict[str, Value]
    first_axis: int  # the first that the layer sees after its batch
    is_unchanged: bool = False  # it was called with the arguments that the spec gave

    @property
    def name(self) -> str:
        return self.op.name

    @cached_property
    def args(self) -> dict[str, Value]:
        return catalog.with_defaults(self.op) | self.arguments

    @cached_property
    def x(self) -> Ref:
        return next(find(self.arguments, Ref), Ref(-1))

    @property
    def time(self) -> int:
        return self.first_axis + (self.args.get("data_format") == "channels_first")

    @cached_property
    def masks(self) -> list[Mask]:
        """Those of `x`, or the one that the spec gives by name."""
        named = self.arguments.get("mask")
        if isinstance(named, Ref) and self.name != "Softmax" and (rank := self.graph.rank(named)):
            is_bool = self.graph.tensors[named].dtype == "bool"
            return [Mask(named if is_bool else self.graph.op("cast", x=named, dtype="bool"), first_axes(rank))]
        return self.graph.masks.get(self.x, [])

    def masks_of(self, ref: Ref) -> list[Mask]:
        return self.masks if ref == self.x else self.graph.masks.get(ref, [])

    @cached_property
    def refs(self) -> list[Ref]:
        """Its results."""
        count = next(index for index in itertools.count() if Ref(self.original.id, index) not in self.graph.original)
        return [Ref(self.original.id, index) for index in range(count)]

    @property
    def axes(self) -> set[int]:
        """Those that its `axis` names."""
        axis, rank = self.args.get("axis", -1), self.graph.rank(self.x) + 1
        named = range(rank) if axis is None else keras.tree.flatten(axis)
        return {each % rank if each < 0 else each + self.first_axis - 1 for each in named}

    def works_across(self, axes: set[int]) -> bool:
        return any(axes.intersection(mask.axes) for mask in self.masks)

    def with_x(self, x: Ref) -> dict[str, Value]:
        name = next(name for name, value in self.arguments.items() if self.x in find(value, Ref))
        return self.arguments | {name: x}

    def call(self, arguments: Mapping[str, Value] | None = None) -> list[Ref]:
        self.is_unchanged = arguments in (None, self.arguments)
        self.graph.calls.append(replace(self.original, arguments=arguments or self.arguments))
        return self.refs

    def call_filled(self, value: int | Ref = 0) -> list[Ref]:
        return self.call(self.with_x(self.graph.fill(self.x, self.masks, value)))

    def call_again(self, x: Ref) -> Ref:
        """The same step on another tensor, as part of the masking."""
        return self.graph.add(self.original.layer.op, self.with_x(x))

    def giving(self, results: Sequence[Ref], masks: Sequence[Mask]) -> list[Ref]:
        self.graph.masks.update({ref: list(masks) for ref in results})
        return list(results)

"""Resolves `$x.shape`, `$target` and `$vocabulary` so that one bad value does not stop the walk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from graphdsl.analysis.tensors import TensorType
from graphdsl.diagnostics import Diagnostic, SpecError, error
from graphdsl.graph import UNKNOWN, Call, Graph, Late, Ref, Shape, SizeLookup, Unknown, Value, find, substitute

_DECIDED_BY = {
    "$target": "give the output a `target` and a `loss`, or write the width out",
    "$vocabulary": "read the input as `text`, or as a `category` with `as: index`, or write the size out",
}


@dataclass
class LateValues:
    tensors: Mapping[Ref, TensorType]  # all that are known so far, so that a wrapped block sees the nodes around it
    diagnostics: list[Diagnostic] = field(default_factory=list)
    awaiting_data: list[tuple[Call, str]] = field(default_factory=list)  # each with the size that it waits for

    def guarded(self, graph: Graph) -> Graph:
        """The graph with late values that note their faults here, and are then unknown."""
        return replace(graph, calls=tuple(map(self._guarded_call, graph.calls)))

    def never_known(self) -> Iterator[Diagnostic]:
        """An error for each size that is still missing now that the data has been read."""
        for call, size in self.awaiting_data:
            yield error("no-such-size", f"the data does not decide `{size}` here", call.origin, _DECIDED_BY[size])

    def _guarded_call(self, call: Call) -> Call:
        if not any(find((call.layer.op, call.arguments), Late)):
            return call

        def guard(value: Value) -> Value:
            if not isinstance(value, Late):
                return value
            return replace(value, resolve=lambda sizes: self._resolved(value, call, sizes))

        layer = replace(call.layer, op=substitute(call.layer.op, guard))
        return replace(call, layer=layer, arguments=substitute(call.arguments, guard))

    def _resolved(self, late: Late, call: Call, sizes: SizeLookup) -> Value:
        watched = _Watched(sizes, self.tensors)
        try:
            value = late.resolve(watched)
        except SpecError as fault:
            self.diagnostics += fault.diagnostics
            return UNKNOWN
        self.awaiting_data += [(call, name) for name in watched.missing]
        return value


@dataclass
class _Watched:
    sizes: SizeLookup
    tensors: Mapping[Ref, TensorType]
    missing: set[str] = field(default_factory=set)

    def shape(self, ref: Ref) -> Shape | Unknown:
        return self.tensors[ref].shape if ref in self.tensors else self.sizes.shape(ref)

    def target(self, output: str) -> int | Unknown:
        return self._noted("$target", self.sizes.target(output))

    def vocabulary(self, inputs: frozenset[str]) -> int | Unknown:
        return self._noted("$vocabulary", self.sizes.vocabulary(inputs))

    def _noted(self, name: str, size: int | Unknown) -> int | Unknown:
        if size is UNKNOWN:
            self.missing.add(name)
        return size

"""Rewrite a graph so that padding changes none of its answers.

Keras hangs a mask on a tensor, and most steps drop it: recurrent layers, convolutions, pools, every op. Here each mask
is followed through the graph instead, and is wired in as an ordinary tensor, which any Keras loads and exports.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphdsl import catalog
from graphdsl.compiler.padding.mask_rules import rule_for
from graphdsl.compiler.padding.masked_step import Step
from graphdsl.compiler.padding.masks import KERAS_MASK, Mask, MaskOps, first_axes
from graphdsl.core.diagnostics import Origin
from graphdsl.core.graph import (
    Call,
    DataSizes,
    Graph,
    Input,
    Layer,
    Obj,
    Output,
    Ref,
    Shape,
    Value,
    find,
    walk,
)
from graphdsl.engine.keras_internals import mask_of
from graphdsl.engine.libraries import keras
from graphdsl.features.base import PADDING


def mask_output(name: str) -> str:
    """The extra output of a rewritten graph that holds this output's mask."""
    return f"{name}-mask"


def has_masks(graph: Graph) -> bool:
    """Whether any step may begin a mask."""
    ops = [op for call in graph.calls for op in find(call.layer.op, Obj)]
    return (
        any(op.name == "Masking" or op.args.get("mask_zero") or catalog.plugin("layer", op.name) for op in ops)
        or any("mask" in call.arguments for call in graph.calls)
        or any(has_masks(nested) for call in graph.calls for nested in find(call.layer.op, Graph))
    )


def mended_steps(rewritten: Mapping[Graph, Graph]) -> list[str]:
    """The names of the spec's steps that are given other tensors than the spec says."""
    given = {call.id: call.refs for graph in rewritten for call in graph.calls}
    calls = (call for graph in rewritten.values() for call in graph.calls)
    return [call.layer.op.name for call in calls if call.refs != given.get(call.id, call.refs)]


def wire_masks(
    graph: Graph, sizes: DataSizes, layers: Mapping[Layer, keras.Layer], tensors: Mapping[Ref, keras.KerasTensor]
) -> dict[Graph, Graph]:
    """What to build in place of the graph and those nested in it, given what Keras made of them as they are."""
    rewriter = Rewriter(sizes, layers, tensors)
    if sizes.padded or has_masks(graph):
        rewriter.rewrite(graph)
    return rewriter.rewritten


class Rewriter(MaskOps):
    """Interprets a graph on the Refs of a new one. The spec's own calls keep their ids and their layers."""

    def __init__(
        self, sizes: DataSizes, layers: Mapping[Layer, keras.Layer], tensors: Mapping[Ref, keras.KerasTensor]
    ) -> None:
        super().__init__(tensors)
        self.sizes, self.layers, self.original = sizes, layers, tensors
        self.masks: dict[Ref, list[Mask]] = {}
        self.implicit: set[Ref] = set()  # the tensors whose mask Keras carries rightly by itself
        self.results: dict[int, Sequence[Ref]] = {}
        self.rewritten: dict[Graph, Graph] = {}
        self.depth = 0  # in wrappers

    def rewrite(self, graph: Graph) -> None:
        if graph.calls:
            self.site = graph.calls[0]
        walk(graph, self, self.sizes, self.results)
        outputs = [replace(output, ref=self.results[output.ref.call][output.ref.index]) for output in graph.outputs]
        if not self.depth:
            outputs = [each for output in outputs for each in self._with_mask(output)]
        new = replace(graph, calls=tuple(self.calls), outputs=tuple(outputs))
        if mended_steps({graph: new}) or [end.ref for end in outputs] != [end.ref for end in graph.outputs]:
            self.rewritten[graph] = new

    def rewrite_nested(self, graph: Graph, has_padding: bool) -> None:
        """A wrapper passes on one tensor alone. So its padding is zeros, and the mask is found again from those."""
        outer, self.calls, start = (self.calls, self.site), [], Ref(graph.inputs[0].id)
        if has_padding and graph.calls:
            self.site = graph.calls[0]
            real = self.op("not_equal", x1=start, x2=0)
            self.masks[start] = self.within([Mask(real, first_axes(self.rank(start)))], 1)
        self.depth += 1
        self.rewrite(graph)
        self.depth -= 1
        self.calls, self.site = outer

    def _with_mask(self, output: Output) -> list[Output]:
        """The output, and its mask as a loss takes it: over every axis but the features."""
        ref, masks, rank = output.ref, self.masks.get(output.ref, []), self.rank(output.ref)
        if not masks or "float" not in self.tensors[ref].dtype:
            return [output]
        if output.traits.class_axis is not None and any(rank in mask.axes for mask in masks):  # a choice of one step
            return [replace(output, ref=self.fill(ref, masks, -self.largest(ref)) if output.traits.logits else ref)]
        rank = max(rank - 1, *(mask.axes[-1] for mask in masks))
        mask = self.spread(masks, rank)
        if len({axis for mask in masks for axis in mask.axes}) < rank:
            everywhere = self.op("ones_like", x=self.op("get_item", x=ref, key=(..., 0)), dtype="bool")
            mask = self.op("logical_and", x1=mask, x2=everywhere)
        return [replace(output, ref=ref), Output(mask_output(output.name), mask, output.origin)]

    def start(self, node: Input) -> Ref:
        """A padded input's steps are real unless they are all zeros or, among whole numbers, all `PADDING`."""
        x = Ref(node.id)
        if self.depth or node.name not in self.sizes.padded or not hasattr(self, "site"):
            return x
        is_float = "float" in self.tensors[x].dtype
        real = Mask(self.op("not_equal", x1=x, x2=0 if is_float else PADDING), first_axes(self.rank(x)))
        masks = self.within([real], 1)
        x = x if is_float else self.fill(x, masks)
        self.masks[x] = masks
        return x

    def shape(self, tensor: Ref) -> Shape:
        return tuple(self.tensors[tensor].shape[1:])

    def pick(self, results: Sequence[Ref], ref: Ref, reader: Origin) -> Ref:
        return results[ref.index]

    def apply(self, call: Call, op: Obj, arguments: dict[str, Value]) -> Sequence[Ref]:
        self.site, layer, axis = call, self.layers.get(call.layer), 1
        while op.name == "TimeDistributed" and isinstance(op.args["layer"], Obj):
            op, layer, axis = op.args["layer"], layer and layer.layer, axis + 1
        step = Step(self, call, op, layer, arguments, axis)
        is_masked = any(map(step.masks_of, find(arguments, Ref)))
        for nested in find(op, Graph):
            self.rewrite_nested(nested, any(axis + 1 in mask.axes for mask in step.masks))
        results = rule_for(step)(step) if is_masked else step.call()
        for ref in filter(self.original.__contains__, results):
            self._note_keras_mask(step, ref)
        return results

    def _note_keras_mask(self, step: Step, ref: Ref) -> None:
        """Masks begin at an Embedding with `mask_zero`, at Masking, and at a plugin's `compute_mask`."""
        if step.name == "ReversibleEmbedding" and step.args.get("reverse"):  # a tied head reads vectors, not ids
            return
        given, carried = list(find(step.arguments, Ref)), mask_of(self.original[ref])
        is_implicit = step.is_unchanged and (not any(map(step.masks_of, given)) or self.implicit.issuperset(given))
        is_source = step.name == "Masking" or (is_implicit and catalog.plugin("layer", step.name))
        block = step.args.get("layer")
        embeds_steps = isinstance(block, Graph) and any(call.layer.op.args.get("mask_zero") for call in block.calls[:1])
        if (step.args.get("mask_zero") or embeds_steps) and self.rank(step.x):
            ids = Mask(self.op("not_equal", x1=step.x, x2=0), first_axes(self.rank(step.x)))
            self.masks[ref] = self.within([ids], step.first_axis) if embeds_steps else [ids]
        elif is_source and carried is not None and len(carried.shape) > 1:
            earlier = step.masks if step.name == "Masking" else []
            self.masks[ref] = [Mask(self.op(KERAS_MASK, x=ref), first_axes(len(carried.shape) - 1)), *earlier]
        if is_implicit and carried is not None and len(self.masks.get(ref, ())) == 1:
            self.implicit.add(ref)

"""A block's definition: its arguments, inputs and body, checked once however often it is used."""

from __future__ import annotations

from dataclasses import dataclass

from graphdsl.diagnostics import Diagnostic, Span, error
from graphdsl.language.nodes import Written, written_nodes
from graphdsl.language.placed import FAULTY, Placed


@dataclass(frozen=True)
class Block:
    span: Span
    arguments: dict[str, Placed | None]  # with their defaults; None where there is none
    inputs: tuple[str, ...]
    chain: Placed | None
    nodes: dict[str, Written]
    outputs: list[Placed]


def read_block(name: str, written: Written, diagnostics: list[Diagnostic]) -> Block | None:
    """None where the definition is at fault."""
    body, reported = written.body, len(diagnostics)
    if body.value is FAULTY or any(item.value is FAULTY for item in body.value.values()):
        return None
    if ("apply" in body.value) == bool(body.entries("layers")) or (body.get("outputs") and "apply" in body.value):
        hint = "a chain has `apply`; a graph has `layers`, and may name its `outputs`"
        diagnostics.append(error("bad-block", f"block `{name}` needs either `apply` or `layers`", written.span, hint))
    inputs = tuple(item.text() for item in body.each("inputs")) or ("x",)
    nodes = written_nodes(body.get("layers"))
    for node in nodes.keys() & inputs:
        message = f"`{node}` is both an input and a layer of block `{name}`"
        diagnostics.append(error("repeated-name", message, nodes[node].span))
    if len(set(inputs)) < len(inputs):
        diagnostics.append(error("repeated-name", f"block `{name}` names an input twice", body.value["inputs"].span))
    arguments = _arguments(body.each("args"), diagnostics)
    if len(diagnostics) > reported or any(
        item.value is FAULTY for item in (*body.each("inputs"), *body.each("outputs"))
    ):
        return None
    return Block(written.span, arguments, inputs, body.value.get("apply"), nodes, body.each("outputs"))


def _arguments(items: list[Placed], diagnostics: list[Diagnostic]) -> dict[str, Placed | None]:
    arguments: dict[str, Placed | None] = {}
    for item in items:
        for name, default in item.value.items() if isinstance(item.value, dict) else [(item.text(), None)]:
            span = item.key_spans.get(name, item.span)
            if not (name.isascii() and name.isidentifier()):
                hint = "write `args: [filters, stride: 1]`, with no `$`"
                diagnostics.append(error("bad-name", "this cannot be the name of an argument", span, hint))
            elif name in arguments:
                diagnostics.append(error("repeated-name", f"the argument `{name}` is named twice", span))
            arguments[name] = default
    return arguments

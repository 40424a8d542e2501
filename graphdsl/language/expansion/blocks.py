"""A block's definition: its arguments, inputs and body, checked once; and the arguments that each use gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from graphdsl.core.diagnostics import Diagnostic, Span, SpecError, error
from graphdsl.core.graph import Value
from graphdsl.language.documents.placed import FAULTY, Placed
from graphdsl.language.expansion.keras_objects import Named, argument_mistakes, given_arguments
from graphdsl.language.expansion.nodes import Written, written_nodes
from graphdsl.language.values import Binding, Names, TensorLookup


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
    if len(diagnostics) > reported or any(item.is_faulty() for item in body.each("inputs") + body.each("outputs")):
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


def entered(
    block: Block, head: Named, names: Names, is_step: Callable[[str], bool], tensor: TensorLookup | None
) -> tuple[Names, dict[str, Binding]]:
    """The names in force inside one use of a block, and the arguments among them that the use gives."""
    origin = names.origin(head.span)
    given = given_arguments(head.arguments, block.arguments, next(iter(block.arguments), None), is_step)
    if given is None:
        raise SpecError(error("unknown-argument", f"block `{head.name}` takes no arguments", origin))
    required = {name: default is None for name, default in block.arguments.items()}
    if mistakes := argument_mistakes(f"block `{head.name}`", given, required, origin):
        raise SpecError(*mistakes)
    arguments = {name: Binding(name, written, names) for name, written in given.value.items()}
    local: dict[str, Binding] = {}
    inner = replace(names.inside(head.name, head.span), local=local, tensor=tensor)
    local |= {name: Binding(name, default, inner) for name, default in block.arguments.items() if default} | arguments
    return inner, arguments


def shown_arguments(bindings: Mapping[str, Binding]) -> dict[str, Value]:
    """A block's arguments for the diagram. A step among them may use names that only its own `each` gives."""
    return {
        name: binding.value()
        if not isinstance(binding.written.value, dict | list)
        else binding.names.resolve_into(binding.written, []).frozen()
        for name, binding in bindings.items()
    }

"""A step that names something of Keras' becomes one call, its tensors and constants bound to their parameters."""

from collections.abc import Mapping
from dataclasses import replace

from graphdsl.catalog import Entry, Parameter
from graphdsl.core.graph import Obj, Value
from graphdsl.language.objects import Named, ObjectReader
from graphdsl.language.steps import Site
from graphdsl.language.wiring import Flow, bind, require_tensors

Bound = tuple[Obj, dict[str, Value]]  # what is called, and its arguments in the signature's order


def bind_op(entry: Entry, head: Named, flow: Flow, site: Site, objects: ObjectReader) -> Bound:
    constants = head.arguments.value if head.arguments and isinstance(head.arguments.value, dict) else {}
    tensors = bind(head.name, flow, _without(entry.parameters, constants), site.names.origin(head.span))
    others = _without(entry.parameters, tensors)
    op = objects.construct(entry, others, head, site.names)
    arguments = {**tensors, **op.args, **_call_constants(entry, others, site, objects)}
    return replace(op, args={}), {name: arguments[name] for name in entry.parameters if name in arguments}


def bind_layer(entry: Entry, head: Named, flow: Flow, site: Site, objects: ObjectReader) -> Bound:
    op = objects.construct(entry, entry.parameters, head, site.names)
    constants = _call_constants(entry, entry.call, site, objects)
    free = _without(entry.call, constants)
    # A plugin's signature does not say whether its one tensor parameter takes a list.
    if entry.plugin and len(flow.items) > 1 and sum(parameter.tensor for parameter in free.values()) == 1:
        free = {name: replace(parameter, many=True) for name, parameter in free.items()}
    arguments = bind(head.name, flow, free, op.origin) | constants
    require_tensors(head.name, arguments, entry.call, op.origin)
    return op, {name: arguments[name] for name in entry.call if name in arguments}


def _without(parameters: Mapping[str, Parameter], filled: Mapping[str, Value]) -> dict[str, Parameter]:
    return {name: parameter for name, parameter in parameters.items() if name not in filled}


def _call_constants(
    entry: Entry, taken: Mapping[str, Parameter], site: Site, objects: ObjectReader
) -> dict[str, Value]:
    """What the `call` modifiers around a step give to these parameters."""
    constants = {}
    for call in site.calls:
        call.offered.update(taken if entry.kind == "op" else list(taken)[1:])  # a layer's first is its input
        for key, written in call.written.value.items():
            if key in taken:
                constants[key] = objects.argument(entry, key, taken[key], written, call.names)
    return constants

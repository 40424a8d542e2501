"""A step that names something of Keras' becomes one call, its tensors and constants bound to their parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphdsl.catalog import Entry, Parameter
from graphdsl.graph import Value
from graphdsl.language.assembly import Assembly
from graphdsl.language.objects import Named, ObjectReader
from graphdsl.language.steps import Site
from graphdsl.language.wiring import Flow, bind, require_tensors


@dataclass
class KerasSteps:
    assembly: Assembly
    objects: ObjectReader
    site: Site | None = None  # of the layer whose arguments are being read

    def add(self, entry: Entry, head: Named, flow: Flow, site: Site) -> Flow:
        return self.op(entry, head, flow, site) if entry.kind == "op" else self.layer(entry, head, flow, site)

    def op(self, entry: Entry, head: Named, flow: Flow, site: Site) -> Flow:
        origin = site.names.origin(head.span)
        constants = head.arguments.value if head.arguments and isinstance(head.arguments.value, dict) else {}
        free = {name: parameter for name, parameter in entry.parameters.items() if name not in constants}
        tensors = bind(head.name, flow, free, origin)
        others = {name: parameter for name, parameter in entry.parameters.items() if name not in tensors}
        op = self.objects.construct(entry, others, head, site.names)
        arguments = {**tensors, **op.args, **self.call_constants(others, site, entry)}
        ordered = {name: arguments[name] for name in entry.parameters if name in arguments}
        return self.assembly.add(replace(op, args={}), ordered, site.scope, flow.labels)

    def layer(self, entry: Entry, head: Named, flow: Flow, site: Site) -> Flow:
        outer, self.site = self.site, site
        try:
            op = self.objects.construct(entry, entry.parameters, head, site.names)
        finally:
            self.site = outer
        constants = self.call_constants(entry.call, site, entry)
        free = {name: parameter for name, parameter in entry.call.items() if name not in constants}
        if entry.plugin and len(flow.items) > 1 and sum(parameter.tensor for parameter in free.values()) == 1:
            free = {name: replace(parameter, many=True) for name, parameter in free.items()}
        arguments = bind(head.name, flow, free, op.origin) | constants
        require_tensors(head.name, arguments, entry.call, op.origin)
        ordered = {name: arguments[name] for name in entry.call if name in arguments}
        return self.assembly.add(op, ordered, site.scope, flow.labels)

    def call_constants(self, parameters: Mapping[str, Parameter], site: Site, entry: Entry) -> dict[str, Value]:
        constants = {}
        for call in site.calls:
            call.offered.update(list(parameters)[entry.kind != "op" :])
            for key in call.written.value.keys() & parameters.keys():
                constants[key] = self.objects.argument(entry, key, parameters[key], call.written.value[key], call.names)
        return constants

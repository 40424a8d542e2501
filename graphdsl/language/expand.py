"""Nodes, steps, blocks and shared steps become calls. A step at fault becomes a BROKEN call, and the rest goes on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphdsl import catalog
from graphdsl.catalog import Entry, Parameter
from graphdsl.diagnostics import BlockUse, Diagnostic, Origin, SpecError, error, listing, near_match
from graphdsl.graph import Graph, Input, Obj, Output, Ref, Scope, Value
from graphdsl.language.assembly import Assembly
from graphdsl.language.blocks import Block
from graphdsl.language.compute import compute
from graphdsl.language.modifiers import MODIFIERS, uses
from graphdsl.language.nodes import Namespace, Written
from graphdsl.language.objects import Named, ObjectReader, argument_mistakes, given_arguments, named, unknown_name
from graphdsl.language.placed import FAULTY, Placed
from graphdsl.language.values import Binding, LimitError, Names
from graphdsl.language.wiring import Flow, bind, require_tensors

MAX_BLOCK_DEPTH = 50

_STEP_KINDS = ("layer", "op", "application")


@dataclass
class CallArguments:
    """A `call` modifier. On a block or a shared step it reaches every layer inside that takes the argument."""

    written: Placed
    names: Names
    offered: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Site:
    """Where a step stands."""

    names: Names
    scope: Scope
    depth: int = 0
    calls: tuple[CallArguments, ...] = ()


class Expander:
    def __init__(
        self,
        assembly: Assembly,
        blocks: Mapping[str, Block | None],
        shared: Mapping[str, Placed],
        base: Path,
        diagnostics: list[Diagnostic],
    ) -> None:
        self.assembly, self.blocks, self.shared, self.diagnostics = assembly, blocks, shared, diagnostics
        self.objects = ObjectReader(base, self.layer_argument, self.is_step)
        self._site: Site | None = None  # of the layer whose arguments are being read

    def is_step(self, name: str) -> bool:
        return name in self.blocks or name in self.shared or name.startswith(("ops.", "applications.", "$"))

    def recover(self, fault: SpecError, flow: Flow | None, site: Site, written: Placed) -> Flow:
        if isinstance(fault, LimitError):
            raise fault
        self.diagnostics += fault.diagnostics
        return self.assembly.add_broken(flow.refs if flow else (), site.scope, site.names.origin(written.span))

    def node(self, name: str, node: Written, namespace: Namespace, site: Site) -> Flow:
        try:
            flow = self.source(name, node, namespace, site)
        except SpecError as fault:
            flow = self.recover(fault, None, site, node.body)
        steps = node.body.get("apply")
        return self.chain(steps, flow, site) if steps else flow

    def source(self, name: str, node: Written, namespace: Namespace, site: Site) -> Flow:
        body, names = node.body, site.names
        source, formula = body.get("from"), body.get("compute")
        if source and formula:
            raise SpecError(error("bad-wiring", f"`{name}` has both `from` and `compute`", names.origin(node.span)))
        if formula and formula.value is not FAULTY:
            return compute(formula, names, site.scope, self.assembly)
        if source is None and body.is_faulty():
            raise SpecError()
        if source is None:
            hint = "`from` names the nodes that it reads"
            raise SpecError(error("missing-key", f"`{name}` needs `from` or `compute`", names.origin(node.span), hint))
        flow = namespace.flow_from(names.resolve(source), names)
        if len(flow.refs) > 1 and "apply" not in body.value and not body.is_faulty():
            message = f"`{name}` reads {len(flow.refs)} nodes and does nothing with them"
            raise SpecError(error("bad-wiring", message, names.origin(source.span), "add `apply: Concatenate`"))
        return flow

    def chain(self, steps: Placed, flow: Flow, site: Site) -> Flow:
        for step in steps.items():
            try:
                for names in uses(step, site.names):
                    flow = self.step(step, flow, replace(site, names=names))
            except SpecError as fault:
                flow = self.recover(fault, flow, site, step)
        return flow

    def step(self, step: Placed, flow: Flow, site: Site) -> Flow:
        """One use of a step, its `each`, `when` and `repeat` having been dealt with."""
        if site.depth > MAX_BLOCK_DEPTH:
            hint = "a block that uses itself needs a `when` that ends it"
            message = f"steps nest more than {MAX_BLOCK_DEPTH} deep here"
            raise LimitError(error("too-large", message, site.names.origin(step.span), hint))
        if step.value is None:
            return flow
        if isinstance(step.value, list):
            return self.chain(step, flow, replace(site, depth=site.depth + 1))
        head, call = _head(step, site.names), step.get("call")
        if call is None:
            return self.named_step(head, flow, site)
        arguments = CallArguments(*site.names.follow(call))
        if not isinstance(arguments.written.value, dict):
            site.names.resolve(call)
            hint = "as in `call: {training: false}`"
            raise SpecError(error("bad-modifier", "`call` maps names to values", site.names.origin(call.span), hint))
        reported = len(self.diagnostics)
        flow = self.named_step(head, flow, replace(site, calls=(*site.calls, arguments)))
        if len(self.diagnostics) == reported:
            offered = dict.fromkeys(sorted(arguments.offered), False)
            origin = arguments.names.origin(call.span)
            self.diagnostics += argument_mistakes(f"the call of {head.name}", arguments.written, offered, origin)
        return flow

    def named_step(self, head: Named, flow: Flow, site: Site) -> Flow:
        if "$" in head.name:
            steps, names = site.names.follow(Placed(head.name, head.span))
            if head.arguments is None:
                return self.chain(steps, flow, replace(site, names=names, depth=site.depth + 1))
            head = replace(head, name=str(steps.value))
        site = replace(site, names=replace(site.names, feeding=self.assembly.inputs_of(flow.items)))
        if head.name in self.blocks:
            return self.block(head, flow, site)
        if head.name in self.shared:
            return self.shared_step(head, flow, site)
        entry = self.entry(head, site.names)
        return self.op(entry, head, flow, site) if entry.kind == "op" else self.layer(entry, head, flow, site)

    def entry(self, head: Named, names: Names) -> Entry:
        for kind in _STEP_KINDS:
            if entry := catalog.lookup(kind, head.name):
                return entry
        known = [*self.blocks, *self.shared, *(name for kind in _STEP_KINDS for name in catalog.names(kind))]
        names.budget.spend(len(known), head.span)
        raise SpecError(unknown_name("layer", head.name, names.origin(head.span), known))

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
        outer, self._site = self._site, site
        try:
            op = self.objects.construct(entry, entry.parameters, head, site.names)
        finally:
            self._site = outer
        if not site.names.feeding:
            hint = "make it from an input, as `cumsum(ones_like(tokens), axis=1) - 1` makes positions"
            message = f"{head.name} is applied to a constant, so Keras would leave it out of the model"
            raise SpecError(error("bad-wiring", message, op.origin, hint))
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

    def layer_argument(self, written: Placed, names: Names) -> Obj | Graph:
        """What a wrapper such as TimeDistributed is given: one layer, or any other step as a graph of its own."""
        written, names = names.follow(written)
        has_modifier = isinstance(written.value, dict) and written.value.keys() & MODIFIERS
        if not isinstance(written.value, list) and not has_modifier:
            head = named(written, names, "layer")
            if not self.is_step(head.name) or head.name.startswith("applications."):
                entry = self.entry(head, names)
                return self.objects.construct(entry, entry.parameters, head, names)
        if self._site is None:
            raise SpecError(error("wrong-type", "only a layer can stand here", names.origin(written.span)))
        origin, reported = names.origin(written.span), len(self.diagnostics)
        start = Input(self.assembly.new_id(names.feeding or frozenset({"x"})), "x", None, None, (), origin)
        with self.assembly.nested() as calls:
            site = Site(names, self._site.scope, self._site.depth + 1)
            result = self.chain(written, Flow((Ref(start.id),)), site)
        if len(self.diagnostics) > reported:
            raise SpecError()
        name = _head(written.items()[0], names).name if len(written.items()) == 1 else "steps"
        return Graph(name.strip("$").replace(".", "_"), (start,), tuple(calls), (Output("y", result.refs[0], origin),))

    def shared_step(self, head: Named, flow: Flow, site: Site) -> Flow:
        if head.arguments and head.arguments.value != {}:
            message = f"`{head.name}` is shared, so it takes no arguments"
            hint = "its weights are the same in every use; give its settings under `shared`"
            raise SpecError(error("unknown-argument", message, site.names.origin(head.span), hint))
        names = replace(
            site.names, local={}, tensor=None, used_at=(BlockUse(head.name, head.span), *site.names.used_at)
        )
        inner = Site(names, Scope(head.name, "shared", site.scope), site.depth + 1, site.calls)
        with self.assembly.sharing(head.name):
            return self.chain(self.shared[head.name], flow, inner)

    def block(self, head: Named, flow: Flow, site: Site) -> Flow:
        block, origin = self.blocks[head.name], site.names.origin(head.span)
        if block is None:
            raise SpecError()
        local: dict[str, Binding] = {}
        title = f"block `{head.name}`"
        parameters = dict.fromkeys(block.inputs, Parameter(required=True, tensor=True))
        if block.chain and block.inputs == ("x",):
            inputs = {"x": Flow((flow.refs[0],))}  # the chain's first step takes the flow as it comes
        else:
            tensors = bind(title, flow, parameters, origin)
            require_tensors(title, tensors, parameters, origin)
            inputs = {name: Flow(ref if isinstance(ref, tuple) else (ref,)) for name, ref in tensors.items()}
            flow = Flow(tuple(tensors[name] for name in block.inputs), listed=True, labels=flow.labels)
        namespace = Namespace(inputs, block.nodes)
        used_at = (BlockUse(head.name, head.span), *site.names.used_at)
        names = replace(site.names, local=local, tensor=namespace.tensor, used_at=used_at)
        given = self.block_arguments(block, head, site.names)
        local |= {name: Binding(name, default, names) for name, default in block.arguments.items() if default} | given
        scope = Scope(head.name, "block", site.scope, _shown(given))
        inner = Site(names, scope, site.depth + 1, site.calls)
        if block.chain:
            return self.chain(block.chain, flow, inner)
        return self.block_graph(block, namespace, inner, origin)

    def block_arguments(self, block: Block, head: Named, names: Names) -> dict[str, Binding]:
        origin = names.origin(head.span)
        given = given_arguments(head.arguments, block.arguments, next(iter(block.arguments), None), self.is_step)
        if given is None:
            raise SpecError(error("unknown-argument", f"block `{head.name}` takes no arguments", origin))
        required = {name: default is None for name, default in block.arguments.items()}
        if mistakes := argument_mistakes(f"block `{head.name}`", given, required, origin):
            raise SpecError(*mistakes)
        return {name: Binding(name, written, names) for name, written in given.value.items()}

    def block_graph(self, block: Block, namespace: Namespace, site: Site, origin: Origin) -> Flow:
        reported = len(self.diagnostics)
        for name in namespace.in_order(site.names, self.diagnostics):
            inner = replace(site, scope=Scope(name, "node", site.scope))
            namespace.flows[name] = self.node(name, block.nodes[name], namespace, inner)
        unread = [name for name in block.nodes if name not in namespace.read]
        if block.outputs:
            flow = namespace.flow_from(site.names.resolve(Placed(block.outputs, block.span)), site.names)
            return Flow(flow.items)
        if len(unread) == 1:
            return namespace.flows[unread[0]]
        if len(self.diagnostics) > reported:
            raise SpecError()
        message = f"block `{site.scope.name}` has no single output: nothing reads {listing(unread)}"
        raise SpecError(error("bad-block", message, site.names.origin(block.span), "name its `outputs`"))


def _shown(bindings: Mapping[str, Binding]) -> dict[str, Value]:
    """A block's arguments for the diagram. A step among them may use names that only its own `each` gives."""
    return {
        name: binding.value()
        if not isinstance(binding.written.value, dict | list)
        else binding.names.resolve_into(binding.written, []).frozen()
        for name, binding in bindings.items()
    }


def _head(step: Placed, names: Names) -> Named:
    """A step's name and arguments, apart from its modifiers."""
    if not isinstance(step.value, dict):
        return named(step, names, "step")
    own = {key: item for key, item in step.value.items() if key not in MODIFIERS}
    for key in list(own)[1:]:
        if hint := near_match(key, MODIFIERS):
            raise SpecError(
                error("unknown-key", f"a step has no modifier `{key}`", names.origin(step.key_spans[key]), hint)
            )
    if not own:
        hint = "a modifier stands beside a step's name, with no `- ` of its own"
        raise SpecError(error("bad-modifier", "this step names no layer", names.origin(step.span), hint))
    return named(step.with_entries(own), names, "step")

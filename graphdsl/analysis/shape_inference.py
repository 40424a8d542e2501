"""Shape inference: run a graph on static shapes, count its parameters, and keep going past mistakes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphdsl import catalog
from graphdsl.analysis.rules import apply_rule, rule_for
from graphdsl.analysis.rules.arguments import argument_faults
from graphdsl.analysis.rules.step import Operand, Result, Step, Undecided
from graphdsl.analysis.wiring import Wiring
from graphdsl.core.diagnostics import Diagnostic, Origin, SpecError, error
from graphdsl.core.graph import (
    BROKEN,
    UNKNOWN,
    Call,
    DataSizes,
    Dim,
    Graph,
    Input,
    Late,
    Layer,
    Obj,
    Ref,
    Shape,
    SizeLookup,
    Unknown,
    Value,
    find,
    upstream,
    walk,
)
from graphdsl.core.losses import MINIMIZE
from graphdsl.core.tensors import TensorType, derived, shape_text, shapes_differ, total

# These may take rows apart and put them together again, so a pair of them is left to Keras.
_REARRANGING = ("ops.reshape", "ops.transpose", "ops.swapaxes")
_DECIDED_BY = {
    "$target": "give the output a `target` and a `loss`, or write the width out",
    "$vocabulary": "read the input as `text`, or as a `category` with `as: index`, or write the size out",
}


@dataclass
class Findings:
    sizes: DataSizes
    built: Mapping[Ref, TensorType]  # what Keras made of the graph, if it was asked
    parameters: dict[Layer, int | Unknown]
    results: dict[int, Sequence[Operand]] = field(default_factory=dict)  # by the id of each input and call
    ops: dict[int, Obj] = field(default_factory=dict)
    first_uses: dict[Layer, tuple[Shape, Step]] = field(default_factory=dict)  # with the sizes that fixed the weights
    diagnostics: list[Diagnostic] = field(default_factory=list)
    missing_sizes: list[Diagnostic] = field(default_factory=list)  # faults only once the data has been read
    needs_keras: bool = False

    def count(self, layer: Layer, parameters: Dim) -> None:
        if self.parameters.get(layer, UNKNOWN) is UNKNOWN:
            self.parameters[layer] = UNKNOWN if parameters is None else parameters

    def total(self, graph: Graph) -> int | Unknown:
        """A wrapper's count includes the layers of its block, which may be shared with the rest of the graph."""
        counts: dict[Layer, Dim] = {}
        pending = list(layers_of(graph))
        for layer in pending:
            wrapped = [inner for block in find(layer.op, Graph) for inner in layers_of(block)]
            sizes = (self.parameters.get(each, UNKNOWN) for each in (layer, *wrapped))
            counts[layer] = derived(lambda whole, *parts: whole - sum(parts), *sizes)
            pending += wrapped
        count = total(counts.values())
        return UNKNOWN if count is None else count


def layers_of(graph: Graph) -> set[Layer]:
    """The layers that lead to an output. Keras leaves the others out of the model."""
    needed = upstream(graph, [output.ref for output in graph.outputs])
    return {call.layer for call in graph.calls if call.id in needed}


class _UnknownResults(list[Operand]):
    """The results of a call of which nothing is known, not even how many there are."""


def _operands(call: int, tensors: Sequence[TensorType]) -> list[Operand]:
    return [Operand(tensor.shape, tensor.dtype, Ref(call, index)) for index, tensor in enumerate(tensors)]


class Inference:
    def __init__(self, graph: Graph, findings: Findings, starts: Mapping[str, TensorType]) -> None:
        self.wiring = Wiring(graph)
        self.findings = findings
        self.starts = starts

    def run(self) -> list[TensorType]:
        """The types of the graph's outputs."""
        graph = self.wiring.graph
        results = walk(graph, self, self.findings.sizes, self.findings.results, self._resolved)
        outputs = [self.pick(results[output.ref.call], output.ref, output.origin) for output in graph.outputs]
        if not self.findings.diagnostics:
            self.findings.diagnostics += self._outputs_without_rows()
        return [TensorType(operand.shape, operand.dtype) for operand in outputs]

    def _resolved(self, late: Late, sizes: SizeLookup, call: Call) -> Value:
        try:
            value = late.resolve(sizes)
        except SpecError as fault:
            self.findings.diagnostics += fault.diagnostics
            return UNKNOWN
        for size in sorted(sizes.missing):
            message = f"the data does not decide `{size}` here"
            self.findings.missing_sizes.append(error("no-such-size", message, call.origin, _DECIDED_BY[size]))
        return value

    def _outputs_without_rows(self) -> Iterator[Diagnostic]:
        """Where Keras was asked, and a step with no rule turns out to have lost the batch axis."""
        for output in self.wiring.graph.outputs:
            built = self.findings.built.get(output.ref)
            if built and built.shape is UNKNOWN and output.loss != MINIMIZE:
                message = f"`{output.name}` does not give one row for each row of its inputs"
                yield error("batch-axis", message, output.origin, "every op must leave axis 0, the batch, as it is")

    def start(self, node: Input) -> Operand:
        return _operands(node.id, [self.starts[node.name]])[0]

    def shape(self, tensor: Operand) -> Shape | Unknown:
        return tensor.shape

    def pick(self, results: Sequence[Operand], ref: Ref, reader: Origin) -> Operand:
        if ref.index < len(results):
            return results[ref.index]
        if not isinstance(results, _UnknownResults):
            maker = self.wiring.calls.get(ref.call)
            name = maker.layer.op.name if maker else "an input"
            count = "one tensor" if len(results) == 1 else f"{len(results)} tensors, `.0` to `.{len(results) - 1}`"
            gives_states = maker and "return_state" in catalog.with_defaults(maker.layer.op) and len(results) == 1
            hint = "`return_state: true` adds its states" if gives_states else "a node's tensors count from 0"
            message = f"there is no tensor `.{ref.index}`: {name} gives {count}"
            self.findings.diagnostics.append(error("no-such-tensor", message, reader.at("from"), hint))
        return Operand(UNKNOWN, None, ref)

    def apply(self, call: Call, op: Obj, arguments: dict[str, Value]) -> Sequence[Operand]:
        constants = {name: value for name, value in arguments.items() if not any(find(value, Operand))}
        self.findings.ops[call.id] = replace(op, args=constants) if op.kind == "op" else op
        result = self._with_keras(call, None if op.name == BROKEN else self._decide(call, op, arguments))
        self.findings.count(call.layer, 0 if op.kind == "op" else result.parameters if result else UNKNOWN)
        if result is None:
            return _UnknownResults(_operands(call.id, [TensorType()]))
        return _operands(call.id, result.tensors)

    def _decide(self, call: Call, op: Obj, arguments: dict[str, Value]) -> Result | None:
        surroundings = Surroundings(self, call)
        try:
            step = surroundings.step(op, arguments, call.origin)
            result = apply_rule(step)
            self._hold_to_first_use(call.layer, step, result)
            return result
        except Undecided:
            given = [*find(op.args, Unknown), *find(arguments, Unknown)]
            waiting = given or any(operand.shape is UNKNOWN for operand in find(arguments, Operand))
            if not waiting or rule_for(op.name) is None:
                self.findings.needs_keras = True
        except SpecError as fault:
            if fault.diagnostics[0].code == "batch-axis" and self._may_mix_rows(call):
                self.findings.needs_keras = True
            else:
                self.findings.diagnostics += fault.diagnostics
        return None

    def _may_mix_rows(self, call: Call) -> bool:
        return call.id not in self.wiring.answering or call.id in self._paired

    @cached_property
    def _paired(self) -> set[int]:
        """The rearranging calls that have another of their kind before or after them."""
        paired: set[int] = set()
        for name in _REARRANGING:
            alike = [call for call in self.wiring.graph.calls if call.layer.op.name == name]
            paired |= {call.id for call in alike} & (self.wiring.before(alike) | self.wiring.after(alike))
        return paired

    def _with_keras(self, call: Call, result: Result | None) -> Result | None:
        if result and all(tensor.known for tensor in result.tensors) and result.parameters is not UNKNOWN:
            return result
        tensors: list[TensorType] = []
        while Ref(call.id, len(tensors)) in self.findings.built:
            tensors.append(self.findings.built[Ref(call.id, len(tensors))])
        if not tensors:
            return result
        return Result(tuple(tensors), self.findings.parameters.get(call.layer, 0))

    def _hold_to_first_use(self, layer: Layer, step: Step, result: Result) -> None:
        sized_by, first = self.findings.first_uses.setdefault(layer, (result.sized_by, step))
        if shapes_differ(sized_by, result.sized_by):
            before, now = (next(find(use.inputs, Operand)) for use in (first, step))
            message = (
                f"the shared {step.name} gets {shape_text(before.shape)} in `{first.around.node}`, "
                f"and its weights cannot also take {shape_text(now.shape)} in `{step.around.node}`"
            )
            hint = "every use of a shared step needs inputs of a like shape; a block gets new weights in each use"
            raise SpecError(error("shared-mismatch", message, step.origin, hint))


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What a rule may ask of the graph around its step."""

    inference: Inference
    call: Call

    @property
    def node(self) -> str:
        return self.call.scope.path()[0].name

    def source(self, operand: Operand) -> str:
        return self.inference.wiring.source(operand.ref, self.call)

    def step(self, op: Obj, arguments: Mapping[str, Value], origin: Origin) -> Step:
        if op.kind != "op" and rule_for(op.name) and (faults := list(argument_faults(op))):
            raise SpecError(*faults)
        args = catalog.with_defaults(op) | dict(arguments)
        return Step(op.name, args, op.args, next(iter(arguments.values()), None), origin, self)

    def run(self, layer: Value, arguments: Mapping[str, Value]) -> Result:
        """The result of a layer or block that the step wraps."""
        if isinstance(layer, Obj):
            return apply_rule(self.step(layer, arguments, layer.origin))
        operand, findings = next(iter(arguments.values())), self.inference.findings
        if len(layer.inputs) != 1:
            raise Undecided
        start = {layer.inputs[0].name: TensorType(operand.shape, operand.dtype)}
        inner = Inference(layer, findings, start)
        inner.wiring.names[layer.inputs[0].id] = f"each step of {self.source(operand)}"
        tensors = inner.run()
        return Result(tuple(tensors), findings.total(layer))

"""Runs a graph on static shapes: applies the rules, counts parameters, and keeps going past mistakes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphdsl import catalog
from graphdsl.analysis.late import LateValues
from graphdsl.analysis.rules import rule_for
from graphdsl.analysis.rules.arguments import argument_faults
from graphdsl.analysis.rules.step import Operand, Result, Step, Undecided
from graphdsl.analysis.tensors import TensorType, is_integer, shape_text, shapes_differ, total
from graphdsl.analysis.wiring import Wiring
from graphdsl.diagnostics import Diagnostic, Origin, SpecError, error
from graphdsl.graph import (
    BROKEN,
    UNKNOWN,
    Call,
    DataSizes,
    Graph,
    Input,
    Layer,
    Obj,
    Ref,
    Shape,
    Unknown,
    Value,
    find,
    walk,
)

Count = int | Unknown

# Arguments that change a layer's weights or its call in ways that no rule follows.
_BEYOND_RULES = ("lora_rank", "quantization_config", "rms_scaling", "sliding_window", "count_weights")
# These may take rows apart and put them together again, so one that has another after it is left to Keras.
_REARRANGING = ("ops.reshape", "ops.transpose", "ops.swapaxes")
_LARGEST_SIZE, _MOST_AXES = 2**62, 250


@dataclass
class Findings:
    """What a graph and the blocks wrapped inside it have in common."""

    late: LateValues
    diagnostics: list[Diagnostic] = field(default_factory=list)
    parameters: dict[Layer, Count] = field(default_factory=dict)
    first_uses: dict[Layer, tuple[Shape, Step]] = field(default_factory=dict)
    needs_keras: bool = False

    def total_parameters(self) -> Count:
        """Each layer's own weights: those of a block that it wraps are counted with the block's layers."""
        counts = [count for count in self.parameters.values() if count is not UNKNOWN]
        if len(counts) < len(self.parameters):
            return UNKNOWN
        wrapped = [inner for layer in self.parameters for block in find(layer.op, Graph) for inner in _layers(block)]
        return sum(counts) - sum(filter(is_integer, map(self.parameters.get, wrapped)))


def _layers(graph: Graph) -> set[Layer]:
    return {call.layer for call in graph.calls}


def _count(size: int | Unknown | None) -> Count:
    return UNKNOWN if size is None else size


class _Unsaid(list[Operand]):
    """The results of a call of which nothing is known, not even how many there are."""


class Inference:
    def __init__(
        self,
        graph: Graph,
        sizes: DataSizes,
        findings: Findings,
        starts: Mapping[str, TensorType],
        built: Mapping[Ref, TensorType],
    ) -> None:
        self.wiring = Wiring(graph)
        self.sizes = sizes
        self.findings = findings
        self.starts = starts
        self.built = built  # what Keras made of this graph, if it was asked
        self.tensors: dict[Ref, TensorType] = {}
        self.ops: dict[int, Obj] = {}
        self._rearranged_again: set[int] | None = None

    def run(self) -> list[TensorType]:
        """The types of the graph's outputs."""
        graph = self.wiring.graph
        results = walk(self.findings.late.guarded(graph), self, self.sizes)
        outputs = [self.pick(results[output.ref.call], output.ref, output.origin) for output in graph.outputs]
        return [TensorType(operand.shape, operand.dtype) for operand in outputs]

    def start(self, node: Input) -> Operand:
        return self._recorded(node.id, [self.starts[node.name]])[0]

    def shape(self, tensor: Operand) -> Shape | Unknown:
        return tensor.shape

    def pick(self, results: Sequence[Operand], ref: Ref, reader: Origin) -> Operand:
        if ref.index < len(results):
            return results[ref.index]
        if not isinstance(results, _Unsaid):
            maker = self.wiring.calls.get(ref.call)
            name = maker.layer.op.name if maker else "an input"
            count = "one tensor" if len(results) == 1 else f"{len(results)} tensors, `.0` to `.{len(results) - 1}`"
            gives_states = maker and "return_state" in catalog.with_defaults(maker.layer.op) and len(results) == 1
            hint = "`return_state: true` adds its states" if gives_states else "a node's tensors count from 0"
            message = f"there is no tensor `.{ref.index}`: {name} gives {count}"
            self.findings.diagnostics.append(error("no-such-tensor", message, reader.at("from"), hint))
        return Operand(UNKNOWN, None, ref)

    def apply(self, call: Call, op: Obj, arguments: dict[str, Value]) -> Sequence[Operand]:
        call = self.wiring.calls[call.id]  # the graph's own, rather than the guarded copy
        constants = {name: value for name, value in arguments.items() if not any(find(value, Operand))}
        self.ops[call.id] = replace(op, args=constants) if op.kind == "op" else op
        result = self._with_keras(call, None if op.name == BROKEN else self._decide(call, op, arguments))
        counts = self.findings.parameters
        if counts.get(call.layer, UNKNOWN) is UNKNOWN:
            counts[call.layer] = 0 if op.kind == "op" else UNKNOWN if result is None else _count(result.parameters)
        if result is None:
            return _Unsaid(self._recorded(call.id, [TensorType()]))
        return self._recorded(call.id, result.tensors)

    def _recorded(self, call: int, tensors: Sequence[TensorType]) -> list[Operand]:
        refs = [Ref(call, index) for index in range(len(tensors))]
        self.tensors.update(zip(refs, tensors, strict=True))
        return [Operand(tensor.shape, tensor.dtype, ref) for ref, tensor in zip(refs, tensors, strict=True)]

    def _decide(self, call: Call, op: Obj, arguments: dict[str, Value]) -> Result | None:
        surroundings = _Surroundings(self, call)
        try:
            step = surroundings.step(op, arguments, call.origin)
            result = _ruled(step)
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
        if call.id not in self.wiring.answering:
            return True
        if self._rearranged_again is None:
            calls = self.wiring.graph.calls
            self._rearranged_again = self.wiring.before(each for each in calls if each.layer.op.name in _REARRANGING)
        return call.layer.op.name in _REARRANGING and call.id in self._rearranged_again

    def _with_keras(self, call: Call, result: Result | None) -> Result | None:
        if result and all(tensor.known for tensor in result.tensors) and result.parameters is not UNKNOWN:
            return result
        tensors: list[TensorType] = []
        while Ref(call.id, len(tensors)) in self.built:
            tensors.append(self.built[Ref(call.id, len(tensors))])
        if not tensors:
            return result
        return Result(tuple(tensors), self.findings.parameters.get(call.layer, 0))

    def _hold_to_first_use(self, layer: Layer, step: Step, result: Result) -> None:
        sized_by, first = self.findings.first_uses.setdefault(layer, (result.sized_by, step))
        if shapes_differ(sized_by, result.sized_by):
            before, now = (next(find(use.inputs, Operand)) for use in (first, step))
            message = (
                f"the shared {step.name} has weights for {first.describe(before)}, but also gets {step.describe(now)}"
            )
            hint = "every use of a shared step needs the same width; a block gets new weights in each use"
            raise SpecError(error("shared-mismatch", message, step.origin, hint))


def _ruled(step: Step) -> Result:
    rule = rule_for(step.name)
    if rule is None or any(step.args.get(name) for name in _BEYOND_RULES):
        raise Undecided
    for operand in find(step.inputs, Operand):
        if operand.dtype == "string":
            raise Undecided
    result = rule(step)
    for tensor in result.tensors:
        shape = () if tensor.shape is UNKNOWN else tensor.shape
        if len(shape) > _MOST_AXES or any(is_integer(size) and size > _LARGEST_SIZE for size in shape):
            step.mismatch(f"{step.name} gives a tensor too large to exist: {shape_text(shape)[:80]}")
    if step.args.get("dtype") is not None and not step.name.startswith("ops."):
        return replace(result, tensors=tuple(TensorType(tensor.shape) for tensor in result.tensors))
    return result


@dataclass(frozen=True, slots=True)
class _Surroundings:
    inference: Inference
    call: Call

    def source(self, operand: Operand) -> str:
        return self.inference.wiring.source(operand.ref, self.call)

    def step(self, op: Obj, arguments: Mapping[str, Value], origin: Origin) -> Step:
        if op.kind != "op" and rule_for(op.name) and (faults := list(argument_faults(op.name, op.args, op.origin))):
            raise SpecError(*faults)
        args = catalog.with_defaults(op) | dict(arguments)
        return Step(op.name, args, next(iter(arguments.values()), None), origin, self)

    def run(self, layer: Value, arguments: Mapping[str, Value]) -> Result:
        if isinstance(layer, Obj):
            return _ruled(self.step(layer, arguments, layer.origin))
        operand, findings = next(iter(arguments.values())), self.inference.findings
        if len(layer.inputs) != 1:
            raise Undecided
        start = {layer.inputs[0].name: TensorType(operand.shape, operand.dtype)}
        tensors = Inference(layer, self.inference.sizes, findings, start, {}).run()
        return Result(tuple(tensors), total(findings.parameters[each] for each in _layers(layer)))

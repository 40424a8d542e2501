"""Write a graph as a module of plain Keras. Text from the spec reaches it only as names, strings and comments."""

import ast
import builtins
import itertools
import keyword
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphdsl.backends.freezing import freeze, leaves
from graphdsl.backends.keras_applications import family
from graphdsl.backends.keras_model import Built, build_model, for_keras, model_name, spread
from graphdsl.backends.keras_session import keras
from graphdsl.backends.python_layout import INDENT, WIDTH, lines
from graphdsl.backends.python_objects import SHORT, ObjectWriter
from graphdsl.backends.syntax import arithmetic, invocation, literal, unique
from graphdsl.config import Definition
from graphdsl.graph import (
    MINIMIZE,
    PREPROCESS,
    UNKNOWN,
    Call,
    DataSizes,
    Graph,
    Input,
    Layer,
    Obj,
    Ref,
    Scope,
    Shape,
    Unknown,
    Value,
    find,
    substitute,
    upstream,
    walk,
)

# Ruff calls the single letters ambiguous.
_RESERVED = {*keyword.kwlist, *dir(builtins), *SHORT, "keras", "model", "layer", "l", "I", "O", "_"}


def python_source(definition: Definition, sizes: DataSizes | None = None) -> str:
    """A module whose `build_model()` gives the model, frozen and compiled as for the first stage of training."""
    graph, stage = definition.graph, definition.train.stages[0]
    built = build_model(graph, sizes, pretrained=False)
    freeze(built, stage.freeze, stage.origin.at("freeze"))
    script = _Script(built, sizes or DataSizes())
    inputs, outputs = script.graph(graph)
    script.blank()
    ends = {"inputs": inputs, "outputs": outputs, "name": model_name(graph.name)}
    script.add("model = ", invocation("keras.Model", keywords=ends))
    if any(output.loss == MINIMIZE for output in graph.outputs):
        script.comment("With a target of zeros, `ops.add` as a loss is the mean of the output.")
    script.add("", invocation("model.compile", keywords=_compile_arguments(graph, stage.optimizer, script.objects)))

    header = _comment(f"{graph.name}: {definition.description}" if definition.description else graph.name, "")
    if script.objects.plugins:
        header += _comment(f"First import the module that registers {', '.join(sorted(script.objects.plugins))}.", "")
    modules = [module for module in SHORT if module in script.objects.modules]
    imports = ["import keras", *([f"from keras import {', '.join(modules)}"] if modules else [])]
    body = ["def build_model():", *script.lines, f"{INDENT}return model"]
    return "\n".join([*header, "", *imports, "", "", *body, ""])


def _compile_arguments(graph: Graph, optimizer: Obj, objects: ObjectWriter) -> dict[str, Value]:
    learning = [output for output in graph.outputs if output.loss is not None]
    arguments: dict[str, Value] = {"optimizer": objects.value(optimizer)}
    if learning:
        arguments["loss"] = {output.name: objects.loss(output.loss) for output in graph.outputs}
    if any(output.loss_weight != 1 for output in learning):
        arguments["loss_weights"] = {output.name: float(output.loss_weight) for output in graph.outputs}
    metrics = {output.name: [objects.value(each, "metric") for each in output.metrics] for output in learning}
    if any(metrics.values()):
        arguments["metrics"] = {name: some for name, some in metrics.items() if some}
    return arguments


def _comment(text: str, indent: str) -> list[str]:
    """On safe characters alone. Tools obey `noqa`, `type:` and `coding:` in a comment, so those are broken up."""
    safe = "".join(char if char.isprintable() and char != "#" else " " for char in text)
    safe = re.sub(r"(?i)\b(\w*coding|type|fmt|ruff|isort|flake8|yapf)\s*[:=]", r"\1 -", safe)
    safe = re.sub(r"(?i)noqa", "no-qa", safe)
    return textwrap.wrap(safe, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


@dataclass(frozen=True, eq=False)
class _Held:
    """A tensor in the script: the variable that holds it, or a formula that its one reader will take in."""

    ref: Ref
    syntax: ast.expr


class _Script:
    """Interprets a graph as lines of Python. A node's variable is used again along its chain."""

    def __init__(self, built: Built, sizes: DataSizes) -> None:
        self.built, self.sizes = built, sizes
        self.objects = ObjectWriter(self._nested_model)
        self.lines: list[str] = []
        self.unread: Counter[Ref] = Counter()  # how many reads of each tensor are still to come
        self.layer_uses: Counter[Layer] = Counter()
        self.readers: dict[Ref, Call] = {}
        self.holding: dict[str, Ref | None] = {}  # by variable; None is a layer, which stays
        self.layer_variables: dict[Layer, ast.expr] = {}
        self.scopes: tuple[Scope, ...] = ()
        self.needed: set[int] = set()
        self.parts: dict[Ref, list[Ref]] = {}  # what each formula that waits for its reader reads
        self.node_ends = {node.ref: name for name, node in reversed(built.graph.nodes.items())}
        self._count(built.graph)
        operations = (each for each in built.model.operations if not isinstance(each, keras.layers.Layer))
        self.op_names = set(map(_kind, operations))
        chosen = [*built.graph.nodes, *(layer.name for layer in built.layers.values() if not _is_made_up(layer))]
        self.chosen_stems = set(map(_stem, chosen))

    def _count(self, graph: Graph) -> None:
        self.needed |= upstream(graph, [output.ref for output in graph.outputs])
        self.unread.update([*(output.ref for output in graph.outputs), *(Ref(node.id) for node in graph.inputs)])
        for call in (call for call in graph.calls if call.id in self.needed):
            self.unread.update(call.refs)
            self.readers.update(dict.fromkeys(call.refs, call))
            self.layer_uses[call.layer] += 1
            for nested in find(call.layer.op, Graph) if self.layer_uses[call.layer] == 1 else ():
                self._count(nested)

    def graph(self, graph: Graph) -> tuple[dict[str, ast.expr], dict[str, ast.expr]]:
        results = walk(graph, self, self.sizes)
        inputs = {node.name: results[node.id][0].syntax for node in graph.inputs}
        return inputs, {output.name: results[output.ref.call][output.ref.index].syntax for output in graph.outputs}

    def add(self, prefix: str, expression: ast.expr) -> None:
        self.lines += lines(prefix, expression)

    def blank(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def comment(self, text: str) -> None:
        self.lines += _comment(text, INDENT)

    def start(self, node: Input) -> _Held:
        tensor = self.built.tensors[Ref(node.id)]
        keywords = {"shape": tuple(tensor.shape[1:]), "dtype": tensor.dtype, "name": node.name}
        if tensor.dtype == "float32":
            del keywords["dtype"]
        variable = self._variable(node.name, Ref(node.id))
        self.add(f"{variable} = ", invocation("keras.Input", keywords=keywords))
        return _Held(Ref(node.id), ast.Name(variable))

    def shape(self, tensor: _Held) -> Shape | Unknown:
        return tuple(self.built.tensors[tensor.ref].shape[1:]) if tensor.ref in self.built.tensors else UNKNOWN

    def pick(self, results: Sequence[_Held], ref: Ref, reader: Any) -> _Held:
        return results[ref.index]

    def apply(self, call: Call, op: Obj, arguments: dict[str, Value]) -> Sequence[_Held]:
        refs = list(self._results(call))
        if call.id not in self.needed:
            return [_Held(ref, ast.Name("")) for ref in refs]
        self._announce(call.scope)
        given = substitute(arguments, lambda leaf: leaf.syntax if isinstance(leaf, _Held) else self.objects.value(leaf))
        given = for_keras(given, ast.expr, lambda numbers: invocation("ops.convert_to_tensor", [numbers]))
        if op.name.startswith(("ops.", PREPROCESS)):
            expression = self._op(op, given)
            reader = self.readers.get(refs[0])
            is_part = (
                reader and reader.scope is call.scope and reader.origin == call.origin and reader.layer.op.kind == "op"
            )
            if is_part and len(refs) == 1 and self.unread[refs[0]] == 1 and len(ast.unparse(expression)) < WIDTH // 2:
                self.parts[refs[0]] = self._reads(call)
                return [_Held(refs[0], expression)]
        else:
            layer = self._layer(call, op)
            expression = invocation(layer, *spread(self.built.layers[call.layer].call, given))
        self.unread.subtract(self._reads(call))
        node = next(scope for scope in reversed(call.scope.path()) if scope.kind == "node")
        wish = self.node_ends.get(refs[0]) or (node.name if node.parent else "x")
        variables = [self._variable(wish, ref) if self.unread[ref] else "_" for ref in refs]
        self.add(f"{', '.join(variables)} = ", expression)
        return [_Held(ref, ast.Name(variable)) for ref, variable in zip(refs, variables, strict=True)]

    def _reads(self, call: Call) -> list[Ref]:
        """Its own tensors, and those of the formulas that it takes in."""
        return [each for ref in call.refs for each in self.parts.get(ref, [ref])]

    def _results(self, call: Call) -> Iterator[Ref]:
        index = 0
        while Ref(call.id, index) in self.built.tensors:
            yield Ref(call.id, index)
            index += 1

    def _variable(self, wish: str, holds: Ref | None) -> str:
        stem = f"{wish}_" if wish in _RESERVED else wish
        name = unique(stem, _Busy(self.holding, self.unread))
        self.holding[name] = holds
        return name

    def _announce(self, scope: Scope) -> None:
        """A blank line before each node, and a comment before each use of a block."""
        path = scope.path()
        entered = [each for at, each in enumerate(path) if self.scopes[at : at + 1] != (each,)]
        blocks = [each for each in entered if each.kind != "node"]
        left = [each for each in self.scopes if each.kind != "node" and each not in path]
        if blocks or left or path[0] in entered:
            self.blank()
        for block in blocks:
            arguments = ", ".join(f"{key}={value}" for key, value in block.arguments.items())
            self.comment(f"{block.name}, shared" if block.kind == "shared" else f"{block.name}({arguments})")
        self.scopes = path

    def _op(self, op: Obj, arguments: dict[str, Value]) -> ast.expr:
        if op.name.startswith(PREPROCESS):
            module = family(op.name.removeprefix(PREPROCESS))
            return invocation(f"keras.applications.{module}.preprocess_input", [arguments["x"]])
        expression = arithmetic(op.name, arguments, op.name)
        if any(isinstance(part, ast.Name) and part.id.startswith("ops.") for part in ast.walk(expression)):
            self.objects.modules.add("ops")
        return expression

    def _layer(self, call: Call, op: Obj) -> ast.expr:
        if call.layer in self.layer_variables:
            return self.layer_variables[call.layer]
        layer = self.built.layers[call.layer]
        # Keras numbers its operations as it does layers, and no two in a model may have one name.
        name = f"{layer.name}_layer" if _stem(layer.name) in self.op_names else layer.name
        is_application = op.kind == "application"
        overrides: dict[str, Value] = {"name": name} if not is_application and self._keeps_name(layer) else {}
        if is_application and not op.args.get("input_shape"):
            overrides["input_shape"] = tuple(layer.inputs[0].shape[1:])
        if not is_application and not layer.trainable:
            overrides["trainable"] = False
        expression = self.objects.construction(op, overrides)
        parts = [leaf for leaf, _ in leaves(layer) if leaf is not layer]
        is_mixed = layer.trainable and not all(part.trainable for part in parts)
        if self.layer_uses[call.layer] == 1 and not is_application and not is_mixed:
            return expression
        variable = self._variable(f"{name}_model" if is_application else re.sub(r"^(?=\d)|\W", "_", name), None)
        self.add(f"{variable} = ", expression)
        if is_application:
            self.add(f"{variable}.name = ", literal(name))
        if is_application and not layer.trainable:
            self.add(f"{variable}.trainable = ", literal(False))
        elif is_application and is_mixed:
            self._freeze_part(variable, layer)
        self.layer_variables[call.layer] = ast.Name(variable)
        return ast.Name(variable)

    def _keeps_name(self, layer: Any) -> bool:
        """A name that was made up is left to Keras, unless Keras might then take one that the spec chose."""
        return not _is_made_up(layer) or _kind(layer) in self.chosen_stems

    def _freeze_part(self, variable: str, application: Any) -> None:
        """By position, since Keras numbers some applications' layers through the session."""
        frozen = [not layer.trainable for layer in application.layers]
        start = 0
        for is_frozen, run in itertools.groupby(frozen):
            stop = start + len(list(run))
            if is_frozen:
                self.lines += [
                    f"{INDENT}for layer in {variable}.layers[{start}:{stop}]:",
                    f"{INDENT * 2}layer.trainable = False",
                ]
            start = stop

    def _nested_model(self, graph: Graph) -> ast.expr:
        inputs, outputs = self.graph(graph)
        ends = [[*some.values()] if len(some) > 1 else next(iter(some.values())) for some in (inputs, outputs)]
        variable = self._variable(f"{graph.name}_model", None)
        self.add(f"{variable} = ", invocation("keras.Model", ends, {"name": model_name(graph.name)}))
        return ast.Name(variable)


def _kind(operation: Any) -> str:
    """The stem from which Keras numbers the names of this class."""
    return keras.src.utils.naming.to_snake_case(type(operation).__name__)


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _is_made_up(layer: Any) -> bool:
    return _stem(layer.name).replace("_", "")[1:].endswith(type(layer).__name__.lower())


@dataclass(frozen=True)
class _Busy:
    """The variables whose values are still needed."""

    holding: dict[str, Ref | None]
    unread: Counter[Ref]

    def __contains__(self, name: Any) -> bool:
        held = self.holding.get(name)
        return name in self.holding and (held is None or self.unread[held] > 0)

"""Keras' operations as a spec's ops, and trees of them as `compute` formulas."""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphdsl import catalog
from graphdsl.codegen.syntax import arithmetic, literal
from graphdsl.compiler.naming import unique
from graphdsl.compiler.objects import factory
from graphdsl.compiler.uses import Use, tensors_in
from graphdsl.core import expressions
from graphdsl.core.graph import Value, find
from graphdsl.engine.libraries import keras
from graphdsl.importer.outline import Step, Symbol
from graphdsl.importer.settings import NoSpecForm, plain

_OTHER_NAMES = {"BatchNorm": "BatchNormalization", "LayerNorm": "LayerNormalization", "RMSNorm": "RMSNormalization"}
_OTHER_NAMES["TrueDivide"] = "Divide"
_CONSTANT_NAMES = {"ops.multiply": "scale", "ops.add": "offset", "ops.subtract": "offset", "ops.divide": "divisor"}
_PLACEHOLDER = re.compile(r"\0(\w+)\0")
_MOST_NUMBERS = 16


@dataclass(frozen=True, eq=False)
class Term:
    """An op and its arguments: constants, Keras tensors and other terms."""

    op: str
    arguments: dict[str, Value]

    def terms(self) -> list["Term"]:
        return [self, *(term for inner in find(self.arguments, Term) for term in inner.terms())]

    @property
    def is_bulky(self) -> bool:
        """Whether it holds more numbers than a formula could show."""
        return len([*find(self.arguments, float), *find(self.arguments, int)]) > _MOST_NUMBERS


@functools.cache
def _op_name(module: str, operation: str) -> str:
    wanted = _OTHER_NAMES.get(operation, operation).lower()
    for name in catalog.names("op"):
        if name.rpartition(".")[2].replace("_", "") == wanted and factory("op", name).__module__ == module:
            return name
    raise NoSpecForm(f"the operation `{operation}`, which is not in `keras.ops`", "write it as a layer")


def operation_settings(operation: keras.Operation) -> dict[str, Value]:
    names = [name for name in inspect.signature(type(operation)).parameters if name != "name"]
    try:
        config = operation.get_config()
    except NotImplementedError:  # an argument is a NumPy value
        config = vars(operation)
    return {name: config[name] for name in names if name in config}


def term_of(use: Use) -> Term:
    op = _op_name(type(use.operation).__module__, type(use.operation).__name__)
    given = {**operation_settings(use.operation), **use.arguments}
    arguments = {}
    for name, parameter in catalog.parameters("op", op).items():
        value = plain(given[name]) if name in given else parameter.default
        if parameter.required or tensors_in([given.get(name)]) or repr(value) != repr(parameter.default):
            arguments[name] = value
    return Term(op, arguments)


def fits_a_chain(term: Term) -> bool:
    """Whether it reads well, or at all, as a step such as `ops.mean: {axis: 1}`."""
    first, *rest = term.arguments.values()
    if term.op == "ops.get_item" or len(term.terms()) > 1:
        return False
    return term.is_bulky or (isinstance(first, keras.KerasTensor) and not tensors_in(rest))


def compute_step(term: Term, source: Callable[[keras.KerasTensor], int]) -> Step:
    """`source` numbers the tensors that the formula reads."""
    values: dict[str, Value] = {}

    def syntax(value: Value, op: str) -> Value:
        if isinstance(value, Term):
            arguments = {key: syntax(item, value.op) for key, item in value.arguments.items()}
            return arithmetic(value.op, arguments, value.op.removeprefix("ops."))
        if isinstance(value, keras.KerasTensor):
            return ast.Name(f"\0{source(value)}\0")
        if isinstance(value, tuple):
            return [syntax(item, "") for item in value]
        if op in _CONSTANT_NAMES and isinstance(value, int | float):
            values[name := unique(_CONSTANT_NAMES[op], values)] = value
            return ast.Name(f"\0{name}\0")
        return value

    return Step("compute", ast.unparse(syntax(term, "")), values)


def formula(step: Step, sources: Sequence[str]) -> str:
    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1].isdigit():
            return expressions.spelling(sources[int(placeholder[1])])
        value = step.values[placeholder[1]]
        text = value.text if isinstance(value, Symbol) else ast.unparse(literal(value))
        return f"({text})" if " " in text else text

    return _PLACEHOLDER.sub(fill, step.name)

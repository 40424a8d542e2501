"""`each`, `when` and `repeat`: how many times a step is applied, and with what names each time."""

from collections.abc import Iterator
from dataclasses import replace

from graphdsl.core.diagnostics import SpecError, error
from graphdsl.core.graph import Late, Value
from graphdsl.language.documents.placed import FAULTY, Placed, describe
from graphdsl.language.hints import number_hint
from graphdsl.language.limits import WORK_PER_STEP
from graphdsl.language.values import Binding, Names

MODIFIERS = ("each", "when", "repeat", "call")


def turns(step: Placed, names: Names) -> Iterator[tuple[Names, int]]:
    """For each value of `each` for which the step is applied at all: the names in force, and how many times."""
    modifiers = step.value if isinstance(step.value, dict) else {}
    for inner in _each(modifiers["each"], names) if "each" in modifiers else [names]:
        names.budget.spend(WORK_PER_STEP, step.span)
        if "when" in modifiers and not _when(modifiers["when"], inner):
            continue
        if count := _repeat(modifiers["repeat"], inner) if "repeat" in modifiers else 1:
            yield inner, count


def _known_now(key: str, written: Placed, names: Names) -> Value:
    value = names.resolve(written).frozen()
    if isinstance(value, Late):
        hint = "shapes, `$target` and `$vocabulary` are known only to a layer's own arguments; pass a block argument"
        raise SpecError(
            error("bad-modifier", f"`{key}` cannot wait for `{value.text}`", names.origin(written.span), hint)
        )
    return value


def _when(written: Placed, names: Names) -> bool:
    value = _known_now("when", written, names)
    if isinstance(written.value, str) and "$" not in written.value:
        hint = "write `true`, `false` or an expression with a `$name`"
        raise SpecError(
            error("bad-modifier", f"`when` is the text {describe(value)}", names.origin(written.span), hint)
        )
    if isinstance(value, str) and value.lower() in ("no", "off", "false", "none"):
        message = f"`when` comes to the text {describe(value)}, which would count as true"
        raise SpecError(error("bad-modifier", message, names.origin(written.span), "write `false` or `null`"))
    return bool(value)


def _repeat(written: Placed, names: Names) -> int:
    count = _known_now("repeat", written, names)
    if type(count) is not int or count < 0:
        message = f"`repeat` must be a whole number from 0, not {describe(count)}"
        hint = number_hint(count) if isinstance(count, str) else None
        raise SpecError(error("bad-modifier", message, names.origin(written.span), hint))
    return count


def _each(written: Placed, names: Names) -> Iterator[Names]:
    origin = names.origin(written.span)
    if written.value is FAULTY:
        raise SpecError()
    if not isinstance(written.value, dict) or not written.value:
        raise SpecError(error("bad-modifier", "`each` maps names to lists", origin, "as in `each: {n: [16, 32]}`"))
    columns = {name: _values(name, values, names) for name, values in written.value.items()}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"`{name}` has {len(column)}" for name, column in columns.items())
        raise SpecError(error("bad-modifier", f"the lists of `each` advance together, but {lengths}", origin))
    for row in zip(*columns.values(), strict=True):
        yield replace(names, local={**names.local, **dict(zip(columns, row, strict=True))})


def _values(name: str, written: Placed, names: Names) -> list[Binding]:
    values, inner = names.follow(written)
    if isinstance(values.value, str) and values.value.startswith("range("):
        values = inner.evaluate(values)
    if not isinstance(values.value, list):
        message = f"`each` needs a list for `{name}`, not {describe(_known_now('each', written, names))}"
        raise SpecError(error("bad-modifier", message, names.origin(written.span)))
    names.budget.spend(len(values.value), written.span)
    return [Binding(name, item, inner) for item in values.value]

"""What an export takes and gives, whatever its format."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from graphdsl.export.derived import Derived
from graphdsl.features.base import Encoder
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.features.targets import Labelling, Quantiles
from graphdsl.tables.cells import label_of
from graphdsl.tables.names import Names

Spaces = Sequence[tuple[str, str]]  # before and after a label
Role = Literal["value", "label", "probabilities"]

_NUMBER_TYPES = ("int32", "float32", "float64")  # each serves wherever one before it is wanted
_FEW_LABELS = 100


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: tuple[int, ...] = ()  # of one row
    column: str | None = None  # which it holds, raw; or else
    key: str | None = None  # the feature whose parsed array it is
    labels: tuple[str, ...] = ()  # of a column: what its `category` features know
    other_spellings: tuple[str, ...] = ()  # of those labels, which `predict` takes too
    free: tuple[int, ...] = ()  # the axes of `shape` that may have any length

    @property
    def words(self) -> tuple[str, ...]:
        return self.labels + self.other_spellings

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return (None, *(None if axis in self.free else size for axis, size in enumerate(self.shape)))


@dataclass(frozen=True)
class Output:
    name: str
    node: str
    role: Role
    quantile: int | None = None  # its place on the last axis of the decoded answer


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    derived: Derived = field(repr=False)
    key_of: Callable[[str], str] = field(repr=False)  # the same for every name that means one column

    @cached_property
    def columns(self) -> dict[str, Input]:
        """By `key_of` their columns."""
        return {self.key_of(each.column): each for each in self.inputs if each.column is not None}

    @cached_property
    def tensors(self) -> list[Input]:
        return [each for each in self.inputs if each.column is None]

    @cached_property
    def matrices(self) -> dict[str, list[Input]]:
        """The columns by dtype. Each group is stacked first, so that the rest of the graph does not grow with it."""
        groups: dict[str, list[Input]] = {}
        for each in self.columns.values():
            groups.setdefault(each.dtype, []).append(each)
        return groups

    @cached_property
    def words(self) -> dict[str, int]:
        """An id from 1 for each way to write a label of the text columns."""
        words = dict.fromkeys(word for each in self.matrices.get("string", ()) for word in each.words)
        return {word: at for at, word in enumerate(words, 1)}

    def spellings(self, spaces: Spaces = ()) -> dict[str, int]:
        """The `words`, also with the `spaces` around them that a format cannot trim. It is never empty."""
        around = {f"{before}{word}{after}": at for word, at in self.words.items() for before, after in spaces}
        return {"": 0} | around | self.words

    def with_fixed_lengths(self) -> Interface:
        return replace(self, inputs=tuple(replace(each, free=()) for each in self.inputs))

    def with_distinct_names(self) -> Interface:
        """For a format in which an input and an output cannot share a name. The output keeps it."""
        answers = {output.name for output in self.outputs}
        taken = answers | {each.name for each in self.inputs}
        renamed = (
            replace(each, name=unused(f"{each.name}_input", taken)) if each.name in answers else each
            for each in self.inputs
        )
        return replace(self, inputs=tuple(renamed))


def unfilled(preprocessor: Preprocessor) -> list[str]:
    """The keys of the features with `missing: drop` or `error`."""
    return [key for key, encoder in preprocessor.input_encoders.items() if encoder.on_gap("input") != "fill"]


def no_label(target: Labelling) -> str | int:
    """The label of a row that gets no answer. Where labels are numbers, it is one that no class has."""
    labels = target.answer_labels
    return "" if labels.dtype == object else int(labels.min(initial=0)) - 1


def interface_of(preprocessor: Preprocessor, nodes: list[str], derived: Derived) -> Interface:
    """`nodes` are the model's outputs."""
    key_of = Names(preprocessor.layout.header, "").key
    inputs = {each.name: each for each in _columns(preprocessor, derived, key_of)}
    for node, feed in preprocessor.inputs.items():
        for key, encoder in feed.by_key.items():
            if not encoder.takes_columns:
                part = encoder.columns[0] if encoder.columns else encoder.kind
                name = node if len(feed.encoders) == 1 else f"{node}_{part}"
                name = unused(name, inputs)
                inputs[name] = Input(name, encoder.parsed_dtype, encoder.parsed_shape, key=key, free=feed.free)
    return Interface(tuple(inputs.values()), tuple(_outputs(preprocessor, nodes)), derived, key_of)


def unused(name: str, taken: Container[str]) -> str:
    return unused(f"{name}_", taken) if name in taken else name


def _columns(preprocessor: Preprocessor, derived: Derived, key_of: Callable[[str], str]) -> Iterator[Input]:
    """One input for each column, however many features read it. It is a number if any of them wants one."""
    names: dict[str, str] = {}
    types: dict[str, list[str]] = {}
    readers: dict[str, list[tuple[Encoder, int]]] = {}
    for encoder in preprocessor.input_encoders.values():
        for at, column in enumerate(encoder.columns if encoder.takes_columns else ()):
            if encoder.labels:
                names.setdefault(key_of(column), column)
                readers.setdefault(key_of(column), []).append((encoder, at))
                continue
            for source, dtype in derived.sources(column, encoder.parsed_dtype).items():
                names.setdefault(key_of(source), source)
                types.setdefault(key_of(source), []).append(dtype)
    for key, name in names.items():
        dtype = max(types[key], key=_NUMBER_TYPES.index) if key in types else "string"
        labels = dict.fromkeys(label for encoder, at in readers.get(key, ()) for label in encoder.labels[at])
        others = [*{word: None for label in labels for word in _variants(label, len(labels)) if word not in labels}]
        known = map(any, zip(*(encoder.label_ids(at, others) for encoder, at in readers.get(key, ())), strict=True))
        spellings = tuple(itertools.compress(others, known))
        yield Input(name, dtype, column=name, labels=tuple(labels), other_spellings=spellings)


def _variants(label: str, among: int) -> Iterator[str]:
    """How other programs and people might write a label. No format can fold text, so an export lists these."""
    plain = label_of(label)
    values = [plain, *next((same for same in (("1", "true"), ("0", "false")) if plain in same), ())]
    for value in values:
        if re.fullmatch(r"-?\d+[.,]\d+", value):
            yield from (value.replace(",", "."), value.replace(".", ","))
        if number := re.fullmatch(r"(-?\d+)(,00?)?", value):
            zeros = range(1, 17) if among <= _FEW_LABELS else (1, 2, 6)
            yield from (number[1] + end for end in ("", ",0", ",00", *("." + "0" * count for count in zeros)))
        for cased in (value, value.lower(), value.upper(), value.title(), value.capitalize()):
            yield from (cased, unicodedata.normalize("NFD", cased))
        yield unicodedata.normalize("NFKC", value)
        yield from (value.replace(" ", space) for space in ("", "  ", "\N{NO-BREAK SPACE}"))


def _outputs(preprocessor: Preprocessor, nodes: list[str]) -> Iterator[Output]:
    taken = set(nodes)
    for node in nodes:
        target = preprocessor.targets.get(node)
        if isinstance(target, Labelling):
            taken.add(name := unused(f"{node}_probabilities", taken))
            yield from (Output(node, node, "label"), Output(name, node, "probabilities"))
        elif isinstance(target, Quantiles):
            yield Output(node, node, "value", target.middle)
            for at, suffix in enumerate(target.suffixes):
                taken.add(name := unused(f"{node}_{suffix}", taken))
                yield Output(name, node, "value", at)
        else:
            yield Output(node, node, "value")


def numeric_labels(words: Sequence[str]) -> dict[float, str]:
    """For a column that is both a number and a category: the first of its words that has each value."""
    found: dict[float, str] = {}
    for word in words:
        with contextlib.suppress(ValueError):
            if math.isfinite(value := float(word)):
                found.setdefault(value, word)
    return found

"""Any input ends in a result or a diagnostic."""

import copy
import os
import random

import pytest

from graphdsl.language import bundled_specs, read_value
from tests.language.specs import diagnostics

ROUNDS = int(os.environ.get("GRAPHDSL_FUZZ_ROUNDS", "40"))

PIECES = [*"{}[],:$&*!|>'\"#-?\n (.0`", "<<: ", "null", "&a ", "*a", "$x.shape", "\n  - ", "1e999", "\u2028", "é"]
VALUES = [
    *[None, True, 0, -1, 1, 2.5, 10**30, float("nan"), "", "x", "x.1", "$x", "$target", "$vocabulary", "$x.shape[9]"],
    *[
        [],
        {},
        [[]],
        [None],
        ["x", "x"],
        {"a": None},
        {"Dense": 1},
        {"L2": []},
        "ops.sum",
        {"number": "a"},
        "Add",
        "a..b",
    ],
]
KEYS = [
    "each",
    "when",
    "repeat",
    "call",
    "from",
    "compute",
    "apply",
    "name",
    "args",
    "inputs",
    "outputs",
    "layer",
    "$n",
]


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def assert_told(source):
    for found in diagnostics(source):
        assert found.message in str(found) or not found.message.isprintable()
        assert found.span is not None


@pytest.mark.parametrize("name", bundled_specs())
def test_damaged_text(name):
    chance, text = random.Random(name), bundled_specs()[name].read_text()
    for _ in range(ROUNDS):
        at = chance.randrange(len(text))
        assert_told(text[:at] + chance.choice(PIECES) + text[at + chance.choice((0, 0, 1, 3, 40)) :])


@pytest.mark.parametrize("name", bundled_specs())
def test_damaged_structure(name):
    chance, document = random.Random(name), read_value(bundled_specs()[name].read_text())
    for _ in range(ROUNDS):
        damaged = copy.deepcopy(document)
        for _ in range(chance.choice((1, 1, 2))):
            places = list(containers(damaged))
            place = chance.choice(places)
            keys = [*place, *place, chance.choice(KEYS)] if isinstance(place, dict) else range(len(place))
            place[chance.choice(keys)] = copy.deepcopy(chance.choice([*VALUES, *chance.choices(places, k=5)]))
        assert_told(damaged)

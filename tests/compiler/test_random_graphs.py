"""Random models, rich in repeats, forks and sharing, come through import and export unchanged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdsl.engine.libraries import keras
from tests.compiler.round_trip import round_trip

L, ops = keras.layers, keras.ops

back = st.integers(0, 4)  # how far back a tensor is read from
names = st.sampled_from([None, None, None, "head", "dense", "x", "a b", "if", "block1_conv", "sum"])
moves = st.one_of(
    st.tuples(st.just("dense"), st.integers(1, 2), st.sampled_from([None, "tanh", "sigmoid"]), names),
    st.tuples(st.sampled_from(["norm", "dropout", "activation", "slice", "halves", "shared", "tower", "attend"])),
    st.tuples(st.sampled_from(["add", "concatenate", "formula", "gate", "branch"]), back),
)
# A motif is applied several times over, at each of some widths.
motifs = st.tuples(st.lists(moves, min_size=1, max_size=5), st.lists(st.sampled_from([2, 4]), min_size=1, max_size=4))


class Grower:
    def __init__(self, input_count):
        self.inputs = [keras.Input((4,)) for _ in range(input_count)]
        self.tensors = list(self.inputs)
        self.names = set()
        self.shared = L.Dense(4, "tanh")
        self.tower = keras.Sequential([keras.Input((4,)), L.Dense(2), L.ReLU(), L.Dense(4)])

    def earlier(self, distance):
        return self.tensors[max(0, len(self.tensors) - 1 - distance)]

    def sized(self, tensor, width):
        return tensor if tensor.shape[-1] == width else L.Dense(width)(tensor)

    def free(self, name):
        taken = name in self.names
        self.names.add(name)
        return None if taken or name is None else f"{name}.{len(self.names)}" if name in ("dense", "sum") else name

    def move(self, width, kind, *settings):
        x = self.tensors[-1]
        if kind == "dense":
            return L.Dense(width * settings[0], settings[1], name=self.free(settings[2]))(x)
        if not settings:
            return {
                "norm": lambda: L.BatchNormalization(momentum=1 / width)(x),
                "dropout": lambda: L.Dropout(1 / width)(x),
                "activation": lambda: ops.tanh(x),
                "slice": lambda: x[:, :width],
                "halves": lambda: L.Subtract()(ops.split(self.sized(x, 4), 2, axis=-1)[::-1]),
                "shared": lambda: self.shared(self.sized(x, 4)),
                "tower": lambda: self.tower(self.sized(x, 4)),
                "attend": lambda: L.Attention()([x[:, None]] * 2)[:, 0],
            }[kind]()
        other = self.earlier(settings[0])
        return {
            "add": lambda: L.Add()([self.sized(other, x.shape[-1]), x]),
            "concatenate": lambda: L.Concatenate()([x, other]),
            "formula": lambda: width - x / 2 - self.sized(other, x.shape[-1]) * -0.5,
            "gate": lambda: L.Multiply()([x, L.Dense(x.shape[-1], "sigmoid")(other)]),
            "branch": lambda: other,
        }[kind]()


def grown(input_count, program, extra_outputs):
    grower = Grower(input_count)
    for motif, widths in program:
        for width in widths:
            for move in motif:
                grower.tensors.append(grower.move(width, *move))
    outputs = {f"y{at}": grower.earlier(distance) for at, distance in enumerate([0, *extra_outputs])}
    return keras.Model(grower.inputs, outputs)


programs = given(st.integers(1, 2), st.lists(motifs, min_size=1, max_size=3), st.lists(st.integers(0, 12), max_size=2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("random")


@settings(max_examples=25)
@programs
def test_a_random_graph_survives(folder, input_count, program, extra_outputs):
    round_trip(grown(input_count, program, extra_outputs), folder)


@pytest.mark.slow
@settings(max_examples=150)
@programs
def test_many_random_graphs_survive(folder, input_count, program, extra_outputs):
    round_trip(grown(input_count, program, extra_outputs), folder)

import numpy as np
import pytest

import graphdsl
from graphdsl.core.graph import Graph, Ref
from graphdsl.language import read_spec
from tests.language.specs import sound, steps, with_steps, written


def units(checked):
    return [arguments["units"] for name, arguments in steps(checked) if name == "Dense"]


@pytest.mark.parametrize(
    ("apply", "expected"),
    [
        ("{Dense: 3}", [3]),
        ("[{Dense: 3, repeat: 2}, {Dense: 9, repeat: 0}]", [3, 3]),
        ("{Dense: $n * $m, each: {n: [1, 2], m: [10, 100]}}", [10, 200]),
        ("{Dense: $n, each: {n: [1, 2, 3]}, when: $n != 2, repeat: $n}", [1, 3, 3, 3]),
        ("{Dense: $double + $n, each: {n: range($width // 2)}}", [8, 9]),
        ("{Dense: $n + 1, each: {n: range(2)}}", [1, 2]),
        ("{Dense: $width, each: {width: [7]}}", [7]),
        ('{Dense: "max(1, $x.shape[-1] // 16) + $x.shape[0]"}', [9]),
        ('{Dense: "2 if $x.shape[0] > $width else 3"}', [2]),
    ],
)
def test_modifiers_and_expressions(apply, expected):
    assert units(sound(with_steps(apply, "params: {double: 2 * $width, width: 4}"))) == expected


def test_an_argument_may_be_a_step_or_a_late_size():
    top = """
    params: {eps: 0.5}
    blocks:
      unit: {args: [norm: ReLU, width: 2, out: $width + 1], apply: [Dense: $out, $norm]}
    """
    checked = sound(
        with_steps('[unit, unit: {LayerNormalization: {epsilon: $eps}}, unit: {width: "$x.shape[0]", norm: null}]', top)
    )
    assert steps(checked) == [
        *[("Dense", {"units": 3}), ("ReLU", {}), ("Dense", {"units": 3})],
        *[("LayerNormalization", {"epsilon": 0.5}), ("Dense", {"units": 9})],
    ]


def test_a_block_may_use_itself():
    top = "blocks: {halve: {args: [n], apply: [Dense: $n, {halve: $n // 2, when: $n > 1}]}}"
    assert units(sound(with_steps("{halve: 8}", top))) == [8, 4, 2, 1]


def test_a_block_with_several_inputs_and_outputs_repeats():
    checked = sound("""
    inputs: {a: {shape: [2]}, b: {shape: [3]}}
    blocks:
      cross:
        inputs: [left, right]
        layers:
          both: {from: [left, right], apply: Concatenate}
        outputs: [right, both]
    layers:
      crossed: {from: {right: b, left: a}, apply: {cross: null, repeat: 2}}
    outputs: {first: {from: crossed}, second: {from: crossed.1}}
    """)
    assert [checked.analysis.shape(output.ref) for output in checked.definition.graph.outputs] == [(5,), (8,)]


def test_a_list_fills_tensor_parameters_in_order():
    graph = sound("""
    inputs: {a: {shape: [5, 4]}}
    outputs:
      decoded: {from: [a, encoded.1, encoded.2], apply: {LSTM: 3}}
      attended: {from: [a, a], apply: {MultiHeadAttention: {num_heads: 1, key_dim: 2}, call: {use_causal_mask: true}}}
    layers:
      encoded: {from: a, apply: {LSTM: {units: 3, return_state: true}}}
    """).definition.graph
    encoded, decoded, attended = graph.calls
    assert decoded.arguments == {"sequences": Ref(0), "initial_state": (Ref(encoded.id, 1), Ref(encoded.id, 2))}
    assert attended.arguments == {"query": Ref(0), "value": Ref(0), "use_causal_mask": True}


def test_shared_steps_have_one_set_of_weights_and_blocks_do_not():
    top = "shared: {same: [Dense: 8]}\nblocks: {fresh: {apply: [Dense: 8]}}"
    assert sound(with_steps("[same, same, same]", top)).analysis.total_parameters == 72
    assert sound(with_steps("[fresh, fresh, fresh]", top)).analysis.total_parameters == 3 * 72


def test_a_wrapper_takes_a_layer_or_a_block():
    top = "blocks: {pair: {args: [n], apply: [Dense: $n, Dense: 1]}}"
    checked = sound(
        with_steps(
            "[Bidirectional: {GRU: {units: 2, return_sequences: true}}, TimeDistributed: {pair: 3}]", top, "[5, 4]"
        )
    )
    wrapped = [arguments["layer"] for _, arguments in steps(checked)]
    assert wrapped[0].name == "GRU"
    assert isinstance(wrapped[1], Graph)
    assert checked.analysis.shape(checked.definition.graph.outputs[0].ref) == (5, 1)


def test_a_nodes_last_layer_has_its_name():
    graph = sound(with_steps("[Dense: 2, Dense: {units: 2, name: mine}, Dense: 2, Dense: 1]")).definition.graph
    assert [call.layer.name for call in graph.calls] == ["y_dense", "mine", "y_dense_1", "y"]


def test_includes_bring_in_blocks_from_beside_the_including_file(tmp_path):
    (tmp_path / "lib").mkdir()
    written("include: [inner.yaml]\nblocks: {outer: {apply: [inner, Dense: 2]}}", "lib/outer.yaml")
    written("include: [outer.yaml]\nblocks: {inner: {apply: {Dense: 5}}}", "lib/inner.yaml")
    checked = sound(with_steps("outer", "include: [lib/outer.yaml]"))
    assert units(checked) == [5, 2]
    assert "include" not in checked.definition.document


def test_overrides_reach_any_value_and_leave_aliases_alone():
    overrides = {"outputs.y.apply[1].Dense.units": 7, "params.width": np.int64(5), "train.optimizer.SGD": 0.1}
    checked = sound(with_steps("[&d {Dense: {units: 2}}, *d, Dense: $width]", "params: {width: 1}"), overrides)
    assert units(checked) == [2, 7, 5]
    assert checked.definition.train.stages[0].optimizer.args == {"learning_rate": 0.1}


def test_a_spec_reads_the_same_from_its_resolved_document():
    definition = read_spec("houses", {"train.epochs": 3})
    again = graphdsl.load(written(graphdsl.Spec(definition).to_yaml())).definition
    assert again.document == definition.document
    assert again.train.stages[0].epochs == 3


def test_stages_override_train():
    train = "train: {batch_size: 4, optimizer: sgd, stages: [{epochs: 2}, {optimizer: {Adam: 1e-5}}]}"
    stages = sound(with_steps("{Dense: 1}", train)).definition.train.stages
    assert [(s.epochs, s.batch_size, s.optimizer.name) for s in stages] == [(2, 4, "SGD"), (10, 4, "Adam")]


def test_column_names_keep_their_spelling():
    definition = sound("""
    params: {least: 3}
    data: {table: t.csv, where: "`US$cost` > $least"}
    inputs: {x: {read: {number: [007, 1.50, true, $$cost]}}}
    outputs: {y: {from: x}}
    """).definition
    assert definition.graph.inputs[0].read[0].columns == ("007", "1.50", "true", "$cost")
    assert definition.data.where.text == "`US$cost` > (3)"


def test_an_image_reaches_an_application_as_bytes_through_its_preprocessing():
    graph = sound("""
    data: {files: "{label}/*.jpg"}
    inputs: {photo: {shape: [64, 64, 3], read: {image: path}}, other: {shape: [8, 8, 3], read: {image: path}}}
    outputs:
      a: {from: photo, apply: [RandomBrightness: 0.1, applications.MobileNetV2: {include_top: false}]}
      b: {from: other, apply: [RandomFlip, RandomBrightness: 0.1]}
    """).definition.graph
    assert [node.read[0].range for node in graph.inputs] == [(0, 255), (0, 1)]
    assert [(call.layer.op.name, call.layer.op.args.get("value_range")) for call in graph.calls] == [
        *[("RandomBrightness", (0, 255)), ("preprocess.MobileNetV2", None), ("applications.MobileNetV2", None)],
        *[("RandomFlip", None), ("RandomBrightness", (0, 1))],
    ]


def test_compute_agrees_with_numpy():
    formulas = {
        "sqrt(sum(square(a - b), axis=-1))": lambda a, b: np.linalg.norm(a - b, axis=-1),
        "-a[:, 1:3] * 2 ** $k + b[..., :1]": lambda a, b: -a[:, 1:3] * 4 + b[..., :1],
        "a if 0 < a < b or not b > -1 else 0.5": lambda a, b: np.where((a > 0) & (a < b) | (b <= -1), a, 0.5),
        "split(a, 2, axis=1)[1] / sqrt($b.shape[-1])": lambda a, b: a[:, 2:] / 2,
        "einsum('bi,bj->bij', a, concatenate([a, b], axis=1))": lambda a, b: a[..., None] * np.hstack([a, b])[:, None],
    }
    outputs = {f"y{index}": {"compute": formula} for index, formula in enumerate(formulas)}
    spec = {"params": {"k": 2}, "inputs": {"a": {"shape": [4]}, "b": {"shape": [4]}}, "outputs": outputs}
    a, b = np.random.default_rng(0).normal(size=(2, 16, 4)).astype("float32")
    found = graphdsl.load(spec).build()({"a": a, "b": b})
    for name, expected in zip(outputs, formulas.values(), strict=True):
        np.testing.assert_allclose(found[name], expected(a, b), rtol=1e-5, atol=1e-6)


def test_a_long_chain_of_nodes_written_backwards():
    layers = {f"n{index}": {"from": f"n{index - 1}", "apply": "ReLU"} for index in range(3000, 0, -1)}
    spec = graphdsl.load({"inputs": {"n0": {"shape": [2]}}, "layers": layers, "outputs": {"y": {"from": "n3000"}}})
    assert [call.layer.name for call in spec.definition.graph.calls] == [f"n{index}" for index in range(1, 3001)]


def test_a_long_chain_of_parameters_written_backwards():
    chain = ", ".join(f"p{index + 1}: $p{index} + 1" for index in reversed(range(1000)))
    assert units(sound(with_steps("{Dense: $p1000}", f"params: {{{chain}, p0: 1}}"))) == [1001]


def test_arguments_may_stand_beside_a_bare_object():
    checked = sound(with_steps("{Bidirectional: {LSTM: 2, merge_mode: sum}}", shape="[5, 3]"))
    assert checked.analysis.shape(checked.definition.graph.outputs[0].ref) == (2,)

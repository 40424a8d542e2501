import textwrap
import urllib.error

import numpy as np
import pytest

from graphdsl.check import check_statically
from graphdsl.codegen import python_source
from graphdsl.compiler.freezing import freeze
from graphdsl.compiler.model import build_model, trace
from graphdsl.compiler.objects import compile_model
from graphdsl.core.diagnostics import SpecError, has_errors
from graphdsl.core.graph import DataSizes
from graphdsl.core.process import running_keras
from graphdsl.engine.libraries import keras
from graphdsl.language import read_spec
from tests.compiler.round_trip import registered, run_python

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")

pytestmark = pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        (tmp_path / "spec.yaml").write_text(textwrap.dedent(text).lstrip())
        definition = read_spec("spec.yaml")
        assert not has_errors(definition.diagnostics)
        return definition

    return read


def compiled(definition):
    model = build_model(definition.graph).model
    compile_model(model, definition.graph, definition.train.stages[0])
    return model


def reopened(model):
    model.save("model.keras")
    return keras.saving.load_model("model.keras")


@pytest.mark.parametrize("target", ["", "target: {category: y}, "])
def test_one_number_a_row_is_scored_and_weighed_row_by_row(read, target):
    output = f'{{compute: "x[:, 0]", {target}loss: bce, metrics: [accuracy]}}'
    definition = read(f"inputs: {{x: {{shape: [1]}}}}\noutputs: {{y: {output}}}")
    x, y = {"x": np.float32([[0.9], [0.6], [0.7], [0.2]])}, {"y": np.float32([1, 0, 1, 0])}
    for model in (reopened(compiled(definition)), run_python(python_source(definition))):
        assert model.evaluate(x, y, return_dict=True, verbose=0)["accuracy"] == 0.75
        first_row_alone = model.compute_loss(x, y, model(x), sample_weight=np.float32([4, 0, 0, 0]))
        assert float(first_row_alone) == pytest.approx(-np.log(0.9), rel=1e-4)


def test_a_metric_takes_several_thresholds(read):
    output = "{from: x, loss: bce, metrics: [Recall: {thresholds: [0.3, 0.7]}]}"
    definition = read(f"inputs: {{x: {{shape: [1]}}}}\noutputs: {{y: {output}}}")
    for model in (compiled(definition), run_python(python_source(definition))):
        logs = model.evaluate({"x": np.float32([[0.5], [0.9]])}, {"y": np.ones((2, 1))}, return_dict=True, verbose=0)
        np.testing.assert_equal(np.array(logs["recall"]), [1, 0.5])


def test_losses_weights_and_metrics_bind_by_name_in_plain_keras(read):
    definition = read("""
        inputs: {x: {shape: [4]}, unread: {shape: [1]}}
        layers: {idle: {from: x, apply: {Dense: 50}}}
        outputs:
          z: {from: x, apply: {Dense: 1}, loss: mse, loss_weight: 3, metrics: [mae, R2Score: {}]}
          again: {from: z, loss: {Huber: 100.0}}
          echo: {from: x}
          a: {compute: z - 5, loss: minimize, loss_weight: 0.5}
    """)
    compiled(definition)  # a second build must log under the same names
    model = reopened(compiled(definition))
    x, y = {"x": X, "unread": X[:, :1]}, {"z": X[:, :1], "again": X[:, 1:2]}
    found = model(x)
    z = np.asarray(found["z"])
    np.testing.assert_array_equal(found["echo"], X)
    losses = {"z": np.mean((z - y["z"]) ** 2), "again": np.mean((z - y["again"]) ** 2) / 2, "a": np.mean(z - 5)}
    logs = model.test_on_batch(x, {**y, "echo": None, "a": np.zeros((8, 1))}, return_dict=True)
    assert logs.pop("z_r2_score") < 1
    assert logs == pytest.approx(
        {f"{name}_loss": loss for name, loss in losses.items()}
        | {"loss": 3 * losses["z"] + losses["again"] + losses["a"] / 2, "z_mae": np.mean(abs(z - y["z"]))},
        rel=1e-5,
    )
    assert model.count_params() == 5


@pytest.mark.filterwarnings("error")
def test_keras_keeps_its_remarks_on_masks_to_itself(read):
    steps = "[Embedding: {input_dim: 5, output_dim: 2, mask_zero: true}, Flatten]"
    graph = read(f"{{inputs: {{x: {{shape: [4]}}}}, outputs: {{y: {{from: x, apply: {steps}}}}}}}").graph
    assert build_model(graph).model({"x": np.ones((1, 4))})["y"].shape == (1, 8)


def test_a_layer_on_a_constant_is_refused(read):
    places = '{compute: "arange(0, stop=4)", apply: {Embedding: {input_dim: 4, output_dim: 1}}}'
    graph = read(f"{{inputs: {{x: {{shape: [4]}}}}, outputs: {{y: {places}}}}}").graph
    with pytest.raises(SpecError, match="Embedding is applied to a constant"):
        build_model(graph)


def test_the_seed_decides_the_weights_and_the_dropout(read):
    graph = read("{inputs: {x: {shape: [4]}}, outputs: {y: {from: x, apply: [Dense: 16, Dropout: 0.5]}}}").graph
    first, again, other = (build_model(graph, seed=seed).model({"x": X}, training=True)["y"] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_late_values_take_shapes_and_the_datas_sizes(read):
    graph = read("""
        inputs: {ids: {shape: [3], dtype: int32, read: {category: {columns: [a, b, c], as: index}}}}
        layers: {words: {from: ids, apply: {Embedding: {input_dim: $vocabulary, output_dim: 2}}}}
        outputs:
          y:
            from: words
            apply: [Dense: "3 * $words.shape[-1]", Flatten, Dense: $target]
            target: {category: d}
            loss: categorical_crossentropy
    """).graph
    model = build_model(graph, DataSizes(targets={"y": 5}, vocabularies={"ids": 7})).model
    assert [weight.shape for weight in model.weights] == [(7, 2), (2, 6), (6,), (18, 5), (5,)]
    assert trace(graph).diagnostics == ()
    with pytest.raises(SpecError, match=r"depends on data that has not been read\n.*spec.yaml:2:"):
        build_model(graph)


def test_a_shared_step_inside_wrappers_keeps_one_set_of_weights_in_the_file(read):
    model = compiled(
        read("""
        inputs: {a: {shape: [2, 4]}, b: {shape: [3, 4]}}
        shared: {tower: [Dense: 3, Dense: 2]}
        outputs:
          left: {from: a, apply: {TimeDistributed: {layer: tower}}}
          right: {from: b, apply: {TimeDistributed: {layer: tower}}}
          plain: {from: b, apply: tower}
    """)
    )
    x = {"a": X[None, :2], "b": X[None, :3]}
    copy = reopened(model)
    assert copy.count_params() == model.count_params() == 23
    np.testing.assert_allclose(copy(x)["left"], model(x)["plain"][:, :2], rtol=1e-5)


def test_sharing_that_keras_could_not_load_again_is_refused(read):
    graph = read("""
        inputs: {a: {shape: [2, 4]}}
        shared: {tower: [Dense: 3, ops.square]}
        outputs:
          wrapped: {from: a, apply: {TimeDistributed: {layer: tower}}}
          plain: {from: a, apply: tower}
    """).graph
    with pytest.raises(SpecError, match=r"(?s)shared both inside TimeDistributed and elsewhere.*spec.yaml:4:"):
        build_model(graph)


def test_what_the_spec_made_untrainable_stays_so(read):
    built = build_model(
        read("""
        inputs: {a: {shape: [2, 4]}}
        outputs:
          y:
            from: a
            apply:
              - TimeDistributed: {layer: {Dense: 3}, trainable: false}
              - Bidirectional: {GRU: {units: 2, trainable: false}}
              - Dense: 1
    """).graph
    )
    freeze(built, [])
    assert [weight.shape for weight in built.model.trainable_weights] == [(4, 1), (1,)]


def test_nodes_may_have_the_names_that_keras_gives_its_operations(read):
    text = (
        "{name: Größe 2, inputs: {add: {shape: [4]}}, outputs: {_sum: {compute: add + 1}, add_1: {compute: add + 2}}}"
    )
    np.testing.assert_allclose(reopened(compiled(read(text))).predict({"add": X}, verbose=0)["add_1"], X + 2)


def test_a_chain_may_be_longer_than_python_recurses(read):
    definition = read("{inputs: {x: {shape: [4]}}, outputs: {y: {from: x, apply: {ops.add: {x2: 1}, repeat: 1200}}}}")
    with running_keras():
        np.testing.assert_allclose(build_model(definition.graph).model({"x": X * 0})["y"], 1200)


def test_each_independent_complaint_of_keras_is_placed_and_tidy(read, snapshot):
    graph = read("""
        inputs: {x: {shape: [6, 4]}}
        blocks:
          norm: {apply: [GroupNormalization: 3, Dense: 2]}
        layers:
          rnn: {from: x, apply: {GRU: 2}}
        outputs:
          a: {from: x, apply: norm}
          b: {from: x, apply: {RandomFlip: {seed: 1, mode: sideways}}}
          c: {compute: "x @ x"}
          d: {from: rnn.1}
          e: {compute: "arange(0, stop=4)"}
    """).graph
    with pytest.raises(SpecError) as refusal:
        build_model(graph)
    assert str(refusal.value) == snapshot
    assert trace(graph).diagnostics == refusal.value.diagnostics


def test_plugins_serve_as_layers_activations_losses_and_metrics(read):
    class Shift(keras.layers.Layer):
        def call(self, x):
            return x + 1

    def halve(x):
        return x / 2

    def gap(y_true, y_pred):
        return y_pred - y_true

    with registered(Shift, halve, gap):
        step = "{from: x, apply: [Shift, Activation: halve], loss: gap, metrics: [gap]}"
        model = reopened(compiled(read(f"{{inputs: {{x: {{shape: [4]}}}}, outputs: {{y: {step}}}}}")))
        logs = model.test_on_batch({"x": X}, {"y": X * 0}, return_dict=True)
    assert logs == pytest.approx(dict.fromkeys(("loss", "gap"), np.mean((X + 1) / 2)), rel=1e-5)


TRANSFER = """
    inputs: {photo: {shape: [32, 32, 3], read: {image: path}}}
    layers:
      backbone: {from: photo, apply: {applications.VGG16: {include_top: false, pooling: avg, weights: %s}}}
    outputs:
      y: {from: backbone, apply: [Dense: {units: 2, trainable: false, name: fixed}, Dense: 1], loss: mse}
"""


def test_an_application_follows_its_own_preprocessing(read):
    built = build_model(read(TRANSFER % "null").graph)
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)).astype("float32")
    backbone = built.model.get_layer("backbone")
    features = keras.Model(built.model.input, built.tensors[built.graph.nodes["backbone"].ref])({"photo": pixels})
    np.testing.assert_allclose(features, backbone(keras.applications.vgg16.preprocess_input(pixels.copy())), atol=1e-5)


def answer_of_chain(read, steps, pixels, image="path"):
    """For pixels in 0..255, read as the spec's feature would read them."""
    photo = f"{{shape: [64, 32, 3], read: {{image: {image}}}}}"
    definition = read(f"{{inputs: {{photo: {photo}}}, outputs: {{y: {{from: photo, apply: [{steps}]}}}}}}")
    assert not check_statically(definition).diagnostics
    low, high = definition.graph.inputs[0].read[0].pixel_range
    model = build_model(definition.graph).model
    for layer in model._flatten_layers():  # fresh weights shrink a deep model's answer to nothing
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.moving_variance.assign(layer.moving_variance * 0.2)
    found = np.asarray(model({"photo": low + pixels / 255 * (high - low)}, training=False)["y"])
    return found / np.abs(found).max()


PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 64, 32, 3)).astype("float32")
BACKBONE = "applications.%s: {include_top: false, pooling: avg, weights: null%s}"


@pytest.mark.filterwarnings("ignore:`input_shape` is undefined")
@pytest.mark.parametrize(
    ("name", "before", "image"),
    [
        ("MobileNetV3Small", "", "path"),
        ("MobileNetV3Small", "", "{column: path, range: [-1, 1]}"),
        ("MobileNetV3Small", f"Rescaling: {{scale: {1 / 127.5}, offset: -1}}, ", "path"),
        pytest.param("EfficientNetV2B0", "", "path", marks=pytest.mark.slow),
        pytest.param("ConvNeXtTiny", "", "path", marks=pytest.mark.slow),
    ],
)
def test_an_application_without_its_preprocessing_gets_the_same_pixels(read, name, before, image):
    bare = answer_of_chain(read, before + BACKBONE % (name, ", include_preprocessing: false"), PIXELS, image)
    np.testing.assert_allclose(bare, answer_of_chain(read, BACKBONE % (name, ""), PIXELS), atol=2e-3)


@pytest.mark.parametrize("wrapped", ["{%s}", "{layer: [%s, Flatten]}", "{layer: [Cropping2D: 0, %s]}"])
def test_an_application_inside_time_distributed_gets_its_preprocessing(read, wrapped):
    vgg = BACKBONE % ("VGG16", "")
    frames = answer_of_chain(read, f"Reshape: [2, 32, 32, 3], TimeDistributed: {wrapped % vgg}", PIXELS)
    first = answer_of_chain(read, f"Cropping2D: [[0, 32], [0, 0]], {vgg}", PIXELS)
    np.testing.assert_allclose(frames[:, 0] / np.abs(frames[:, 0]).max(), first, atol=1e-4)


def test_a_download_is_announced_and_its_failure_explained(read, monkeypatch, capsys, tmp_path):
    def unreachable(*arguments):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr(keras.src.utils.file_utils, "urlretrieve", unreachable)
    graph = read(TRANSFER % "imagenet").graph
    assert trace(graph).diagnostics == ()
    assert capsys.readouterr() == ("", "")
    with pytest.raises(SpecError, match=r"(?s)VGG16 could not be downloaded: .*no route.*spec.yaml:3:.*local copy"):
        build_model(graph)
    out, err = capsys.readouterr()
    assert (out, err.startswith("Downloading data from")) == ("", True)


def test_freezing_follows_patterns_in_order_and_each_stage_starts_afresh(read):
    built = build_model(read(TRANSFER % "null").graph)

    def learning(*patterns):
        freeze(built, patterns)
        return {weight.path.split("/")[-2] for weight in built.model.trainable_weights}

    assert learning("backbone") == {"y"}
    assert learning("backbone", "!backbone.block5_conv[23]") == {"block5_conv2", "block5_conv3", "y"}
    assert learning("*", "!y.Dense") == {"fixed", "y"}
    assert len(learning()) == 14
    with pytest.raises(SpecError, match=r"`backbone.blok1_conv1` matches no layer.*\n.*`backbone.block1_conv1`"):
        learning("backbone.blok1_conv1")

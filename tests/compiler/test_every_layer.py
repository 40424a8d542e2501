"""Every permitted layer is built from a spec, saved, opened by plain Keras, imported and exported."""

import numpy as np
import pytest
import yaml

from graphdsl import catalog
from graphdsl.check import check
from graphdsl.compiler.model import build_model
from graphdsl.engine.libraries import keras
from graphdsl.language import read_spec
from tests.compiler.round_trip import round_trip, ruff, sample

ROW, SEQUENCE, IMAGE, VOLUME = [6], [6, 4], [8, 8, 3], [4, 4, 4, 2]
BY_RANK = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}
IDS, WORDS = {"shape": [3], "dtype": "int32"}, {"shape": [1], "dtype": "string"}
CONV = "{filters: 2, kernel_size: 2}"


def each(names, arguments, *inputs):
    return dict.fromkeys(names.split(), (arguments, inputs))


def by_rank(names, arguments):
    return {name.format(rank): (arguments, (BY_RANK[rank],)) for name in names.split() for rank in BY_RANK}


# By name: the step's arguments as a spec writes them, and its inputs.
LAYERS = {
    **each("BatchNormalization ELU Flatten Identity LayerNormalization LeakyReLU Masking PReLU", "", SEQUENCE),
    **each("ReLU RMSNormalization Softmax UnitNormalization", "", SEQUENCE),
    **each("AlphaDropout Dropout GaussianDropout GaussianNoise ActivityRegularization Rescaling", "0.25", ROW),
    **each("Dense TernaryDense RepeatVector GroupNormalization", "3", ROW),
    **each("Add Average Concatenate Maximum Minimum Multiply Subtract", "", ROW, ROW),
    **each("Attention AdditiveAttention", "", SEQUENCE, SEQUENCE),
    **each("GRU LSTM SimpleRNN", "3", SEQUENCE),
    **each("Embedding ReversibleEmbedding", "{input_dim: 5, output_dim: 2}", IDS),
    **each("CategoryEncoding Hashing", "4", IDS),
    **by_rank("Conv{}D Conv{}DTranspose", CONV),
    **by_rank("AdaptiveAveragePooling{}D AdaptiveMaxPooling{}D AveragePooling{}D MaxPooling{}D UpSampling{}D", "2"),
    **by_rank("GlobalAveragePooling{}D GlobalMaxPooling{}D", ""),
    **by_rank("Cropping{}D ZeroPadding{}D", "1"),
    **by_rank("SpatialDropout{}D", "0.25"),
    **{f"ConvLSTM{rank}D": (CONV, ([2, *shape],)) for rank, shape in BY_RANK.items()},
    **{f"SeparableConv{rank}D": (CONV, (BY_RANK[rank],)) for rank in (1, 2)},
    **{f"DepthwiseConv{rank}D": ("2", (BY_RANK[rank],)) for rank in (1, 2)},
    **each("AugMix AutoContrast CutMix MixUp RandAugment RandomColorJitter RandomFlip", "", IMAGE),
    **each("RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale RandomInvert", "", IMAGE),
    **each("RandomPerspective RandomShear Solarization", "", IMAGE),
    **each("RandomBrightness RandomColorDegeneration RandomContrast RandomHue RandomRotation", "0.25", IMAGE),
    **each("RandomSaturation RandomSharpness RandomZoom", "0.25", IMAGE),
    **each("CenterCrop RandomCrop Resizing", "{height: 4, width: 6}", IMAGE),
    **each("ContrastLimitedAdaptiveHistogramEqualization", "{tile_grid_size: [2, 2]}", IMAGE),
    **each("Mosaic", "", IMAGE),
    **each("Equalization", "{bins: 2}", IMAGE),
    **each("MaxNumBoundingBoxes RandomPosterization", "4", IMAGE),
    **each("RandomTranslation", "{height_factor: 0.1, width_factor: [-0.1, 0.2]}", IMAGE),
    **each("Pipeline", "[RandomFlip, Rescaling: 2]", IMAGE),
    **each("Activation", "tanh", ROW),
    **each("Bidirectional", "{LSTM: 3}", SEQUENCE),
    **each("Discretization", "[0.3, 0.6]", ROW),
    **each("Dot", "1", ROW, ROW),
    **each("EinsumDense", "{equation: 'ab,bc->ac', output_shape: 3, bias_axes: c}", ROW),
    **each("GroupedQueryAttention", "{head_dim: 2, num_query_heads: 2, num_key_value_heads: 1}", SEQUENCE, SEQUENCE),
    **each("HashedCrossing", "5", *[{"shape": [1], "dtype": "int32"}] * 2),
    **each("IntegerLookup", "{vocabulary: [1, 2, 7]}", IDS),
    **each("MelSpectrogram", "{fft_length: 16, sequence_stride: 8, num_mel_bins: 4}", [64]),
    **each("MultiHeadAttention", "{num_heads: 2, key_dim: 2}", SEQUENCE, SEQUENCE),
    **each("Normalization", "{mean: 0.5, variance: 4.0}", ROW),
    **each("Permute", "[2, 1]", SEQUENCE),
    **each("Reshape", "[-1, 2]", ROW),
    **each("RNN", "[SimpleRNNCell: 2, LSTMCell: 3]", SEQUENCE),
    **each("GRUCell SimpleRNNCell", "3", ROW, [3]),
    **each("LSTMCell", "3", ROW, [3], [3]),
    **each("StackedRNNCells", "[GRUCell: 3, GRUCell: 2]", ROW, [3], [2]),
    **each("SpectralNormalization TimeDistributed", "{Dense: 3}", SEQUENCE),
    **each("STFTSpectrogram", "{frame_length: 16}", [64, 1]),
    **each("StringLookup", "{vocabulary: [a, b]}", WORDS),
    **each("TextVectorization", "{vocabulary: [a, b], output_sequence_length: 2}", WORDS),
}


def spec_of(step, inputs):
    nodes = {f"x{at}": given if isinstance(given, dict) else {"shape": given} for at, given in enumerate(inputs)}
    return {"inputs": nodes, "outputs": {"y": {"from": list(nodes), "apply": step}}}


def build_and_reopen(spec, folder):
    checked = check(read_spec(spec)).raise_on_error()
    model = build_model(checked.definition.graph, checked.analysis.sizes).model
    model.save(folder / "model.keras")
    reopened = keras.saving.load_model(folder / "model.keras")
    rng = np.random.default_rng(0)
    x = {name: sample(tensor, rng) for name, tensor in model.input.items()}
    np.testing.assert_array_equal(reopened(x, training=False)["y"], model(x, training=False)["y"])
    return reopened


def test_the_table_has_every_layer():
    assert set(LAYERS) == {
        name for name in catalog.names("layer") if not catalog.lookup("layer", name).canonical
    } - set(catalog.plugins())


def model_of(name, folder):
    arguments, inputs = LAYERS[name]
    return build_and_reopen(spec_of({name: yaml.safe_load(arguments)}, inputs), folder)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_builds_and_plain_keras_opens_it(name, tmp_path):
    layers = model_of(name, tmp_path).get_layer("y")._flatten_layers()
    assert getattr(keras.layers, name) in map(type, layers)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_survives_import_and_export(name, tmp_path):
    assert name in round_trip(model_of(name, tmp_path), tmp_path)
    ruff(tmp_path, "check")

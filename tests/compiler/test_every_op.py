"""Every op, written in `compute`, gives what the same text gives as Python on `keras.ops`."""

import numpy as np
import pytest

from graphdsl import catalog
from graphdsl.compiler.model import build_model
from graphdsl.core import expressions
from graphdsl.core.diagnostics import SpecError
from graphdsl.engine.libraries import keras
from graphdsl.language import read_spec
from tests.compiler.round_trip import round_trip, ruff, sample

INPUTS = {
    **{name: {"shape": [4, 4]} for name in "ab"},
    **{name: {"shape": [4]} for name in "uv"},
    **{name: {"shape": [4], "dtype": "int32"} for name in "ij"},
    "picture": {"shape": [12, 12, 3]},
    "volume": {"shape": [4, 4, 4, 1]},
}
POSITIVE_DEFINITE = "a @ transpose(a, [0, 2, 1]) + eye(4)"

# The arguments of the ops that do not simply take `a`, or `a` and `b`, and an `axis` where they have one.
ARGUMENTS = {
    "a, 2": "adaptive_average_pool adaptive_max_pool argpartition average_pool dsplit hsplit max_pool top_k"
    " matrix_power linalg.matrix_power full_like",
    "a, 2, axis=1": "array_split repeat roll split",
    "a, 0.5, axis=-1": "nanpercentile nanquantile percentile quantile",
    "a, b": "binary_crossentropy categorical_crossentropy polar",
    "[a, b]": "column_stack dstack fft fft2 hstack ifft2 irfft vstack",
    "[a, b], axis=1": "concatenate stack",
    "a, 1, 2": "moveaxis swapaxes",
    "a, 0.3, 0.6": "clip threshold",
    "a, 'int32'": "cast saturate_cast",
    "a": "stop_gradient",
    "i": "bincount bitwise_invert bitwise_not",
    "i, j": "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift left_shift right_shift gcd lcm",
    "u, i": "ldexp",
    "i, 3": "one_hot multi_hot",
    "i, a": "sparse_categorical_crossentropy",
    "u, [0.3, 0.6]": "digitize",
    "u[0], v[0]": "correlate kron meshgrid searchsorted",
    "u[0]": "diag histogram vander",
    "a[0], b[0]": "lstsq linalg.lstsq",
    "a[0]": "lu_factor linalg.lu_factor",
    "a[0], 2": "vsplit",
    "u": "corrcoef cov",
    "u, v[0]": "dot",
    "u[:, :3], v[:, :3]": "cross",
    "a, b[0], 1": "tensordot",
    "a, b, 1.0": "psnr",
    "a, u[0], v[0], -1": "batch_normalization",
    "a[:, :1], [2, 4, 4]": "broadcast_to",
    "a, picture[0, :2, :4]": "conv depthwise_conv",
    "a, volume[0, :2, :, :, 0]": "conv_transpose",
    "a, picture[0, :2, :4, :1], picture[0, :1, :4]": "separable_conv",
    "a, i[:, 0] + 1": "ctc_decode",
    "i[:, :1] + 1, a, i[:, 0] * 0 + 1, i[:, 0] + 2": "ctc_loss",
    "picture, 2": "space_to_depth unfold image.extract_patches",
    "volume[..., 0], 2": "depth_to_space",
    "picture, picture, picture": "dot_product_attention",
    "'nab,nbc->nac', a, b": "einsum",
    "a, 1": "expand_dims get_item",
    "u, 2, 1": "extract_sequences",
    "u, 4, 2, 4": "stft",
    "[a[..., :3], b[..., :3]], 4, 2, 4": "istft",
    "a, 4, 2, stride=2": "fold",
    "i[:, 0], u, 2": "in_top_k",
    "a, [1]": "moments",
    "a, [[0, 0], [1, 2], [0, 0]], constant_values=0.5": "pad",
    "a[0], 'a b -> b a'": "rearrange",
    "a, [-1, 16]": "reshape",
    "a, axes=[1, 2]": "rot90",
    "i[0, :, None], u[0], [4]": "scatter",
    "u[0], [[1]], [0.5]": "scatter_update",
    "u[0], sort(i[0]), 3": "segment_max segment_min segment_prod segment_sum",
    "[a > 0.5], [b]": "select",
    "a, [0, 1, 1], [2, 2, 2]": "slice",
    "a, [0, 1, 1], b[:, :2, :2]": "slice_update",
    "a[:, :1], axis=1": "squeeze",
    "a, [0, 2], axis=1": "take",
    "u, i, axis=1": "take_along_axis",
    "a, [1, 2, 1]": "tile",
    "i, [2, 2]": "unravel_index",
    "a > 0.5, a, 0.0": "where",
    "u[0, 0], v[0, 0], 3": "geomspace linspace logspace",
    POSITIVE_DEFINITE: "cholesky linalg.cholesky",
    "picture": "image.gaussian_blur image.hsv_to_rgb image.rgb_to_grayscale image.rgb_to_hsv image.sobel_edges",
    "picture, seed=1, alpha=0.0": "image.elastic_transform",
    "picture, picture * 0.5": "image.ssim",
    "picture, 1, 1, 1, 1": "image.crop_images image.pad_images",
    "picture, [6, 4]": "image.resize",
    "picture, concatenate([u, v * 0], axis=1)": "image.affine_transform",
    "picture, a[..., :2], b[..., :2]": "image.perspective_transform",
    "volume, 2": "image.extract_patches_3d",
    "image.extract_patches(picture, 2), 2": "image.reconstruct_patches",
    "u, a[0, :2], 1": "image.map_coordinates",
    "picture[0], [6, 6, 3], u[0, :2], v[0, :2], [0, 1], 'linear'": "image.scale_and_translate",
}
# These make a constant, which a model uses by joining it to a tensor.
CONSTANTS = {
    "4": "bartlett blackman eye hamming hanning identity tri",
    "0.0, 4.0": "arange",
    "4, 2.0": "kaiser",
    "b[0]": "size",
    "[4]": "ones zeros",
    "[4], 2.0": "full",
}


def formulas():
    found = {}
    for name in catalog.names("op"):
        parameters = catalog.lookup("op", name).parameters
        count = sum(parameter.required for parameter in parameters.values())
        arguments = ["a", "b"][:count] + (["axis=-1"] if "axis" in parameters else [])
        found[name.removeprefix("ops.")] = f"{name.removeprefix('ops.')}({', '.join(arguments)})"
    for table, form in ((ARGUMENTS, "{}({})"), (CONSTANTS, "a + {}({})")):
        found |= {name: form.format(name, arguments) for arguments, names in table.items() for name in names.split()}
    del found["view_as_complex"]  # Keras' own cannot run in a model: it multiplies a float tensor by `1j`
    return found | {"empty": "a + zeros_like(empty([4]))"}


FORMULAS = formulas()


def model_of(formula):
    inputs = {name: INPUTS[name] for name in expressions.parse(formula).names}
    definition = read_spec({"inputs": inputs, "outputs": {"y": {"compute": formula}}})
    if definition.diagnostics:
        raise SpecError(*definition.diagnostics)
    return build_model(definition.graph).model


@pytest.mark.parametrize("name", FORMULAS)
def test_an_op_computes_what_keras_does(name):
    model = model_of(FORMULAS[name])
    rng = np.random.default_rng(0)
    x = {name: sample(tensor, rng) for name, tensor in model.input.items()}
    expected = keras.tree.flatten(eval(FORMULAS[name], dict(vars(keras.ops)), x))[0]
    np.testing.assert_allclose(model(x)["y"], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMULAS)
def test_an_op_survives_saving_import_and_export(name, tmp_path):
    model_of(FORMULAS[name]).save(tmp_path / "model.keras")
    round_trip(keras.saving.load_model(tmp_path / "model.keras"), tmp_path)
    ruff(tmp_path, "check")

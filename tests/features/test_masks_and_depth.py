"""A mask's values and a deep picture's scale are decided once for the column, and a mask lies on its photo."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from sklearn.metrics import accuracy_score, log_loss

import graphdsl
from graphdsl.core.diagnostics import DataError
from graphdsl.features.preprocessor import Preprocessor
from tests.features.samples import UNSPLIT, fault, inputs, new_inputs, prepare, spec_of, targets


def segmenter(loss="binary_crossentropy", channels=1, shape=(2, 2, 1), data=UNSPLIT):
    activation = "softmax" if "categorical" in loss else "sigmoid"
    steps = {"Conv2D": {"filters": channels, "kernel_size": 1, "activation": activation}}
    output = {"from": "x", "apply": steps, "target": {"image": "mask"}, "loss": loss, "metrics": ["accuracy"]}
    return spec_of({"image": "photo"}, output, data, **({"shape": list(shape)} if shape else {}))


def as_files(folder, name, pictures, write=lambda path, pixels: Image.fromarray(np.uint8(pixels)).save(path)):
    paths = [str(folder / f"{at}-{name}") for at in range(len(pictures))]
    for path, pixels in zip(paths, pictures, strict=True):
        write(path, pixels)
    return paths


def with_masks(masks):
    return {"photo": np.zeros((len(masks), 2, 2), np.uint8), "mask": masks}


@pytest.mark.parametrize("in_files", [False, True])
@pytest.mark.parametrize(
    ("masks", "expected", "names"),
    [
        ([[0, 1, 1, 255], [0, 0, 255, 255]], [[0, 1, 1, 255], [0, 0, 255, 255]], ("0", "1")),
        ([[1, 2, 2, 1], [1, 1, 1, 1], [2, 2, 2, 2]], [[0, 1, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]], ("1", "2")),
        ([[1, 2, 255, 1]], [[0, 1, 255, 0]], ("1", "2")),
        ([[0, 255, 0, 0], [255] * 4], [[0, 1, 0, 0], [1] * 4], ("0", "255")),
        ([[0, 255, 0, 0], [0, 1, 1, 0]], [[0, 1, 0, 0], [0, 1, 1, 0]], ("0", "255")),
        (
            [[0] * 4] * 70 + [[0, 0, 0, 1]] + [[0] * 4] * 70,
            [[0] * 4] * 70 + [[0, 0, 0, 1]] + [[0] * 4] * 70,
            ("0", "1"),
        ),
    ],
    ids=["void", "from one", "from one with void", "white", "both ways", "nearly all blank"],
)
def test_a_binary_masks_values_are_decided_for_the_column(tmp_path, masks, expected, names, in_files):
    masks = np.reshape(masks, (-1, 2, 2))
    train = prepare(segmenter(), with_masks(masks) | ({"mask": as_files(tmp_path, "m.png", masks)} if in_files else {}))
    assert train.train.truth("y").reshape(-1, 4).tolist() == expected
    assert train.preprocessor.targets["y"].names == names


@pytest.mark.parametrize("masks", [[[1, 2, 3, 1]], [[0, 128, 255, 0]], [[0, 1, 0, 0], [0, 2, 0, 0]], [[0, 3, 7, 255]]])
def test_a_binary_mask_of_more_classes_is_refused_and_the_hint_works(masks):
    data = with_masks(np.reshape(masks, (-1, 2, 2)))
    assert fault(segmenter(), data).code == "mask-values"
    assert prepare(segmenter("sparse_categorical_crossentropy", "$target"), data).train.truth("y").max() == np.max(
        masks
    )


def test_a_held_out_mask_with_other_values_is_named():
    masks = np.reshape([[0, 1, 1, 0]] * 3 + [[0, 255, 255, 0]], (-1, 2, 2))
    spec = segmenter(data={"validation": 0, "test": 1, "split": {"time": "day"}})
    found = fault(spec, with_masks(masks) | {"day": [1, 2, 3, 4]})
    assert found.message.startswith("this mask has the value 255, where the training masks have `0`, `1` (row 4")


def test_soft_labels_stay_a_picture_and_each_channel_may_be_a_mask():
    soft = np.uint8([[[0, 60], [200, 255]]])
    assert prepare(segmenter(), with_masks(soft)).train.truth("y")[..., 0].tolist() == soft.tolist()
    layers = np.uint8(np.arange(12).reshape(1, 2, 2, 3) % 2)
    assert prepare(segmenter(channels=3), with_masks(layers)).train.truth("y").tolist() == (255 * layers).tolist()


def test_an_output_may_have_a_channel_for_each_of_the_two_classes():
    train = prepare(segmenter("dice", 2), with_masks(np.uint8([[[1, 2], [2, 255]]]))).train
    assert targets(train).reshape(4, 2).tolist() == [[1, 0], [0, 1], [0, 1], [0, 0]]


def test_void_pixels_teach_nothing_and_are_scored_nowhere(tmp_path):
    """Half of the bright pixels are void. Taken for either class, they would pull the answer from the truth."""
    random = np.random.default_rng(0)
    bright = random.random((40, 4, 4)) < 0.5
    void = bright & (random.random(bright.shape) < 0.5)
    data = {"photo": np.uint8(255 * bright), "mask": np.uint8(np.where(void, 255, bright))}
    spec = segmenter(shape=(4, 4, 1)) | {"train": {"epochs": 40, "optimizer": {"Adam": 0.2}}}
    run = graphdsl.load(spec).train(data, output=tmp_path / "run", verbose=False)
    chances = run.model.predict({"x": np.float32(bright[..., None])}, verbose=0)["y"][..., 0]
    assert chances[bright].min() > 0.9
    scores = graphdsl.open_run(run.path).evaluate(data)["y"]
    assert scores["loss"] == pytest.approx(log_loss(bright[~void], chances[~void]), rel=1e-3)
    assert scores["accuracy"] == accuracy_score(bright[~void], chances[~void] > 0.5) == 1
    np.testing.assert_array_equal(np.stack(run.predict(data)["y"]), bright)


def test_a_predicted_mask_has_the_values_of_the_training_masks(tmp_path):
    masks = np.uint8(255 * (np.random.default_rng(0).random((8, 2, 2)) < 0.5))
    spec = segmenter() | {"train": {"epochs": 30, "optimizer": {"Adam": 0.2}}}
    run = graphdsl.load(spec).train({"photo": masks, "mask": masks}, output=tmp_path / "run", verbose=False)
    np.testing.assert_array_equal(np.stack(run.predict({"photo": masks})["y"]), masks)


def turned_photo(folder, orientation, size=(4, 8)):
    """A photo whose bright corner is its object, the mask drawn on its stored pixels, and both upright."""
    stored, exif = np.zeros(size, np.uint8), Image.Exif()
    stored[:2, :2], exif[0x0112] = 1, orientation
    Image.fromarray(255 * stored).save(folder / "photo.png", exif=exif)
    return (
        str(folder / "photo.png"),
        stored,
        np.asarray(ImageOps.exif_transpose(Image.open(folder / "photo.png"))) // 255,
    )


@pytest.mark.parametrize("loss", ["binary_crossentropy", "sparse_categorical_crossentropy"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_mask_lies_on_its_turned_photo_however_it_was_drawn(tmp_path, orientation, loss):
    photo, stored, upright = turned_photo(tmp_path, orientation)
    masks = [stored, upright, np.kron(stored, np.ones((3, 3)))]
    spec = segmenter(loss, "$target" if "sparse" in loss else 1, (8, 4, 1))
    for given in (as_files(tmp_path, "m.png", masks), np.uint8([stored] * 3)):
        train = prepare(spec, {"photo": [photo] * 3, "mask": given}).train
        np.testing.assert_array_equal(train.truth("y"), inputs(train)[..., 0])
        np.testing.assert_array_equal(train.truth("y"), [upright] * 3)


@pytest.mark.parametrize(("orientation", "size"), [(3, (4, 8)), (2, (4, 8)), (6, (4, 4))])
def test_a_turn_that_the_sizes_do_not_show_is_refused_unless_the_mask_has_its_own_tag(tmp_path, orientation, size):
    photo, stored, _ = turned_photo(tmp_path, orientation, size)
    spec = segmenter(shape=(*size, 1))
    found = fault(spec, {"photo": [photo], "mask": as_files(tmp_path, "m.png", [stored])})
    assert found.message.startswith(f"{photo} is turned by its EXIF tag")
    train = prepare(spec, {"photo": [photo], "mask": [photo]}).train
    np.testing.assert_array_equal(train.truth("y"), inputs(train)[..., 0])


@pytest.mark.parametrize(
    ("dtype", "scans", "black", "white"),
    [
        ("int16", [[-1000, -1, 0, 1], [5, 50, 500, 3000]], -1000, 3000),
        ("int32", [[-7, 0, 70_000, 70_001]], -7, 70_001),
        ("float32", [[0, 0.5, 1, 0.25], [0, 20, 200, 100]], 0, 255),
        ("float32", [[0, 0.001, 0.002, 0.5]], 0, 1),
        ("float64", [[-2.5, 0, 0.001, 1], [300, 1, 2, 3]], -2.5, 300),
    ],
)
def test_signed_and_float_pixels_keep_every_level_on_one_scale(tmp_path, dtype, scans, black, white):
    scans, spec = np.array(scans, dtype).reshape(-1, 2, 2), spec_of({"image": "p"})
    files = as_files(tmp_path, "s.tif", scans, lambda path, pixels: tifffile.imwrite(path, pixels, compression="lzw"))
    for cells in (files, files, scans):  # the second time from the cache
        prepared = prepare(spec, {"p": cells})
        np.testing.assert_allclose(inputs(prepared.train)[..., 0], (scans - black) / (white - black), atol=2e-7)
    later = np.array([[[black, white], [2 * white - black, black]]], dtype)
    later = as_files(tmp_path, "later.tif", later, tifffile.imwrite)
    np.testing.assert_allclose(new_inputs(spec, prepared, later).ravel(), [0, 1, 2, 0], atol=1e-6)


def test_the_scale_is_learnt_from_the_training_rows_alone():
    scans = np.float32([[[-1, 1]] * 2] * 3 + [[[-9, 9]] * 2])
    spec = spec_of({"image": "p"}, data={"validation": 0, "test": 1, "split": {"time": "day"}})
    assert inputs(prepare(spec, {"p": scans, "day": [1, 2, 3, 4]}).test).ravel().tolist() == [-4, 5, -4, 5]


def test_files_that_cannot_share_a_scale_are_named(tmp_path):
    (signed,) = as_files(tmp_path, "s.tif", np.int16([[[-5, 900]] * 2]), tifffile.imwrite)
    (gap,) = as_files(tmp_path, "n.tif", np.float32([[[np.nan, 1]] * 2]), tifffile.imwrite)
    (plain,) = as_files(tmp_path, "p.png", [[[0, 51]] * 2])
    spec = spec_of({"image": "p"}, shape=[2, 2, 1])
    assert fault(spec, {"p": [signed, plain]}).message.startswith(f"{plain} has 8 bits, which cannot share a scale")
    assert fault(spec, {"p": [signed, gap]}).message == f"{gap} has a pixel that is nan"
    with pytest.raises(DataError, match="has signed or float pixels"):
        new_inputs(spec, prepare(spec, {"p": [plain]}), [signed])
    floats = prepare(spec, {"p": np.full((1, 2, 2), 0.5)})
    np.testing.assert_allclose(new_inputs(spec, floats, [plain]).ravel(), [0, 0.2] * 2, atol=1e-6)


@pytest.mark.parametrize("way", ["png", "png with alpha", "tiff", "planar tiff", "array"])
def test_sixteen_bits_of_colour_keep_every_level(tmp_path, way):
    pixels = np.random.default_rng(0).integers(4096, size=(1, 5, 6, 3), dtype=np.uint16)
    writers = {
        "png": lambda path, it: Path(path).write_bytes(imagecodecs.png_encode(it)),
        "png with alpha": lambda path, it: Path(path).write_bytes(
            imagecodecs.png_encode(np.insert(it, 3, 65535, axis=2))
        ),
        "tiff": lambda path, it: tifffile.imwrite(path, it, photometric="rgb", byteorder=">"),
        "planar tiff": lambda path, it: tifffile.imwrite(
            path, it.transpose(2, 0, 1), photometric="rgb", planarconfig=2
        ),
    }
    data = {"p": as_files(tmp_path, "deep", pixels, writers[way]) if way in writers else pixels}
    np.testing.assert_allclose(inputs(prepare(spec_of({"image": "p"}), data).train), pixels / 65535, atol=1e-7)
    grey = inputs(prepare(spec_of({"image": "p"}, shape=[5, 3, 1]), data).train)
    luma = Image.fromarray(np.float32(pixels[0] @ [0.299, 0.587, 0.114] / 65535))
    np.testing.assert_allclose(grey[0, ..., 0], luma.resize((3, 5), Image.Resampling.BILINEAR), atol=1e-7)


def test_a_run_of_format_1_reads_signed_and_float_files_as_it_did(tmp_path):
    spec = spec_of({"image": "p"}, shape=[1, 2, 1])
    prepared = prepare(spec, {"p": np.zeros((1, 1, 2), np.uint16)})
    saved = json.loads(json.dumps(prepared.preprocessor.to_json()))
    del saved["inputs"]["x"]["features"][0]["depth"]
    old = type(prepared)(**vars(prepared) | {"preprocessor": Preprocessor.from_json(saved)})
    scans = [np.int16([[-5, 257]]), np.float32([[0, 0.2]]), np.float32([[0, 51]])]
    found = new_inputs(spec, old, as_files(tmp_path, "s.tif", scans, tifffile.imwrite))
    np.testing.assert_allclose(found.reshape(3, 2), [[0, 1 / 255], [0, 0.2], [0, 0.2]], atol=1e-6)


def as_palette(path, marked):
    """White first in every other file, as an optimiser may leave it."""
    is_white_first = int(Path(path).name[0]) % 2
    image = Image.fromarray(np.uint8(marked ^ is_white_first), "P")
    image.putpalette([255, 255, 255, 0, 0, 0][:: 1 if is_white_first else -1])
    image.save(path)


def saved_as(dtype, *values):
    return lambda path, ids: (tifffile.imwrite if path[-1] == "f" else imagecodecs.imwrite)(
        path, np.array(values, dtype)[ids]
    )


@pytest.mark.parametrize(
    ("name", "write", "ids"),
    [
        ("m.png", saved_as("uint16", 0, 1000), [0, 1, 1, 0]),
        ("m.png", saved_as("uint16", 0, 1, 65535), [0, 1, -1, 0]),
        ("m.tif", saved_as("int64", 1, 2), [0, 1, 1, 0]),
        ("m.tif", saved_as("float64", 0, 1, 255), [0, 1, -1, 0]),
        ("m.png", saved_as("uint8", [0, 0, 0], [1, 0, 0]), [0, 1, 1, 0]),
        ("m.png", as_palette, [0, 1, 1, 1]),
    ],
    ids=["16 bits", "16 bits with void", "int64", "float64", "one channel of three", "palettes"],
)
def test_a_binary_mask_may_be_stored_in_any_way(tmp_path, name, write, ids):
    masks = np.reshape(ids * 2, (2, 2, 2))
    train = prepare(segmenter(), with_masks(masks) | {"mask": as_files(tmp_path, name, masks, write)}).train
    assert train.truth("y").ravel().tolist() == [each % 256 for each in ids * 2]


def test_masks_that_each_have_a_value_of_their_own_are_no_pictures():
    data = with_masks(np.reshape([[0, value, 0, 0] for value in (40, 80, 120, 160)], (-1, 2, 2)))
    assert fault(segmenter(), data).code == "mask-values"
    soft = segmenter()
    soft["outputs"]["y"]["target"] = {"image": {"column": "mask", "range": [0, 1]}}
    assert targets(prepare(soft, data).train).max() == pytest.approx(160 / 255)


@pytest.mark.parametrize(
    ("dtype", "bands", "options"),
    [
        ("uint8", 4, {"photometric": "rgb", "extrasamples": [0]}),
        ("uint8", 6, {"photometric": "minisblack", "planarconfig": "contig"}),
        ("uint16", 5, {"photometric": "minisblack"}),
    ],
    ids=["infrared", "six bands", "pages"],
)
def test_a_tiff_keeps_all_of_its_bands(tmp_path, dtype, bands, options):
    pixels = np.arange(4 * bands, dtype=dtype).reshape(2, 2, bands)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(pixels, 2, 0) if bands == 5 else pixels, **options)
    found = inputs(prepare(spec_of({"image": "scan"}), {"scan": [str(tmp_path / "a.tif")]}).train)
    np.testing.assert_allclose(found[0], pixels / np.iinfo(dtype).max, rtol=1e-5)


def test_the_float_that_marks_no_data_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.float32([[np.finfo("float32").min, 300], [310, 320]]))
    assert "a pixel that is -3.4" in fault(spec_of({"image": "scan"}), {"scan": [str(tmp_path / "a.tif")]}).message

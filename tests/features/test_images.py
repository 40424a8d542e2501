import contextlib
import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from graphdsl.core.diagnostics import DataError
from graphdsl.features.images import loading, pixel_cache
from graphdsl.features.images.decoding import BadFile, Form, decode_file
from tests.features.samples import UNSPLIT, dataset_of, fault, inputs, new_inputs, prepare, spec_of, targets

ORANGE = (250, 120, 10)
BY_ID = spec_of({"image": {"path": "{id}.png"}}, shape=[4, 4, 3])


def table_of(folder, colours):
    folder.mkdir(exist_ok=True)
    for name, colour in colours.items():
        if colour is not None:
            Image.new("RGB", (8, 6), colour).save(folder / f"{name}.png")
    (folder / "t.csv").write_text("id,n\n" + "".join(f"{name},1\n" for name in colours))
    return folder / "t.csv"


def segmenter(loss, channels, activation="softmax"):
    steps = {"Conv2D": {"filters": channels, "kernel_size": 1, "activation": activation}}
    output = {"from": "x", "apply": steps, "target": {"image": {"path": "{id}_mask.png"}}, "loss": loss}
    return spec_of({"image": {"path": "{id}.png"}}, output, shape=[4, 4, 3])


def with_mask(folder, ids, mode="L"):
    mask = Image.fromarray(np.kron(np.uint8(ids), np.ones((6, 6), np.uint8))).convert(mode)
    if mode == "P":
        mask.putpalette([200, 0, 0, 0, 90, 0] * 128)
    mask.save(folder / "a_mask.png")
    return table_of(folder, {"a": ORANGE})


@pytest.fixture
def decodings(monkeypatch):
    """The files that get decoded."""
    files = []
    monkeypatch.setattr(loading, "decode_file", lambda file, form: files.append(file) or decode_file(file, form))
    return files


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("rgb.jpg", Image.new("RGB", (64, 48), ORANGE), ORANGE),
        ("grey.jpg", Image.new("L", (64, 48), 77), (77, 77, 77)),
        ("cmyk.jpg", Image.new("RGB", (64, 48), ORANGE).convert("CMYK"), ORANGE),
        ("palette.png", Image.new("RGB", (64, 48), ORANGE).quantize(), ORANGE),
        ("opaque.png", Image.new("RGBA", (64, 48), (*ORANGE, 255)), ORANGE),
        ("clear.png", Image.new("RGBA", (64, 48), (0, 0, 0, 0)), (255, 255, 255)),
        ("deep.png", Image.new("I;16", (64, 48), 100 * 257), (100, 100, 100)),
        ("float.tif", Image.new("F", (64, 48), 0.2), (51, 51, 51)),
        ("bits.png", Image.new("1", (64, 48), 1), (255, 255, 255)),
        ("web.webp", Image.new("RGB", (64, 48), ORANGE), ORANGE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_gives_the_colour_that_a_viewer_shows(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    np.testing.assert_allclose(decode_file(tmp_path / name, Form(5, 7, 3)), np.full((5, 7, 3), expected), atol=3)
    assert decode_file(tmp_path / name, Form(5, 7, 1)).shape == (5, 7, 1)


def test_a_photo_is_turned_as_its_exif_says_and_is_close_to_a_plain_resize(tmp_path):
    upright = Image.linear_gradient("L").resize((300, 400)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif, quality=95)
    expected = upright.resize((30, 40), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(decode_file(tmp_path / "a.jpg", Form(40, 30, 3)), np.asarray(expected, float), atol=4)


def tagged(orientation, format):
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({0x0112: orientation, 0x010F: "maker", 0x011A: 72.0})
    Image.fromarray(np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)).save(file, format, exif=exif)
    return file


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_orientation_is_as_pillow_has_it(format):
    for file in (tagged(orientation, format) for orientation in range(1, 9)):
        expected = ImageOps.exif_transpose(Image.open(file)).convert("L")
        np.testing.assert_array_equal(decode_file(file, Form(None, None, 1))[..., 0], expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.dictionaries(st.integers(0, 90), st.integers(0, 12), max_size=3))
def test_a_damaged_file_gives_pixels_or_a_reason(format, damage):
    content = bytearray(tagged(6, format).getvalue())
    for at, value in damage.items():
        content[at] = value
    with contextlib.suppress(BadFile):
        assert decode_file(io.BytesIO(content), Form(3, 3, 3)).shape == (3, 3, 3)


def test_a_format_that_would_run_another_program_is_not_opened(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg", format="EPS")
    with pytest.raises(BadFile, match="is not a JPEG"):
        decode_file(tmp_path / "a.jpg", Form(4, 4, 3))


def test_a_grid_is_laid_out_as_written_and_row_counts_before_where(tmp_path):
    for row in (1, 2):
        for at, part in enumerate("abcd"):
            Image.new("L", (9, 5), 10 * row + at).save(tmp_path / f"{row}{part}.png")
    (tmp_path / "t.csv").write_text("keep,n\n0,1\n1,1\n")
    grid = [["{row}a.png", "{row}b.png"], ["{row}c.png", "{row}d.png"]]
    spec = spec_of(
        {"image": {"grid": grid, "range": [0, 255]}}, data={"where": "keep == 1", **UNSPLIT}, shape=[2, 4, 1]
    )
    assert inputs(prepare(spec, tmp_path / "t.csv").train)[..., 0].tolist() == [[[20, 20, 21, 21], [22, 22, 23, 23]]]


def test_a_template_is_resolved_beside_the_data_being_read(tmp_path):
    prepared = prepare(BY_ID, table_of(tmp_path / "old", {"a": "black"}))
    assert new_inputs(BY_ID, prepared, table_of(tmp_path / "new", {"a": "white"})).min() == 1
    assert new_inputs(BY_ID, prepared, [tmp_path / "new/a.png", tmp_path / "old/a.png"]).mean((1, 2, 3)).tolist() == [
        1,
        0,
    ]


def test_bare_images_for_a_model_of_columns_are_one_error(tmp_path):
    spec = spec_of({"number": "n"})
    prepared = prepare(spec, table_of(tmp_path, {"a": ORANGE}))
    with pytest.raises(DataError, match=r"does not read a single file.*\n.*give a table with `n`$"):
        new_inputs(spec, prepared, [tmp_path / "a.png"])


def test_neither_a_template_nor_a_cell_is_a_format_string(tmp_path):
    table = table_of(tmp_path, {"{n}": "white", "%s": "black"})
    assert inputs(prepare(BY_ID, table).train).mean((1, 2, 3)).tolist() == [1, 0]
    found = fault(spec_of({"image": {"path": "{id.__class__}.png"}}, shape=[4, 4, 3]), table)
    assert found.message.endswith("has no column `id.__class__`")


def test_a_path_finds_its_file_in_another_case_or_with_backslashes(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("L", (4, 4), 255).save(tmp_path / "photos/A.JPG")
    (tmp_path / "t.csv").write_text("file,n\nphotos/A.jpg,1\nphotos\\A.JPG,1\n")
    assert inputs(prepare(spec_of({"image": "file"}), tmp_path / "t.csv").train).shape == (2, 4, 4, 1)


def test_all_missing_and_broken_images_are_named_at_once(tmp_path):
    table = table_of(tmp_path, {"good": ORANGE, "gone": None, "words": None, "cut": ORANGE, "?": None})
    (tmp_path / "words.png").write_text("<html>")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:50])
    found = fault(BY_ID, table)
    lines = found.message.replace(f"{tmp_path}/", "").splitlines()
    expected = [
        "4 files are",
        "  gone.png is missing",
        "  words.png is not a JPEG",
        "  cut.png cannot be read",
        "  row 5 of",
    ]
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected
    assert found.span.line == 3


def test_pictures_of_several_sizes_need_a_shape(tmp_path):
    table = table_of(tmp_path, {"a": ORANGE, "b": ORANGE})
    Image.new("RGB", (20, 20)).save(tmp_path / "b.png")
    assert "differ in size, from (6, 8) to (20, 20)" in fault(spec_of({"image": {"path": "{id}.png"}}), table).message


@pytest.mark.parametrize(
    "cells",
    [
        np.full((2, 4, 4), 51, np.uint8),
        np.full((2, 8, 8, 3), 0.2),
        np.full((2, 16), 51),
        np.full((2, 4, 4, 1), 51 * 257, np.uint16),
        [" ".join(["51"] * 16)] * 2,
    ],
    ids=["bytes", "floats", "flat", "deep", "written"],
)
def test_a_column_of_pixels(cells):
    spec = spec_of({"image": {"column": "p", "range": [-1, 1]}}, shape=[4, 4, 1])
    np.testing.assert_allclose(inputs(prepare(spec, {"p": cells}).train), np.full((2, 4, 4, 1), -0.6), atol=1e-6)


@pytest.mark.parametrize("shape", [[64, 64, 1], [64, 64, 3], [32, 64, 1], None])
def test_twelve_bits_keep_every_level(tmp_path, shape):
    scan = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    table = table_of(tmp_path, {"a": None})
    Image.fromarray(scan).save(tmp_path / "a.png")
    size = (64, shape[0] if shape else 64)
    expected = np.asarray(Image.fromarray(np.float32(scan / 65535)).resize(size, Image.Resampling.BILINEAR))
    spec = spec_of({"image": "p"}, **({"shape": shape} if shape else {}))
    path = table.parent / "a.png"
    for cells in ([str(path)], [str(path)], [path.read_bytes()], scan[None], [Image.fromarray(scan)]):  # one is cached
        np.testing.assert_allclose(inputs(prepare(spec, {"p": cells}).train)[0, ..., -1], expected, atol=1e-7)
    later = new_inputs(spec, prepare(spec, {"p": scan[None]}), {"p": np.full((1, 8, 8), 51, np.uint8)})
    np.testing.assert_allclose(later, 0.2, atol=1e-6)


def test_a_parquet_column_of_image_files(tmp_path):
    table_of(tmp_path, {"a": "white"})
    cells = [{"bytes": (tmp_path / "a.png").read_bytes(), "path": "a.png"}, {"bytes": None, "path": None}]
    spec = spec_of({"image": "p"}, shape=[4, 4, 3])
    pq.write_table(pa.table({"p": cells[:1]}), tmp_path / "t.parquet")
    assert inputs(prepare(spec, tmp_path / "t.parquet").train).min() == 1
    pq.write_table(pa.table({"p": cells}), tmp_path / "t.parquet")
    assert fault(spec, tmp_path / "t.parquet").message.startswith(f"row 2 of {tmp_path}/t.parquet names no file")


def test_numbers_that_are_not_pixels_are_refused():
    found = fault(spec_of({"image": "p"}, shape=[2, 2, 1]), {"p": np.full((1, 2, 2), np.inf)})
    assert "has a pixel that is inf" in found.message


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_a_mask_keeps_its_class_ids(tmp_path, mode):
    train = prepare(
        segmenter("sparse_categorical_crossentropy", "$target"), with_mask(tmp_path, [[0, 9], [3, 0]], mode)
    ).train
    np.testing.assert_array_equal(targets(train)[0], np.kron([[0, 9], [3, 0]], np.ones((2, 2))))
    assert train.preprocessor.sizes().targets == {"y": 10}


def test_a_mask_id_out_of_range_is_an_error_unless_the_loss_ignores_it(tmp_path):
    table = with_mask(tmp_path, [[0, 255], [1, 0]])
    assert "255 is out of range" in fault(segmenter("categorical_crossentropy", 2), table).message
    train = prepare(segmenter({"SparseCategoricalCrossentropy": {"ignore_class": 255}}, "$target"), table).train
    assert (train.truth("y").max(), train.preprocessor.sizes().targets) == (255, {"y": 2})


@pytest.mark.parametrize(("marked", "mode"), [(1, "L"), (255, "L"), (1, "P"), (1, "RGB"), (1, "RGBA"), (1, "I;16")])
def test_a_binary_mask_is_zeros_and_ones_however_it_was_saved(tmp_path, marked, mode):
    train = prepare(segmenter("binary_crossentropy", 1, "sigmoid"), with_mask(tmp_path, [[0, marked]], mode)).train
    assert targets(train)[0, ..., 0].tolist() == [[0, 0, 1, 1]] * 4


@pytest.mark.parametrize(("channels", "marked"), [(1, [1]), (3, [1, 0, 0])])
def test_red_on_black_is_a_mask_only_for_one_channel(tmp_path, channels, marked):
    table = table_of(tmp_path, {"a": ORANGE})
    Image.fromarray(np.uint8([[[0, 0, 0]] * 2 + [[255, 0, 0]] * 2] * 4)).save(tmp_path / "a_mask.png")
    train = prepare(segmenter("binary_crossentropy", channels, "sigmoid"), table).train
    assert targets(train)[0, 0, 1:3].tolist() == [[0] * channels, marked]


def test_an_image_output_decodes_to_pixels(tmp_path):
    output = {"from": "x", "apply": {"Dense": 3}, "target": {"input": "x"}, "loss": "mse"}
    spec = spec_of({"image": {"path": "{id}.png", "range": [-1, 1]}}, output, shape=[4, 4, 3])
    train = prepare(spec, table_of(tmp_path, {"a": ORANGE})).train
    np.testing.assert_allclose(train.preprocessor.decode({"y": targets(train)})["y"][0, 0, 0], ORANGE, atol=1e-3)
    assert train.truth("y")[0, 0, 0].tolist() == list(ORANGE)


def test_a_second_read_decodes_only_what_changed_and_writes_nothing_beside_the_data(tmp_path, decodings):
    table = table_of(tmp_path, {"a": "black", "b": "black"})
    files, first = sorted(tmp_path.iterdir()), dataset_of(BY_ID, table).fingerprint
    assert (dataset_of(BY_ID, table).fingerprint, len(decodings)) == (first, 2)

    before = (tmp_path / "b.png").stat()
    Image.new("RGB", (8, 6), "white").save(tmp_path / "b.png")
    os.utime(tmp_path / "b.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = dataset_of(BY_ID, table)
    assert decodings[2:] == [str(tmp_path / "b.png")]
    assert changed.fingerprint != first
    assert inputs(changed.prepare().train).mean((1, 2, 3)).tolist() == [0, 1]
    assert sorted(tmp_path.iterdir()) == files


def test_a_damaged_or_unwritable_cache_changes_no_result(tmp_path, monkeypatch):
    table = table_of(tmp_path / "data", {"a": ORANGE})
    monkeypatch.setenv("GRAPHDSL_CACHE", str(tmp_path / "cache"))
    expected = dataset_of(BY_ID, table).fingerprint
    (file,) = (tmp_path / "cache/images").iterdir()
    file.write_bytes(b"damaged" * 1000)
    assert dataset_of(BY_ID, table).fingerprint == expected
    monkeypatch.setenv("GRAPHDSL_CACHE", str(table))
    assert dataset_of(BY_ID, table).fingerprint == expected


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch, decodings):
    monkeypatch.setenv("GRAPHDSL_CACHE", str(tmp_path / "cache"))
    old, new = (table_of(tmp_path / name, {"a": ORANGE}) for name in ("old", "new"))
    dataset_of(BY_ID, old)
    (file,) = (tmp_path / "cache/images").iterdir()
    monkeypatch.setattr(pixel_cache, "MOST_BYTES", 1.5 * file.stat().st_size)
    for table in (new, new):
        dataset_of(BY_ID, table)
    assert (file.exists(), len(decodings)) == (False, 2)


def test_pillow_images_in_memory_keep_their_colours_and_their_turn():
    turned = Image.new("RGB", (2, 1), "red")
    turned.putpixel((1, 0), (0, 0, 255))
    turned.getexif()[0x0112] = 6
    red = Image.new("RGB", (1, 2), "red")
    train = prepare(
        spec_of({"image": "a"}, shape=[2, 1, 3]), {"a": [red.convert("P"), red.convert("CMYK"), turned]}
    ).train
    assert inputs(train)[:, :, 0].tolist() == [[[1, 0, 0], [1, 0, 0]]] * 2 + [[[1, 0, 0], [0, 0, 1]]]

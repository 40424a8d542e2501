import pytest

from graphdsl.tables.cells import texts
from graphdsl.tables.locating import for_evaluating, for_predicting
from tests.tables.asking import config_of, fault_of, needs, read_rows


@pytest.fixture
def pets(tmp_path):
    names = (
        "cat/2.jpg cat/10.JPG cat/3.jpeg cat/.DS_Store cat/._2.jpg cat/Thumbs.db cat/notes.txt dog/1.png dog/old/4.jpg"
    )
    for name in [*names.split(), "__MACOSX/5.jpg", "cover.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("{label}/*.jpg", "cat/2.jpg cat/3.jpeg cat/10.JPG"),
        ("{label}/*", "cat/2.jpg cat/3.jpeg cat/10.JPG dog/1.png"),
        ("{label}/**/*.jpg", "cat/2.jpg cat/3.jpeg cat/10.JPG dog/old/4.jpg"),
    ],
)
def test_a_row_for_each_file_without_the_strays(pets, pattern, paths):
    rows = read_rows(config_of(pets, files=pattern), needs("path", "label"))
    assert texts(rows, "path") == paths.split()
    assert texts(rows, "label") == [path[:3] for path in paths.split()]


def test_captures_within_a_name(pets):
    assert texts(read_rows(config_of(pets, files="cat/{id}.jpg"), needs("id")), "id") == ["2", "3", "10"]


def test_images_that_the_pattern_misses_are_reported(pets):
    (found,) = read_rows(config_of(pets, files="{label}/*.jpg"), needs("path")).warnings
    assert found.message == "files of other formats are left out: `dog/1.png`"


def test_a_pattern_that_matches_nothing_says_what_is_there(pets):
    assert "`*/*.jpg`" in fault_of(read_rows, config_of(pets, files="{label}/*.gif"), needs("path")).hint
    assert fault_of(read_rows, config_of(pets, files="cats/*.jpg"), needs("path")).hint == "did you mean `cat`?"


def test_new_files_to_predict_keep_their_order_and_need_no_class_folder(pets):
    config = for_predicting(config_of(pets, files="{label}/*.jpg"))
    given = [pets / "dog/1.png", pets / "cover.jpg", pets / "dog/old"]
    rows = read_rows(config, needs("path", optional=["label"]), given)
    assert texts(rows, "path") == [str(given[0]), str(given[1]), str(pets / "dog/old/4.jpg")]


def test_a_folder_to_evaluate_means_its_test_part_or_is_itself_such_a_part(tmp_path):
    for name in ("train/cat/1.jpg", "test/dog/2.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    config = for_evaluating(config_of(tmp_path, files="train/{label}/*", test={"files": "test/{label}/*"}))
    assert texts(read_rows(config, needs("label"), tmp_path), "label") == ["dog"]
    assert texts(read_rows(config, needs("label"), tmp_path / "train"), "label") == ["cat"]


def test_a_phones_photos_are_not_taken_for_stray_files(pets):
    for name in ("dog/2.HEIC", "dog/3.avif"):
        (pets / name).touch()
    rows = read_rows(config_of(pets, files="{label}/*"), needs("path"))
    assert texts(rows, "path")[-2:] == ["dog/2.HEIC", "dog/3.avif"]


def test_a_pattern_passes_over_the_test_files(pets):
    rows = read_rows(config_of(pets, files="{label}/**/*.jpg", test={"files": "{label}/old/*.jpg"}), needs("path"))
    assert texts(rows.take(rows.with_role("main")), "path") == ["cat/2.jpg", "cat/3.jpeg", "cat/10.JPG"]
    assert texts(rows.take(rows.with_role("test")), "path") == ["dog/old/4.jpg"]

import numpy as np
import pytest
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder

from graphdsl.core.diagnostics import DataError
from graphdsl.features.kinds.category import CategoryEncoder, natural_order
from tests.features.samples import (
    UNSPLIT,
    classifier,
    counts,
    fault,
    inputs,
    new_inputs,
    parse,
    prepare,
    spec_of,
    targets,
)


def embedded(input_dim="$vocabulary"):
    steps = [{"Embedding": {"input_dim": input_dim, "output_dim": 2}}, "Flatten", {"Dense": 1}]
    return {"from": "x", "apply": steps, "loss": "minimize"}


def held_out(folder, train, test):
    (folder / "train.csv").write_text("a,y\n" + "".join(f"{at},{label}\n" for at, label in enumerate(train)))
    (folder / "test.csv").write_text("a,y\n" + "".join(f"{at}.5,{label}\n" for at, label in enumerate(test)))
    return {"table": str(folder / "train.csv"), "validation": 0, "test": {"table": str(folder / "test.csv")}}


def test_one_hot_is_scikit_learns_and_sees_only_training_rows():
    cells = np.random.default_rng(0).choice([f"{a}{b}" for a in "abcdefgh" for b in "wxyz"], (60, 2))
    prepared = prepare(spec_of({"category": ["a", "b"]}, data={}), {"a": cells[:, 0], "b": cells[:, 1]})
    expected = (
        OneHotEncoder(handle_unknown="ignore").fit(cells[prepared.train.rows]).transform(cells[prepared.test.rows])
    )
    np.testing.assert_array_equal(inputs(prepared.test), expected.toarray())
    scored = np.append(prepared.validation.rows, prepared.test.rows)
    assert (
        counts(prepared)["unseen", "a"] == np.isin(cells[scored, 0], cells[prepared.train.rows, 0], invert=True).sum()
    )


def test_codes_stay_text_and_spaces_make_no_new_label(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n01234,1\n1234,1\nNA,1\nNone,1\n NA ,1\n?,1\n,1\n")
    prepared = prepare(spec_of({"category": "a"}), tmp_path / "t.csv")
    assert prepared.preprocessor.inputs["x"].encoders[0].vocabularies == (("01234", "1234", "NA", "None"),)
    assert inputs(prepared.train).sum(axis=0).tolist() == [1, 1, 2, 1]
    assert counts(prepared) == {("filled", "a"): 2}


def test_natural_order():
    assert natural_order(["b10", "10", "B2", "2", "-1", "a", "1.5"]) == ("-1", "1.5", "2", "10", "a", "B2", "b10")


def test_ids_of_different_columns_and_features_never_collide():
    read = [{"category": {"columns": ["a", "b"], "as": "index"}}, {"category": {"columns": "c", "as": "index"}}]
    spec = spec_of(read, embedded())
    prepared = prepare(spec, {"a": ["no", "yes"], "b": ["yes", "no"], "c": ["no", "no"]})
    assert inputs(prepared.train).tolist() == [[1, 4, 5], [2, 3, 5]]
    assert prepared.preprocessor.sizes().vocabularies == {"x": 6}
    assert new_inputs(spec, prepared, {"a": ["new"], "b": [None], "c": ["new"]}).tolist() == [[0, 0, 0]]


def test_rare_labels_count_as_unseen():
    prepared = prepare(spec_of({"category": {"columns": "a", "min_count": 2}}), {"a": list("aab")})
    assert inputs(prepared.train).tolist() == [[1], [1], [0]]


def test_a_vocabulary_too_large_for_its_embedding_is_an_error():
    found = fault(spec_of({"category": {"columns": "a", "as": "index"}}, embedded(3)), {"a": list("abc")})
    assert found.message == "`x` gives 4 different ids, and its Embedding takes 3"


@pytest.mark.parametrize("second", [["b"], ["b", "c"]])
def test_inputs_of_a_shared_step_have_one_vocabulary(second):
    spec = {
        "data": UNSPLIT,
        "inputs": {
            name: {"read": {"category": {"columns": columns, "as": "index"}}}
            for name, columns in [("x", ["a"]), ("z", second)]
        },
        "shared": {"team": [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 2}}, "GlobalAveragePooling1D"]},
        "layers": {"home": {"from": "x", "apply": "team"}, "away": {"from": "z", "apply": "team"}},
        "outputs": {"y": {"from": ["home", "away"], "apply": ["Add", {"Dense": 1}], "loss": "minimize"}},
    }
    train = prepare(spec, {"a": ["p", "q"], "b": ["q", "r"], "c": ["p", "p"]}).train
    assert inputs(train, "x").tolist() == [[1], [2]]
    assert inputs(train, "z").tolist() == [row[: len(second)] for row in ([2, 1], [3, 1])]


def test_a_wide_one_hot_is_held_as_ids_and_encoded_a_few_rows_at_a_time():
    prepared = prepare(spec_of({"category": "a"}), {"a": np.arange(50_000)})
    assert prepared.train.arrays()["x.0"].nbytes == 4 * 50_000
    assert prepared.preprocessor.rows_per_batch * 50_000 * 4 <= 64 * 2**20
    assert [found.code for found in prepared.diagnostics] == ["wide-one-hot"]


def test_a_declared_shape_is_held_to_the_data(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "data: {validation: 0, test: 0}\n"
        "inputs:\n  x:\n    shape: [9]\n    read: [category: a, number: b]\n"
        "outputs:\n  y: {from: x, apply: {Dense: 1}, loss: minimize}\n"
    )
    found = fault(tmp_path / "s.yaml", {"a": list("pqr"), "b": [1, 2, 3]})
    assert (found.code, found.span.line) == ("shape-mismatch", 4)
    assert found.message == "`x` is declared as (9,), but the data gives (4,)"
    assert found.notes[0] == "`category` of `a` gives (3,), from 3 labels in the training rows"


@pytest.mark.parametrize(
    ("loss", "units", "expected"),
    [
        ("sparse_categorical_crossentropy", "$target", [1, 0]),
        ("categorical_crossentropy", "$target", [[0, 1], [1, 0]]),
        ("binary_crossentropy", "$target", [[1], [0]]),
        ("binary_crossentropy", 2, [[0, 1], [1, 0]]),
        ("hinge", 1, [[1], [0]]),
        ("mse", 1, [[1], [0]]),
    ],
)
def test_the_loss_decides_a_targets_encoding(loss, units, expected):
    train = prepare(spec_of({"number": "a"}, classifier(loss=loss, units=units)), {"a": [1, 2], "y": [10, 2]}).train
    assert targets(train).tolist() == expected
    assert train.preprocessor.targets["y"].names == ("2", "10")
    assert train.truth("y").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("loss", "logits"), [("BinaryCrossentropy", [[1.0]]), ("CategoricalCrossentropy", [[2.0, 3.0]])]
)
def test_logits_come_back_as_a_probability_for_each_class(loss, logits):
    output = classifier(loss={loss: {"from_logits": True}}, activation="linear")
    features = prepare(spec_of({"number": "a"}, output), {"a": [1, 2], "y": ["no", "yes"]}).preprocessor
    np.testing.assert_allclose(features.decode({"y": np.float32(logits)})["y"], [[0.26894, 0.73106]], atol=1e-5)


@pytest.mark.parametrize(("labels", "names"), [("aba", ("b", "a")), ("abc", ("not a", "a"))])
def test_positive_chooses_the_class_that_is_one(labels, names):
    output = classifier({"category": {"columns": "y", "positive": "a"}}, "binary_crossentropy", 1, "sigmoid")
    train = prepare(spec_of({"number": "a"}, output), {"a": [1, 2, 3], "y": list(labels)}).train
    assert train.preprocessor.targets["y"].names == names
    assert targets(train).ravel().tolist() == [label == "a" for label in labels]


@pytest.mark.parametrize(
    ("output", "labels", "told"),
    [
        (classifier(), "aaa", "only the class `a`"),
        (classifier(units=2), "abc", "gives (2,), but its target needs (3,)"),
        (classifier(loss="binary_crossentropy", units=1, activation="sigmoid"), "abc", "tells two classes apart"),
        (classifier({"category": {"columns": "y", "positive": "z"}}), "abc", "no training row has `z`"),
    ],
)
def test_classes_that_do_not_suit_the_output(output, labels, told):
    assert told in fault(spec_of({"number": "a"}, output), {"a": [1, 2, 3], "y": list(labels)}).message


def test_a_class_outside_the_training_rows_stays_and_is_named(tmp_path):
    prepared = prepare(spec_of({"number": "a"}, classifier(), held_out(tmp_path, "abab", "abc")))
    assert (prepared.test.truth("y").tolist(), counts(prepared)) == ([0, 1, -1], {("unknown class", "y"): 1})
    (found,) = prepared.diagnostics
    assert found.message.startswith("1 of 3 test rows have a label in `y` that training did not learn: `c`")


def test_an_output_as_wide_as_all_classes_is_told_which_one_training_lacks(tmp_path):
    with pytest.raises(DataError, match=r"(?s)its target needs \(2,\).*training did not learn: `c`"):
        prepare(spec_of({"number": "a"}, classifier(units=3), held_out(tmp_path, "abab", "abc")))


def test_a_label_with_a_stop_after_it_in_the_test_file_is_an_error_however_rare(tmp_path):
    found = fault(
        spec_of({"number": "a"}, classifier(), held_out(tmp_path, ["yes", "no"], ["yes", "no", "no", "Yes."]))
    )
    assert "`Yes.` differs from `yes` in case" in found.hint


def test_the_adult_test_file_shows_how_its_labels_differ(shared):
    data = {"table": {"path": "adult-train.csv", "header": False}, "test": {"table": "adult-test.csv"}}
    output = classifier({"category": {"columns": "c15", "positive": ">50K"}}, "binary_crossentropy", 1, "sigmoid")
    found = fault(spec_of({"number": "c1"}, output, data), shared / "data/wild")
    assert found.span.file.endswith("adult-test.csv")
    assert "`>50K.` differs from `>50K` by `.`" in found.hint


def test_tags_are_scikit_learns_multi_hot():
    spec = spec_of({"tags": {"column": "t", "separator": "|"}})
    prepared = prepare(spec, {"t": ["b| a", "", "c|c|", "['a', 'c']"]})
    expected = MultiLabelBinarizer().fit_transform([{"a", "b"}, set(), {"c"}, {"a", "c"}])
    np.testing.assert_array_equal(inputs(prepared.train), expected)
    (parsed,) = parse(spec, prepared, {"t": ["a|new|newer", "b"]})
    assert parsed.arrays["x.0"].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert counts(parsed) == {("unseen", "t"): 1}


def test_lists_and_sets_that_pandas_saved_are_tags():
    prepared = prepare(spec_of({"tags": "t"}), {"t": ["[1, 12]", "[12]", "[]", "{'a, b'}", "[x]"]})
    assert prepared.preprocessor.encoders["x.0"].names == ("1", "12", "[x]", "a, b")


def test_a_tags_target_keeps_rows_with_no_tag():
    output = classifier({"tags": "y"}, "binary_crossentropy", activation="sigmoid")
    train = prepare(spec_of({"number": "a"}, output), {"a": [1, 2], "y": ["p,q", ""]}).train
    assert targets(train).tolist() == [[1, 1], [0, 0]]
    assert (train.preprocessor.targets["y"].kind, train.preprocessor.targets["y"].names) == ("tags", ("p", "q"))


@pytest.mark.parametrize(
    ("trained", "later"),
    [([0, 1], [False, True]), (["FALSE", "TRUE"], [0.0, 1.0]), ([1.0, 2.5], ["1,0", "2,5"]), (["1", "true"],) * 2],
)
def test_a_label_as_another_program_writes_it(trained, later):
    spec = spec_of({"category": "c"})
    assert new_inputs(spec, prepare(spec, {"c": trained}), {"c": later}).tolist() == [[1, 0], [0, 1]]


def test_a_new_label_is_the_one_training_label_that_it_differs_from_in_case_spacing_or_form():
    known = ["Delft", "Den Haag", "Straße", "us", "US", "ﬁne"]
    meant = {"DELFT": "Delft", "den  haag": "Den Haag", "DenHaag\u200b": "Den Haag", "STRASSE": "Straße", "Fine": "ﬁne"}
    meant |= {"us": "us", "US": "US", "Us": "", "Delft.": ""}
    for read in ({"category": "t"}, {"tags": "t"}):
        spec = spec_of(read)
        prepared = prepare(spec, {"t": known})
        found, expected = (new_inputs(spec, prepared, {"t": list(words)}) for words in (meant, meant.values()))
        np.testing.assert_array_equal(found, expected)
        assert found.sum(axis=1).tolist() == [1] * 7 + [0, 0]


def test_a_test_label_in_another_case_is_scored_as_its_class(tmp_path):
    test = prepare(spec_of({"number": "a"}, classifier(), held_out(tmp_path, ["yes", "no"], ["YES", "No"]))).test
    assert test.truth("y").tolist() == [1, 0]


def test_a_run_of_format_1_still_takes_another_case_for_another_label():
    saved = {"kind": "category", "columns": ["t"], "form": "index", "vocabularies": [["Delft"]]}
    assert CategoryEncoder.from_json(saved).label_ids(0, ["Delft", "DELFT"]) == [1, 0]

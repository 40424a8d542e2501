"""A label for each token: lining up, shared vocabularies, and scores that are those of `predict`'s labels."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import graphdsl
from tests.export import runtimes
from tests.features.samples import UNSPLIT, fault, inputs, prepare, spec_of
from tests.runs.examples import cli

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? (with words|of a class|missing)")

LABELS = {"Ada": "B-PER", "Omar": "B-PER", "Oslo": "B-LOC", "U.S.": "B-LOC", "went": "O", "to": "O", ",": "O"}
EMBEDDING = {"Embedding": {"input_dim": "$vocabulary", "output_dim": 8}}
HEAD = {"Dense": {"units": "$target", "activation": "softmax"}}
LOSS = {"loss": "sparse_categorical_crossentropy"}


def sentences(count, longest=12, seed=0):
    random = np.random.default_rng(seed)
    words = [random.choice(list(LABELS), random.integers(1, longest + 1)) for _ in range(count)]
    noisy = [[LABELS[word] if random.random() < 0.8 else "O" for word in row] for row in words]
    return pd.DataFrame({"words": list(map(" ".join, words)), "labels": list(map(" ".join, noisy))})


def tagger(steps=(EMBEDDING, HEAD), data=UNSPLIT, **text):
    output = {"from": "x", "apply": list(steps), "target": {"text": "labels"}, **LOSS}
    return spec_of({"text": {"column": "words", **text}}, output, data)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its `length` is below that of most texts, and it has no mask."""
    context = {"Conv1D": {"filters": 8, "kernel_size": 3, "padding": "same"}}
    spec = tagger([EMBEDDING, context, HEAD], {"test": 0.3}, length=5) | {
        "train": {"epochs": 6, "optimizer": {"Adam": 0.05}}
    }
    spec["outputs"]["y"]["metrics"] = ["accuracy", "mse", {"F1Score": {"average": "macro", "name": "f1"}}]
    return graphdsl.load(spec).train(sentences(200), output=tmp_path_factory.mktemp("tagger") / "run", verbose=False)


def test_word_labels_come_back_as_they_were_written(shared, tmp_path):
    folder = shared / "cases/faults/word-labels"
    cli("train", folder / "spec.yaml", "-o", tmp_path / "run")
    (row,) = json.loads(cli("predict", tmp_path / "run", folder / "new.csv", "--json").stdout)["predictions"]
    assert row["y"] == ["B-PER", "O", "O", "B-LOC"]
    assert cli("predict", tmp_path / "run", folder / "new.csv").stdout.split() == ["y", *row["y"]]
    for name, read in (("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)):
        cli("predict", tmp_path / "run", folder / "new.csv", "-o", tmp_path / name)
        cell = read(tmp_path / name)["y"][0]
        assert (cell.split() if name == "a.csv" else list(cell)) == row["y"]


def test_every_word_gets_one_label_and_its_probabilities(run):
    texts = ["Ada went to Oslo , Omar went to U.S. , Zed went", "", "Oslo", "Ada went to Oslo ,", "Omar went to U.S. ,"]
    answers = run.predict({"words": texts})
    assert list(answers) == ["y", "y.B-LOC", "y.B-PER", "y.O"]
    assert list(map(len, answers["y"])) == [12, 0, 1, 5, 5]
    assert answers["y"][0][:10] == answers["y"][3] + answers["y"][4] == ["B-PER", "O", "O", "B-LOC", "O"] * 2
    chances = np.array([answers[column][0] for column in answers.columns[1:]])
    np.testing.assert_allclose(chances.sum(axis=0), 1, atol=1e-6)
    assert [answers.columns[1 + at][2:] for at in chances.argmax(axis=0)] == answers["y"][0]


def test_scores_are_scikit_learns_on_every_word_and_new_labels_are_mistakes(run):
    rows = sentences(40, longest=20, seed=1)
    rows.loc[len(rows)] = "Ada went to to to Mars Venus", "B-PER O O O O B-PLANET B-STAR"
    true, said = " ".join(rows["labels"]).split(), [label for row in run.predict(rows)["y"] for label in row]
    scores = run.evaluate(rows)["y"]
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(true, said))
    assert scores["f1"] == pytest.approx(metrics.f1_score(true, said, average="macro"))


def test_the_loss_is_of_the_probabilities_that_are_answered(run):
    rows = sentences(40, seed=1)
    answers = run.predict(rows)
    chances = np.column_stack([np.concatenate(answers[column].tolist()) for column in answers.columns[1:]])
    true, scores = " ".join(rows["labels"]).split(), run.evaluate(rows)["y"]
    assert scores["loss"] == pytest.approx(metrics.log_loss(true, chances.astype("float32")), 1e-5)
    assert scores["mse"] == pytest.approx(metrics.mean_squared_error(pd.get_dummies(true), chances), 1e-5)


def test_the_report_shows_the_confused_labels_and_the_wrong_words(run):
    page = (run.path / "report.html").read_text()
    assert "Test steps by true class" in page and "[UNK]" not in page
    assert any(f"{word.lower()}: O \N{RIGHTWARDS ARROW} {label}" in page for word, label in LABELS.items())


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_an_export_labels_the_words_and_not_the_padding(run, tmp_path, name):
    path = run.export(tmp_path / name)
    vocabulary = runtimes.described(path)["inputs"]["x"]["vocabulary"]
    found = runtimes.answers(path, {"x": [[*map(vocabulary.index, ["ada", "went", "u.s."]), 0, 0]]})
    assert list(found["y"][0]) == [*run.predict({"words": "Ada went U.S."})["y"][0], "", ""]


def test_a_row_that_does_not_line_up_is_an_error_at_its_line(tmp_path):
    (tmp_path / "t.csv").write_text("words,labels\nada went,B O\nto new york,O B\nada,B O\n")
    found = fault(tagger(), tmp_path / "t.csv")
    assert (found.code, found.span.line, found.notes) == ("uneven-steps", 3, ("2 rows do not line up",))
    assert "one value for each token of `x`, but has 2 for 3" in found.message


def test_a_text_that_the_model_spells_out_need_not_line_up():
    spec = tagger([EMBEDDING, {"GRU": 4}, {"RepeatVector": 3}, HEAD])
    assert prepare(spec, {"words": ["a b c d", "b"], "labels": ["X", "Y X"]}).preprocessor.targets["y"].steps_of == ()


@pytest.mark.parametrize(
    "rows",
    [
        {"words": [["Ada", "went"], ["Oslo"]], "labels": [["B-PER", "O"], ["B-LOC"]]},
        {"words": ["['Ada', 'went']", "['Oslo']"], "labels": ["['B-PER', 'O']", "['B-LOC']"]},
    ],
)
def test_tokens_may_come_as_lists(rows):
    preprocessor = prepare(tagger(), rows).preprocessor
    assert preprocessor.targets["y"].names == ("B-LOC", "B-PER", "O")
    assert preprocessor.inputs["x"].encoders[0].vocabulary == ("ada", "oslo", "went")


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({}, ["dont", "go"]),
        ({"case": "keep"}, ["Dont", "go"]),
        ({"split": "spaces"}, ["don't", "go!"]),
        ({"split": "characters", "case": "keep"}, list("Don't go!")),
    ],
)
def test_split_and_case(options, tokens):
    prepared = prepare(spec_of({"text": {"column": "t", **options}}), {"t": ["Don't go!"]})
    assert [prepared.preprocessor.inputs["x"].encoders[0].names[at] for at in inputs(prepared.train)[0]] == tokens


@pytest.mark.parametrize(
    "head",
    [{"words": None, "call": {"reverse": True}}, {"Dense": "$vocabulary"}],
    ids=["tied", "as wide as the vocabulary"],
)
def test_a_head_over_the_inputs_words_shares_their_ids(head):
    spec = tagger(["words", head, "Softmax"], max_tokens=5)
    spec["shared"] = {"words": {"ReversibleEmbedding": EMBEDDING["Embedding"]}}
    preprocessor = prepare(spec, {"words": ["a a b", "a e"], "labels": ["c c c", "b d"]}).preprocessor
    assert preprocessor.targets["y"].names == preprocessor.inputs["x"].encoders[0].vocabulary == ("a", "c", "b")


def test_a_masked_model_with_a_tied_head_learns_the_next_word(tmp_path):
    spec = tagger(["words", {"Dense": 8}, {"words": None, "call": {"reverse": True}}], {"test": 0.2})
    spec["shared"] = {"words": {"ReversibleEmbedding": EMBEDDING["Embedding"] | {"mask_zero": True}}}
    spec["outputs"]["y"] |= {"loss": {"SparseCategoricalCrossentropy": {"from_logits": True}}, "metrics": ["accuracy"]}
    texts = [[f"w{at % 7}" for at in range(start, start + size)] for start in range(7) for size in range(2, 12)]
    rows = {"words": [text[:-1] for text in texts], "labels": [text[1:] for text in texts]}
    spec["train"] = {"epochs": 20, "optimizer": {"Adam": 0.05}}
    run = graphdsl.load(spec).train(rows, output=tmp_path / "run", verbose=False)
    assert run.metrics["test"]["y"]["accuracy"] == 1
    assert run.predict({"words": "w5 w6"})["y"][0] == ["w6", "w0"]


def test_texts_that_are_joined_before_one_embedding_share_their_ids():
    spec = {
        "data": UNSPLIT,
        "inputs": {name: {"read": {"text": name}} for name in "ab"},
        "outputs": {"y": {"from": ["a", "b"], "apply": ["Concatenate", EMBEDDING], "loss": "minimize"}},
    }
    fitted = prepare(spec, {"a": ["x x y"], "b": ["z"]}).preprocessor.inputs
    assert fitted["a"].encoders[0].vocabulary == fitted["b"].encoders[0].vocabulary == ("x", "y", "z")


def test_a_decoder_lines_up_with_its_own_input_alone():
    spec = {
        "data": UNSPLIT,
        "inputs": {name: {"read": {"text": name}} for name in ("source", "before")},
        "layers": {"s": {"from": "source", "apply": EMBEDDING}, "b": {"from": "before", "apply": EMBEDDING}},
        "outputs": {"y": {"from": ["b", "s"], "apply": ["Attention", HEAD], "target": {"text": "after"}, **LOSS}},
    }
    rows = {"source": ["a b c d"], "before": ["<s> x"], "after": ["x </s>"]}
    assert prepare(spec, rows).preprocessor.targets["y"].steps_of == ("before",)

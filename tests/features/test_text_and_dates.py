from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from graphdsl.core.diagnostics import DataError
from graphdsl.engine.libraries import load_keras
from graphdsl.features.kinds.date import DateEncoder
from graphdsl.features.kinds.text import tokens_in
from tests.features.samples import UNSPLIT, counts, fault, inputs, new_inputs, parse, prepare, spec_of
from tests.tables.asking import config_of, needs, read_rows


def test_ids_are_those_of_keras_text_vectorization():
    texts = ["The cat, the CAT; the dog!", "the cat isn't the dog isn't", "", "rare the cat dog"]
    layer = load_keras().layers.TextVectorization(max_tokens=6, output_sequence_length=5)
    layer.adapt(texts)
    prepared = prepare(spec_of({"text": {"column": "t", "max_tokens": 6}}, shape=[5]), {"t": texts})
    # An empty text is one unknown word, so that a masked mean of it is a number.
    np.testing.assert_array_equal(inputs(prepared.train), layer([text or "unheard" for text in texts]))
    assert prepared.preprocessor.sizes().vocabularies == {"x": 6}
    assert counts(prepared) == {("filled", "t"): 1}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Cafe\N{COMBINING ACUTE ACCENT} CAF\N{LATIN CAPITAL LETTER E WITH ACUTE}", ["café", "café"]),
        ("good/bad...ugly", ["good", "bad", "ugly"]),
        ("很好 ok👍", ["很", "好", "ok", "👍"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
    ],
)
def test_tokens_of_any_script(text, tokens):
    assert tokens_in(text) == tokens


def test_vocabulary_and_length_come_from_the_training_rows():
    prepared = prepare(spec_of({"text": "t"}, data={}), {"t": [f"common word{at}" for at in range(30)]})
    assert inputs(prepared.test).tolist() == [[2, 1]] * len(prepared.test)
    assert prepared.preprocessor.sizes().vocabularies == {"x": 3 + len(prepared.train)}


@pytest.mark.parametrize("read", [{"text": "path"}, {"text": {"path": "{path}"}}])
def test_text_files_in_class_folders_and_bare_ones_to_predict(tmp_path, read):
    for name, text in {"pos/a.txt": "\ufefffine fine", "neg/b.txt": "poor fine", "new.txt": "poor film"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    spec = spec_of(read, data={"files": "{label}/*.txt", **UNSPLIT})
    prepared = prepare(spec, tmp_path)
    assert prepared.preprocessor.inputs["x"].encoders[0].vocabulary == ("fine", "poor")
    assert new_inputs(spec, prepared, [tmp_path / "new.txt"]).tolist() == [[3, 1]]


def test_every_unreadable_text_file_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("id\na\nb\nc\n")
    (tmp_path / "a.txt").write_text("fine")
    (tmp_path / "b.txt").write_bytes(b"caf\xe9 noir")
    message = fault(spec_of({"text": {"path": "{id}.txt"}}), tmp_path / "t.csv").message
    assert "b.txt is not UTF-8 text" in message
    assert "c.txt is missing" in message


def test_date_parts_are_those_of_pandas():
    when = pd.to_datetime(np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 200), unit="s")
    parts = ["month", "day", "weekday", "yearday", "hour", "minute", "year", "elapsed"]
    found = inputs(prepare(spec_of({"date": {"column": "d", "parts": parts}}), {"d": when.astype(str)}).train)
    shares = [
        (when.month - 1) / 12,
        (when.day - 1) / when.days_in_month,
        when.day_of_week / 7,
        (when.day_of_year - 1) / (365 + when.is_leap_year),
        when.hour / 24,
        when.minute / 60,
    ]
    cyclic = [wave(2 * np.pi * np.asarray(share)) for share in shares for wave in (np.sin, np.cos)]
    linear = [(values - values.mean()) / values.std() for values in (when.year.to_numpy(), when.asi8.astype(float))]
    np.testing.assert_allclose(found, np.column_stack(cyclic + linear), atol=1e-5)


def test_one_new_date_is_read_as_the_training_dates_were():
    spec = spec_of({"date": {"column": "d", "parts": ["month"]}})
    prepared = prepare(spec, {"d": ["25/12/2020", "01/04/2021", None]})
    assert inputs(prepared.train)[2].tolist() == [0, 0]
    assert counts(prepared) == {("filled", "d"): 1}
    np.testing.assert_allclose(new_inputs(spec, prepared, {"d": ["02/04/2022"]}), [[1, 0]], atol=1e-6)


def test_new_rows_count_the_texts_that_are_cut_and_those_with_unknown_words():
    spec = spec_of({"text": {"column": "t", "length": 3}})
    prepared = prepare(spec, {"t": ["the cat sat", "the dog"]})
    (parsed,) = parse(spec, prepared, {"t": ["the cat", "the cat sat down", "the cow", "a cow", ""]})
    assert counts(parsed) == {("cut", "t"): 1, ("unknown words", "t"): 3, ("filled", "t"): 1}


MORNINGS = pd.DatetimeIndex(["2022-10-29 00:30", "2022-10-31 00:30", "2023-01-01 00:30", None], tz="Europe/Amsterdam")


@pytest.mark.parametrize(
    ("cells", "format"),
    [
        (pd.Series(MORNINGS), None),
        ([*(moment.isoformat() for moment in MORNINGS[:3]), None], None),
        ([*(datetime.fromisoformat(moment.isoformat()) for moment in MORNINGS[:3]), None], None),
        (pd.Series(MORNINGS.strftime("%d/%m/%Y %H:%M %z")), None),
        (pd.Series(MORNINGS.strftime("%z %d/%m/%Y %Hh%M")), "%z %d/%m/%Y %Hh%M"),
        (pd.Series(MORNINGS.strftime("%d/%m/%Y %H:%M%z")), "%d/%m/%Y %H:%M%z"),
    ],
)
def test_date_parts_follow_the_written_clock_and_elapsed_follows_utc(cells, format):
    def encoded(parts, cells, format=None):
        date = {"column": "d", "parts": parts} | ({"format": format} if format else {})
        return inputs(prepare(spec_of({"date": date}), {"d": cells}).train)

    for parts, zone in ((["year", "day", "weekday", "hour"], MORNINGS.tz), (["elapsed"], "UTC")):
        plain = pd.Series(MORNINGS.tz_convert(zone).tz_localize(None))
        np.testing.assert_array_equal(encoded(parts, cells, format), encoded(parts, plain))


def test_a_date_feature_saved_without_its_clock_stays_in_utc(tmp_path):
    saved = {"kind": "date", "columns": ["d"], "parts": ["hour"], "centre": [0, 0], "spread": [1, 1]}
    rows = read_rows(config_of(tmp_path), needs("d"), {"d": ["2022-10-10 08:00:00+02:00"]})
    for state, hour in ((saved, 6), (saved | {"clock": "written"}, 8)):
        encoder, angle = DateEncoder.from_json(state), 2 * np.pi * hour / 24
        np.testing.assert_allclose(encoder.parse(encoder.read(rows, None)), [[np.sin(angle), np.cos(angle)]], atol=1e-6)


def test_a_model_of_text_files_takes_the_text_itself(tmp_path):
    for name, text in (("a", "the cat sat"), ("b", "the dog")):
        (tmp_path / f"{name}.txt").write_text(text)
    spec = spec_of({"text": "path"}, data={"files": "*.txt", "folder": str(tmp_path), "validation": 0, "test": 0})
    prepared = prepare(spec)
    (tmp_path / "new.csv").write_text('text\n"The cat, sat"\nthe dog\n')
    for data in ({"x": ["the cat sat", "the dog"]}, tmp_path / "new.csv", {"path": ["a.txt", "b.txt"], "x": ["", ""]}):
        np.testing.assert_array_equal(new_inputs(spec, prepared, data), inputs(prepared.train))
    with pytest.raises(DataError, match="or the text itself in a column `x`"):
        parse(spec, prepared, {"body": ["the cat"]})

"""Sound files of every format, rate and channel count give one waveform."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import graphdsl
from tests.export import runtimes
from tests.features.samples import fault, inputs, new_inputs, prepare, spec_of
from tests.runs.examples import cli, cli_json


def tone(rate, seconds=0.5, pitch=440):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(round(rate * seconds)) / rate)


def table_of(folder, *names):
    pd.DataFrame({"clip": names}).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels", "tolerance"),
    [
        ("a.wav", "PCM_16", 16_000, 1, 1e-4),
        ("a.wav", "PCM_U8", 8000, 1, 0.02),
        ("a.WAV", "PCM_24", 96_000, 6, 1e-3),
        ("a.wav", "FLOAT", 11_025, 2, 1e-3),
        ("a.flac", "PCM_24", 44_100, 2, 1e-3),
        ("a.ogg", "VORBIS", 48_000, 2, 0.05),
        ("a.ogg", "OPUS", 48_000, 1, 0.05),
        ("a.mp3", "MPEG_LAYER_III", 22_050, 2, 0.05),
    ],
)
def test_every_file_gives_the_same_tone(tmp_path, name, subtype, rate, channels, tolerance):
    volumes = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    soundfile.write(tmp_path / name, np.outer(tone(rate), volumes), rate, subtype)
    (wave,) = inputs(prepare(spec_of({"audio": {"column": "clip", "seconds": 1}}), table_of(tmp_path, name)).train)
    np.testing.assert_allclose(wave[800:7200], tone(16_000)[800:7200], atol=tolerance)
    assert wave.shape == (16_000,)
    assert not wave[8400:].any()


def test_a_pitch_that_the_rate_cannot_hold_is_removed_rather_than_folded_down(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(48_000, pitch=11_000), 48_000)
    (wave,) = inputs(prepare(spec_of({"audio": "clip"}), table_of(tmp_path, "a.wav")).train)
    assert np.abs(wave[400:-400]).max() < 1e-3


def test_the_length_covers_most_training_clips_and_a_long_clip_reads_alike_later(tmp_path):
    names = [f"{at}.wav" for at in range(42)]
    for at, name in enumerate(names):
        soundfile.write(tmp_path / name, tone(22_050, 0.2 if at else 5), 22_050)
    spec, table = spec_of({"audio": {"path": "{clip}", "rate": 8000}}), table_of(tmp_path, *names)
    prepared = prepare(spec, table)
    assert inputs(prepared.train).shape == (42, 1600)
    np.testing.assert_allclose(new_inputs(spec, prepared, table), inputs(prepared.train), atol=1e-6)


def test_the_node_may_set_the_length_and_add_the_channel_that_stft_needs(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(16_000), 16_000)
    prepared = prepare(spec_of({"audio": "clip"}, shape=[1001, 1]), table_of(tmp_path, "a.wav"))
    np.testing.assert_allclose(inputs(prepared.train)[0, :, 0], tone(16_000)[:1001], atol=1e-4)


def test_a_parquet_column_of_sound_files(tmp_path):
    soundfile.write(tmp_path / "a.flac", tone(16_000), 16_000)
    cell = {"bytes": (tmp_path / "a.flac").read_bytes(), "path": "elsewhere.flac"}
    pq.write_table(pa.table({"clip": [cell]}), tmp_path / "t.parquet")
    (wave,) = inputs(prepare(spec_of({"audio": "clip"}), tmp_path / "t.parquet").train)
    np.testing.assert_allclose(wave, tone(16_000), atol=1e-4)


def test_one_error_names_every_broken_file(tmp_path):
    halves = [f"half.{suffix}" for suffix in ("wav", "flac", "aiff", "ogg", "mp3")]
    for name in ("good.wav", "piped.wav", *halves):
        soundfile.write(tmp_path / name, np.random.default_rng(0).uniform(-1, 1, 40_000), 8000)
    for name in halves:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[: (tmp_path / name).stat().st_size // 2])
    whole = (tmp_path / "piped.wav").read_bytes()
    (tmp_path / "piped.wav").write_bytes(whole[:40] + b"\xff" * 4 + whole[44:])
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "nan.wav", np.full(9, np.nan), 8000, "FLOAT")
    (tmp_path / "page.mp3").write_text("<html>Not found</html>")
    broken = {
        "half.wav": "is cut short",
        "half.flac": "cannot be read as",
        **dict.fromkeys(halves[2:], "is cut short"),
        "empty.wav": "has no samples",
        "nan.wav": "has samples that are not numbers",
        "page.mp3": "cannot be read as",
        "gone.wav": "is missing",
    }
    found = fault(spec_of({"audio": "clip"}), table_of(tmp_path, "good.wav", "piped.wav", *broken))
    first, *lines = found.message.split("\n  ")
    assert first == "9 files are missing or broken:"
    for line, (name, what) in zip(lines, broken.items(), strict=True):
        assert line.startswith(f"{tmp_path / name} {what}")


@pytest.fixture(scope="module")
def pitches(tmp_path_factory):
    """Class folders of low and high tones, and the run of the spec that `init` writes for them."""
    folder, random = tmp_path_factory.mktemp("pitches"), np.random.default_rng(0)
    for label, pitch in (("low", 300), ("high", 1500)):
        (folder / "clips" / label).mkdir(parents=True)
        (folder / "clips" / label / "notes.txt").write_text("recorded at home")
        for at, (suffix, rate) in enumerate([("wav", 8000), ("flac", 4000), ("ogg", 8000)] * 7):
            wave = tone(rate, random.uniform(0.1, 0.3), pitch * random.uniform(0.9, 1.1))
            soundfile.write(folder / "clips" / label / f"{at}.{suffix}", wave, rate)
    cli("init", folder / "clips", "-o", folder / "s.yaml")
    cli("train", folder / "s.yaml", "--set", "train.epochs=25", "-o", folder / "run")
    return folder


def test_class_folders_train_and_bare_files_are_answered(pitches, here):
    assert graphdsl.open_run(pitches / "run").metrics["test"]["label"]["accuracy"] == 1
    soundfile.write("a.mp3", tone(44_100, 0.2, 300), 44_100)
    soundfile.write("b.wav", tone(48_000, 3, 1500), 48_000)
    answered = cli_json("predict", pitches / "run", "a.mp3", "b.wav")
    assert [(row["path"], row["label"]) for row in answered["predictions"]] == [("a.mp3", "low"), ("b.wav", "high")]
    assert answered["repairs"] == [{"what": "cut", "column": "path", "rows": 1}]


def test_a_quiet_clips_answer_does_not_depend_on_a_loud_one_beside_it(pitches, here):
    soundfile.write("quiet.wav", tone(8000, 0.1, 700) / 100, 8000, "FLOAT")
    soundfile.write("loud.wav", tone(8000, 0.1, 700) * 2, 8000, "FLOAT")
    run = graphdsl.open_run(pitches / "run")
    alone, together = (run.predict(files)["label.low"][0] for files in (["quiet.wav"], ["quiet.wav", "loud.wav"]))
    assert alone == pytest.approx(together, rel=1e-4)
    assert run.model.get_layer(index=1).sampling_rate == 8000


@pytest.mark.parametrize("suffix", runtimes.SUFFIXES)
def test_an_export_answers_a_waveform_as_predict_does_its_file(pitches, tmp_path, suffix):
    run, file = graphdsl.open_run(pitches / "run"), pitches / "clips/low/0.wav"
    path = run.export(tmp_path / f"model{suffix}")
    described, (wave, rate) = runtimes.described(path)["inputs"]["audio"], soundfile.read(file)
    assert described["rate"] == rate
    exported = runtimes.answers(path, {"audio": [np.pad(wave, (0, described["shape"][1] - len(wave)))]})
    np.testing.assert_allclose(exported["label_probabilities"], run.predict(file).filter(like="label."), atol=1e-4)


def test_init_finds_a_column_of_sound_files(pitches, here):
    files = sorted(pitches.glob("clips/*/*.[wfo]*"))
    pd.DataFrame({"file": files, "pitch": [file.parent.name for file in files]}).to_csv("t.csv", index=False)
    cli("init", "t.csv", "--target", "pitch")
    cli("train", "t.yaml", "--set", "train.epochs=1", "-o", "run")
    assert "audio: {column: file, rate: 8000, seconds: 0.3}" in (here / "t.yaml").read_text()
    assert "data:image/png" in (here / "run/report.html").read_text()
    assert len(cli_json("predict", "run", files[0])["predictions"]) == 1

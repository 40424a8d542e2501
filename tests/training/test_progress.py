import pytest

from graphdsl.core.wording import duration
from graphdsl.training.display import LiveLine, PlainLines, Progress


def follow(display, times, epochs, may_stop_early=False):
    """Report one more epoch at each of the times."""
    now = [0.0]
    progress = Progress("", epochs, may_stop_early, display, clock=lambda: now[0])
    for done, now[0] in enumerate(times, 1):
        progress.update(done, {"mae": 2.0, "loss": 12345.6, "learning_rate": 0.1})
    progress.close()


def test_time_left_leaves_out_the_time_spent_compiling(capsys):
    follow(PlainLines(), [30, 40], epochs=10)
    assert capsys.readouterr().err.splitlines() == [
        "epoch 2/10  1 min 20 s left  loss 12,346  mae 2",
        "epoch 2/10  in 40 s  loss 12,346  mae 2",
    ]


def test_early_stopping_makes_time_left_a_bound(capsys):
    follow(PlainLines(), [1, 3], epochs=10, may_stop_early=True)
    assert "at most 16 s left" in capsys.readouterr().err


def test_an_hour_of_quick_epochs_logs_about_a_line_a_minute(capsys):
    follow(PlainLines(), [tick / 10 for tick in range(36_000)], epochs=36_000)
    captured = capsys.readouterr()
    assert 60 <= len(captured.err.splitlines()) <= 70
    assert captured.out == ""


def test_a_terminal_gets_one_line_redrawn_and_names_stay_text(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    progress = Progress("", 3, False, LiveLine(), clock=iter(range(9)).__next__)
    progress.update(1, {})
    progress.update(2, {"[red]\x1b[5m": 1.0})
    progress.close()
    shown = capsys.readouterr().err
    assert "\r\x1b[2K" in shown
    assert shown.count("[red]") >= 2
    assert "\x1b[5m" not in shown


@pytest.mark.parametrize(("seconds", "text"), [(0.44, "0.4 s"), (59.6, "1 min 00 s"), (7300, "2 h 01 min")])
def test_durations(seconds, text):
    assert duration(seconds) == text

import io
import itertools
import types

import pytest

from graphdsl.tables import progress


@pytest.mark.parametrize(
    ("seconds", "terminal", "shown"), [(0.1, True, ""), (2, True, "[b]t.csv"), (2, False, "[b]t.csv: 75%\n")]
)
def test_only_slow_work_shows_its_progress(monkeypatch, seconds, terminal, shown):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=itertools.count(0, seconds).__next__))
    with progress.progress("[b]t.csv", 4) as advance:
        for _ in range(4):
            advance(1)
    assert shown in stderr.getvalue() and bool(shown) == bool(stderr.getvalue())

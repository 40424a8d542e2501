"""An export is made beside its place, and moves there only once it has passed its check."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphdsl.core.diagnostics import DataError, Span, error
from graphdsl.export.formats import DESCRIPTION_IN_FOLDER, SAVED_MODEL, Format

_IN_A_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets", DESCRIPTION_IN_FOLDER}


def require_free(path: Path, chosen: Format) -> None:
    """An export replaces an earlier one, and nothing else."""
    if not path.exists():
        return
    if path.is_dir() != (chosen is SAVED_MODEL):
        found = "is a folder" if path.is_dir() else "is a file, and a SavedModel is a folder"
    elif path.is_dir() and (entries := {entry.name for entry in path.iterdir()}):
        if "saved_model.pb" in entries and entries <= _IN_A_SAVED_MODEL:
            return
        found = f"holds `{min(entries - _IN_A_SAVED_MODEL or entries)}`, which a SavedModel written here would destroy"
    else:
        return
    raise DataError(error("path-taken", f"`{path}` {found}", Span(str(path)), "choose another path"))


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Where to write instead of `path`. What is written there, and beside it, moves if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as scratch:
        drafts = Path(scratch, "new")
        drafts.mkdir()
        yield drafts / path.name
        for draft in sorted(drafts.iterdir()):
            _move(draft, path.with_name(draft.name), aside=Path(scratch, "old"))


def _move(draft: Path, path: Path, aside: Path) -> None:
    if not (draft.is_dir() and path.is_dir()):
        draft.replace(path)
        return
    path.rename(aside)  # one folder cannot take another's place in a single step
    try:
        draft.rename(path)
    except BaseException:
        aside.rename(path)
        raise

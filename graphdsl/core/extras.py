"""Packages that only some commands need, and that are therefore installed as extras."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from graphdsl.core.diagnostics import Place, SpecError, error, listing


def require_extra(extra: str, packages: Sequence[str], purpose: str, place: Place = None) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        message = f"{purpose} needs {listing(missing)}, from graphdsl's `{extra}` extra"
        hint = f'in the folder of graphdsl\'s source, run: pip install ".[{extra}]"'
        raise SpecError(error("missing-extra", message, place, hint))

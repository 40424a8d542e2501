"""Going on is exact only with the spec, the data and the options that a run or a search was started with."""

from __future__ import annotations

from pathlib import Path

from graphdsl.core.diagnostics import DataError, Span, SpecError, error, listing

_OR_START_ANEW = "or leave out --resume to start anew"


def refuse_other_spec(run: Path, changed: list[str]) -> None:
    if changed:
        message = f"`{run}` was started from a spec that differs from this one in {listing(changed)}"
        hint = f"give the same spec and --set values, {_OR_START_ANEW}"
        raise SpecError(error("cannot-resume", message, Span(str(run)), hint))


def refuse_other_data(run: Path, then: str, now: str, hint: str = f"give the same data, {_OR_START_ANEW}") -> None:
    """`then` and `now` are fingerprints."""
    if then != now:
        raise DataError(error("data-changed", f"the data has changed since `{run}` was started", Span(str(run)), hint))


def other_options(run: Path, then: str) -> SpecError:
    return SpecError(
        error("cannot-resume", f"`{run}` was started with {then}", Span(str(run)), "give the same options")
    )

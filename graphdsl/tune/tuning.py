"""`tune`: refuse what cannot be searched before TensorFlow has loaded, then run the search."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from graphdsl.check import check, check_statically
from graphdsl.core.config import Data, Definition, TuneConfig
from graphdsl.core.diagnostics import Span, SpecError, error, require_extra
from graphdsl.engine.libraries import keeping_random_state, preload_keras
from graphdsl.runs import folder
from graphdsl.tables.progress import ignoring_closed_pipes, silenced
from graphdsl.training.devices import announce_device
from graphdsl.training.launch import refuse_untrainable
from graphdsl.tune.comparability import refuse_incomparable_space
from graphdsl.tune.space import Space

if TYPE_CHECKING:
    from graphdsl.tune.search import Result


class Paused(Exception):
    """The search stopped between two trials, on request. Another process can resume it in `path`, if it has one."""

    def __init__(self, path: Path | None) -> None:
        self.path = path


@ignoring_closed_pipes()
@keeping_random_state()
def tune(
    definition: Definition,
    data: Data | None = None,
    output: str | Path | None = None,
    trials: int | None = None,
    folds: int | None = None,
    resume: bool = False,
    storage: str | None = None,
    verbose: bool = True,
    wants_pause: Callable[[], bool] | None = None,
    was_paused: bool = False,
) -> Result:
    """`trials` and `folds` replace those under `tune`. `storage` is the URL of a database that workers share."""
    check_statically(definition).raise_on_error()
    refuse_untrainable(definition)
    settings = _settings_of(definition)
    trials, folds = settings.trials if trials is None else trials, settings.folds if folds is None else folds
    if trials < 1:
        raise SpecError(error("bad-value", f"a search needs at least 1 trial, not {trials}"))
    if folds is None and definition.data.validation == 0:
        message = "trials are ranked on validation rows or on folds, and this spec has neither"
        hint = "set `validation` under `data` above 0, or ask for folds with `tune.folds` or --folds"
        raise SpecError(error("no-validation", message, definition.data.origin.at("validation"), hint))
    space = Space(definition, settings)
    refuse_incomparable_space(space)
    require_extra("tune", ["optuna", "psutil"], "tuning")
    place = Path(output) if output is not None else None
    if place:
        _refuse_taken(place, resume, is_shared=storage is not None)

    from graphdsl.tune.storage import Database

    database = None if storage is None else Database(storage)
    preload_keras()

    from graphdsl.tune.trial_data import TrialData

    with contextlib.nullcontext() if verbose else silenced():
        trial_data = TrialData(check(definition).raise_on_error(), data, folds)
    if verbose and not was_paused:
        trial_data.plan.announce()
        announce_device()

    from graphdsl.tune.search import Searcher

    searcher = Searcher(space, trial_data, trials, verbose, wants_pause, was_paused)
    return searcher.together(database, place, resume) if database else searcher.alone(place, resume)


def _refuse_taken(place: Path, resume: bool, is_shared: bool) -> None:
    """Workers that share a study may all name the folder that one of them has begun."""
    is_search, has_study = (place / folder.SEARCH).is_file(), (place / folder.STUDY).exists()
    if folder.is_run(place) and not is_search:
        message = f"`{place}` is a run that was not started by `tune`"
    elif is_shared and has_study:
        message = f"`{place}` is a search that was started without --storage"
    else:
        if not (is_search and (resume or is_shared)):
            folder.refuse_taken(place)
        return
    raise SpecError(error("run-exists", message, Span(str(place)), "name another folder with -o"))


def _settings_of(definition: Definition) -> TuneConfig:
    if definition.tune is None:
        hint = "add values to try by their paths, as in `tune: {space: {train.batch_size: [16, 32, 64]}}`"
        raise SpecError(error("nothing-to-tune", f"`{definition.name}` has no `tune` section", hint=hint))
    return definition.tune

"""Trains the runs of a sweep, one after another in one process."""

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from jaxnoise import train as trainer
from jaxnoise.data import sources
from jaxnoise.errors import UserError
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.runs import Run
from jaxnoise.training.progress import say

Loader = Callable[..., Any]


def share(runs: Sequence[Run], index: int, count: int) -> list[Run]:
    """Returns the distinct runs that machine `index` of `count` trains."""
    if not 0 <= index < count:
        raise UserError(f"There is no shard {index}/{count}. Of N shards, I goes from 0 to N-1.")
    return list({run.folder: run for run in runs}.values())[index::count]


def remembering() -> Loader:
    """Returns a loader that reads each data set once."""
    return functools.cache(sources.load)


def check(runs: Sequence[Run], folder: SweepFolder, load: Loader) -> None:
    """Builds enough of the runs to meet every spelling, so that no mistake waits for its turn.

    Building a run that has begun also shows whether its data has changed since.
    """
    seen: set[tuple[Any, ...]] = set()
    for run in sorted(runs, key=lambda run: not folder.has_begun(run)):
        source = run.settings["data.source"]
        spellings = {(source, *setting) for setting in run.settings.items()}
        spellings = {item for item in spellings if item[1] not in ("seed", "name", "note")}
        if spellings <= seen:
            continue
        try:
            trainer.check(run.settings, folder.of(run).path, load=load)
        except UserError as error:
            raise UserError(f"Nothing was trained, because of {run}:\n{error}") from error
        except Exception:
            continue  # No mistake in the config. The run fails in its turn, with a traceback.
        seen |= spellings


def train(runs: Sequence[Run], folder: SweepFolder, load: Loader) -> None:
    """Trains the unfinished runs. A failure is recorded; only an interruption stops the rest."""
    waiting = [run for run in runs if folder.of(run).summary() is None]
    if len(waiting) < len(runs):
        say(f"Skipping {len(runs) - len(waiting)} of {len(runs)} runs, which have finished.")
    for number, run in enumerate(waiting, 1):
        say(f"\nRun {number} of {len(waiting)}: {run}")
        folder.forget_error(run)
        try:
            trainer.train(run.settings, folder.of(run).path, load=load)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            text = str(error) if isinstance(error, UserError) else cause
            details = "" if isinstance(error, UserError) else traceback.format_exc()
            folder.record_error(run, " ".join(text.split()), details)
            say(f"This run failed: {text}")

"""Trains the runs of a sweep in its folder, one after another in one process."""

import functools
import traceback
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jaxnoise import train as trainer
from jaxnoise.errors import StaleRun, UserError, gist
from jaxnoise.sweeps import selection
from jaxnoise.sweeps.clock import Clock
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.runs import Run
from jaxnoise.training import fingerprint
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.progress import say

type Loader = Callable[..., Any]
type Shard = tuple[int, int]  # This machine's index, and the number of machines.

_DATA_KEYS = ("task", "data.", "language.", "noise")


def share(runs: Sequence[Run], folder: SweepFolder, shard: Shard) -> list[selection.Result]:
    """Returns the distinct runs that are this machine's to train, with the final ones last."""
    index, count = shard
    if not 0 <= index < count:
        raise UserError(f"There is no shard {index}/{count}. Of N shards, I goes from 0 to N-1.")
    results = selection.read(runs, folder)
    first = {r.run.folder: r for r in results if r.run.stage != "final"}
    # A final run's machine depends on its cell and seed alone, because the winner may change.
    slots = dict.fromkeys(_slot(run) for run in runs if run.stage == "final")
    own_slots = set(list(slots)[index::count])
    finals = {
        r.run.folder: r for r in results if r.run.stage == "final" and _slot(r.run) in own_slots
    }
    own = list(first.values())[index::count]
    return own + [result for name, result in finals.items() if name not in first]


def _slot(run: Run) -> Hashable:
    """Cells with the same settings share their runs, so they share a slot."""
    return frozenset(run.cell.settings.items()), run.settings["seed"]


def refuse_stale(runs: Sequence[Run], folder: SweepFolder, load: Loader) -> None:
    """Refuses to go on with, or to show, runs whose data, code or models have changed since.

    Runs that read the same inputs and began with the same fingerprint need one check among them.
    """
    alike: dict[Hashable, list[Run]] = {}
    for run in filter(folder.has_begun, {run.folder: run for run in runs}.values()):
        alike.setdefault(_inputs(run, folder.run_folder(run)), []).append(run)
    stale: dict[str, list[str]] = {}
    for group in alike.values():
        try:
            trainer.check(group[0].settings, folder.run_folder(group[0]).path, load=load)
        except StaleRun as error:
            stale.setdefault(error.causes, []).extend(run.folder for run in group)
        except Exception as error:  # The machine that gathers need not have the data.
            say(f"Cannot check whether the inputs of {group[0]} have changed: {gist(error)}")
    if stale:
        lists = [f"These differ in {why}:\n  " + "\n  ".join(names) for why, names in stale.items()]
        raise UserError(
            f"{folder.path} holds runs that are out of date. " + "\n".join(lists) + "\nMove them "
            "out of that folder to train them again, or give another --workdir."
        )


def _inputs(run: Run, folder: RunFolder) -> Hashable:
    saved = folder.fingerprint()
    if "source" in saved:  # Format 1 has only the seeded part to go by.
        del saved[fingerprint.SEEDED]
    read = [item for item in run.settings.items() if item[0].startswith(_DATA_KEYS)]
    return frozenset([*read, *saved.items()])


def check(runs: Sequence[Run], folder: SweepFolder, load: Loader) -> None:
    """Finds mistakes in the settings before any run trains.

    Building every run would be slow, so this builds enough of them to try each value of each key
    on each data set.
    """
    tried: set[tuple[str, str, Any]] = set()
    for run in runs:
        values = setting_values(run)
        if values <= tried:
            continue
        try:
            trainer.check(run.settings, folder.run_folder(run).path, load=load)
        except UserError as error:
            raise UserError(f"Nothing was trained, because of {run}:\n{error}") from error
        except Exception:
            continue  # No mistake in the config. The run fails in its turn, with a traceback.
        tried |= values


def setting_values(run: Run) -> set[tuple[str, str, Any]]:
    """Returns what building the run puts to the test: each setting's value, on its data set."""
    data = f"{run.settings['data.source']} {run.settings['language.task']}"
    untested = ("seed", "name", "note")
    return {(data, key, value) for key, value in run.settings.items() if key not in untested}


def train(runs: Sequence[Run], folder: SweepFolder, load: Loader, shard: Shard) -> None:
    """Trains the unfinished runs. A failure is recorded; only an interruption stops the rest."""
    own = share(runs, folder, shard)
    waiting = [result.run for result in own if not result.summary]
    check([result.run for result in own], folder, load)
    if len(waiting) < len(own):
        say(f"Skipping {len(own) - len(waiting)} of {len(own)} runs, which have finished.")
    clock = Clock(waiting)
    first = [run for run in waiting if run.stage != "final"]
    for number, run in enumerate(first, 1):
        say(f"\nRun {number} of {len(waiting)}: {run}. {clock.left()}".rstrip())
        _train_one(run, folder, load, clock)

    finals = [r for r in share(runs, folder, shard) if r.run.stage == "final" and not r.summary]
    ready = [result.run for result in finals if not result.waits]
    for number, run in enumerate(ready, len(first) + 1):
        say(f"\nRun {number} of {len(first) + len(ready)}: {run}. {clock.left()}".rstrip())
        _train_one(run, folder, load, clock)
    if len(ready) < len(finals):
        say("Some final runs wait for other shards' searches. Repeat this command after those.")


def _train_one(run: Run, folder: SweepFolder, load: Loader, clock: Clock) -> None:
    folder.forget_error(run)
    try:
        callback = functools.partial(clock.on_metrics, run)
        trainer.train(run.settings, folder.run_folder(run).path, load=load, callback=callback)
    except Exception as error:
        if isinstance(error, UserError):
            cause, details = str(error), ""
        else:
            cause, details = f"{type(error).__name__}: {error}", traceback.format_exc()
        folder.record_error(run, cause, details)
        say(f"This run failed: {cause}")
    clock.run_ended(run, finished=not folder.error(run))

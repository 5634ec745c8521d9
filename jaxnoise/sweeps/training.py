"""Trains the runs of a sweep in its folder, one after another in one process."""

import contextlib
import os
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from jaxnoise import files
from jaxnoise import train as trainer
from jaxnoise.errors import StaleRun, UserError, gist
from jaxnoise.sweeps.runs import Run
from jaxnoise.training import fingerprint
from jaxnoise.training.folder import FORMAT_VERSION, RunFolder
from jaxnoise.training.progress import say

type Loader = Callable[..., Any]

_MARKER = "sweep.json"
_ERROR = "error.txt"
_DATA_KEYS = ("task", "data.", "language.", "noise")
_OWN_FILES = ("results.csv", "table.md", "table.tex", "figure.pdf", "report.html")


class SweepFolder:
    """A run folder per run, and the tables of their results.

    Any number of machines may share it, as long as each trains other runs.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._files = RunFolder(path)
        self.path = self._files.path
        self.write, self.remove = self._files.write, self._files.remove
        others = [name for name in ("config.json", *_OWN_FILES) if (self.path / name).exists()]
        if others and not (self.path / _MARKER).exists():
            raise UserError(
                f"{self.path} holds a {others[0]} that no sweep wrote. Give another --workdir."
            )

    def run_folder(self, run: Run) -> RunFolder:
        return RunFolder(self.path / run.folder)

    def has_begun(self, run: Run) -> bool:
        return (self.run_folder(run).path / "config.json").exists()

    def error(self, run: Run) -> str:
        """Returns why the run's last attempt failed, if it did."""
        file = self.run_folder(run).path / _ERROR
        return file.read_text().partition("\n")[0] if file.exists() else ""

    def record_error(self, run: Run, cause: str, details: str) -> None:
        first_line = " ".join(cause.split())
        self.run_folder(run).write(_ERROR, f"{first_line}\n{details}")

    def forget_error(self, run: Run) -> None:
        self.run_folder(run).remove(_ERROR)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Makes machines take turns, so that the last to write has seen the others' runs."""
        with files.lock(self.path, wait=True):
            self._files.write_json(_MARKER, {"format_version": FORMAT_VERSION})
            yield


def shard(runs: Sequence[Run], index: int, count: int) -> list[Run]:
    """Returns the distinct runs that machine `index` of `count` trains."""
    if not 0 <= index < count:
        raise UserError(f"There is no shard {index}/{count}. Of N shards, I goes from 0 to N-1.")
    distinct = {run.folder: run for run in runs}
    return list(distinct.values())[index::count]


def refuse_stale(runs: Sequence[Run], folder: SweepFolder, load: Loader) -> None:
    """Refuses to go on with, or to show, runs whose data, code or models have changed since.

    Runs that read the same inputs and began with the same fingerprint need one check among them.
    """
    alike: dict[Hashable, list[Run]] = {}
    for run in filter(folder.has_begun, shard(runs, 0, 1)):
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
        values = {
            (run.settings["data.source"], key, value)
            for key, value in run.settings.items()
            if key not in ("seed", "name", "note")
        }
        if values <= tried:
            continue
        try:
            trainer.check(run.settings, folder.run_folder(run).path, load=load)
        except UserError as error:
            raise UserError(f"Nothing was trained, because of {run}:\n{error}") from error
        except Exception:
            continue  # No mistake in the config. The run fails in its turn, with a traceback.
        tried |= values


def train(runs: Sequence[Run], folder: SweepFolder, load: Loader) -> None:
    """Trains the unfinished runs. A failure is recorded; only an interruption stops the rest."""
    waiting = [run for run in runs if folder.run_folder(run).summary() is None]
    if len(waiting) < len(runs):
        say(f"Skipping {len(runs) - len(waiting)} of {len(runs)} runs, which have finished.")
    for number, run in enumerate(waiting, 1):
        say(f"\nRun {number} of {len(waiting)}: {run}")
        folder.forget_error(run)
        try:
            trainer.train(run.settings, folder.run_folder(run).path, load=load)
        except Exception as error:
            if isinstance(error, UserError):
                cause, details = str(error), ""
            else:
                cause, details = f"{type(error).__name__}: {error}", traceback.format_exc()
            folder.record_error(run, cause, details)
            say(f"This run failed: {cause}")

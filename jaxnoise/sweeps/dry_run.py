"""Says what a sweep would train, what that would take and what it lacks. It trains nothing."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import jax

from jaxnoise import mesh
from jaxnoise import train as trainer
from jaxnoise.errors import NotDownloaded, UserError, gist
from jaxnoise.models import hub
from jaxnoise.reports import markup
from jaxnoise.sweeps import training
from jaxnoise.sweeps.clock import duration
from jaxnoise.sweeps.cost import Cost, measure
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.plan import SweepPlan
from jaxnoise.sweeps.runs import Run, describe
from jaxnoise.sweeps.selection import Result, group_by
from jaxnoise.training.progress import say


@dataclasses.dataclass(frozen=True)
class Forecast:
    """What would become of a run.

    Attributes:
      cost: Of runs of its shape, if one could be built.
      downloads: What it would fetch first. What comes after that is not checked.
      lacks: Why it could not train.
    """

    cost: Cost | None = None
    downloads: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()

    def seconds(self, run: Run) -> float | None:
        if self.cost is None or self.cost.epoch_seconds is None:
            return None
        return self.cost.epoch_seconds * (run.settings["epochs"] or self.cost.epochs)


def report(
    plan: SweepPlan, own: Sequence[Result], folder: SweepFolder, load: training.Loader
) -> None:
    """Prints a line for each setting of these runs, and their total.

    Raises:
      UserError: Some could not train, or the figure could not be drawn. It lists what they lack.
    """
    waiting = [result.run for result in own if not result.summary]
    with jax.set_mesh(mesh.create()):
        say(f"Checking {len(waiting):,} runs on {mesh.describe()}.")
        inspector = _Inspector(folder, load)
        for run in waiting:
            inspector.inspect(run)
    forecasts = {run.folder: inspector.forecast(run) for run in waiting}

    lines = group_by(own, lambda result: _label(result.run))
    rows = [_row(label, results, forecasts) for label, results in lines.items()]
    header = ["Setting", "Runs", "Time", "Memory", "State"]
    notes = _totals(waiting, forecasts, list(inspector.costs.values()))
    say("\n" + markup.terminal(markup.ResultsTable(f"Dry run: {plan.title}", header, rows, notes)))

    lacks = group_by([lack for each in forecasts.values() for lack in each.lacks], str)
    causes = [f"{_count(len(runs))}: {lack}" for lack, runs in lacks.items()]
    try:
        if plan.figure:
            plan.figure.check()
    except UserError as error:
        causes.append(f"The figure: {error}")
    if causes:
        raise UserError("\n- ".join(["This sweep cannot train as it is.", *causes]))


class _Inspector:
    """Builds enough runs to try each value of each setting, and measures one of each shape."""

    def __init__(self, folder: SweepFolder, load: training.Loader) -> None:
        self.costs: dict[Hashable, Cost] = {}
        self._folder, self._load = folder, _remember_errors(load)
        self._tried: set[Any] = set()
        self._obstacles: dict[Hashable, list[Exception]] = {}
        self._refusal = functools.cache(_refusal)

    def inspect(self, run: Run) -> None:
        values = training.setting_values(run)
        if (values <= self._tried and run.shape in self.costs) or _key(run) in self._obstacles:
            return
        try:
            task = trainer.check(run.settings, self._folder.run_folder(run).path, load=self._load)
            if run.shape not in self.costs:
                say(f"Measuring {run}")
                self.costs[run.shape] = measure(task, run.settings)
            self._tried |= values
        except Exception as error:
            self._obstacles[_key(run)] = [error.with_traceback(None), *_language_model(run)]

    def forecast(self, run: Run) -> Forecast:
        downloads, lacks = [], []
        for error in self._obstacles.get(_key(run), []):
            if not isinstance(error, NotDownloaded):
                is_ours = isinstance(error, UserError)
                lacks.append(str(error) if is_ours else f"{type(error).__name__}: {gist(error)}")
            elif error.model and (refusal := self._refusal(error.model)):
                lacks.append(refusal)
            else:
                downloads.append(error.what)
        measured = self.costs.get(run.shape)
        if measured and measured.memory > measured.free:
            lacks.append(
                f"A step of {run.settings['model.name']} needs {_size(measured.memory)}, and there "
                f"are {_size(measured.free)}. Raise --config.microbatches from "
                f"{run.settings['microbatches']}, or use more devices."
            )
        return Forecast(measured, tuple(dict.fromkeys(downloads)), tuple(dict.fromkeys(lacks)))


def _key(run: Run) -> Hashable:
    return frozenset(training.setting_values(run))


def _remember_errors(load: training.Loader) -> training.Loader:
    """Data that cannot be read is tried once, and not for each of its runs."""
    errors: dict[Hashable, UserError] = {}

    def once(*args: Any, **kwargs: Any) -> Any:
        key = args, tuple(kwargs.items())
        if key not in errors:
            try:
                return load(*args, **kwargs)
            except UserError as error:
                errors[key] = error
        raise errors[key]

    return once


def _language_model(run: Run) -> list[Exception]:
    """Missing data stops the build before it looks for the model, which may be gated."""
    if run.settings["task"] == "language":
        try:
            hub.locate(run.settings["model.name"])
        except UserError as error:
            return [error]
    return []


def _refusal(model: str) -> str:
    try:
        hub.check_access(model)
    except UserError as error:
        return str(error)
    return ""


def _label(run: Run) -> str:
    setting = "with the search's winner" if run.stage == "final" else describe(run.candidate)
    return ", ".join(filter(None, [run.cell.label, setting]))


def _row(label: str, results: Sequence[Result], forecasts: dict[str, Forecast]) -> list[str]:
    runs = [result.run for result in results if not result.summary]
    if not runs:
        return [label, "0", "", "", "finished"]
    forecast = forecasts[runs[0].folder]
    seconds = forecast.seconds(runs[0])
    state = "cannot train" if forecast.lacks else "downloads" if forecast.downloads else "ready"
    time = "" if seconds is None else duration(seconds * len(runs))
    return [
        label,
        str(len(runs)),
        time,
        _size(forecast.cost.memory) if forecast.cost else "",
        state,
    ]


def _totals(
    runs: Sequence[Run], forecasts: dict[str, Forecast], costs: Sequence[Cost]
) -> list[str]:
    times = [forecasts[run.folder].seconds(run) for run in runs]
    known = [seconds for seconds in times if seconds is not None]
    notes = [f"{_count(len(runs))} to train."]
    if known:
        total = sum(known) + sum(each.compile_seconds for each in costs)
        which = "They" if len(known) == len(runs) else f"The {len(known):,} that could be timed"
        notes.append(f"{which} would take about {duration(total)}, if none stops early.")
    if known and any(run.settings["task"] == "language" for run in runs):
        notes.append("Generating the test responses comes on top.")
    if costs:
        largest = max(costs, key=lambda each: each.memory)
        notes.append(f"The largest step needs {_size(largest.memory)} of {_size(largest.free)}.")
    downloads = dict.fromkeys(what for each in forecasts.values() for what in each.downloads)
    notes += [f"The sweep would download {what}." for what in downloads]
    if downloads:
        notes.append("A run that needs a download is checked only that far.")
    return notes


def _count(runs: int) -> str:
    return "1 run" if runs == 1 else f"{runs:,} runs"


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{max(size / 2**20, 1):.0f} MiB"

"""Trains one model. The same command resumes it. Override any setting with --config.KEY=VALUE."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxnoise import command, mesh, reports, runtime, usage
from jaxnoise import config as configs
from jaxnoise.data import pictures, sources
from jaxnoise.data.decoding import UnreadableImage
from jaxnoise.data.tables import Preprocessing
from jaxnoise.errors import UserError, gist
from jaxnoise.models import hub
from jaxnoise.reports import metrics
from jaxnoise.tasks import settings as shared
from jaxnoise.tasks.classification import build as classification
from jaxnoise.tasks.classification.finished_run import FinishedRun
from jaxnoise.tasks.language import build as language
from jaxnoise.training import cluster, fingerprint, loop
from jaxnoise.training.folder import FREE_KEYS, UNFINISHED_SUMMARY, RunFolder
from jaxnoise.training.progress import Callback, say
from jaxnoise.training.task import Results, Task

TASKS: dict[str, Callable[..., tuple[Task, list[str]]]] = {
    "classification": classification.build,
    "language": language.build,
}


def train(
    settings: configs.Settings,
    workdir: str | os.PathLike[str] | None = None,
    *,
    load: Callable[..., Any] = sources.load,
    devices: list[jax.Device] | None = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Trains, or resumes, and returns the run's summary.

    Args:
      settings: A config, or a mapping of the keys that differ from the defaults.
      workdir: The run folder; by default `runs/NAME`.
      load: Reads the data. A caller with many runs passes one that remembers.
      devices: By default, all of them.
      callback: Called in the first process as `callback(metrics, step)`, after each epoch and
        every 30 seconds of a longer one. If it raises an exception, training goes on.

    Raises:
      UserError: Something that the message says how to mend.
      Interrupted: A signal arrived, and the run has saved.
    """
    config = configs.resolve(settings)
    folder = RunFolder(workdir or Path("runs", config.name))
    folder.check(config)
    with jax.set_mesh(mesh.create(devices)), _naming_all_broken_images():
        say(f"Running on {mesh.describe()}.")
        task, introduction, inputs = _build(config, load, folder)
        with folder.claim(config, inputs):
            # A finished run is left as it is: its user may have edited label_issues.csv.
            if summary := folder.summary():
                say("This run has already finished.")
            else:
                for line in filter(None, [*introduction, config.note]):
                    say(line)
                trained = shared.fit(task, config, folder, callback)
                results = task.finish(trained.model, trained.state)
                summary = write_results(task, trained, results, config, folder)
    for line in [*_headlines(summary, config.task), f"Results are in {folder.path}"]:
        say(line)
    return summary


def check(
    settings: configs.Settings,
    workdir: str | os.PathLike[str],
    *,
    load: Callable[..., Any] = sources.load,
) -> Task:
    """Raises what `train` would before its first step, or returns the task. Writes nothing."""
    config, folder = configs.resolve(settings), RunFolder(workdir)
    folder.check(config)
    with jax.set_mesh(mesh.create()):
        task, _, inputs = _build(config, load, folder)
    folder.check(config, inputs)
    return task


@contextlib.contextmanager
def _naming_all_broken_images() -> Iterator[None]:
    """The largest sets are not decoded in advance, so the first broken image starts the search."""
    try:
        yield
    except UnreadableImage as first:
        if not first.among:
            raise
        # Said now, and by any process: the others may end this one before it is done.
        print(f"Cannot read the image {first.problem}. Looking for others.", file=sys.stderr)
        try:
            pictures.check(first.among)
        except UserError as error:
            raise UserError(f"{error}\nThen train in a new --workdir.") from error
        raise


def _loader_for(folder: RunFolder, load: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `load`, which for a finished run of format 1 reads a table as that run did."""
    file = folder.path / Preprocessing.FILE
    if not file.exists() or folder.summary() is None or "fingerprint" in folder.record():
        return load
    saved = FinishedRun(folder.path).read(file.name, Preprocessing.from_json)
    return functools.partial(load, format_1_preprocessing=saved.to_json())


def _build(
    config: ConfigDict, load: Callable[..., Any], folder: RunFolder
) -> tuple[Any, list[str], fingerprint.Fingerprint]:
    """Returns the task, the lines that introduce it, and the fingerprint of its inputs."""
    if folder.has_old_auto() and folder.summary():  # Only its data is compared; spare the encoder.
        config = configs.resolve(config, {"data.image_model": "none"})
    shared.check_batch(config.batch_size, config.microbatches)
    shared.check_optimizer(config.optimizer)
    with hub.recording() as models:
        task, introduction = TASKS[config.task](config, _loader_for(folder, load))
    settings = {k: v for k, v in configs.flatten(config).items() if k not in FREE_KEYS}
    return task, introduction, fingerprint.of_run(task, settings, models)


def write_results(
    task: Task, trained: loop.Trained, results: Results, config: ConfigDict, folder: RunFolder
) -> dict[str, Any]:
    """Writes a run's files and page. The summary, which it returns, goes last and marks the end."""
    select = task.overrides.get("select", config.select)
    summary = {**trained.metrics, "step": trained.step, "selected_on": select, **results.summary}
    for name, content in results.files.items():
        folder.write(name, content)
    if config.report and jax.process_index() == 0:
        folder.write("report.html", reports.run_page(folder, summary))
    for line in results.lines:
        say(line)
    if results.export:
        folder.write_json(UNFINISHED_SUMMARY, summary)
        _export(results.export, folder)
    folder.write_json("summary.json", summary)
    folder.remove(UNFINISHED_SUMMARY)
    mesh.barrier()
    return summary


def _export(export: Callable[[], Mapping[str, bytes]], folder: RunFolder) -> None:
    try:
        exported = export()
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        raise UserError(
            f"Cannot export the model: {gist(error)}\nThe results are in {UNFINISHED_SUMMARY}. "
            "Repeat the command with more memory, or with --config.language.export=false."
        ) from error
    for name, content in exported.items():
        folder.write(name, content)


def _headlines(summary: dict[str, Any], task: str) -> list[str]:
    last = summary["selected_on"] == "last"
    when = "last epoch" if last else f"epoch {summary['epoch']}, chosen on validation"
    keys = [key for key in ("validation_accuracy", "test_accuracy") if key in summary]
    return [f"{metrics.title(key, task)}: {summary[key]:.2%} ({when})" for key in keys]


def main(argv: Sequence[str] | None = None) -> None:
    with command.short_errors():
        arguments, overrides = usage.train().parse_with_overrides(argv)
        cluster.connect()
        train(configs.resolve(configs.load(arguments.config), overrides), arguments.workdir)


if __name__ == "__main__":
    runtime.configure()
    main()

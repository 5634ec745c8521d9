"""Trains losses × methods × noises × seeds, or a table of a paper. The same command resumes."""

import argparse
import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

from jaxnoise import command, files, papers, runtime, usage
from jaxnoise import config as configs
from jaxnoise.data import sources
from jaxnoise.errors import UserError
from jaxnoise.sweeps import plan, results, runs, selection, training
from jaxnoise.sweeps.dry_run import report
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.training import fingerprint


def sweep(
    cells: plan.SweepPlan,
    workdir: str | os.PathLike[str],
    *,
    seeds: int | None = None,
    grid: runs.Grid | None = None,
    overrides: configs.Settings | None = None,
    shard: tuple[int, int] = (0, 1),
    train: bool = True,
    dry_run: bool = False,
) -> list[dict[str, Any]]:
    """Trains the runs that have not finished, and returns the lines of `results.csv`.

    Args:
      cells: From `jaxnoise.sweeps.plan.cross` or `jaxnoise.papers.table`.
      workdir: The sweep's folder.
      seeds: The number of runs per cell; by default the plan's.
      grid: Values by config key. Each cell shows the setting that does best on validation labels.
      overrides: Settings for every run.
      shard: `(i, n)` trains every n-th run from the i-th, counting from 0.
      train: If false, only write the tables from the runs that have finished.
      dry_run: Print the runs with their time and memory. Train, download and write nothing.

    Raises:
      UserError: A setting is wrong, or a dry run finds something missing; nothing was trained.
        A failed run raises nothing: its line has the `status` "failed".
      Interrupted: A signal arrived, and the run in progress has saved.
    """
    if cells.figure and not dry_run:
        cells.figure.check()
    if seeds is not None:
        cells = dataclasses.replace(cells, seeds=seeds)
    overrides = configs.flatten(overrides or {})
    grid = grid or {}
    runs.check_overlap(cells, overrides, grid)
    all_runs = runs.expand(cells.override({"report": cells.reports, **overrides}), grid)
    folder = SweepFolder(workdir)
    load = fingerprint.cached(sources.load)  # Each data set is read once.
    if dry_run:
        with files.no_downloads():
            training.refuse_stale(all_runs, folder, load)
            report(cells, training.share(all_runs, folder, shard), folder, load)
        return results.csv_rows(selection.read(all_runs, folder))
    training.refuse_stale(all_runs, folder, load)
    if train:
        training.train(all_runs, folder, load, shard)
    return results.write(cells, all_runs, folder)


def main(argv: Sequence[str] | None = None) -> None:
    with command.short_errors():
        arguments, overrides = usage.sweep().parse_with_overrides(argv)
        grid = _grid(arguments.grid)
        for key in ("loss", "method", "noise"):
            if getattr(arguments, key) and key in grid:
                raise UserError(f"Give --{key} or --grid {key}=..., not both.")
        if arguments.method and "method" in overrides:
            raise UserError("Give --method or --config.method, not both.")
        cells, name = _plan(arguments, overrides)
        lines = sweep(
            cells,
            arguments.workdir or f"runs/{name}",
            seeds=arguments.seeds,
            grid=grid,
            overrides=overrides,
            shard=_shard(arguments.shard),
            train=not arguments.gather,
            dry_run=arguments.dry_run,
        )
        failed = {line["run"] for line in lines if line["status"] == "failed"}
        if failed and not arguments.dry_run:
            raise UserError(f"{len(failed)} of the runs failed. The same command tries them again.")


def _plan(arguments: argparse.Namespace, overrides: configs.Settings) -> tuple[plan.SweepPlan, str]:
    """Returns the cells that the command asks for, and the default name of their folder."""
    if arguments.table is None:
        if arguments.reproduce:
            raise UserError("--reproduce trains a paper's rows. Give it with a --table.")
        config = configs.resolve(configs.load(arguments.config), overrides)
        cells = plan.cross(config, arguments.loss, arguments.noise, arguments.method)
        return cells.only(arguments.only), f"{config.name}-sweep"
    if arguments.noise:
        raise UserError("A --table sets its own noises. Narrow it with --only.")
    cells = papers.table(arguments.table).only(arguments.only)
    if arguments.loss or arguments.method:
        cells = cells.add_rows(arguments.loss, arguments.method, reproduce=arguments.reproduce)
    return cells, arguments.table.replace("/", "-")


def _grid(flags: Sequence[str]) -> runs.Grid:
    grid: dict[str, list[str]] = {}
    for flag in flags:
        key, _, values = flag.partition("=")
        if as_set := re.fullmatch(r"\s*\{([^{}]*)\}\s*", values):  # As sets are in a --loss.
            values = as_set[1]
        grid.setdefault(key.strip(), []).extend(plan.split_commas(values))
    return grid


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise UserError(f"--shard takes I/N, such as 0/4 for the first of four, not {text!r}.")
    return int(match[1]), int(match[2])


if __name__ == "__main__":
    runtime.configure()
    main()

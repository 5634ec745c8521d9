"""Trains losses × noises × seeds × a grid, or a table of a paper. The same command resumes."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

from jaxnoise import command, papers, runtime
from jaxnoise import config as configs
from jaxnoise.errors import UserError
from jaxnoise.sweeps import gathering, plan, results, runs, training
from jaxnoise.sweeps.folder import SweepFolder


def sweep(
    cells: plan.Plan,
    workdir: str | os.PathLike[str],
    *,
    seeds: int | None = None,
    grid: runs.Grid | None = None,
    overrides: configs.Settings | None = None,
    shard: tuple[int, int] = (0, 1),
    train: bool = True,
) -> list[dict[str, Any]]:
    """Trains the runs that have not finished, and returns the lines of `results.csv`.

    Args:
      cells: From `jaxnoise.sweeps.plan.cross` or `jaxnoise.papers.table`.
      workdir: The sweep's folder.
      seeds: The number of runs per cell; by default the plan's.
      grid: Values by config key. Each cell shows the setting that does best on validation labels.
      overrides: Settings for every run.
      shard: `(i, n)` trains every n-th run from the i-th, counting from 0.
      train: If false, only gather what has finished.

    Raises:
      UserError: A setting is wrong, and nothing was trained. A failed run raises nothing: its line
        has the `status` "failed".
      Interrupted: A signal arrived, and the run in progress has saved.
    """
    cells = dataclasses.replace(cells, seeds=cells.seeds if seeds is None else seeds)
    overrides, grid = configs.flatten(overrides or {}), grid or {}
    runs.check_overlap(cells, overrides, grid)
    every = runs.expand(cells.override({"report": cells.reports, **overrides}), grid)
    folder, mine = SweepFolder(workdir), training.share(every, *shard)
    if train:
        load = training.remembering()
        training.check(mine, folder, load)
        training.train(mine, folder, load)
    return results.rows(gathering.gather(cells.title, every, folder))


def main(argv: Sequence[str] | None = None) -> None:
    with command.short_errors():
        arguments, overrides = _parser().parse_with_overrides(argv)
        grid = _grid(arguments.grid)
        if both := [key for key in ("loss", "noise") if key in grid and vars(arguments)[key]]:
            raise UserError(f"Give --{both[0]} or --grid {both[0]}=..., not both.")
        if arguments.table is None:
            config = configs.resolve(configs.load(arguments.config), overrides)
            cells, name = (
                plan.cross(config, arguments.loss, arguments.noise),
                f"{config.name}-sweep",
            )
        elif arguments.loss or arguments.noise:
            raise UserError("A --table sets its own losses and noises. Narrow it with --only.")
        else:
            cells, name = papers.table(arguments.table), arguments.table.replace("/", "-")
        lines = sweep(
            cells.only(arguments.only),
            arguments.workdir or f"runs/{name}",
            seeds=arguments.seeds,
            grid=grid,
            overrides=overrides,
            shard=_shard(arguments.shard),
            train=not arguments.gather,
        )
        if failed := {line["run"] for line in lines if line["status"] == "failed"}:
            raise UserError(f"{len(failed)} of the runs failed. The same command tries them again.")


def _parser() -> command.Parser:
    parser = command.Parser("jaxnoise.sweep", __doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--config", help=f"a file, or {', '.join(configs.shipped())}")
    source.add_argument("--table", help=", ".join(papers.TABLES))
    parser.add_argument("--workdir", help="the sweep's folder (default: under runs/)")
    for flag, form, text in (
        ("--loss", "LOSS", "a row, such as '10*vce(a=4)'"),
        ("--noise", "NOISE", "a column, such as 'symmetric(rate=0.4)'"),
        ("--grid", "KEY=V1,V2", "values to choose from on noisy validation labels"),
        ("--only", "WORDS", "keep the cells with all of these words, such as cifar10,vce"),
    ):
        parser.add_argument(
            flag, action="append", default=[], metavar=form, help=f"{text}; repeats"
        )
    parser.add_argument("--seeds", type=int, help="runs per cell (default: 1, or the paper's)")
    parser.add_argument("--shard", default="0/1", metavar="I/N", help="train share I of N, from 0")
    parser.add_argument("--gather", action="store_true", help="only write the tables and the page")
    return parser


def _grid(flags: Sequence[str]) -> runs.Grid:
    grid: dict[str, list[str]] = {}
    for key, _, values in (flag.partition("=") for flag in flags):
        grid.setdefault(key.strip(), []).extend(plan.split(values))
    return grid


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise UserError(f"--shard takes I/N, such as 0/4 for the first of four, not {text!r}.")
    return int(match[1]), int(match[2])


if __name__ == "__main__":
    runtime.configure()
    main()

"""Time and memory of `jaxnoise.train` and `jaxnoise.predict` on tables of growing length.

Any --config.KEY=VALUE goes to `jaxnoise.train`.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import timing

SIZES = 100_000, 1_000_000
_BLOCK = 10_000


def write_table(path: Path, rows: int) -> None:
    """An id, four numbers, two categories, eight words, and 5 classes with 20% wrong labels."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(5, 4))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "a", "b", "c", "d", "town", "plan", "comment", "label"])
        for start in range(0, rows, _BLOCK):
            size = min(_BLOCK, rows - start)
            kind = rng.integers(5, size=size)
            numbers = (centers[kind] + rng.normal(size=(size, 4))).round(3)
            words = (rng.zipf(1.3, (size, 8)) + 3 * kind[:, None]) % 2000
            given = (kind + (rng.random(size) < 0.2) * rng.integers(1, 5, size)) % 5
            towns, plans = rng.integers(200, size=size), rng.choice(["free", "paid", ""], size)
            for n in range(size):
                comment = " ".join(f"w{word}" for word in words[n])
                rest = f"town{towns[n]}", plans[n], comment, f"class{given[n]}"
                writer.writerow([f"r{start + n}", *numbers[n], *rest])


class Cost(NamedTuple):
    """Seconds by the clock and of the processor, and the peak of memory in bytes."""

    wall: float
    processor: float
    peak: int

    def cells(self) -> list[str]:
        return [f"{self.wall:.0f} s", f"{self.processor:.0f} s", f"{self.peak / 2**30:.2f} GiB"]


def measure(*arguments: str, **options: Any) -> Cost:
    """Runs Python with these arguments. `options` go to `subprocess.Popen`."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], stdout=sys.stderr, **options)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak)


def main(sizes: Sequence[int] = SIZES, settings: Sequence[str] = ()) -> None:
    lines = []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            table, run = Path(folder, "table.csv"), f"--workdir={folder}/run"
            write_table(table, rows)
            commands = {
                "train": ["--config=custom", f"--config.data.source={table}", *settings],
                "predict": [f"--input={table}", f"--output={folder}/predictions.csv"],
            }
            for name, arguments in commands.items():
                cost = measure("-m", f"jaxnoise.{name}", run, *arguments)
                lines.append([name, f"{rows:,}", *cost.cells()])
    print(timing.table(["Command", "Rows", "Wall time", "Processor time", "Peak memory"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=SIZES)
    known, flags = parser.parse_known_args()
    main(known.rows, flags)

"""How long users wait for whole commands, beside an earlier jaxnoise or a rival's script.

The folder BASELINE holds the earlier jaxnoise. Without it, only the table has a rival.

    pip install --no-deps --target baseline git+file://$PWD@fbeacd1
    BASELINE=baseline python -m benchmarks waiting

Each side first makes a short run that is not timed, so that it finds its code compiled. On a busy
machine set OMP_NUM_THREADS=1, or the rival's threads spend its time on waiting for each other.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.tables import Cost, measure, write_table

ROOT = Path(__file__).parents[1]
ROWS_TO_PREDICT = 1_000_000

_SHORT = "--config.epochs=1", "--config.report=false"
_ESTIMATOR = """
import sys, pandas
from jaxnoise import runtime
from jaxnoise.estimator import RobustClassifier

runtime.configure()
train, test = map(pandas.read_csv, sys.argv[1:])
labels, test_labels = train.pop("label"), test.pop("label")
print(RobustClassifier(random_state=0).fit(train, labels).score(test, test_labels))
"""


def versions() -> dict[str, Path]:
    """Python finds jaxnoise in the folder that it starts in."""
    baseline = os.environ.get("BASELINE")
    return {"now": ROOT} | ({"baseline": Path(baseline).resolve()} if baseline else {})


def train(version: Path, workdir: Path, *flags: str) -> Cost:
    return measure("-m", "jaxnoise.train", f"--workdir={workdir}", *flags, cwd=version)


def help_text(folder: Path) -> dict[str, Cost]:
    line = "-m", "jaxnoise.train", "--help"
    return {name: measure(*line, cwd=path) for name, path in versions().items()}


def quickstart(folder: Path) -> dict[str, Cost]:
    costs = {}
    for name, version in versions().items():
        train(version, folder / f"short-{name}", "--config=quickstart", *_SHORT)
        costs[name] = train(version, folder / name, "--config=quickstart")
    return costs


def table(folder: Path) -> dict[str, Cost]:
    """5,000 rows of 16 numbers in 10 classes, with 20% wrong labels. Each prints its accuracy."""
    from sklearn.datasets import make_classification

    inputs, true = make_classification(
        7000, 16, n_informative=12, n_classes=10, class_sep=1.5, flip_y=0, random_state=0
    )
    rng = np.random.default_rng(0)
    given = (true + (rng.random(7000) < 0.2) * rng.integers(1, 10, 7000)) % 10
    header = ",".join([*(f"x{column}" for column in range(16)), "label"])
    paths = str(folder / "train.csv"), str(folder / "test.csv")
    parts = np.c_[inputs, given][:5000], np.c_[inputs, true][5000:]
    for path, rows in zip(paths, parts, strict=True):
        np.savetxt(path, rows, ["%.4f"] * 16 + ["%d"], ",", header=header, comments="")

    flags = ["--config=custom", f"--config.data.source={paths[0]}"]
    flags += [f"--config.data.test_source={paths[1]}"]
    train(ROOT, folder / "short", *flags, *_SHORT)
    return {
        "the command": train(ROOT, folder / "run", *flags),
        "the estimator": measure("-c", _ESTIMATOR, *paths, cwd=ROOT),
        "boosted trees and cleanlab": measure("-m", "benchmarks.cleanlab_script", *paths, cwd=ROOT),
    }


def predict(folder: Path) -> dict[str, Cost]:
    """All apply one run, which the earliest version trains: the default model has since grown."""
    write_table(few := folder / "few.csv", 3000)
    write_table(many := folder / "many.csv", ROWS_TO_PREDICT)
    flags = "--config=custom", f"--config.data.source={few}"
    if "baseline" not in versions():  # That had no encoder by default.
        flags += ("--config.data.text_model=none",)
    train([*versions().values()][-1], folder / "run", *flags, *_SHORT)
    line = "-m", "jaxnoise.predict", f"--workdir={folder}/run"
    costs = {}
    for name, version in versions().items():
        for source in (few, many):
            output = f"--output={folder}/{name}-{source.name}"
            costs[name] = measure(*line, f"--input={source}", output, cwd=version)
    return costs


def ratios(costs: dict[str, Cost]) -> str:
    """Compares each side with the last."""
    *_, rival = costs.values()
    rows = []
    for name, (wall, processor, _) in costs.items():
        leads = f"{rival.wall / wall:.2f}×", f"{rival.processor / processor:.2f}×"
        rows.append([name, f"{wall:.2f} s", f"{processor:.2f} s", *leads])
    header = ["Program", "Wall time", "Processor time", "Lead", "Lead in processor time"]
    return timing.table(header, rows)


CASES = {"help": help_text, "quickstart": quickstart, "table": table, "predict": predict}


def main(cases: Sequence[str] = tuple(CASES)) -> None:
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{case}\n\n{ratios(CASES[case](Path(folder)))}\n", flush=True)

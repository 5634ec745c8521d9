"""The share of a training step that goes to the audit's statistics."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from flax import struct

from benchmarks import timing
from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.data import sources
from jaxnoise.tasks.classification import build as classification
from jaxnoise.tasks.classification.objective import ClassificationObjective
from jaxnoise.tasks.classification.task import Classification
from jaxnoise.training import step
from jaxnoise.training.optimizer import Optimizer

# An example's shape, and the classes. The last case is past the size of a dense tally.
CASES = ((28, 28, 1), 10), ((64,), 10), ((512,), 10), ((512,), 100), ((512,), 1000)
EXAMPLES = 20_000


@struct.dataclass
class Forgetful(ClassificationObjective):
    def update(self, state: mesh.Tree, *_: object) -> mesh.Tree:
        return state


def stepper(task: Classification, config: configs.Settings, kind: type) -> Callable[[], object]:
    task = dataclasses.replace(task)  # With a model of its own, as a step donates it.
    optimizer = Optimizer(**config["optimizer"], epochs=1000, steps_per_epoch=1000)
    constants, state = step.create(task, optimizer, jax.random.key(0))
    constants = constants.replace(objective=kind(**vars(constants.objective)))
    batch = mesh.shard_batch(next(task.batches(0, 0)))

    def advance() -> object:
        nonlocal state
        state, finite = step.train_step(constants, state, batch)
        return finite

    return advance


def measure(shape: tuple[int, ...], classes: int, file: Path) -> list[object]:
    inputs = np.random.default_rng(0).standard_normal((EXAMPLES, *shape), np.float32)
    np.savez(file, x=inputs, y=np.arange(EXAMPLES) % classes)
    config = configs.resolve(configs.load("custom"), {"data.source": str(file), "loss": "vce(a=1)"})
    task = classification.build(config, sources.load)[0]
    kinds = {"with": ClassificationObjective, "without": Forgetful}
    times = timing.compare({k: stepper(task, config, v) for k, v in kinds.items()}, 41, least=0.05)
    share = 1 - times["without"].median / times["with"].median
    return [" × ".join(map(str, shape)), f"{classes:,}", *times.values(), f"{share:.1%}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, jax.set_mesh(mesh.create()):
        rows = [measure(*case, Path(folder, "data.npz")) for case in CASES]
    print(timing.table(["Input", "Classes", "Step", "Without the tally", "Share"], rows))

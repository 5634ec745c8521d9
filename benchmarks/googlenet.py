"""The memory of a GoogLeNet step at its paper's batch of 2,048. It is compiled, but not run."""

import tempfile
from pathlib import Path

import jax

from benchmarks import recipes, timing
from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.data import sources
from jaxnoise.tasks.classification import build as classification
from jaxnoise.training import step
from jaxnoise.training.optimizer import Optimizer

CELL = "additive:cifar10,nrfl,symmetric0.6"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, jax.set_mesh(mesh.create()):
        data = Path(folder, "data.npz")
        recipes.write_data("cnn8", (32, 1), data)  # Images of CIFAR-10's shape.
        config = configs.resolve(configs.load(CELL), {"data.source": str(data)})
        task = classification.build(config, sources.load)[0]
        optimizer = Optimizer(**config["optimizer"], epochs=1, steps_per_epoch=1)
        batch = mesh.shard_batch(next(task.batches(0, 0)))
        lowered = step.train_step.lower(*step.create(task, optimizer, jax.random.key(0)), batch)
        sizes = lowered.compile().memory_analysis()
    gib = [f"{n / 2**30:.1f} GiB" for n in (sizes.temp_size_in_bytes, sizes.argument_size_in_bytes)]
    print(timing.table(["Config", "Working memory", "Weights, state and data"], [[CELL, *gib]]))

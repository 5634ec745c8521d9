"""Trains a task with the optimizer and schedule of a config."""

import jax
from ml_collections import ConfigDict

from jaxnoise.errors import UserError, gist
from jaxnoise.training import loop, step
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.optimizer import Optimizer
from jaxnoise.training.task import Task

_USUAL_EPOCHS, _FEWEST_EPOCHS, _MOST_EPOCHS = 20, 6, 200
_FEWEST_STEPS, _MOST_STEPS = 1000, 40_000


def fit(task: Task, config: ConfigDict, folder: RunFolder) -> loop.Trained:
    optimizer = Optimizer(
        **config.optimizer, epochs=epochs(task, config), steps_per_epoch=_steps(task, config)
    )
    constants, state = step.create(
        task,
        optimizer,
        jax.random.fold_in(jax.random.key(config.seed), 2),
        microbatches=config.microbatches,
        sharded=config.shard_parameters,
    )
    try:
        return loop.fit(
            task,
            constants,
            state,
            folder,
            checkpoint_minutes=config.checkpoint_minutes,
            keep_best=config.select == "validation",
            patience=config.patience,
        )
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"Training does not fit in memory ({gist(error)})\nWith another --workdir, raise "
            f"--config.microbatches from {config.microbatches}, or lower --config.batch_size."
        ) from error


def epochs(task: Task, config: ConfigDict) -> int:
    """Returns `config.epochs`, or if that is 0, a number that suits the size of the data."""
    steps = _steps(task, config)
    suited = min(max(_USUAL_EPOCHS, _FEWEST_STEPS // steps), _MOST_STEPS // steps, _MOST_EPOCHS)
    return config.epochs or max(suited, _FEWEST_EPOCHS)


def _steps(task: Task, config: ConfigDict) -> int:
    return -(-task.size // config.batch_size)

"""The one training loop."""

import dataclasses
import time
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxnoise import mesh
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.mesh import Tree
from jaxnoise.training.checkpoints import Checkpoints
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.progress import Progress, say
from jaxnoise.training.requests import Request, Requests
from jaxnoise.training.step import Constants, TrainState, train_step
from jaxnoise.training.task import Task

History = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Trained:
    """The chosen model in evaluation mode, its epoch's metrics, and what the run gathered."""

    model: Any
    metrics: dict[str, Any]
    history: History
    state: Tree


def fit(
    task: Task,
    constants: Constants,
    state: TrainState,
    folder: RunFolder,
    *,
    checkpoint_minutes: float,
    keep_best: bool = False,
    patience: int = 0,
) -> Trained:
    """Trains to the end, from the folder's newest checkpoint if it has one.

    Args:
      task: Gives the batches and the metrics.
      constants: From `step.create`, like `state`.
      state: The state before the first step.
      folder: Takes the metrics and the checkpoints.
      checkpoint_minutes: The time between checkpoints.
      keep_best: Return the epoch that is best on validation data, not the last.
      patience: If not 0, stop after this many epochs without a better one.

    Raises:
      Interrupted: A signal arrived, and the run has saved.
    """
    with Checkpoints(folder.path / "checkpoints") as checkpoints:
        loop = _Loop(task, constants, state, folder, checkpoints, Requests(checkpoint_minutes))
        loop.best = jax.tree.map(jnp.copy, state.weights) if keep_best else None
        loop.resume()
        loop.run(patience)
    state, history = loop.state, loop.history
    if loop.best is None:
        return Trained(loop.model(state.weights), history[-1], history, state.objective)
    return Trained(loop.model(loop.best), _best(history), history, state.objective)


@dataclasses.dataclass
class _Loop:
    task: Task
    constants: Constants
    state: TrainState
    folder: RunFolder
    checkpoints: Checkpoints
    requests: Requests
    history: History = dataclasses.field(default_factory=list)
    step: int = 0
    best: Tree = None  # The weights of the best epoch so far, where one is being chosen.
    # The last step's number, finiteness and request. Reading them a step late keeps devices busy.
    unread: tuple[int, Any, Any] = (0, True, Request.NONE)

    def __post_init__(self) -> None:
        self.epochs = int(self.constants.optimizer.epochs)
        self.steps_per_epoch = int(self.constants.optimizer.steps_per_epoch)

    def resume(self) -> None:
        restored = self.checkpoints.restore(self._items(), say)
        if restored is not None:
            self.best = restored["best"]
            self.state = TrainState(
                **restored["progress"],
                weights=restored["weights"],
                optimizer=restored["optimizer"],
                objective={name: restored[name] for name in self.state.objective},
            )
            self.step = int(self.state.step)
            self.history = self.folder.metrics()[: self.step // self.steps_per_epoch]
            if len(self.history) < self.step // self.steps_per_epoch:
                raise UserError(
                    f"{self.folder.path}/metrics.jsonl has lost lines. Restore it from a copy, "
                    "or give another --workdir."
                )
            say(f"Resuming at step {self.step:,}.")
        mesh.barrier()

    def run(self, patience: int) -> None:
        if self._done(patience):
            return
        steps = self.epochs * self.steps_per_epoch
        with self.requests, Progress(self.folder, self.step, steps, len(self.history)) as progress:
            while not self._done(patience):
                self._epoch(progress)
            self._obey(Request.SAVE)
            # A signal in the last evaluation or save must not be lost: more fits may follow.
            if int(self.requests.poll()) == Request.STOP:
                self._stop()

    def model(self, weights: Tree) -> Any:
        model = self.constants.model(weights)
        model.eval()
        return model

    def _items(self) -> dict[str, Tree]:
        """A checkpoint has several items, so that weights can be read without the rest."""
        state = self.state
        return {
            "weights": state.weights,
            "optimizer": state.optimizer,
            "progress": {"step": state.step, "totals": state.totals},
            "best": self.best,
            **state.objective,
        }

    def _done(self, patience: int) -> bool:
        done = len(self.history)
        stale = patience and done and done - _best(self.history)["epoch"] >= patience
        return bool(done >= self.epochs or stale)

    def _epoch(self, progress: Progress) -> None:
        epoch, start = divmod(self.step, self.steps_per_epoch)
        started, request = time.perf_counter(), Request.NONE
        for batch in self.task.batches(epoch, start):
            self._obey(request)
            self.state, finite = train_step(self.constants, self.state, mesh.shard_batch(batch))
            self.step += 1
            request = self._read()
            self.unread = self.step, finite, self.requests.poll()
            progress.step(self.step)
        request = max(request, self._read())
        examples = self.task.size * (1 - start / self.steps_per_epoch)
        self._evaluate(examples / (time.perf_counter() - started))
        progress.epoch(self.history[-1], self.step)
        # Only now: a checkpoint at the end of an epoch implies that its metrics are written.
        self._obey(request)

    def _read(self) -> Request:
        (step, finite, request), self.unread = self.unread, (0, True, Request.NONE)
        if not finite:
            raise UserError(
                f"The loss or its gradient is not finite at step {step:,}; the last good "
                "checkpoint is kept.\nCheck the loss and data, or lower the rate in a new folder."
            )
        return Request(int(request))

    def _obey(self, request: Request) -> None:
        if request == Request.NONE:
            return
        request = max(request, self._read())
        self.checkpoints.save(self.step, self._items())
        self.requests.saved()
        if request == Request.STOP:
            self._stop()

    def _stop(self) -> NoReturn:
        raise Interrupted(f"Saved step {self.step:,}. Run the same command again to resume.")

    def _evaluate(self, examples_per_second: float) -> None:
        state = self.state
        loss, count = np.asarray(state.totals).tolist()
        metrics = {
            "epoch": len(self.history) + 1,
            "train_loss": loss / max(count, 1),
            **self.task.evaluate(self.model(state.weights), state.objective),
            **{name: float(value) for name, value in _gauges(self.constants, state).items()},
            "examples_per_second": examples_per_second,
        }
        self.history.append(metrics)
        self.folder.write_metrics(self.history)
        if self.best is not None and _best(self.history) is metrics:
            self.best = jax.tree.map(jnp.copy, state.weights)
        self.state = state._replace(totals=mesh.place(np.zeros(2, np.float32)))


@jax.jit
def _gauges(constants: Constants, state: TrainState) -> dict[str, jax.Array]:
    return {
        "learning_rate": constants.optimizer.rate(state.step - 1),
        "l1_penalty": constants.optimizer.penalty(state.weights["params"]),
    }


def _best(history: History) -> dict[str, Any]:
    name = "validation_score" if "validation_score" in history[0] else "validation_accuracy"
    return max(history, key=lambda metrics: metrics[name])

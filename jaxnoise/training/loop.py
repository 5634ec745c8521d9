"""The one training loop."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxnoise import mesh
from jaxnoise.errors import Interrupted, UserError, gist
from jaxnoise.mesh import Tree
from jaxnoise.training.checkpoints import Checkpoints
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.optimizer import Optimizer
from jaxnoise.training.progress import Callback, Progress, RecentLoss, say
from jaxnoise.training.signals import Action, Signals
from jaxnoise.training.step import Constants, TrainState, create, train_step
from jaxnoise.training.task import Task

History = list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Options:
    """How the loop runs.

    Attributes:
      seed: Decides the draws inside the step, such as the augmentation.
      microbatches: Accumulate each gradient over this many parts of the batch.
      sharded: Split the parameters and the optimizer's state across devices.
      checkpoint_minutes: The time between checkpoints.
      keep_best: Return the epoch that is best on validation data, not the last.
      patience: If not 0, stop after this many epochs without a better one.
    """

    seed: int = 0
    microbatches: int = 1
    sharded: bool = False
    checkpoint_minutes: float = 5.0
    keep_best: bool = False
    patience: int = 0


@dataclasses.dataclass(frozen=True)
class Trained:
    """The result of `fit`.

    Attributes:
      model: The chosen epoch's model, in evaluation mode.
      metrics: That epoch's metrics.
      step: Its last step.
      state: The objective's state after the last step.
      history: Every epoch's metrics.
    """

    model: Any
    metrics: dict[str, Any]
    step: int
    state: Tree
    history: History


def fit(
    task: Task,
    optimizer: Optimizer,
    folder: RunFolder | None,
    options: Options,
    callback: Callback | None = None,
) -> Trained:
    """Trains to the end, from the folder's newest checkpoint if it has one.

    Without a folder it writes nothing, and leaves signals to the caller.

    Raises:
      Interrupted: A signal arrived, and the run has saved.
    """
    key = jax.random.fold_in(jax.random.key(options.seed), 2)
    saving = Checkpoints(folder.path / "checkpoints") if folder else contextlib.nullcontext()
    with _explain_out_of_memory(options), saving as checkpoints:
        constants, state = create(
            task, optimizer, key, microbatches=options.microbatches, sharded=options.sharded
        )
        signals = Signals(options.checkpoint_minutes if folder else math.inf)
        loop = _Loop(task, constants, state, folder, checkpoints, signals)
        loop.best = jax.tree.map(jnp.copy, _evaluated(state)) if options.keep_best else None
        loop.resume()
        loop.run(options.patience, callback)
    state, history = loop.state, loop.history
    weights, metrics = _evaluated(state), history[-1]
    if loop.best is not None:
        weights, metrics = loop.best, _best(history)
    step = metrics["epoch"] * loop.steps_per_epoch
    return Trained(loop.model(weights), metrics, step, state.objective, history)


@contextlib.contextmanager
def _explain_out_of_memory(options: Options) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"Training does not fit in memory ({gist(error)})\nWith another --workdir, raise "
            f"--config.microbatches from {options.microbatches}, or lower --config.batch_size."
        ) from error


@dataclasses.dataclass
class _Loop:
    task: Task
    constants: Constants
    state: TrainState
    folder: RunFolder | None
    checkpoints: Checkpoints | None
    signals: Signals
    history: History = dataclasses.field(default_factory=list)
    step: int = 0
    best: Tree = None  # The weights of the best epoch so far, where one is being chosen.
    # The last step's number, finiteness and action. Reading them a step late keeps devices busy.
    unread: tuple[int, Any, Any] = (0, True, Action.CONTINUE)

    def __post_init__(self) -> None:
        self.epochs = int(self.constants.optimizer.epochs)
        self.steps_per_epoch = int(self.constants.optimizer.steps_per_epoch)

    def resume(self) -> None:
        if self.folder is None or self.checkpoints is None:
            return
        restored = self.checkpoints.restore(self._items(), say)
        if restored is not None:
            self.best = restored["best"]
            self.state = TrainState(
                **restored["progress"],
                weights=restored["weights"],
                optimizer=restored["optimizer"],
                objective={name: restored[name] for name in self.state.objective},
                average=restored["average"] and restored["average"]["params"],
            )
            self.step = int(self.state.step)
            self.history = self._saved_history(self.folder, self.checkpoints)
            self.folder.write_metrics(self.history)
            say(f"Resuming at step {self.step:,}.")
        mesh.barrier()

    def _saved_history(self, folder: RunFolder, checkpoints: Checkpoints) -> History:
        """Returns the finished epochs' metrics. Format 1 has them in metrics.jsonl alone."""
        epochs = self.step // self.steps_per_epoch
        with contextlib.suppress(UserError):
            history = checkpoints.history(self.step) or folder.metrics()
            if len(history) >= epochs:
                return history[:epochs]
        if not epochs:
            return []
        raise UserError(
            f"{folder.path}/metrics.jsonl has lost lines. Restore it from a copy, "
            "or give another --workdir."
        )

    def run(self, patience: int, callback: Callback | None) -> None:
        if self._done(patience):
            return
        steps = self.epochs * self.steps_per_epoch
        progress = Progress(
            self.folder, self.step, steps, len(self.history), patience > 0, callback
        )
        with self.signals if self.folder else contextlib.nullcontext(), progress:
            while not self._done(patience):
                self._epoch(progress)
            self._act(Action.SAVE)
            # A signal in the last evaluation or save must not be lost: more fits may follow.
            if int(self.signals.poll()) == Action.STOP:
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
            "average": state.average and _evaluated(state),
            "best": self.best,
            **state.objective,
        }

    def _done(self, patience: int) -> bool:
        finished = len(self.history)
        if patience and finished and finished - _best(self.history)["epoch"] >= patience:
            return True
        return finished >= self.epochs

    def _epoch(self, progress: Progress) -> None:
        epoch, start = divmod(self.step, self.steps_per_epoch)
        started, action = time.perf_counter(), Action.CONTINUE
        recent = RecentLoss(self.state.totals, self.task.least_loss)
        for batch in self.task.batches(epoch, start):
            self._act(action)
            self.state, finite = train_step(self.constants, self.state, mesh.shard_batch(batch))
            self.step += 1
            action = self._read_last_step()
            self.unread = self.step, finite, self.signals.poll()
            progress.step(self.step)
            if metrics := recent.read():
                progress.within_epoch(metrics, self.step - 1)
            if progress.is_silent():
                recent.request(self.state.totals)
        action = max(action, self._read_last_step())
        examples = self.task.size * (1 - start / self.steps_per_epoch)
        self._evaluate(examples / (time.perf_counter() - started))
        progress.epoch(self.history[-1], self.step)
        # Only now: a checkpoint at the end of an epoch implies that its metrics are written.
        self._act(action)

    def _read_last_step(self) -> Action:
        (step, finite, action), self.unread = self.unread, (0, True, Action.CONTINUE)
        if not finite:
            raise UserError(
                f"The loss or its gradient is not finite at step {step:,}; the last good "
                "checkpoint is kept.\nCheck the loss and data, or lower the rate in a new folder."
            )
        return Action(int(action))

    def _act(self, action: Action) -> None:
        if action == Action.CONTINUE or self.checkpoints is None:
            return
        action = max(action, self._read_last_step())
        if self.folder:
            self.folder.check_owner()
        self.checkpoints.save(self.step, self._items(), self.history)
        self.signals.saved()
        if action == Action.STOP:
            self._stop()

    def _stop(self) -> NoReturn:
        raise Interrupted(f"Saved step {self.step:,}. Run the same command again to resume.")

    def _evaluate(self, examples_per_second: float) -> None:
        state = self.state
        loss, count = np.asarray(state.totals).tolist()
        metrics = {
            "epoch": len(self.history) + 1,
            "train_loss": loss / max(count, 1),
            **self.task.evaluate(self.model(_evaluated(state)), state.objective),
            **{
                name: float(value)
                for name, value in _optimizer_metrics(self.constants, state).items()
            },
            "examples_per_second": examples_per_second,
        }
        # A run that began without this metric goes on without it, so that its lines are alike.
        if self.task.least_loss and (not self.history or "excess_loss" in self.history[0]):
            metrics["excess_loss"] = metrics["train_loss"] - self.task.least_loss
        self.history.append(metrics)
        if self.folder:
            self.folder.write_metrics(self.history)
        if self.best is not None and _best(self.history) is metrics:
            self.best = jax.tree.map(jnp.copy, _evaluated(state))
        self.state = state._replace(
            objective=self.task.next_epoch(state.objective, metrics),
            totals=mesh.place(np.zeros(2, np.float32)),
        )


def _evaluated(state: TrainState) -> Tree:
    """The weights that are evaluated and kept: the moving average, if there is one."""
    return {**state.weights, "params": state.average or state.weights["params"]}


@jax.jit
def _optimizer_metrics(constants: Constants, state: TrainState) -> dict[str, jax.Array]:
    return {
        "learning_rate": constants.optimizer.rate(state.step - 1),
        "l1_penalty": constants.optimizer.penalty(state.weights["params"]),
    }


def _best(history: History) -> dict[str, Any]:
    if "validation_score" in history[0]:
        return max(history, key=lambda metrics: metrics["validation_score"])
    # A language run of format 1 has token accuracies under the plain name, and keeps to them.
    return max(history, key=lambda m: m[_accuracy_key(m)])


def _accuracy_key(metrics: dict[str, Any]) -> str:
    by_token = "validation_token_accuracy"
    return by_token if by_token in metrics else "validation_accuracy"

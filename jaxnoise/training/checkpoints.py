"""Orbax checkpoints that are verified when they are read."""

import contextlib
import io
import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from jaxnoise.errors import MEND, UserError, gist
from jaxnoise.mesh import Tree, barrier

_BOX = "array"
_ABANDON_SECONDS = 10
_SETTLE_SECONDS = 0.5  # For TensorStore's writes in flight, which nothing can wait for.


class Checkpoints:
    """The two newest checkpoints of a run. Every process calls every method."""

    def __init__(self, directory: epath.Path, *, writing: bool = True) -> None:
        # Importing Orbax configures the root logger, which a fit without a folder must not.
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            create=writing,
            cleanup_tmp_directories=writing,
            enable_async_checkpointing=False,
        )
        self.directory, self._writing = directory, writing
        try:
            with _quiet():
                self._manager = ocp.CheckpointManager(directory, options=options)
        except OSError as error:
            raise UserError(f"Cannot use {directory}: {gist(error)}. {MEND}") from error

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def save(self, step: int, tree: dict[str, Tree], history: list[dict[str, Any]]) -> None:
        """Saves named pytrees and the metrics so far. An older checkpoint goes only after that."""
        import orbax.checkpoint as ocp

        items: dict[str, Any] = {
            name: ocp.args.StandardSave(_boxed(part)) for name, part in _filled(tree).items()
        }
        sums = {name: checksum(part) for name, part in _filled(tree).items()}
        items |= {
            "sums": ocp.args.JsonSave(sums),
            "history": ocp.args.JsonSave({"epochs": history}),
        }
        with _quiet():
            try:
                self._manager.save(step, args=ocp.args.Composite(**items))
            except (OSError, ValueError) as error:
                self._abandon(step)
                raise UserError(
                    f"Cannot save step {step} in {self.directory}: {_cause(error)}. Earlier "
                    f"checkpoints are intact. {MEND}"
                ) from error

    def history(self, step: int) -> list[dict[str, Any]] | None:
        """Returns the metrics saved with a step, or None where format 1 or damage leaves none."""
        try:
            return json.loads((self.directory / f"{step}/history/metadata").read_text())["epochs"]
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def restore(self, like: dict[str, Tree], say: Callable[[str], None]) -> dict[str, Tree] | None:
        """Returns the newest sound checkpoint, sharded as `like` is, or None if there is none."""
        damaged: dict[int, str] = {}
        steps = sorted(self._manager.all_steps(), reverse=True)
        marked = [step for step in steps if self._mark(step).exists()]
        barrier()
        for step in steps:
            if step in marked:
                damaged[step] = self._mark(step).read_text()
                continue
            try:
                with _quiet():
                    restored = self._read(step, _filled(like))
            except Exception as error:  # Damage shows as whatever the reader of each file raises.
                damaged[step] = gist(error)
                if self._writing and step != steps[-1] and _spans_processes(like):
                    self._leave(step, damaged[step])
                continue
            for newer, cause in damaged.items():
                say(f"The checkpoint of step {newer} is damaged ({cause}); using step {step}.")
                self._set_aside(newer)
            return {**like, **restored}
        if damaged:
            raise UserError(
                f"No checkpoint in {self.directory} can be read: {damaged[max(damaged)]}\n"
                "Restore that folder from a copy, or train again with another --workdir."
            )
        return None

    def _read(self, step: int, like: dict[str, Tree]) -> dict[str, Tree]:
        import orbax.checkpoint as ocp

        items = {name: ocp.args.StandardRestore(_boxed(part)) for name, part in like.items()}
        saved = self._manager.restore(
            step, args=ocp.args.Composite(**items, sums=ocp.args.JsonRestore())
        )
        if any(checksum(saved[name]) != saved["sums"][name] for name in like):
            raise ValueError("its checksum does not match")
        return {name: saved[name][_BOX] if _is_array(like[name]) else saved[name] for name in like}

    def _mark(self, step: int) -> epath.Path:
        return self.directory / str(step) / "damaged.txt"

    def _leave(self, step: int, cause: str) -> NoReturn:
        """The others have read other shards, and are waiting in Orbax, where no word reaches."""
        self._mark(step).write_text(cause)
        raise UserError(
            f"The checkpoint of step {step} is damaged ({cause}). Repeat the command to resume "
            "from the one before."
        )

    def _abandon(self, step: int) -> None:
        """Waits for a failed save's other threads, which fail in turn, and frees its space."""
        deadline = time.monotonic() + _ABANDON_SECONDS
        for thread in threading.enumerate():
            if type(thread).__module__.startswith("orbax."):
                # Their own `join` raises the error again.
                threading.Thread.join(thread, max(deadline - time.monotonic(), 0))
        time.sleep(_SETTLE_SECONDS)
        with contextlib.suppress(OSError):
            for draft in self.directory.glob(f"{step}.*"):
                draft.rmtree()

    def _set_aside(self, step: int) -> None:
        """Frees the step's name, since Orbax does not save over it."""
        barrier()
        if jax.process_index() == 0:
            target = self.directory.parent / f"damaged-checkpoint-{step}"
            target.rmtree(missing_ok=True)
            (self.directory / str(step)).rename(target)
        barrier()
        self._manager.reload()


def _spans_processes(tree: Tree) -> bool:
    arrays = jax.tree.leaves(tree)
    return not all(array.is_fully_addressable or array.is_fully_replicated for array in arrays)


def _cause(error: Exception) -> str:
    """TensorStore gives the operating system's reason last, after several long paths."""
    code = re.search(r"os_error_code='(\d+)'", str(error))
    return os.strerror(int(code[1])) if code else gist(error)


def _filled(tree: dict[str, Tree]) -> dict[str, Tree]:
    """Orbax refuses a pytree without arrays."""
    return {name: part for name, part in tree.items() if jax.tree.leaves(part)}


def _boxed(part: Tree) -> Tree:
    """Orbax also refuses a lone array, which a method's state may be."""
    return {_BOX: part} if _is_array(part) else part


def _is_array(part: Tree) -> bool:
    return isinstance(part, jax.Array)


def checksum(tree: Tree) -> int:
    """Sums the bits of every element, which gives the same under any sharding."""
    total = 0
    for array in jax.tree.leaves(tree):
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        for shard in array.addressable_shards:
            if shard.replica_id == 0:
                bits = np.asarray(shard.data).view(f"u{array.dtype.itemsize}")
                total += int(bits.sum(dtype=np.uint32))
    sums: Any = np.uint32(total % 2**32)
    if jax.process_count() > 1:
        sums = multihost_utils.process_allgather(sums)
    return int(np.sum(sums, dtype=np.uint32))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Orbax logs pages about a damaged checkpoint or a full disk; the caller says it in a line."""
    logger = logging.getLogger("absl")
    was, logger.disabled = logger.disabled, True
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # TensorStore prints tracebacks itself.
            yield
    finally:
        logger.disabled = was

"""Reads run folders without the trainer's own restoring code."""

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxnoise.training.folder import RunFolder


def steps(folder):
    return sorted(int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdigit())


def weights(folder):
    return item(folder, "weights")


def item(folder, name):
    path = folder / "checkpoints" / str(steps(folder)[-1]) / name
    reader = ocp.PyTreeCheckpointer()
    as_numpy = ocp.RestoreArgs(restore_type=np.ndarray)
    layout = reader.metadata(path).item_metadata.tree
    return reader.restore(path, restore_args=jax.tree.map(lambda _: as_numpy, layout))


def curves(folder):
    return [{**line, "examples_per_second": 0} for line in RunFolder(folder).metrics()]

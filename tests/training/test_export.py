import jax
import pytest

from jaxnoise import config, mesh
from jaxnoise.data import sources
from jaxnoise.tasks.classification import build as classification
from jaxnoise.tasks.language import build as language
from jaxnoise.training import step
from jaxnoise.training.optimizer import Optimizer
from tests import language_fixtures


@pytest.mark.parametrize("kind", ["images", "language"])
def test_the_step_lowers_for_accelerators(kind, tmp_path):
    if kind == "images":
        settings = config.resolve(config.load("quickstart"), {"data.augment": "crop_flip_rotate"})
    else:
        settings = config.resolve(language_fixtures.tiny_run(tmp_path))
    with jax.set_mesh(mesh.create()):
        task, _ = (classification if kind == "images" else language).build(settings, sources.load)
        optimizer = Optimizer(**settings.optimizer, epochs=1, steps_per_epoch=1)
        constants, state = step.create(task, optimizer, jax.random.key(0), sharded=True)
        batch = mesh.shard_batch(next(task.batches(0, 0)))
        for platform in ("tpu", "cuda"):
            exported = jax.export.export(step.train_step, platforms=[platform])(
                constants, state, batch
            )
            assert (exported.platforms, exported.nr_devices) == ((platform,), 4)
            assert ("stablehlo.convolution" in exported.mlir_module()) == (kind == "images")

import jax
import pytest

from jaxnoise import mesh
from jaxnoise.tasks.classification.auto import linear, trees


@pytest.fixture(scope="module", autouse=True)
def brief_fits():
    """The same steps as any fit, but few rounds of each, and on one device, to compile less."""
    create = mesh.create
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "_MAX_ROUNDS", 3)
        patch.setattr(linear, "_PENALTIES", linear._PENALTIES[2:3])
        patch.setattr(mesh, "create", lambda devices=None: create(jax.devices()[:1]))
        yield

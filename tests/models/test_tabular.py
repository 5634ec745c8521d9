import numpy as np
from flax import nnx

from jaxnoise.data.dataset import Slots
from jaxnoise.models import mlp
from jaxnoise.models.tabular import Tabular


def test_looking_up_logits_gives_those_of_training():
    rngs, rng = nnx.Rngs(0), np.random.default_rng(0)
    model = Tabular(lambda shape: mlp(shape, 3, rngs=rngs, widths=()), (7,), 3, 1, 4, 9, rngs=rngs)
    model.embedding[...] *= 1000
    slots = Slots.pack(rng.integers(9, size=(8, 5)), rng.random((8, 5)))
    inputs = np.hstack([rng.normal(size=(8, 2)), slots], dtype=np.float32)
    apply = nnx.jit(lambda model: model(inputs))
    in_training = apply(model)
    model.looks_up_logits = True
    np.testing.assert_allclose(apply(model), in_training, atol=1e-4)

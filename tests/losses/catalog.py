"""One of every loss, for the tests that must hold for all of them."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnoise import losses as L


def every_loss(num_classes, frequencies=None):
    frequencies = np.arange(num_classes) * 3 if frequencies is None else frequencies
    # A K × K matrix does not fit for a vocabulary. Deleting classes from this one keeps its form.
    size = num_classes
    forward = {"forward": L.forward((2 * np.eye(size) + 1) / (size + 2))} if size <= 1000 else {}
    return forward | {
        "cross_entropy": L.cross_entropy(),
        "focal": L.focal(0.5),
        "mae": L.mae(),
        "mse": L.mse(),
        "gce": L.gce(0.7),
        "rce": L.rce(-4),
        "sce": L.sce(0.1, 1),
        "nce": L.nce(),
        "nfl": L.nfl(0.5),
        "nnce": L.nnce(),
        "nnfl": L.nnfl(0.5),
        "agce": L.agce(0.6, 0.6),
        "aul": L.aul(5.5, 3),
        "ael": L.ael(2.5),
        "taylor_ce": L.taylor_ce(3),
        "js": L.js(0.3),
        "rll": L.rll(0.1),
        "unhinged": L.unhinged(),
        "vce": L.vce(0.4),
        "vel": L.vel(2),
        "vmse": L.vmse(2, power=3),
        "nrfl": L.nrfl(),
        "wrll": L.wrll(frequencies),
        "epsilon_softmax": L.epsilon_softmax(100, gamma=0.1),
        "separable": L.separable(complement_squared, jnp.sin),
        "additive": L.additive(jnp.sqrt),
        "normalize": L.normalize(L.vce(4) + L.mse()),
        "symmetrize": L.symmetrize(L.gce(0.7)),
    }


def complement_squared(p):
    return (1 - p) ** 2


def draw(shape, seed=0, scale=2.0):
    """Logits with the classes last, and labels for them."""
    rng = np.random.default_rng(seed)
    logits = scale * rng.standard_normal(shape, np.float32)
    return logits, rng.integers(shape[-1], size=shape[:-1], dtype=np.int32)


@jax.jit(static_argnames="axis")
def _evaluate(losses, logits, labels, where, axis):
    def one(loss):
        values, pull_back = jax.vjp(lambda z: loss(z, labels, axis, where), logits)
        return values, *pull_back(jnp.ones_like(values))

    return jax.tree.map(one, losses, is_leaf=lambda x: isinstance(x, L.Loss))


def evaluate(losses, logits, labels, where=None, axis=-1):
    """Values and gradients of a list or dict of losses, from one compiled program."""
    return jax.device_get(_evaluate(losses, logits, labels, where, axis))

import dataclasses
import itertools
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxnoise import losses as L
from tests.losses.catalog import every_loss


def test_repr_rebuilds_the_loss():
    built_in = {k: v for k, v in every_loss(3).items() if k not in ("separable", "additive")}
    for loss in [*built_in.values(), L.nnfl(detach=True), L.nfl(detach=True), L.vmse(1, 3)]:
        assert eval(repr(loss), vars(L).copy()) == loss
    assert repr(L.wrll(np.ones(5000))) == "wrll(frequencies=<5000 values>)"


def test_arithmetic():
    expected = "6*nce()+2*vce(a=1)"
    assert repr(2 * (3 * L.nce() + L.vce(1))) == expected
    assert repr(sum([np.float32(6) * L.nce(), L.vce(1) / 0.5])) == expected
    with pytest.raises(TypeError):
        L.nce() + 1


def test_an_immutable_value():
    loss = 2 * L.vce(1) + L.wrll([1, 2])
    assert pickle.loads(pickle.dumps(loss)) == loss != 2 * L.vce(1) + L.wrll([1, 3])
    assert len({L.vce(1), L.vce(1.0), L.vce(2)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        L.vce(1).a = 2


def test_different_losses_never_share_a_compiled_program():
    structures = [jax.tree.structure(loss) for loss in every_loss(3).values()]
    assert sum(a == b for a, b in itertools.combinations(structures, 2)) == 1  # mse is a vmse.
    assert L.vce(2) != L.vel(2)


def test_new_values_do_not_recompile():
    traces = []
    step = jax.jit(lambda loss: traces.append(loss))
    for x in (1, 2.5, np.float32(3), np.int64(4), jax.numpy.array(5)):
        step(x * L.nce() + L.vmse(x, power=x) + L.wrll([x, 1]))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: L.vce(-1), "vce's a must be at least 0, not -1"),
        (lambda: L.vce(np.array([1, -2])), "not -2"),
        (lambda: L.vce(float("nan")), "finite"),
        (lambda: L.vce("4"), "must be a number"),
        (lambda: L.vel(1), "above 1"),
        (lambda: L.vmse(0.5), "at least 1"),
        (lambda: L.gce(0), "above 0"),
        (lambda: L.js(1), "below 1"),
        (lambda: L.rce(4), "below 0"),
        (lambda: L.taylor_ce(2.5), "whole number"),
        (lambda: L.focal(detach="false"), "True or False"),
        (lambda: L.wrll([1, -1]), "at least 0"),
        (lambda: L.wrll(10), "one frequency per class"),
        (lambda: -1 * L.mae(), "weight must be at least 0"),
        (lambda: L.normalize(L.focal), "Expected a loss"),
        (lambda: L.additive(L.mae()), "function of probabilities"),
    ],
)
def test_bad_hyperparameters(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("method", ["__call__", "__init__", "__post_init__", "per_label"])
def test_an_override_that_would_be_skipped_or_repeated_is_refused(method):
    with pytest.raises(TypeError, match=method):
        type("Mine", (L.SeparableLoss,), {method: lambda *args: None})


def test_importing_the_package_loads_only_the_core():
    code = (
        "import sys, jaxnoise as jn; jn.losses, jn.labels, jn.theory, jn.noise; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = [
        "flax",
        "optax",
        "orbax",
        "tensorflow",
        "tensorflow_datasets",
        "sklearn",
        "matplotlib",
        "grain",
    ]
    assert not {name.partition(".")[0] for name in loaded} & set(heavy)

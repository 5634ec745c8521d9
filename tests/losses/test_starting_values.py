"""The starting values in docs/losses.md learn separable classes through 20% noise."""

import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from jaxnoise import losses, noise

PAGE = (Path(__file__).parents[2] / "docs" / "losses.md").read_text()
ROWS = re.findall(r"^\| ([^|`]+) \| `([^`]+)`[ †]*\| `([^`]+)`", PAGE, re.MULTILINE)
HEADLINE = ("VCE",)


def test_the_table_was_found():
    assert len(ROWS) == 20


@pytest.mark.parametrize(
    ("expression", "num_classes", "rate"),
    [
        pytest.param(expression, size, rate, marks=() if name in HEADLINE else pytest.mark.slow)
        for name, few, many in ROWS
        for expression, size, rate in [(few, 10, 0.01), (many, 100, 0.1)]
    ],
)
def test_learns(expression, num_classes, rate):
    rng = np.random.default_rng(0)
    clean = np.arange(30 * num_classes) % num_classes  # Too many for the model to memorize.
    centers = rng.standard_normal((num_classes, 32), np.float32)
    x, x_test = centers[clean] + rng.standard_normal((2, len(clean), 32), np.float32) / 3
    y = np.asarray(noise.corrupt(jax.random.key(0), clean, noise.symmetric(num_classes, 0.2)))
    loss = eval(expression, vars(losses) | {"frequencies": np.bincount(y)})
    optimizer = optax.sgd(rate, momentum=0.9)

    def step(_, state):
        weights, moments = state
        gradient = jax.grad(lambda w: loss(x @ w, y).mean())(weights)
        updates, moments = optimizer.update(gradient, moments)
        return weights + updates, moments

    start = np.zeros((32, num_classes), np.float32)
    weights, _ = jax.lax.fori_loop(0, 1000, step, (start, optimizer.init(start)))
    assert np.mean((x_test @ np.asarray(weights)).argmax(1) == clean) > 0.9

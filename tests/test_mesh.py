import weakref

import jax
import numpy as np
import pytest

from jaxnoise import mesh


class Remote:
    """Stands in for an array of which other processes hold parts."""

    is_fully_addressable = is_fully_replicated = False

    def __init__(self, value):
        self.value = value

    def block_until_ready(self):
        return self

    def __array__(self, dtype=None, copy=None):
        return np.array(self.value)


@pytest.mark.parametrize(
    ("process", "everywhere", "expected"),
    [(0, False, [0, 1, 2]), (1, False, [None] * 3), (1, True, [0, 1, 2])],
)
def test_every_process_gathers_one_leaf_at_a_time(monkeypatch, process, everywhere, expected):
    alive, held = weakref.WeakSet(), []

    def gather(array):
        alive.add(whole := Remote(array.value))
        held.append(len(alive))
        return whole

    monkeypatch.setattr(mesh, "_gather", gather)
    monkeypatch.setattr(jax, "process_index", lambda: process)
    assert mesh.fetch([Remote(n) for n in range(3)], everywhere=everywhere) == expected
    assert held == [1, 1, 1]

"""`losses.linear_head`, value and both gradients, beside dense optax cross-entropy."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import optax

from benchmarks import timing
from jaxnoise import losses, runtime

TOKENS, WIDTH, VOCAB = 2048, 576, 49_152


def dense(hidden: jax.Array, head: jax.Array, labels: jax.Array, where: jax.Array) -> jax.Array:
    values = optax.softmax_cross_entropy_with_integer_labels(hidden @ head.T, labels)
    return values.sum(where=where)


def build(objective: Callable, *arrays: jax.Array, argnums: tuple = (0, 1)) -> functools.partial:
    step = jax.value_and_grad(lambda h, w, y, kept: objective(h, w, y, where=kept), argnums)
    return functools.partial(jax.jit(step).lower(*arrays).compile(), *arrays)


def main() -> None:
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((TOKENS, WIDTH), np.float32)
    head = rng.standard_normal((VOCAB, WIDTH), np.float32) / WIDTH**0.5
    labels = rng.integers(VOCAB, size=TOKENS, dtype=np.int32)
    every = jax.device_put((hidden, head, labels, np.ones(TOKENS, bool)))
    half = (*every[:3], jax.device_put(rng.permutation(TOKENS) < TOKENS // 2))
    vce = functools.partial(losses.linear_head, losses.vce(4))
    wrll = functools.partial(losses.linear_head, losses.wrll(np.bincount(labels, minlength=VOCAB)))
    baseline = "dense optax cross-entropy, which no mask speeds up"
    sides = {
        baseline: build(dense, *half),
        "VCE, half masked": build(vce, *half),
        "WRLL, half masked": build(wrll, *half),
        "WRLL, half masked, `chunk_size=128`": build(
            functools.partial(wrll, chunk_size=128), *half
        ),
        "VCE, none masked": build(vce, *every),
        "VCE, half masked, frozen head": build(vce, *half, argnums=(0,)),
    }
    times = timing.compare(sides, rounds=5)
    rows = [
        [
            name,
            times[name],
            f"{times[baseline].median / times[name].median:.2f}×",
            f"{step.func.memory_analysis().temp_size_in_bytes / 2**20:,.0f}",
        ]
        for name, step in sides.items()
    ]
    header = [f"{TOKENS:,} × {WIDTH} × {VOCAB:,}", "time", "speed / dense", "temporary MiB"]
    print(timing.table(header, rows))


if __name__ == "__main__":
    runtime.configure()
    main()

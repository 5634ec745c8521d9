"""`losses.linear_head`, value and both gradients, beside dense optax cross-entropy."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import optax

from benchmarks import timing
from jaxnoise import losses, runtime

TOKENS, WIDTH, VOCAB = 1024, 576, 49_152
SHAPES = (256, 4096, 128_256), (2030, 448, 50_257), (8192, 2048, 151_936)  # Only compiled.


def dense(hidden: jax.Array, head: jax.Array, labels: jax.Array, where: jax.Array) -> jax.Array:
    values = optax.softmax_cross_entropy_with_integer_labels(hidden @ head.T, labels)
    return values.sum(where=where)


def build(objective: Callable, *arrays: jax.Array, argnums: tuple = (0, 1)) -> functools.partial:
    step = jax.value_and_grad(lambda h, w, y, kept: objective(h, w, y, where=kept), argnums)
    return functools.partial(jax.jit(step).lower(*arrays).compile(), *arrays)


def temporary_mib(step: functools.partial) -> float:
    return step.func.memory_analysis().temp_size_in_bytes / 2**20


def speed() -> str:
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
        "VCE, none masked": build(vce, *every),
        "VCE, half masked, frozen head": build(vce, *half, argnums=(0,)),
    }
    times = timing.compare(sides, rounds=3, least=0)
    rows = [
        [
            name,
            times[name],
            f"{times[name].cpu * 1e3:,.0f} ms",
            timing.ratio(times[baseline], times[name]),
            f"{temporary_mib(step):,.0f}",
        ]
        for name, step in sides.items()
    ]
    header = [f"{TOKENS:,} × {WIDTH} × {VOCAB:,}", "time", "CPU", "speed / dense", "temporary MiB"]
    return timing.table(header, rows)


def memory(tokens: int, width: int, vocab: int) -> list[str]:
    shapes = (tokens, width), (vocab, width), (tokens,), (tokens,)
    arrays = list(map(jax.ShapeDtypeStruct, shapes, ("float32", "float32", "int32", "bool")))
    whole = temporary_mib(build(dense, *arrays))
    chosen = 5 * losses.nce() + losses.vce(0.001), losses.nrfl(), losses.wrll(np.ones(vocab))
    steps = [build(functools.partial(losses.linear_head, loss), *arrays) for loss in chosen]
    shares = [f"{temporary_mib(step) / whole:.0%}" for step in steps]
    return [f"{tokens:,} × {width:,} × {vocab:,}", f"{whole:,.0f}", *shares]


def main() -> None:
    header = ["Tokens × width × vocabulary", "Dense MiB", "NCE+VCE", "NRFL", "WRLL"]
    print(timing.table(header, [memory(*shape) for shape in SHAPES]), end="\n\n", flush=True)
    print(speed())


if __name__ == "__main__":
    runtime.configure()
    main()

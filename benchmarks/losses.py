"""Each loss, value and gradient, beside optax's cross-entropy and itself in eager PyTorch.

`python -m benchmarks.losses --losses vce wrll --shapes 4096x1000` times a part of the table.
"""

import argparse
import functools
import importlib.util
from collections.abc import Callable, Sequence

import jax
import numpy as np
import optax

from benchmarks import timing
from jaxnoise import losses, runtime

SHAPES = ("128x10", "4096x1000", "512x150000")


def catalog(num_classes: int) -> dict[str, losses.Loss]:
    """Losses that read only the label's probability, then those that read every class."""
    return {
        "cross_entropy": losses.cross_entropy(),
        "focal": losses.focal(0.5),
        "mae": losses.mae(),
        "gce": losses.gce(0.7),
        "rce": losses.rce(-4),
        "sce": losses.sce(0.1, 1),
        "agce": losses.agce(0.6, 0.6),
        "aul": losses.aul(5.5, 3),
        "ael": losses.ael(2.5),
        "taylor_ce": losses.taylor_ce(2),
        "js": losses.js(0.5),
        "vce": losses.vce(4),
        "vel": losses.vel(2),
        "epsilon_softmax": losses.epsilon_softmax(100),
        "mse": losses.mse(),
        "vmse": losses.vmse(30),
        "nce": losses.nce(),
        "nfl": losses.nfl(0.5),
        "nnce": losses.nnce(),
        "nnfl": losses.nnfl(0.5),
        "unhinged": losses.unhinged(),
        "rll": losses.rll(0.1),
        "nrfl": losses.nrfl(),
        "wrll": losses.wrll(np.arange(1, num_classes + 1)),
    }


def in_jax(loss: Callable, logits: jax.Array, labels: jax.Array) -> Callable[[], tuple]:
    step = jax.jit(jax.value_and_grad(lambda z, y: loss(z, y).mean()))
    return functools.partial(step, logits, labels)


def in_torch(name: str, logits: jax.Array, labels: jax.Array) -> Callable[[], tuple]:
    import torch

    from benchmarks.torch_losses import LOSSES

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    z = torch.tensor(np.asarray(logits), device=device, requires_grad=True)
    y = torch.tensor(np.asarray(labels), device=device).long()

    def step() -> tuple:
        value = LOSSES[name](z, y).mean()
        gradient = torch.autograd.grad(value, z)
        return value.item(), gradient

    return step


def measure(shape: str, names: Sequence[str]) -> str:
    rows, num_classes = map(int, shape.split("x"))
    rng = np.random.default_rng(0)
    logits = jax.device_put(rng.standard_normal((rows, num_classes), np.float32))
    labels = jax.device_put(rng.integers(num_classes, size=rows, dtype=np.int32))
    baseline = in_jax(optax.softmax_cross_entropy_with_integer_labels, logits, labels)
    lines = []
    for name in names:
        sides = {"ours": in_jax(catalog(num_classes)[name], logits, labels), "optax": baseline}
        if importlib.util.find_spec("torch"):
            sides["torch"] = in_torch(name, logits, labels)
        times = timing.compare(sides, rounds=9 if logits.size < 10**7 else 3)
        ours, torch = times["ours"], times.get("torch")
        if torch:
            np.testing.assert_allclose(sides["ours"]()[0], sides["torch"]()[0], 1e-3, 1e-5)
        against_optax = timing.ratio(ours, times["optax"])
        against_torch = timing.ratio(torch, ours) if torch else "no PyTorch"
        lines.append([name, ours, f"{ours.cpu * 1e3:.3g} ms", against_optax, against_torch])
    header = [
        f"{rows:,} × {num_classes:,}",
        "jaxnoise",
        "CPU",
        "time / optax CE",
        "speed / PyTorch",
    ]
    return timing.table(header, lines)


def main(names: Sequence[str] = tuple(catalog(2)), shapes: Sequence[str] = SHAPES) -> None:
    for shape in shapes:
        print(measure(shape, names), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", nargs="+", choices=catalog(2), default=list(catalog(2)))
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="ROWSxCLASSES")
    arguments = parser.parse_args()
    runtime.configure()
    main(arguments.losses, arguments.shapes)

"""Whole training commands against PyTorch: input, step, evaluation and logging.

Every side is a process of its own, with its own allocator. They take turns an epoch at a time, and
all but one are suspended. This needs Linux.

`python -m benchmarks.training cnn4 --against tuned` times a part of the table.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import psutil

from benchmarks import recipes, timing


class Side:
    """A command that prints a line `epoch ...` after each epoch. Calling it runs one epoch."""

    def __init__(self, arguments: list[str], env: dict[str, str]):
        self.arguments, self.env = [sys.executable, "-m", *arguments], env
        self.process: subprocess.Popen[str] | None = None

    def __call__(self) -> None:
        self.process = self.process or subprocess.Popen(
            self.arguments,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )
        os.killpg(self.process.pid, signal.SIGCONT)
        said = []
        for line in self.process.stdout:
            if line.startswith("epoch "):
                os.killpg(self.process.pid, signal.SIGSTOP)
                return
            said.append(line)
        raise RuntimeError(f"{' '.join(self.arguments)} ended early:\n{''.join(said)}")

    def peak_gib(self) -> float:
        """The most host memory that the main process has held."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 2**20

    def close(self) -> None:
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def children_cpu() -> float:
    """The processor seconds that the sides and their workers have used."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def commands(model: str, data: Path) -> dict[str, list[str]]:
    # No checkpoints: their clock would run on while the process is suspended.
    settings = recipes.settings(model, data) | {"epochs": 120, "checkpoint_minutes": 1e6}
    config = data.with_name("recipe.py")
    config.write_text(f"def get_config():\n    return {settings!r}\n")
    ours = ["jaxnoise.train", f"--config={config}"]
    # Without bfloat16 units PyTorch emulates the type, and a tuned run would not use it.
    on_cpu = jax.default_backend() == "cpu"
    bfloat16 = not on_cpu or "bf16" in timing.hardware()
    sides = {"jaxnoise": [*ours, f"--workdir={data.with_name('float32')}"]}
    if bfloat16:
        folder = data.with_name("bfloat16")
        sides["jaxnoise, bfloat16"] = [
            *ours,
            f"--workdir={folder}",
            "--config.model.dtype=bfloat16",
        ]
    if importlib.util.find_spec("torch"):
        sides["reference"] = reference = ["benchmarks.torch_training", model, str(data)]
        if on_cpu:  # The only place where jaxnoise changes the allocator.
            sides["reference, our allocator"] = reference = [*reference, "--allocator"]
        sides["tuned"] = [*reference, "--tuned", *["--bfloat16"] * bfloat16]
        sides["tuned, compiled"] = [*sides["tuned"], "--compile"]
    return sides


def measure(model: str, against: Sequence[str]) -> list[list[str]]:
    on_cpu = jax.default_backend() == "cpu"
    batches = recipes.RECIPES[model].batches if on_cpu else (390, 78)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        recipes.write_data(model, batches, folder / "data.npz")
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
        sides = {
            name: stack.enter_context(contextlib.closing(Side(arguments, env)))
            for name, arguments in commands(model, folder / "data.npz").items()
            if name == "jaxnoise" or name in against or not against
        }
        times = timing.compare(sides, rounds=3, least=0, cpu_clock=children_cpu)
        return [
            [
                model,
                name,
                f"{batches[0] * recipes.BATCH / time.median:,.1f} ± {time.spread:.0%}",
                f"{batches[0] * recipes.BATCH / time.cpu:,.1f}",
                timing.ratio(time, times["jaxnoise"]),
                f"{time.first - time.median:.0f} s",
                f"{sides[name].peak_gib():.2f} GiB",
            ]
            for name, time in times.items()
        ]


def main(models: Sequence[str] = tuple(recipes.RECIPES), against: Sequence[str] = ()) -> None:
    header = ["Model", "Side", "Examples/s", "Per CPU second", "Lead", "Start", "Peak memory"]
    for model in models:
        print(timing.table(header, measure(model, against)), end="\n\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=recipes.RECIPES)
    parser.add_argument("--against", nargs="+", default=(), metavar="SIDE")
    main(**vars(parser.parse_args()))

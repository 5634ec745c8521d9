"""Times rival implementations in turn, so that a drifting machine slows them all alike."""

import dataclasses
import importlib.metadata
import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import jax


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds per call. `first` is the call that compiles; it is not among the `samples`.

    `cpu` is the median of the processor's time, which other programs disturb far less.
    """

    first: float
    samples: tuple[float, ...]
    cpu: float = math.nan

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        if len(self.samples) < 2:
            return float("nan")
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / 2 / self.median

    def __str__(self) -> str:
        if self.median >= 10:
            return f"{self.median:.1f} s ± {self.spread:.0%}"
        digits = ",.0f" if self.median >= 0.1 else ".3g"
        return f"{self.median * 1e3:{digits}} ms ± {self.spread:.0%}"


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    """Returns the mean time of a call, waiting for any JAX arrays that it returns."""
    start = time.perf_counter()
    for _ in range(calls):
        jax.block_until_ready(work())
    return (time.perf_counter() - start) / calls


def compare(
    sides: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    least: float = 0.02,
    cpu_clock: Callable[[], float] = time.process_time,
) -> dict[str, Timing]:
    """Times every side once per round. Quick sides are repeated to fill about `least` seconds."""
    first = {name: seconds(work) for name, work in sides.items()}
    calls = {name: math.ceil(least / seconds(work)) if least else 1 for name, work in sides.items()}
    samples, cpu = ({name: [] for name in sides} for _ in range(2))
    for name in [*sides] * rounds:
        start = cpu_clock()
        samples[name].append(seconds(sides[name], calls[name]))
        cpu[name].append((cpu_clock() - start) / calls[name])
    return {
        name: Timing(first[name], tuple(samples[name]), statistics.median(cpu[name]))
        for name in sides
    }


def ratio(a: Timing, b: Timing) -> str:
    """How many times as long as `b` the first takes, in processor time and by the clock."""
    return f"{a.cpu / b.cpu:.2f}× (clock {a.median / b.median:.2f}×)"


def hardware() -> str:
    """Describes the machine and the libraries in one line."""
    processor, cores = platform.processor(), os.cpu_count()
    if platform.system() == "Linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        info = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
        units = sorted(
            {"avx2", "avx512f", "avx512_bf16", "amx_bf16"} & set(info.get("flags", "").split())
        )
        processor = f"{info.get('model name', platform.machine())} ({', '.join(units)})"
        cores = len(os.sched_getaffinity(0))
    parts = [f"{cores} cores of {processor}"]
    if jax.default_backend() != "cpu":
        parts.append(f"{jax.device_count()} × {jax.devices()[0].device_kind}")
    for name in ("jax", "torch"):
        parts += [f"{name} {d.version}" for d in importlib.metadata.distributions(name=name)][:1]
    return ", ".join(parts)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Formats rows as Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)

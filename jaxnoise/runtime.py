"""Process-wide settings for the command lines. Importing this module changes nothing."""

import contextlib
import ctypes
import glob
import importlib.util
import os
import platform
import re
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import psutil
import tqdm

_CACHE_BYTES = 2**30
_TRIM_BYTES = 2**24
_CACHE_WARNING = "Error (?:reading|writing) persistent compilation cache entry for '(.+?)':"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def configure() -> None:
    """Sets up the allocator, XLA and the compilation cache, except where the user has.

    Call it before the first JAX computation. The command lines do; a script or notebook may.
    """
    _cache_compiled_code()
    _heal_cache()
    # tqdm's own lock is a semaphore, and Python warns of a leak if a signal ends its process.
    tqdm.tqdm.set_lock(threading.RLock())
    if _on_cpu():
        keep_freed_memory()
        _add_xla_flag("xla_cpu_prefer_vector_width", "512")  # A preference: AVX2 stays at 256.
        # As fast as the default order of operations, in a third less memory for a ResNet.
        _add_xla_flag("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED")


def _on_cluster() -> bool:
    return bool(os.environ.get("JAXNOISE_CLUSTER")) or jax.distributed.is_initialized()


def _on_cpu() -> bool:
    """Whether JAX is going to compute on the CPU. Asking JAX would start its backend."""
    if platforms := jax.config.values["jax_platforms"]:
        return platforms.startswith("cpu")
    return not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks instead of returning them to the kernel.

    XLA allocates the working memory of a step anew on each call, and a fresh mapping costs a page
    fault for every 4 KiB. Only the main arena can hold blocks that large.
    """
    tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    tuned |= any(name.startswith("MALLOC_") for name in os.environ)
    if tuned or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Older versions accept no more than the first, and ignore the second.
    libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
    libc.mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
    threading.Thread(target=_trim_at_each_peak, args=(libc,), daemon=True).start()


def _trim_at_each_peak(libc: ctypes.CDLL) -> None:
    """Returns freed memory to the kernel whenever the process grows past its peak.

    A small block that lands in a large freed one strands the rest, and the next step takes a new
    one. Steps that reuse their block set no new peak, so they keep it.
    """
    process, peak = psutil.Process(), 0
    while True:
        time.sleep(0.02)
        if (size := process.memory_info().rss) > peak + _TRIM_BYTES:
            libc.malloc_trim(0)
            peak = size


def _add_xla_flag(name: str, value: str) -> None:
    flags = os.environ.get("XLA_FLAGS", "").strip()
    names_a_file = flags and not flags.startswith("-")
    if name not in flags and not names_a_file:
        os.environ["XLA_FLAGS"] = f"{flags} --{name}={value}".strip()


def _cache_compiled_code() -> None:
    values = jax.config.values
    if (
        values["jax_compilation_cache_dir"] is not None
        or not values["jax_enable_compilation_cache"]
    ):
        return
    # Only the first process writes the cache. If the others cannot see it, as where each machine
    # has its own home, they wait for it to take part in tuning what it has already compiled.
    if _on_cluster():
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxnoise", "xla")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds code that we will run.
    except (OSError, RuntimeError):  # A read-only home, or none: compile every time.
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    defaults = {
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_compilation_cache_max_size": _CACHE_BYTES,
    }
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def _heal_cache() -> None:
    """Removes cache entries that JAX cannot use, so that it compiles and saves them again.

    A full disk or a kill leaves half an entry. JAX never replaces one, and warns at each use.
    """
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if not (match := re.match(_CACHE_WARNING, str(message))):
            return show(message, *args, **kwargs)
        folder = Path(jax.config.values["jax_compilation_cache_dir"])
        if not folder.is_dir():  # In a bucket.
            return show(message, *args, **kwargs)
        # The warning names the function but not its entry, so its others go too.
        with contextlib.suppress(OSError):
            for file in folder.glob(f"{glob.escape(match[1])}-*"):
                file.unlink(missing_ok=True)
        return None

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = heal_or_show

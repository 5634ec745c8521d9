import json
import os
import platform
import subprocess
import sys

import pytest

# Settings are process-wide, so each case gets a process of its own.
PROBE = """
import json, os, resource
import jax
from jaxnoise import runtime

before = os.environ.get("XLA_FLAGS"), jax.config.jax_compilation_cache_dir
runtime.configure()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.jit(lambda x: x + 1)(1.0)
faults = []
for _ in range(6):  # The block is given back while it sets a new peak, and kept from then on.
    start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**26
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start)
print(json.dumps({
    "before": before,
    "flags": os.environ["XLA_FLAGS"],
    "cache": jax.config.jax_compilation_cache_dir,
    "hit": "/jax/compilation_cache/cache_hits" in events,
    "reused": min(faults) < 16,
}))
"""


def probe(cache_home, **settings):
    ours = ("XLA_", "JAX_", "MALLOC_", "GLIBC_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(cache_home), **settings}
    command = [sys.executable, "-c", PROBE]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_a_second_start_reuses_compiled_code(tmp_path):
    first, second = probe(tmp_path), probe(tmp_path)
    assert first["before"] == [None, None]
    assert first["cache"] == str(tmp_path / "jaxnoise" / "xla")
    assert (first["hit"], second["hit"]) == (False, True)
    assert first["reused"] or platform.libc_ver()[0] != "glibc"


@pytest.mark.slow
def test_a_damaged_cache_heals_in_silence(tmp_path):
    probe(tmp_path)
    for entry in (tmp_path / "jaxnoise/xla").glob("*-cache"):
        entry.write_bytes(entry.read_bytes()[:50])
    assert (probe(tmp_path)["hit"], probe(tmp_path)["hit"]) == (False, True)


@pytest.mark.slow
def test_a_cluster_has_no_cache(tmp_path):
    assert probe(tmp_path, JAXNOISE_CLUSTER="127.0.0.1:9")["cache"] is None


@pytest.mark.slow
def test_the_users_settings_win(tmp_path):
    flags, cache = "--xla_cpu_prefer_vector_width=128", str(tmp_path / "mine")
    found = probe(tmp_path, XLA_FLAGS=flags, JAX_COMPILATION_CACHE_DIR=cache, MALLOC_ARENA_MAX="4")
    assert [flag for flag in found["flags"].split() if "vector_width" in flag] == [flags]
    assert found["cache"] == cache
    assert not found["reused"] or platform.libc_ver()[0] != "glibc"
    assert not (tmp_path / "jaxnoise").exists()


@pytest.mark.slow
def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert probe(tmp_path / "file")["cache"] is None

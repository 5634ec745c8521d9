import os
from pathlib import Path

import huggingface_hub.constants  # noqa: F401 (settles the hub's cache before XDG_CACHE_HOME moves)
import jax
import numpy as np
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.local import LocalFileSystem

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Or even a look in its cache calls the hub.

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    if config.getoption("--gpu"):
        # The CPU stays, as the reference. Workers share the GPU, so none may take all its memory.
        jax.config.update("jax_platforms", "cuda,cpu")
        os.environ |= {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    # Compiling is most of the suite's time, so workers and child processes share what they compile.
    cache = {
        "jax_compilation_cache_dir": str(config.rootpath / ".pytest_cache" / "xla"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in cache.items():
        if name.upper() not in os.environ:
            os.environ[name.upper()] = str(value)
            jax.config.update(name, value)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow and hub tests")
    parser.addoption("--gpu", action="store_true", help="run tests/gpu alone, on an NVIDIA GPU")


def pytest_runtest_setup(item):
    if not item.config.getoption("--all") and any(map(item.get_closest_marker, ("slow", "hub"))):
        pytest.skip("needs --all")
    needs_gpu = item.get_closest_marker("gpu") is not None
    if needs_gpu != item.config.getoption("--gpu"):
        pytest.skip("needs --gpu" if needs_gpu else "runs on CPU devices, without --gpu")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """Keeps the vectors of earlier tests, and of the developer's own runs, from being served."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data and reference values, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("no shared folder beside the repository")
    return SHARED


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """Settings for a quick run on 203 examples of three well-separated classes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=254)
    inputs = (6 * np.eye(3, 5)[labels] + rng.normal(size=(254, 5))).astype(np.float32)
    path = tmp_path_factory.mktemp("blobs") / "blobs.npz"
    np.savez(path, x=inputs[:203], y=labels[:203], x_test=inputs[203:], y_test=labels[203:])
    return {
        "data.source": str(path),
        "model.name": "mlp(widths=(16,))",
        "loss": "10*vce(a=4)",
        "noise": "symmetric(rate=0.3)",
        "optimizer.learning_rate": 0.1,
        "batch_size": 32,
        "epochs": 3,
        "report": False,
    }


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The local folder that stands in for gs://bucket."""

    class Storage(LocalFileSystem):
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).replace("gs://", f"{tmp_path}/"))

    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: Storage())
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"

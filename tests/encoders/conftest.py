import huggingface_hub.constants  # noqa: F401 (settles the hub's cache before XDG_CACHE_HOME moves)
import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """Keeps the vectors of earlier tests, and of the developer's own runs, from being served."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

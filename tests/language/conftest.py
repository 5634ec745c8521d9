import pytest
from etils.epath import backend, gpath
from fsspec.implementations.local import LocalFileSystem

from tests.language_fixtures import tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random Llama."""
    return tiny_model(tmp_path_factory.mktemp("tiny"))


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

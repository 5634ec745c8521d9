import pytest

from tests.language_fixtures import tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random Llama."""
    return tiny_model(tmp_path_factory.mktemp("tiny"))

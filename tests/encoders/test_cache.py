"""Embedding once: the cache on disk, and what is shown meanwhile."""

import contextlib
import sqlite3
import stat

import numpy as np
import pytest

from jaxnoise.models import encoders
from jaxnoise.models.encoders import cache
from jaxnoise.models.encoders.encoder import Encoder
from tests.encoder_fixtures import tiny_bert


@pytest.fixture(autouse=True)
def cache_in_tmp_path(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


class Angles(Encoder):
    """Embeds a number as a point on the circle, and lists those that it had to compute."""

    _noun, _block_size = "angles", 2

    def __init__(self, fail_at=None):
        super().__init__("angles", {"hidden_size": 2}, {}, "checksum")
        self.computed, self.fail_at = [], fail_at

    def _prepare(self, inputs, rows):
        return [np.float32(inputs[row]) for row in rows]

    def _embed(self, arrays):
        if self.fail_at in arrays:
            raise KeyboardInterrupt
        self.computed += arrays
        return np.column_stack([np.cos(arrays), np.sin(arrays)])


def computed(inputs):
    """Checks a new encoder's vectors, and returns the inputs that were not in the cache."""
    encoder = Angles()
    np.testing.assert_allclose(encoder(inputs) @ [1, 1j], np.exp(1j * np.array(inputs)), atol=1e-6)
    return encoder.computed


@pytest.fixture
def file(tmp_path):
    return tmp_path / "jaxnoise" / "embeddings" / "vectors.sqlite"


def test_each_input_is_embedded_once_and_privately(file):
    assert computed([1, 1, 2, 3, 1]) == [1, 2, 3]
    assert computed([3, 4, 2]) == [4]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]


def test_an_interrupted_embedding_resumes():
    with pytest.raises(KeyboardInterrupt):
        Angles(fail_at=4)([1, 2, 3, 4, 5])
    assert computed([1, 2, 3, 4, 5]) == [3, 4, 5]


def test_other_weights_or_settings_get_other_vectors(tmp_path):
    source = str(tiny_bert(tmp_path / "model"))
    first = encoders.text_encoder(source)
    cls_pooled = encoders.text_encoder(source, first.record | {"pooling": "cls"})
    retrained = encoders.text_encoder(str(tiny_bert(tmp_path / "model", seed=1)))
    assert len({encoder(["a"]).tobytes() for encoder in (first, cls_pooled, retrained)}) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b"TABLE", b"\xff\xfeBLE"),
        lambda content: content.replace(b"checksum", b"checksun"),
        lambda content: content.replace(np.cos(np.float32(1)).tobytes()[1:], bytes(3)),
    ],
)
def test_a_damaged_cache_heals(file, damage):
    computed([1, 2])
    file.write_bytes(damage(file.read_bytes()))
    assert 1 in computed([1, 2])
    assert computed([1, 2]) == []


@pytest.mark.parametrize("blocked", ["jaxnoise", "jaxnoise/embeddings/vectors.sqlite/x"])
def test_an_unwritable_cache_is_done_without(tmp_path, blocked):
    (tmp_path / blocked).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / blocked).touch()
    assert computed([1, 2, 3]) == computed([1, 2, 3]) == [1, 2, 3]


def test_a_locked_cache_is_left_alone(file, monkeypatch):
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0)
    computed([1])
    with contextlib.closing(sqlite3.connect(file)) as other_process:
        other_process.execute("BEGIN EXCLUSIVE")
        assert computed([1]) == [1]
    assert computed([1]) == []


def test_the_oldest_vectors_make_way(file, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2**19)
    store, keys = cache.VectorCache(), [str(n).encode() for n in range(1000)]
    for start in range(0, 1000, 50):
        store.put(dict.fromkeys(keys[start : start + 50], np.ones(384)))
    kept = list(store.get(keys))
    assert len(kept) > 200 and kept == keys[-len(kept) :]
    assert file.stat().st_size < 1.3 * cache.MAX_BYTES


def test_a_log_gets_lines_only_when_it_takes_long(capsys, monkeypatch):
    computed([1, 2, 3])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("jaxnoise.models.encoders.encoder._LOG_SECONDS", 0)
    computed([1, 2, 3])
    assert capsys.readouterr().out.startswith("Embedding angles: 2 of 3  left ")

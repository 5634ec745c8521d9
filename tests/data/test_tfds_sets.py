import importlib.machinery
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from jaxnoise import noise
from jaxnoise.data import pictures
from jaxnoise.data.corruption import apply_noise
from jaxnoise.data.sources import load
from jaxnoise.errors import UserError

COUNTS = {"train": 60, "validation": 6, "test": 3}


@pytest.fixture(scope="session")
def tfds():
    """TFDS, with a data set shaped like CIFAR whose examples need no download."""
    tfds = pytest.importorskip("tensorflow_datasets")

    class ToyShades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = Path(__file__).parent

        def _info(self):
            features = {
                "id": tfds.features.Text(),
                "image": tfds.features.Image(shape=(4, 4, 1)),
                "label": tfds.features.ClassLabel(names=["a", "b", "c"]),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(split) for split in COUNTS}

        def _generate_examples(self, split):
            for i in range(COUNTS[split]):
                image, label = Image.new("L", (4, 4), i), -1 if split == "test" else i % 3
                yield i, {"id": f"{split}_{i:05}", "image": image, "label": label}

    return tfds


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Fails a test that tries to connect anywhere, before it can."""

    def refuse(*args, **kwargs):
        pytest.fail("tried to use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def pretend_tensorflow(monkeypatch, installed):
    find = importlib.util.find_spec
    spec = importlib.machinery.ModuleSpec("tensorflow", None) if installed else None
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: spec if n == "tensorflow" else find(n, *a)
    )


@pytest.fixture(scope="session")
def data_dir(tfds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(folder))
        pretend_tensorflow(patch, True)
        load("toy_shades")  # The first use prepares it.
    return folder


@pytest.fixture
def prepared(data_dir, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(data_dir))


def test_examples_come_back_in_their_original_order(prepared, data_dir):
    for source in ("toy_shades", "toy_shades:1.0.0", str(data_dir / "toy_shades/1.0.0")):
        dataset = load(source)
        assert (dataset.name, dataset.class_names) == ("toy_shades", ("a", "b", "c"))
        assert dataset.train.inputs.shape == (60, 4, 4, 1)
        assert dataset.train.inputs[:, 0, 0, 0].tolist() == dataset.train.ids.tolist()
        assert dataset.train.labels.tolist() == [0, 1, 2] * 20
        assert len(dataset.tests["test"]) == COUNTS["validation"]


def test_a_large_set_streams_in_the_same_order(prepared, monkeypatch):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", 0)
    images = load("toy_shades").train.inputs
    assert [images[row].getpixel((0, 0)) for row in range(60)] == list(range(60))


def test_a_shuffled_sharded_pipeline_keeps_each_noisy_label(data_dir, tfds):
    grain = pytest.importorskip("grain")
    source = tfds.builder("toy_shades", data_dir=data_dir).as_data_source("train")
    key, matrix = jax.random.key(0), noise.symmetric(3, 0.5)
    flip, seen = noise.CorruptLabels(key, matrix, keep_clean="clean"), {}
    for shard in range(2):
        epochs = grain.MapDataset.source(source).shuffle(seed=1).repeat(2)[shard::2].map(flip)
        for example in epochs.to_iter_dataset(grain.ReadOptions(num_threads=2)):
            seen.setdefault(example["id"], []).append((example["clean"], example["label"]))
    assert len(seen) == 60
    assert all(first == second for first, second in seen.values())
    clean, noisy = np.array([visits[0] for visits in seen.values()]).T
    assert 15 < (clean != noisy).sum() < 45
    np.testing.assert_array_equal(noisy, noise.corrupt(key, clean, matrix, ids=list(seen)))


def test_preparing_without_tensorflow_names_the_install_command(tfds, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    pretend_tensorflow(monkeypatch, False)
    with pytest.raises(UserError, match=r"pip install '\.\[prepare\]'"):
        load("toy_shades")


def test_another_file_format_is_explained(data_dir, tmp_path, monkeypatch):
    shutil.copytree(data_dir, tmp_path, dirs_exist_ok=True)
    info = tmp_path / "toy_shades/1.0.0/dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(UserError, match=r"array_record format\. Set TFDS_DATA_DIR"):
        load("toy_shades")


def test_another_librarys_dataset_info_is_explained(tfds, tmp_path):
    (tmp_path / "dataset_info.json").write_text('{"citation": "", "features": {}}')
    with pytest.raises(UserError, match="TFDS cannot open it"):
        load(str(tmp_path))


@pytest.mark.slow  # Listing TFDS's names imports hundreds of modules.
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("cifar_10", "Did you mean cifar10"),
        ("photos/cats", "neither a file"),
        ("my photos", "neither a file"),
        ("someone:something", "neither a file"),
        ("iris", "not an image classification set"),
    ],
)
def test_a_mistyped_source_stays_off_the_network(prepared, source, message):
    with pytest.raises(UserError, match=message):
        load(source)


WITHOUT_TENSORFLOW = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *args: None if name == "tensorflow" else find(name, *args)
from jaxnoise.data.sources import load
print(len(load("toy_shades").train))
"""


@pytest.mark.slow
def test_prepared_data_needs_neither_tensorflow_nor_the_builder(prepared):
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TENSORFLOW]).strip() == b"60"


@pytest.mark.slow
def test_cifar10n_worst_on_the_real_cifar10(shared, tfds):
    folder = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    if not list(folder.glob("cifar10/*/cifar10-train.array_record*")):
        pytest.skip("CIFAR-10 is not prepared")
    dataset, file = load("cifar10"), shared / "data/cifar10n/CIFAR-10_human.pt"
    noisy = apply_noise(f"human('worst', path={str(file)!r})", dataset, jax.random.key(0))
    assert round(100 * np.mean(noisy.labels != dataset.train.labels), 2) == 40.21

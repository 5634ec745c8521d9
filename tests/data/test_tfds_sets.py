import importlib.machinery
import importlib.util
import os
import resource
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from PIL import Image

from jaxnoise import noise
from jaxnoise.data import pictures
from jaxnoise.data.corruption import apply_noise
from jaxnoise.data.sources import load
from jaxnoise.data.tables import Options
from jaxnoise.errors import UserError
from jaxnoise.training import fingerprint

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

    class ToyShadesN(ToyShades):
        """Shaped like cifar10_n, whose test split has no noisy labels."""

        pkg_dir_path = Path(__file__).parent

        def _info(self):
            features = {**super()._info().features}
            features["worse_label"] = tfds.features.ClassLabel(num_classes=3)
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _generate_examples(self, split):
            for i, example in super()._generate_examples(split):
                yield i, {**example, "worse_label": i % 2 if split == "train" else -1}

    return tfds


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Fails a test that tries to connect anywhere, before it can."""

    def refuse(*args, **kwargs):
        pytest.fail("tried to use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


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


def test_a_streamed_sets_shards_count_wherever_they_lie(data_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", 0)
    original = data_dir / "toy_shades/1.0.0"
    copy = shutil.copytree(original, tmp_path / "copy")
    before = fingerprint.of_dataset(load(str(original)))
    assert fingerprint.of_dataset(load(str(copy))) == before
    os.utime(next(copy.glob("*train.array_record*")), (1e9, 1e9))
    assert fingerprint.changes(before, fingerprint.of_dataset(load(str(copy))))


def test_noisy_labels_are_asked_for_and_the_clean_ones_too(prepared, monkeypatch):
    pretend_tensorflow(monkeypatch, True)
    with pytest.raises(UserError, match="label_column to one of: worse_label, clean_label"):
        load("toy_shades_n")
    noisy = load("toy_shades_n", table_options=Options("worse_label"))
    assert (noisy.class_names, noisy.train.labels.tolist()) == (("a", "b", "c"), [0, 1] * 30)
    assert noisy.tests["test"].labels.tolist() == [0, 1, 2] * 2
    assert "  Examples of the split 'test', left out: 3" in noisy.notes
    clean = load("toy_shades_n", table_options=Options("clean_label"))
    assert clean.train.labels.tolist() == [0, 1, 2] * 20
    with pytest.raises(UserError, match="no label 'worse_label'"):
        load("toy_shades", table_options=Options("worse_label"))


@pytest.fixture
def reads(tfds, monkeypatch):
    """The arguments of each read from a shard."""
    from array_record.python import array_record_module

    calls = []

    class Reader(array_record_module.ArrayRecordReader):
        def read(self, *arguments):
            calls.append(arguments)
            return super().read(*arguments)

    monkeypatch.setattr(array_record_module, "ArrayRecordReader", Reader)
    return calls


def test_a_small_set_is_read_in_one_pass(prepared, reads):
    load("toy_shades")
    assert sorted(reads, key=len) == [([0],), ([0],), (0, 6), (0, 60)]


def test_the_labels_of_a_large_set_are_kept(prepared, reads, monkeypatch, cache):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", 0)
    passes = []
    for damaged in (False, True, False, False):
        reads.clear()
        assert load("toy_shades").train.labels.tolist() == [0, 1, 2] * 20
        passes.append(reads.count((0, 60)))
        for file in cache.rglob("*.npz") if damaged else ():
            file.write_bytes(file.read_bytes()[:99])
    assert passes == [1, 0, 1, 0]


def test_more_shards_than_open_files(tfds, tmp_path):
    from array_record.python.array_record_module import ArrayRecordWriter

    from jaxnoise.data.shards import Shards

    parts = [SimpleNamespace(filename=str(tmp_path / str(n)), take=2) for n in range(1024)]
    for number, part in enumerate(parts):
        writer = ArrayRecordWriter(part.filename, "group_size:1")
        for row in (2 * number, 2 * number + 1):
            writer.write(str(row).encode())
        writer.close()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, limits[0]), limits[1]))
    try:
        shards, rows = Shards(parts), np.random.default_rng(0).permutation(2048).tolist()
        assert list(map(int, shards)) == list(range(2048))
        with ThreadPoolExecutor(16) as pool:
            assert list(map(int, pool.map(shards.__getitem__, rows))) == rows
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    Path(parts[0].filename).write_bytes(b"cut short")
    for read in (list, lambda shards: shards[0]):
        with pytest.raises(UserError, match="prepare the set again"):
            read(Shards(parts))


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

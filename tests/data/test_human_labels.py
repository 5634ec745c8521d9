import functools
import hashlib
import http.server
import pickle
import threading
import zipfile

import numpy as np
import pooch
import pytest

from jaxnoise.data import corruption
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError

NAME = "CIFAR-10_human.pt"
COLUMNS = {"clean_label": np.arange(6), "worse_label": np.array([5, 1, 2, 0, 4, 3])}


def split(ids, labels=None):
    ids = np.array(ids)
    return Split(np.zeros((len(ids), 1)), ids if labels is None else np.array(labels), ids)


def human_labels(label_set, train, path=""):
    return corruption.human(Dataset("cifar", train, {}, ()), label_set, path).labels


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a made-up label file from this machine, and makes its SHA-256 the known one."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(corruption, "CIFAR_N_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")

    def write(content):
        with zipfile.ZipFile(tmp_path / NAME, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(content, protocol=2))
        digest = hashlib.sha256((tmp_path / NAME).read_bytes()).hexdigest()
        monkeypatch.setitem(corruption.CIFAR_N_SHA256, NAME, digest)
        return tmp_path / NAME

    yield write
    server.shutdown()
    server.server_close()


def test_labels_are_downloaded_once_and_joined_on_ids(publish):
    file = publish(COLUMNS)
    assert human_labels("worst", split([3, 0, 1])).tolist() == [0, 5, 1]
    file.unlink()
    assert human_labels("Worst", split([5, 3])).tolist() == [3, 0]


def test_a_failed_download_says_where_to_put_the_file(publish):
    with pytest.raises(UserError, match=r"(?s)Cannot download .*404.*save it as .*cache"):
        human_labels("worst", split([0]))


def test_a_changed_file_is_neither_kept_nor_opened(publish, tmp_path):
    file = publish(COLUMNS)
    file.write_bytes(file.read_bytes() + b"!")
    for path in ("", str(file)):
        with pytest.raises(UserError, match="SHA-256"):
            human_labels("worst", split([0]), path)
    assert not list((tmp_path / "cache").iterdir())


def test_only_arrays_are_unpickled(publish):
    publish({**COLUMNS, "other": range(3)})
    with pytest.raises(UserError, match="not an array type"):
        human_labels("worst", split([0]))


@pytest.mark.parametrize("examples", [split([0, 1, 2], [0, 2, 1]), split([0, 6, 7], [0, 5, 5])])
def test_other_data_is_refused(write_npz, examples):
    with pytest.raises(UserError, match="disagree with the data at 2 of 3 examples"):
        human_labels("worst", examples, write_npz(**COLUMNS))


@pytest.mark.parametrize(
    ("label_set", "wrong"),
    [
        ("aggregate", 4505),
        ("random1", 8617),
        ("random2", 9061),
        ("random3", 8820),
        ("worst", 20104),
        ("fine", 20100),
        ("coarse", 13202),
    ],
)
def test_the_authors_files(shared, label_set, wrong):
    name, _, clean_key = corruption.CIFAR_N_LABEL_SETS[label_set]
    folder = shared / "data" / ("cifar10n" if name == NAME else "cifar100n")
    clean = np.load(folder / "labels.npz")[clean_key]
    noisy = human_labels(label_set, split(np.arange(50_000), clean), str(folder / name))
    assert (noisy != clean).sum() == wrong

"""Each base recipe takes real steps on a few made-up images, laid out like the real ones."""

import math

import jax
import numpy as np
import pytest
from PIL import Image

from jaxnoise import config
from jaxnoise.train import train

pytestmark = pytest.mark.slow


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def write_images(root, paths):
    for path, image in zip(paths, pixels(len(paths), 40, 48, 3), strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / path, "JPEG")


def write_list(file, paths, labelled=True):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{p} {i}\n" if labelled else f"{p}\n" for i, p in enumerate(paths)))


def run(spec, tmp_path, overrides):
    short = {"epochs": 1, "batch_size": 4, "report": False}
    settings = config.resolve(config.load(spec), short, overrides)
    summary = train(settings, tmp_path / "run", devices=jax.devices()[:1])
    assert math.isfinite(summary["train_loss"])
    assert summary["epoch"] == 1
    return summary


@pytest.mark.parametrize(
    ("spec", "shape", "classes"),
    [
        ("variation_bounded:cifar10,vel,asymmetric0.4", (32, 32, 3), 10),
        ("variation_bounded:cifar100,nce+vce,instance0.6", (32, 32, 3), 100),
        ("additive:cifar10,nrfl,symmetric0.6", (32, 32, 3), 10),
        ("additive:mnist,wrll,symmetric0.3,resnet18", (28, 28, 1), 10),
    ],
)
def test_small_images(spec, shape, classes, tmp_path, capsys):
    x, y, names = pixels(10, *shape), np.arange(10), np.arange(classes).astype(str)
    # One image under every label: whatever the model predicts, exactly one of them is right.
    test = {"x_test": np.repeat(255 - x[:1], classes, axis=0), "y_test": np.arange(classes)}
    np.savez(tmp_path / "few.npz", x=x, y=y, class_names=names, **test)
    summary = run(spec, tmp_path, {"data.source": tmp_path / "few.npz"})
    assert summary["num_classes"] == classes
    assert summary["test_accuracy"] == pytest.approx(1 / classes)
    assert summary["train_size"] == (8 if spec.startswith("additive") else 10)
    assert ("Derived, not published" in capsys.readouterr().out) == ("cifar100" not in spec)


def test_webvision(tmp_path, monkeypatch):
    pytest.importorskip("grain")
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "data/webvision"
    for folder, listing, paths in [
        ("", "info/train_filelist_google.txt", [f"google/q000{i}/a.jpg" for i in range(8)]),
        ("val_images_256", "info/val_filelist.txt", ["val000001.jpg", "val000002.jpg"]),
        ("ilsvrc12", "ilsvrc12/val.txt", ["ILSVRC2012_val_00000001.JPEG"]),
    ]:
        write_images(root / folder, paths)
        write_list(root / listing, paths)
    summary = run("variation_bounded:webvision,nfl+nnfl", tmp_path, {"data.image_size": 32})
    assert summary["num_classes"] == 50 and "ilsvrc12_accuracy" in summary


@pytest.mark.hub
def test_clothing1m(tmp_path, monkeypatch):
    pytest.importorskip("grain")
    monkeypatch.chdir(tmp_path)
    root, paths = tmp_path / "data/clothing1m", [f"images/0/0{i}/1,{i}.jpg" for i in range(8)]
    write_images(root, paths)
    for name in ("noisy_label_kv.txt", "clean_label_kv.txt"):
        write_list(root / name, paths)
    for name in ("noisy_train_key_list.txt", "clean_test_key_list.txt"):
        write_list(root / name, paths, labelled=False)
    summary = run("variation_bounded:clothing1m,nce+vce", tmp_path, {"data.image_size": 32})
    assert summary["num_classes"] == 14

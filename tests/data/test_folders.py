import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from jaxnoise.data import conforming, pictures, unlabelled
from jaxnoise.data.sources import load
from jaxnoise.errors import UserError


@pytest.fixture
def tree(tmp_path, write_image):
    def write(*paths):
        for shade, path in enumerate(paths):
            write_image(tmp_path / path, (shade, 0, 0))
        return str(tmp_path)

    return write


def test_a_folder_per_class_as_systems_leave_it(tree, tmp_path):
    root = tree("dog/b.PNG", "dog/2020/a.bmp", "chât/z.png", ".cache/a.png", "__MACOSX/dog/a.png")
    for litter in ("dog/.DS_Store", "dog/._b.PNG", "dog/Thumbs.db", "README.txt"):
        (tmp_path / litter).write_text("litter")
    dataset = load(root)
    assert (dataset.class_names, dataset.tests) == (("chât", "dog"), {})
    assert dataset.train.names.tolist() == ["chât/z.png", "dog/2020/a.bmp", "dog/b.PNG"]
    assert dataset.train.labels.tolist() == [0, 1, 1]
    assert dataset.train.inputs.shape == (3, 6, 8, 3)
    assert dataset.train.inputs[:, 0, 0, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize("held_out", ["test", "val", "Validation"])
def test_splits_inside_share_the_training_classes(tree, held_out):
    dataset = load(tree("Train/2/a.png", "Train/10/a.png", f"{held_out}/10/a.png"))
    assert dataset.class_names == ("2", "10")
    assert {name: split.labels.tolist() for name, split in dataset.tests.items()} == {"test": [1]}


def test_test_and_val_are_both_kept_unless_one_is_unlabelled(tree, tmp_path):
    root = tree("train/a/1.png", "train/b/1.png", "val/a/1.png", "test/1.png")
    assert load(root).tests["test"].names.tolist() == ["val/a/1.png"]
    assert list(load(tree("test/b/1.png")).tests) == ["test", "val"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("training_set/training_set/{}", "test_set/test_set/{}"),
        ("archive/seg_train/{}", "archive/seg_test/{}"),
        ("Train Data/{}", "ValidationSet/{}"),
        ("train/{}", "eval/{}"),
        ("{}/train", "{}/test"),
        ("{}", "test/{}"),
    ],
)
def test_folders_for_training_and_testing_are_no_classes(tree, train, test):
    paths = [f"{split.format(name)}/1.png" for split in (train, test) for name in ("cats", "dogs")]
    dataset = load(tree(*paths))
    assert dataset.class_names == ("cats", "dogs")
    assert dataset.train.names.tolist() + dataset.tests["test"].names.tolist() == paths
    assert dataset.train.labels.tolist() == dataset.tests["test"].labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    "names", [("dog", "freight_train", "test_tube"), ("exam", "test"), ("a", "b")]
)
def test_classes_may_be_called_so_too(tree, names):
    assert load(tree(*(f"all/{name}/1.png" for name in names))).class_names == names


def test_every_file_is_used_or_counted(tree, tmp_path):
    root = tree("train/a/1.png", "train/b/2.jpg", "train/3.png", "val/4.png", "extra/a/5.png")
    (tmp_path / "train/b/2.jpg").rename(tmp_path / "train/b/2")
    (tmp_path / "train/a/README").write_text("cats")
    assert load(root).notes[:5] == (
        f"Read {root}: 2 examples to train on.",
        "  Images that are in no class's folder, left out: 2 (train/3.png, val/4.png)",
        "  Images outside the folders for training and testing, left out: 1 (extra/a/5.png)",
        "  Files that are not images, left out: 1 (train/a/README)",
        "  2 classes, fewest first: 'a' 1, 'b' 1",
    )


def write_deep_colour(path, pixels):
    """Writes a PNG with 16 bits for each of three channels, which Pillow cannot."""
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_16_bit_images_keep_their_contrast_and_their_brightness(tmp_path, bits):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    colour = np.dstack([ramp, ramp.T, ramp // 2])
    for name in "abc":
        (tmp_path / name).mkdir()
    Image.fromarray(ramp << (bits - 8)).save(tmp_path / "a/bright.png")
    Image.fromarray(ramp // 32 << (bits - 8)).save(tmp_path / "b/dark.tif")
    write_deep_colour(tmp_path / "c/colour.png", colour << (bits - 8))
    dataset = load(str(tmp_path))
    np.testing.assert_array_equal(dataset.train.inputs[:2, ..., 0], [ramp, ramp // 32])
    np.testing.assert_array_equal(dataset.train.inputs[2], colour)

    assert json.loads(dataset.files[conforming.DEPTH_FILE]) == {"bits": bits}
    new, _, _ = unlabelled.read(tmp_path / "b", bits)
    np.testing.assert_array_equal(new[0], ramp // 32)
    if bits > 8:
        with pytest.raises(UserError, match=f"uses {bits} bits, but the training images use 8"):
            unlabelled.read(tmp_path / "a", 8)


@pytest.mark.parametrize("limit", [0, 2**20])
def test_all_broken_images_are_named_at_once(tree, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", limit)
    root = tree(*(f"{s}/{c}/{n:02}.png" for s in ("train", "val") for c in "ab" for n in range(40)))
    for path in ("train/a/01.png", "train/b/02.png", "val/a/01.png"):
        (tmp_path / path).write_bytes((tmp_path / path).read_bytes()[:45])
    with pytest.raises(UserError, match=r"(?s)3 images.*train/a/01.*train/b/02.*val/a/01"):
        load(root)


def test_train_can_be_a_class(tree):
    assert load(tree("bus/1.png", "train/1.png")).class_names == ("bus", "train")


def test_a_test_folder_is_fitted_to_the_training_arrays(tree, write_npz):
    source = write_npz(x=np.zeros((2, 4, 4), np.uint8), y=["a", "b"])
    test = load(source, test_source=tree("b/1.png")).tests["test"]
    assert (test.inputs.shape, test.labels.tolist()) == ((1, 4, 4, 1), [1])


def test_images_of_any_size_mode_and_orientation(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    Image.fromarray(np.full((5, 9), 128 * 256, np.uint16)).save(tmp_path / "a/deep.png")
    Image.new("RGB", (7, 7), (128,) * 3).convert("CMYK").save(tmp_path / "a/print.tiff")
    Image.new("RGBA", (30, 9), (0, 0, 0, 127)).save(tmp_path / "a/with_alpha.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # Show it turned clockwise, so that the white left half is on top.
    halves = np.repeat(np.array([[255, 0]], np.uint8), 8, axis=1).repeat(16, axis=0)
    Image.fromarray(halves).save(tmp_path / "b/phone.jpg", exif=exif)
    images = load(str(tmp_path)).train.inputs
    assert images.shape == (4, 224, 224, 3)
    assert (images[:3] == 128).all()
    assert images[3, :50].min() > 240 and images[3, -50:].max() < 15


def test_what_does_not_fit_stays_on_disk(tree, monkeypatch):
    root = tree("a/1.png", "b/1.png")
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", 2 * 4 * 4 * 3)
    assert load(root, image_size=4).train.inputs.shape == (2, 4, 4, 3)
    second = load(root, image_size=5).train.take(np.array([1]))
    assert second.inputs[0].getpixel((0, 0)) == (1, 0, 0)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["1.png", "2.png"], "no folders of images"),
        (["a/1.png"], "at least two classes"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "test/c/1.png .* label 'c'"),
        (["a/" + "deep/" * 21 + "1.png"], "over 20 folders deep"),
    ],
)
def test_a_bad_layout_is_explained(tree, paths, message):
    with pytest.raises(UserError, match=message):
        load(tree(*paths))


@pytest.mark.parametrize("kept", [0, 45])
def test_an_unreadable_image_is_named(tree, tmp_path, kept):
    root, file = tree("a/1.png", "b/2.png"), tmp_path / "b/2.png"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"Cannot read the image .*b/2\.png"):
        load(root)


def test_classes_that_look_alike_are_pointed_out(tree):
    *_, note = load(tree("big cat/a.png", "big_cat/a.png", "dog/a.png")).notes
    assert note.endswith(": 'big cat' and 'big_cat'")


@pytest.mark.parametrize("limit", [0, 2**20])
def test_stacks_and_animations_are_counted(tree, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", limit)
    root = tree("a/1.png", "b/1.png")
    first, second = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
    for name in ("2.gif", "3.tif"):
        first.save(tmp_path / "a" / name, save_all=True, append_images=[second])
    dataset = load(root)
    note = "Stacks and animations, beyond their first frame, left out: 2 (a/2.gif, a/3.tif)"
    assert f"  {note}" in dataset.notes and note in unlabelled.read(root)[2]
    assert (
        np.asarray(
            dataset.train.inputs[1].convert("RGB") if not limit else dataset.train.inputs[1]
        )[0, 0, 0]
        == 255
    )

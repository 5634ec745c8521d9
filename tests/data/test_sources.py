import numpy as np
import pytest
from PIL import Image

from jaxnoise.data.sources import load
from jaxnoise.errors import UserError

RAMP = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)


def two_classes(folder, pixels=RAMP, suffix="png"):
    for name in "ab":
        (folder / name).mkdir(parents=True)
        Image.fromarray(pixels).save(folder / name / f"1.{suffix}")
    return str(folder)


def test_a_folder_named_like_a_call_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two_classes(tmp_path / "photos(1)")
    assert load("photos(1)").class_names == ("a", "b")


def test_a_split_cannot_take_the_name_of_the_metric_that_chooses_epochs(tmp_path):
    for split in ("train", "test", "validation"):
        two_classes(tmp_path / split)
    assert list(load(str(tmp_path)).tests) == ["test", "validation_set"]


@pytest.mark.parametrize(
    ("pixels", "suffix"), [(RAMP * np.uint16(257), "pgm"), (RAMP.astype(np.float32), "tif")]
)
def test_deep_pixels_keep_their_shades(pixels, suffix, tmp_path):
    images = load(two_classes(tmp_path, pixels, suffix)).train.inputs
    np.testing.assert_array_equal(images[0, ..., 0], RAMP)


@pytest.mark.parametrize("pixels", [RAMP / np.float32(255), RAMP * np.int32(1000)])
def test_pixels_of_an_unknown_range_are_refused(pixels, tmp_path):
    with pytest.raises(UserError, match=r"1\.tif: it has signed or 32-bit pixels"):
        load(two_classes(tmp_path, pixels, "tif"))

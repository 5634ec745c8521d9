import subprocess
import sys

import numpy as np
import pytest
from etils import epath
from PIL import Image

from jaxnoise.data import cropping, decoding, pictures
from jaxnoise.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 24, 32, 3), dtype=np.uint8)
ROWS = np.arange(8).reshape(2, 4)


def read(rows, crop="random_resized", seed=(0, 0), source=None):
    pytest.importorskip("grain")
    source = source or pictures.from_array(IMAGES)
    return np.stack(list(pictures.stream(source, rows, crop, 24, seed)))


def shown(crop, rng=None, width=250, height=200):
    """The left, top, width and height of the part of a picture that a crop keeps."""
    ramps = np.dstack([*np.indices((height, width))[::-1], np.zeros((height, width))])
    image = Image.fromarray(ramps.astype(np.uint8))
    cut = np.asarray(cropping.crop_and_resize(image, (224, 224), crop, rng), int)
    return np.array([*cut[0, 0, :2], *(cut[-1, -1, :2] - cut[0, 0, :2] + 1)])


def test_batches_hold_the_rows_asked_for():
    rows = np.array([[5, 0], [7, 7]])
    np.testing.assert_array_equal(read(rows, "center"), IMAGES[rows][..., 4:28, :], strict=True)
    assert not list(pictures.stream(pictures.from_array(IMAGES), ROWS[:0], "center", 8, None))


@pytest.mark.parametrize("crop", ["random_resized", "squash_random"])
def test_a_crop_depends_on_the_seed_and_the_row_alone(crop):
    whole = read(ROWS, crop)
    np.testing.assert_array_equal(read(ROWS[::-1, 2:], crop), whole[::-1, 2:])
    assert (read(ROWS, crop, seed=(0, 1)) != whole).any(axis=(2, 3, 4)).all()
    for_evaluation = cropping.crop_and_resize(Image.fromarray(IMAGES[5]), (24, 24), crop)
    np.testing.assert_array_equal(read(ROWS, crop, seed=None)[1, 1], for_evaluation)


@pytest.mark.parametrize(
    ("crop", "box"),
    [
        ("center", (25, 0, 200, 200)),
        ("random_resized", (37.5, 12.5, 175, 175)),
        ("squash_random", (15.6, 12.5, 218.75, 175)),
    ],
)
def test_evaluation_geometry(crop, box):
    np.testing.assert_allclose(shown(crop), box, atol=1.5)


def test_random_resized_crops_cover_the_published_range():
    rng = np.random.default_rng(0)
    _, _, width, height = np.array([shown("random_resized", rng) for _ in range(150)]).T
    area, aspect = width * height / (250 * 200), width / height
    assert 0.075 < area.min() < 0.12 and 0.8 < area.max() <= 1
    assert 0.73 < aspect.min() < 0.8 and 1.25 < aspect.max() < 1.37
    assert shown("random_resized", rng, height=3)[3] == 3


def test_an_unreadable_image_is_named(tmp_path, write_image):
    write_image(tmp_path / "good.jpg")
    (tmp_path / "bad.jpg").write_text("<html>404</html>")
    files = pictures.from_files(epath.Path(tmp_path), np.array(["good.jpg", "bad.jpg", "gone.jpg"]))
    for row, name in ((1, "bad.jpg"), (2, "gone.jpg")):
        with pytest.raises(UserError, match=f"^Cannot read the image .*{name}.* remove it.$"):
            read(np.array([[0, 0], [0, row]]), source=files)


def test_only_a_few_batches_are_read_ahead():
    pytest.importorskip("grain")
    opened = []

    def open_one(row):
        opened.append(row)
        return Image.new("RGB", (4, 4))

    source, rows = (
        pictures.LazyPictures(open_one, np.arange(4000), int),
        np.arange(4000).reshape(-1, 4),
    )
    stream = pictures.stream(source, rows, "center", 4, None)
    next(stream)
    stream.close()
    assert 4 <= len(opened) <= 16


PEAK_MEMORY = """
import resource, sys
import numpy as np
from jaxnoise.data import pictures, sources
pictures.MEMORY_LIMIT = 0
train = sources.load(sys.argv[1]).train
rows = np.arange(len(train)).reshape(-1, 25)
batches = pictures.stream(train.inputs, rows, "random_resized", 224, (0,))
seen = sum(map(len, batches))
print(seen, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
def test_ten_times_the_images_take_the_same_memory(tmp_path, write_image):
    pytest.importorskip("grain")
    content, peaks = write_image(tmp_path / "one.jpg", size=(320, 256)).read_bytes(), []
    for count in (400, 4000):  # Held in memory, 4,000 would take 600 MB.
        for i in range(count):
            file = tmp_path / f"{count}/{i % 2}/{i}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        # The shell forks, so the peak starts afresh rather than from this process's.
        command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", PEAK_MEMORY]
        seen, peak = map(int, subprocess.check_output([*command, tmp_path / str(count)]).split())
        assert seen == count
        peaks.append(peak)
    assert peaks[1] < 1.2 * peaks[0]


def test_16_bit_opacity_is_not_taken_for_brightness():
    pixels = np.array([[[1020, 512, 0, 65535], [0, 0, 0, 0]]], np.uint16)
    picture = decoding.to_picture(pixels, 0, "")
    assert np.asarray(picture).tolist() == [[[255, 128, 0, 255], [0, 0, 0, 0]]]

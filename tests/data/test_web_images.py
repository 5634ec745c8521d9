import pytest

from jaxnoise.data.sources import load
from jaxnoise.errors import UserError
from jaxnoise.train import train


def write_lines(path, lines):
    """As Windows would save them, with a blank line at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\r\n".join([*lines, "", ""]).encode("utf-8-sig"))


@pytest.fixture
def webvision(tmp_path, write_image):
    root = tmp_path / "web"
    train = {"google/q0001/a.jpg": 0, "google/q0090/b c.jpg": 49, "google/q0091/absent.jpg": 50}
    write_lines(root / "info/train_filelist_google.txt", [f"{k} {v}" for k, v in train.items()])
    write_lines(root / "info/val_filelist.txt", ["val1.jpg 7", "absent.jpg 999"])
    write_lines(root / "info/synsets.txt", [f"n{i:08} fish {i}, Piscis" for i in range(1000)])
    for path in [*list(train)[:2], "val_images_256/val1.jpg"]:
        write_image(root / path)
    return root


@pytest.fixture(params=["", "annotations"])
def clothing(request, tmp_path, write_image):
    lists, paths = tmp_path / request.param, [f"images/0/0{i}/1,{i}.jpg" for i in range(4)]
    write_lines(lists / "noisy_label_kv.txt", [f"{p} {13 - i}" for i, p in enumerate(paths)])
    write_lines(lists / "clean_label_kv.txt", [f"{path} 2" for path in paths[1:]])
    write_lines(lists / "noisy_train_key_list.txt", [paths[1], paths[0]])
    write_lines(lists / "clean_test_key_list.txt", paths[3:])
    for path in paths:
        write_image(tmp_path / path)
    return lists


def test_webvision_keeps_the_first_50_classes_and_streams(webvision):
    dataset = load(str(webvision))
    assert (dataset.name, dataset.num_classes) == ("webvision", 50)
    assert dataset.class_names[49] == "fish 49"
    assert dataset.train.labels.tolist() == [0, 49]
    assert {name: split.labels.tolist() for name, split in dataset.tests.items()} == {"test": [7]}
    assert dataset.train.inputs[1].size == dataset.tests["test"].inputs[0].size == (8, 6)


def test_ilsvrc12_as_a_folder_per_synset(webvision, write_image):
    for i in range(52):
        write_image(webvision / f"ilsvrc12/val/n{i:08}/{i}.JPEG")
    assert load(str(webvision)).tests["ilsvrc12"].labels.tolist() == list(range(50))
    (webvision / "info/synsets.txt").unlink()
    assert load(str(webvision)).tests["ilsvrc12"].labels.tolist() == list(range(50))


def test_ilsvrc12_as_loose_images_with_a_list(webvision, tmp_path, write_image):
    write_image(tmp_path / "imagenet/2.JPEG")
    with pytest.raises(UserError, match="folder per synset"):
        load(str(webvision), test_source=str(tmp_path / "imagenet"))
    write_lines(tmp_path / "imagenet/val.txt", ["1.JPEG 65", "2.JPEG 3"])
    tests = load(str(webvision), test_source=str(tmp_path / "imagenet")).tests
    assert (tests["test"].labels.tolist(), tests["ilsvrc12"].labels.tolist()) == ([7], [3])


def test_clothing1m_trains_on_noisy_labels_and_tests_on_clean_ones(clothing, tmp_path):
    dataset = load(str(tmp_path))
    assert (dataset.name, dataset.num_classes) == ("clothing1m", 14)
    assert dataset.train.labels.tolist() == [12, 13]
    assert dataset.tests["test"].labels.tolist() == [2]
    assert dataset.train.inputs[0].size == (8, 6)


def test_a_listed_image_without_a_label_is_named(clothing, tmp_path):
    write_lines(clothing / "clean_test_key_list.txt", ["images/0/00/1,0.jpg"])
    with pytest.raises(UserError, match=r"1,0\.jpg, which has no label"):
        load(str(tmp_path))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["gone.jpg 1", "lost/a.jpg 1"], r"missing from .*: gone\.jpg, lost/a\.jpg"),
        (["val1.jpg 1", "val2.jpg"], "Line 2 of"),
        (["val1.jpg -1"], r"Example val1\.jpg .* label -1"),
        ([], "lists no image"),
    ],
)
def test_a_bad_list_is_explained(webvision, lines, message):
    write_lines(webvision / "info/val_filelist.txt", lines)
    with pytest.raises(UserError, match=message):
        load(str(webvision))


def test_one_broken_image_has_all_the_others_named(webvision, tmp_path, write_image):
    pytest.importorskip("grain")
    for folder, name in (("", "train_filelist_google"), ("val_images_256", "val_filelist")):
        write_lines(webvision / f"info/{name}.txt", [f"{n}.jpg {n % 2}" for n in range(64)])
        for n in range(64):
            write_image(webvision / folder / f"{n}.jpg", (4 * n, 0, 0))
        (webvision / folder / "1.jpg").write_text("<html>")  # Loading samples the even rows.
    settings = {"model.name": "mlp(widths=())", "data.image_size": 4, "batch_size": 64}
    with pytest.raises(UserError, match=r"(?s)2 images.*web/1.jpg.*256/1.jpg.*new --workdir"):
        train({**settings, "data.source": webvision}, tmp_path / "run")

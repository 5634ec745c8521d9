"""WebVision and Clothing1M, whose images and labels are given by lists."""

import posixpath
from collections.abc import Iterator, Sequence

from etils import epath

from jaxnoise.data import classes, folders
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.data.tables import table
from jaxnoise.errors import UserError

_MINI_CLASSES = 50
_CLOTHING_CLASSES = 14
_WEBVISION_LIST = "info/train_filelist_google.txt"
_CLOTHING_LABELS = "noisy_label_kv.txt"


def is_webvision(root: epath.Path) -> bool:
    return (root / _WEBVISION_LIST).exists()


def is_clothing1m(root: epath.Path) -> bool:
    return (_annotations(root) / _CLOTHING_LABELS).exists()


def webvision_mini(root: epath.Path, ilsvrc12: epath.Path | None = None) -> Dataset:
    """The first 50 classes of WebVision 1.0's Google images.

    Args:
      root: The folder that holds `info`, `google` and `val_images_256`.
      ilsvrc12: ImageNet's validation images, for a second test split. By default
        `root/ilsvrc12`, if it exists.
    """
    synsets = _class_names(root / "info/synsets.txt", _MINI_CLASSES)
    # A line is "n01440764 tench, Tinca tinca".
    names = tuple(line.split(maxsplit=1)[-1].split(",")[0] for line in synsets)
    train = _mini_split(root, root / _WEBVISION_LIST)
    tests = {"test": _mini_split(root / "val_images_256", root / "info/val_filelist.txt")}
    if ilsvrc12 is not None or (root / "ilsvrc12").exists():
        tests["ilsvrc12"] = _ilsvrc12(ilsvrc12 or root / "ilsvrc12", synsets)
    return Dataset("webvision", train, tests, names)


def clothing1m(root: epath.Path) -> Dataset:
    """Clothing1M's whole noisy training list and its clean test list."""
    lists = _annotations(root)
    names = _class_names(lists / "category_names_eng.txt", _CLOTHING_CLASSES)

    def split(keys_file: str, labels_file: str) -> Split:
        labels = dict(_paths_and_labels(lists / labels_file))
        paths = [line for _, line in _lines(lists / keys_file)]
        if unlabelled := [path for path in paths if path not in labels]:
            raise UserError(
                f"{lists / keys_file} lists {unlabelled[0]}, which has no label in {labels_file}. "
                "Use the two files of one release."
            )
        return _listed_split(
            root, [(path, labels[path]) for path in paths], lists / keys_file, len(names)
        )

    train = split("noisy_train_key_list.txt", _CLOTHING_LABELS)
    test = split("clean_test_key_list.txt", "clean_label_kv.txt")
    return Dataset("clothing1m", train, {"test": test}, names)


def _annotations(root: epath.Path) -> epath.Path:
    return root if (root / _CLOTHING_LABELS).exists() else root / "annotations"


def _mini_split(root: epath.Path, listing: epath.Path) -> Split:
    examples = [
        (path, label) for path, label in _paths_and_labels(listing) if label < _MINI_CLASSES
    ]
    return _listed_split(root, examples, listing, _MINI_CLASSES)


def _ilsvrc12(root: epath.Path, synsets: Sequence[str]) -> Split:
    """Reads a folder per synset, or loose images with a `val.txt` of names and class ids."""
    images = root / "val" if (root / "val").exists() else root
    if (root / "val.txt").exists():
        return _mini_split(images, root / "val.txt")
    present = folders.subfolders(images)
    wanted = [line.split()[0] for line in synsets]
    if wanted[0].isdecimal():  # With no list of synsets: class ids follow their sorted order.
        wanted = list(classes.in_order(present)[:_MINI_CLASSES])
    if len(set(wanted) & set(present)) < _MINI_CLASSES:
        raise UserError(
            f"{images} lacks some of ILSVRC12's first {_MINI_CLASSES} classes. It needs a folder "
            "per synset (n01440764, ...), or a val.txt of file names and class ids."
        )
    examples = [
        (f"{synset}/{path}", label)
        for label, synset in enumerate(wanted)
        for path in folders.image_paths(images / synset)
    ]
    return _listed_split(images, examples, images, len(synsets))


def _listed_split(
    root: epath.Path, examples: list[tuple[str, int]], listing: epath.Path, num_classes: int
) -> Split:
    if not examples:
        raise UserError(f"{listing} lists no image of the {num_classes} classes. Is it complete?")
    paths, labels = zip(*examples, strict=True)
    _check_present(root, paths, listing)
    return classes.check_ids(folders.file_split(root, paths, labels), num_classes, str(listing))


def _check_present(root: epath.Path, paths: Sequence[str], listing: epath.Path) -> None:
    """Finds a missing image now rather than hours in, with one listing per folder."""
    wanted: dict[str, set[str]] = {}
    for parent, name in map(posixpath.split, paths):
        wanted.setdefault(parent, set()).add(name)
    missing: list[str] = []
    for parent, names in wanted.items():
        folder = root / parent
        present = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
        missing += [posixpath.join(parent, name) for name in sorted(names - present)]
    if missing:
        raise UserError(
            f"{listing} lists images that are missing from {root}: {table.listing(missing, 1000)}. "
            "Unpack all of the image archives, or remove their lines."
        )


def _class_names(file: epath.Path, count: int) -> tuple[str, ...]:
    names = [line for _, line in _lines(file)] if file.exists() else []
    if len(names) < count:
        return tuple(str(label) for label in range(count))
    return tuple(names[:count])


def _paths_and_labels(file: epath.Path) -> Iterator[tuple[str, int]]:
    for number, line in _lines(file):
        try:
            path, label = line.rsplit(maxsplit=1)
            yield path, int(label)
        except ValueError:
            raise UserError(
                f"Line {number} of {file} should be a path, a space and a class id: {line[:80]!r}"
            ) from None


def _lines(file: epath.Path) -> Iterator[tuple[int, str]]:
    try:
        lines = file.read_bytes().decode("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {file}: {error}. Unpack the data set's lists.") from error
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())

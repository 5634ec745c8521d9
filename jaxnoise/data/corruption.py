"""The noises that the `noise` setting can name. To add one, list its function in `NOISES`."""

import dataclasses
import hashlib
import io
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxnoise import expressions, noise
from jaxnoise.data import arrays, classes
from jaxnoise.data.dataset import Dataset
from jaxnoise.data.downloads import download
from jaxnoise.errors import UserError

_USUAL_MAPS = {
    "digits": "mnist",
    "mnist": "mnist",
    "fashionmnist": "fashion_mnist",
    "cifar10": "cifar10",
    "cifar100": "cifar100_blocks",
}

CIFAR_N_URL = "https://raw.githubusercontent.com/UCSC-REAL/cifar-10-100n/49df7d8/data/"
CIFAR_N_SHA256 = {
    "CIFAR-10_human.pt": "873e69c39cb9b5e97fb6bae2d60bb59b38a5cbc31d2b868f7903dcb2b9dd2310",
    "CIFAR-100_human.pt": "bd2d80409754d420292d622e15e25248ba21e37d27429efac49c8da723f44394",
}
# The file, and the authors' keys for the noisy and the clean labels.
CIFAR_N_LABEL_SETS = {
    "aggregate": ("CIFAR-10_human.pt", "aggre_label", "clean_label"),
    "random1": ("CIFAR-10_human.pt", "random_label1", "clean_label"),
    "random2": ("CIFAR-10_human.pt", "random_label2", "clean_label"),
    "random3": ("CIFAR-10_human.pt", "random_label3", "clean_label"),
    "worst": ("CIFAR-10_human.pt", "worse_label", "clean_label"),
    "fine": ("CIFAR-100_human.pt", "noisy_label", "clean_label"),
    "coarse": ("CIFAR-100_human.pt", "noisy_coarse_label", "clean_coarse_label"),
}


@dataclasses.dataclass(frozen=True)
class NoisyLabels:
    """Training labels after noise.

    Attributes:
      labels: `[N]` int32 class ids, row for row with the training split.
      matrix: `[K, K]` the matrix they were drawn from, if they were drawn from one.
    """

    labels: np.ndarray
    matrix: np.ndarray | None = None


def apply_noise(text: str, dataset: Dataset, key: jax.Array) -> NoisyLabels:
    """Corrupts `dataset.train` with a noise of `NOISES` or a dotted function of the user's.

    A user's function may declare `key`, `num_classes`, `labels`, `ids`, `inputs` or `dataset`, and
    returns a noise matrix or a vector of labels.

    >>> from jaxnoise.data.sources import load
    >>> digits = load("digits")
    >>> noisy = apply_noise("symmetric(rate=0.4, exact=True)", digits, jax.random.key(0))
    >>> float(np.mean(noisy.labels != digits.train.labels))
    0.4
    """
    train = dataset.train
    result = expressions.evaluate(
        text,
        NOISES,
        key=key,
        num_classes=dataset.num_classes,
        labels=train.labels.copy(),  # A function that flips in place must not reach the clean ones.
        ids=train.ids,
        inputs=train.inputs,
        dataset=dataset,
    )
    if not isinstance(result, NoisyLabels):
        try:
            result = np.asarray(result)
            result = matrix(key, dataset, result) if result.ndim == 2 else NoisyLabels(result)
        except ValueError as error:
            raise UserError(f"Cannot use {text[:200]!r}: {error}") from error
    labels = np.asarray(result.labels)
    if labels.shape != train.labels.shape or labels.dtype.kind not in "iu":
        raise UserError(
            f"{text[:200]} gave {labels.dtype} of shape {labels.shape}. A noise returns a matrix, "
            f"or one integer label for each of the {len(train):,} examples."
        )
    noisy = dataclasses.replace(train, labels=labels)
    noisy = classes.check_ids(noisy, dataset.num_classes, f"the noise {text[:200]}")
    return NoisyLabels(noisy.labels, result.matrix)


def none(dataset: Dataset) -> NoisyLabels:
    """The labels as the source gives them. Whatever noise they already have is unknown."""
    return NoisyLabels(dataset.train.labels)


def matrix(key: jax.Array, dataset: Dataset, rows: Any, exact: bool = False) -> NoisyLabels:
    """Noise from any matrix: a list of rows, or the path of an .npz file that holds `matrix`."""
    if isinstance(rows, str):
        rows = arrays.read_npz(epath.Path(rows).expanduser(), ("matrix",)).get("matrix")
        if rows is None:
            raise ValueError("the file has no array 'matrix'. Write np.savez(FILE, matrix=...).")
    transition = np.asarray(rows, np.float64)
    size, train = dataset.num_classes, dataset.train
    if transition.shape != (size, size):
        raise ValueError(f"{size} classes need a {size} × {size} matrix, not {transition.shape}.")
    if _flag(exact):
        return NoisyLabels(
            noise.corrupt_exact(key, train.labels, transition, train.ids), transition
        )
    # The same draws as `corrupt`, with nothing to compile.
    drawn = noise.CorruptLabels(key, transition)({"label": train.labels, "id": train.ids})
    return NoisyLabels(drawn["label"], transition)


def symmetric(key: jax.Array, dataset: Dataset, rate: float, exact: bool = False) -> NoisyLabels:
    """See `jaxnoise.noise.symmetric`."""
    return matrix(key, dataset, noise.symmetric(dataset.num_classes, rate), exact)


def asymmetric(
    key: jax.Array, dataset: Dataset, rate: float, class_map: Any = None, exact: bool = False
) -> NoisyLabels:
    """See `jaxnoise.noise.asymmetric`. By default the map is the data set's usual one."""
    moves = _class_map(class_map, dataset)
    return matrix(key, dataset, noise.asymmetric(dataset.num_classes, rate, moves), exact)


def instance(key: jax.Array, dataset: Dataset, rate: float, exact: bool = False) -> NoisyLabels:
    """See `jaxnoise.noise.part_dependent`."""
    train, size = dataset.train, dataset.num_classes
    if not isinstance(train.inputs, np.ndarray):
        raise ValueError("it needs the inputs in memory, but these stream. Use a smaller size.")
    labels = noise.part_dependent(
        key, train.inputs, train.labels, size, rate, ids=train.ids, exact=_flag(exact)
    )
    return NoisyLabels(labels)


def confusable(dataset: Dataset, run: str, rate: float) -> NoisyLabels:
    """See `jaxnoise.noise.most_confusable`. `run` is the folder of a run on the clean labels."""
    file, train = epath.Path(str(run)).expanduser() / "predictions.npz", dataset.train
    if not file.exists():
        raise ValueError(f"there is no {file}. Finish a run there with noise 'none()' first.")
    saved = arrays.read_npz(file, ("ids", "probabilities"))
    if len(saved) < 2 or saved["probabilities"].shape != (len(saved["ids"]), dataset.num_classes):
        raise ValueError(f"{file} is not of a run on these {dataset.num_classes} classes.")
    if (absent := np.setdiff1d(train.ids, saved["ids"])).size:
        raise ValueError(
            f"{file} lacks {len(absent):,} training examples, first id {absent[0]}. Use a run "
            "that trained on all of this data."
        )
    order = np.argsort(saved["ids"])
    rows = order[np.searchsorted(saved["ids"], train.ids, sorter=order)]
    return NoisyLabels(noise.most_confusable(train.labels, saved["probabilities"][rows], rate))


def human(dataset: Dataset, label_set: str, path: str = "") -> NoisyLabels:
    """CIFAR-10N and CIFAR-100N: the labels that crowd workers gave to CIFAR's training images.

    Wei, Zhu, Cheng, Liu, Niu and Liu, Learning with Noisy Labels Revisited, 2022. CC BY-NC 4.0.

    Args:
      dataset: CIFAR with its clean labels, and its original indices as ids.
      label_set: A key of `CIFAR_N_LABEL_SETS`.
      path: The authors' .pt file, or an .npz with its keys. By default it is downloaded, once.
    """
    if str(label_set).lower() not in CIFAR_N_LABEL_SETS:
        choices = ", ".join(CIFAR_N_LABEL_SETS)
        raise UserError(f"There is no label set {label_set!r}. Use one of {choices}.")
    name, *keys = CIFAR_N_LABEL_SETS[label_set.lower()]
    remedy = "name it with human(..., path=FILE)"
    location = path or download(CIFAR_N_URL + name, CIFAR_N_SHA256[name], name, remedy)
    file = epath.Path(location).expanduser()
    columns = arrays.read_npz(file, tuple(keys)) if file.suffix == ".npz" else _read_pt(file, name)
    if not all(key in columns for key in keys):
        raise UserError(f"{file} must hold the arrays {' and '.join(keys)}.")
    noisy, clean = (np.asarray(columns[key]) for key in keys)
    split = dataset.train
    last_row = min(len(noisy), len(clean)) - 1
    rows = np.minimum(split.ids, last_row)
    wrong = np.flatnonzero((split.ids > last_row) | (clean[rows] != split.labels))
    if len(wrong):
        raise UserError(
            f"The clean labels in {file} disagree with the data at {len(wrong):,} of "
            f"{len(split):,} examples, first at id {split.ids[wrong[0]]}. The {label_set!r} labels "
            f"fit only {name.partition('_')[0]}'s training set, with its original indices as ids."
        )
    return NoisyLabels(noisy[rows])


def _read_pt(file: epath.Path, name: str) -> dict[str, Any]:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if hashlib.sha256(content).hexdigest() != CIFAR_N_SHA256[name]:
        raise UserError(
            f"{file} is not the authors' {name}: its SHA-256 differs, so it was not opened. Leave "
            "out the path to download it, or give an .npz with the same keys."
        )
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        (member,) = (member for member in archive.namelist() if member.endswith("data.pkl"))
        return _ArrayUnpickler(io.BytesIO(archive.read(member))).load()


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in {
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("_codecs", "encode"),
        }:
            raise UserError(f"The label file asks for {module}.{name}, which is not an array type.")
        return super().find_class(module, name)


def _flag(exact: Any) -> bool:
    if exact not in (True, False):
        raise ValueError(f"exact must be True or False, not {exact!r}.")
    return bool(exact)


def _class_map(given: Any, dataset: Dataset) -> Mapping[int, int]:
    maps = {**noise.CLASS_MAPS, "next": noise.cycle([0] * dataset.num_classes)}
    choices = f"Give class_map as a dict such as {{0: 1}}, a group per class, or one of {[*maps]}."
    if given is None:
        given = _USUAL_MAPS.get(re.sub(r"[-_]", "", dataset.name.lower()))
        if given is None:
            raise ValueError(f"{dataset.name} has no usual class map. {choices}")
    if isinstance(given, str) and given in maps:
        return maps[given]
    if isinstance(given, Mapping):
        ids: Any = {name: class_id for class_id, name in enumerate(dataset.class_names)}
        return {ids.get(true, true): ids.get(noisy, noisy) for true, noisy in given.items()}
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    if is_list and len(given) == dataset.num_classes:
        return noise.cycle(given)
    raise ValueError(f"there is no class map {given!r}. {choices}")


NOISES: dict[str, Callable[..., NoisyLabels]] = {
    "none": none,
    "symmetric": symmetric,
    "asymmetric": asymmetric,
    "matrix": matrix,
    "instance": instance,
    "confusable": confusable,
    "human": human,
}

"""Gives a data set the noisy training labels that a `noise` setting spells out."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxnoise import expressions, noise
from jaxnoise.data import arrays, classes
from jaxnoise.data.dataset import Dataset
from jaxnoise.data.human_labels import human_labels
from jaxnoise.errors import UserError

_USUAL_MAPS = {
    "digits": "mnist",
    "mnist": "mnist",
    "fashionmnist": "fashion_mnist",
    "cifar10": "cifar10",
    "cifar100": "cifar100_blocks",
}


@dataclasses.dataclass(frozen=True)
class Noisy:
    """Training labels after noise.

    Attributes:
      labels: `[N]` int32 class ids, row for row with the training split.
      matrix: `[K, K]` the matrix they were drawn from, if they were drawn from one.
    """

    labels: np.ndarray
    matrix: np.ndarray | None = None


def apply_noise(text: str, dataset: Dataset, key: jax.Array) -> Noisy:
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
    if not isinstance(result, Noisy):
        try:
            result = np.asarray(result)
            result = matrix(key, dataset, result) if result.ndim == 2 else Noisy(result)
        except ValueError as error:
            raise UserError(f"Cannot use {text[:200]!r}: {error}") from error
    labels = np.asarray(result.labels)
    if labels.shape != train.labels.shape or labels.dtype.kind not in "iu":
        raise UserError(
            f"{text[:200]} gave {labels.dtype} of shape {labels.shape}. A noise returns a matrix, "
            f"or one integer label for each of the {len(train):,} examples."
        )
    noisy = dataclasses.replace(train, labels=labels)
    noisy = classes.encode(noisy, dataset.class_names, f"the noise {text[:200]}", by_name=False)
    return Noisy(noisy.labels, result.matrix)


def none(dataset: Dataset) -> Noisy:
    """The labels as the source gives them. Whatever noise they already have is unknown."""
    return Noisy(dataset.train.labels)


def matrix(key: jax.Array, dataset: Dataset, rows: Any, exact: bool = False) -> Noisy:
    """Noise from any matrix: a list of rows, or the path of an .npz file that holds `matrix`."""
    if isinstance(rows, str):
        rows = arrays.read_npz(epath.Path(rows).expanduser(), ("matrix",)).get("matrix")
        if rows is None:
            raise ValueError("the file has no array 'matrix'. Write np.savez(FILE, matrix=...).")
    chances, size, train = np.asarray(rows, np.float64), dataset.num_classes, dataset.train
    if chances.shape != (size, size):
        raise ValueError(f"{size} classes need a {size} × {size} matrix, not {chances.shape}.")
    if _flag(exact):
        return Noisy(noise.corrupt_exact(key, train.labels, chances, train.ids), chances)
    # The same draws as `corrupt`, with nothing to compile.
    drawn = noise.CorruptLabels(key, chances)({"label": train.labels, "id": train.ids})
    return Noisy(drawn["label"], chances)


def symmetric(key: jax.Array, dataset: Dataset, rate: float, exact: bool = False) -> Noisy:
    """See `jaxnoise.noise.symmetric`."""
    return matrix(key, dataset, noise.symmetric(dataset.num_classes, rate), exact)


def asymmetric(
    key: jax.Array, dataset: Dataset, rate: float, class_map: Any = None, exact: bool = False
) -> Noisy:
    """See `jaxnoise.noise.asymmetric`. By default the map is the data set's usual one."""
    moves = _class_map(class_map, dataset)
    return matrix(key, dataset, noise.asymmetric(dataset.num_classes, rate, moves), exact)


def instance(key: jax.Array, dataset: Dataset, rate: float, exact: bool = False) -> Noisy:
    """See `jaxnoise.noise.part_dependent`."""
    train, size = dataset.train, dataset.num_classes
    if not isinstance(train.inputs, np.ndarray):
        raise ValueError("it needs the inputs in memory, but these stream. Use a smaller size.")
    return Noisy(
        noise.part_dependent(
            key, train.inputs, train.labels, size, rate, ids=train.ids, exact=_flag(exact)
        )
    )


def confusable(dataset: Dataset, run: str, rate: float) -> Noisy:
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
    return Noisy(noise.most_confusable(train.labels, saved["probabilities"][rows], rate))


def human(dataset: Dataset, label_set: str, path: str = "") -> Noisy:
    """See `human_labels`."""
    return Noisy(human_labels(label_set, dataset.train, path))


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
        index: Any = {name: label for label, name in enumerate(dataset.class_names)}
        return {index.get(a, a): index.get(b, b) for a, b in given.items()}
    if isinstance(given, str) or not (
        isinstance(given, Sequence) and len(given) == dataset.num_classes
    ):
        raise ValueError(f"there is no class map {given!r}. {choices}")
    return noise.cycle(given)


NOISES: dict[str, Callable[..., Noisy]] = {
    "none": none,
    "symmetric": symmetric,
    "asymmetric": asymmetric,
    "matrix": matrix,
    "instance": instance,
    "confusable": confusable,
    "human": human,
}

"""Checks a data set's splits, and gives them the one form that a run takes."""

import dataclasses
import json
from collections.abc import Callable

import numpy as np

from jaxnoise.data import classes, decoding, pictures
from jaxnoise.data.cropping import Resizing
from jaxnoise.data.dataset import Dataset, Pictures, Split
from jaxnoise.errors import UserError

# In a run folder: how many bits its 16-bit images use. Runs of format 1 have none, and took all 16.
DEPTH_FILE = "image_depth.json"


def checked(split: Split, class_names: tuple[str, ...], where: str) -> Split:
    """The split in the order of its ids, if nothing in it would spoil a run."""
    ids, labels = np.asarray(split.ids), np.asarray(split.labels)
    if not len(labels):
        raise UserError(f"{where} has no examples. Add some, or leave the split out.")
    if not ids.shape == labels.shape == (len(split.inputs),) or labels.dtype.kind not in "iuU":
        raise UserError(f"{where} needs one input, one integer label and one id per example.")
    if ids.dtype.kind not in "iu" or ids.min() < 0 or len(np.unique(ids)) < len(ids):
        raise UserError(f"The ids of {where} must be distinct integers, none below 0.")
    split = dataclasses.replace(split, ids=ids, labels=labels)
    if isinstance(split.inputs, np.ndarray) and split.inputs.dtype.kind == "f":
        finite = np.isfinite(split.inputs).reshape(len(split), -1).all(axis=1)
        if not finite.all():
            raise UserError(
                f"Example {classes.example_name(split, finite.argmin())} of {where} has NaN or "
                "infinity among its inputs. Fill in the value or drop the example."
            )
    split = classes.to_ids(split, class_names, where)
    is_sorted = (ids[:-1] < ids[1:]).all()
    return split if is_sorted else split.take(np.argsort(ids))


def conform_splits(
    dataset: Dataset,
    shape: pictures.Shape | None,
    image_size: int,
    resizing: Resizing | None,
    *,
    check: bool = False,
    stream: bool = False,
) -> Dataset:
    """Gives all splits the training split's shape, and decodes them if they fit in memory.

    Args:
      dataset: The data as its source gives it.
      shape: That of its pictures, if the source says.
      image_size: The side to cut images to, or 0.
      resizing: How to cut 8-bit images instead.
      check: Whether to decode those that will stream too, so as to find the broken ones now.
      stream: Whether they stream even if they would fit.
    """
    dataset = _with_pictures(dataset, lambda each: each)  # Now all are `LazyPictures`.
    try:
        dataset = _with_depth(dataset)
        splits = tuple(_on_disk(dataset))
        linked = _with_pictures(dataset, lambda each: dataclasses.replace(each, among=splits))
        conformed = _resized(linked, shape, image_size, resizing, stream)
    except decoding.UnreadableImage:
        pictures.check(_on_disk(dataset))  # There may be more.
        raise
    if check:
        pictures.check(_on_disk(conformed))
    left_out = *conformed.left_out, pictures.later_frames(splits)
    return dataclasses.replace(conformed, left_out=left_out)


def _resized(
    dataset: Dataset,
    shape: pictures.Shape | None,
    image_size: int,
    resizing: Resizing | None,
    stream: bool,
) -> Dataset:
    train = dataset.train.inputs
    if isinstance(train, np.ndarray):
        shape, dtype = train.shape[1:], train.dtype
    else:
        shape, dtype = shape or pictures.default_shape(train), np.dtype(np.uint8)
    if resizing and _is_uint8_image(shape, dtype):
        image_size = resizing.side
    if image_size and len(shape) == 3:
        shape = (image_size, image_size, shape[2])

    already_in_memory = isinstance(train, np.ndarray) and train.shape[1:] == shape
    count = len(dataset.train) + sum(len(split) for split in dataset.tests.values())
    resident = already_in_memory or (not stream and pictures.fits_in_memory(count, shape))

    def conformed(split: Split) -> Split:
        inputs = conform(split.inputs, shape, dtype, resident, resizing)
        originals = None if inputs is split.inputs else split.inputs
        return dataclasses.replace(split, inputs=inputs, originals=originals)

    tests = {name: conformed(split) for name, split in dataset.tests.items()}
    return dataclasses.replace(dataset, train=conformed(dataset.train), tests=tests, side=shape[0])


def conform(
    inputs: np.ndarray | Pictures,
    shape: tuple[int, ...],
    dtype: np.dtype,
    resident: bool,
    resizing: Resizing | None = None,
) -> np.ndarray | Pictures:
    """Returns the inputs in the form that a run takes, resizing images where that is needed.

    Args:
      inputs: Features, images in an array, or pictures on disk.
      shape: The shape of one example.
      dtype: Its type.
      resident: Whether to return an array in memory, or else pictures to crop as they stream.
      resizing: How 8-bit images are cut, if not to their largest central box.
    """
    resizable = _is_uint8_image(shape, dtype)
    found = "image files"
    if isinstance(inputs, np.ndarray):
        if (
            resident
            and not (resizing and resizable)
            and (inputs.shape[1:], inputs.dtype) == (shape, dtype)
        ):
            return inputs
        resizable = resizable and _is_uint8_image(inputs.shape[1:], inputs.dtype)
        found = f"{inputs.dtype} of shape {inputs.shape[1:]}"
    if not resizable:
        raise UserError(
            f"The run takes inputs as {dtype} of shape {shape}, but some are {found}. Give every "
            "split the same form; only uint8 images can be resized."
        )
    source = pictures.from_array(inputs) if isinstance(inputs, np.ndarray) else inputs
    if resizing:
        source = dataclasses.replace(pictures.lazy(source), resizing=resizing)
    return pictures.to_array(source, shape) if resident else source


def _is_uint8_image(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return dtype == np.uint8 and len(shape) == 3 and shape[2] <= 4


def _on_disk(dataset: Dataset) -> list[pictures.LazyPictures]:
    splits = dataset.train, *dataset.tests.values()
    return [split.inputs for split in splits if isinstance(split.inputs, pictures.LazyPictures)]


def _with_pictures(
    dataset: Dataset, change: Callable[[pictures.LazyPictures], pictures.LazyPictures]
) -> Dataset:
    """Returns the data set with a change made to each split that is on disk."""

    def changed(split: Split) -> Split:
        if isinstance(split.inputs, np.ndarray):
            return split
        return dataclasses.replace(split, inputs=change(pictures.lazy(split.inputs)))

    tests = {name: changed(split) for name, split in dataset.tests.items()}
    return dataclasses.replace(dataset, train=changed(dataset.train), tests=tests)


def _with_depth(dataset: Dataset) -> Dataset:
    """Reads all 16-bit images on one scale, which the run keeps for new images."""
    if isinstance(dataset.train.inputs, np.ndarray) and dataset.train.inputs.ndim != 4:
        return dataset
    bits = pictures.bits_used(_on_disk(dataset))
    notes = [f"The 16-bit images use {bits} bits, of which the upper 8 are kept."] if bits else []
    return dataclasses.replace(
        _with_pictures(dataset, lambda each: dataclasses.replace(each, bits=bits)),
        notes=(*dataset.notes, *notes),
        files={**dataset.files, DEPTH_FILE: json.dumps({"bits": bits}).encode()},
    )

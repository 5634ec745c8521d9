"""The account of what was read, which every run prints before it trains."""

from collections.abc import Sequence

import numpy as np

from jaxnoise.data.dataset import Dataset, LeftOut
from jaxnoise.data.tables.table import listing


def describe(source: str, dataset: Dataset) -> list[str]:
    """Returns lines on how many examples are used, what is left out and why, and the classes."""
    used = [f"{len(dataset.train):,} examples to train on"]
    for name, split in dataset.tests.items():
        used.append(f"{len(split):,} to test on" + ("" if name == "test" else f" ({name})"))
    left_out = describe_left_out(dataset.left_out) or ["No example was left out."]

    # The rarest class comes first, because it may be a typing mistake.
    sizes = np.bincount(dataset.train.labels, minlength=dataset.num_classes).tolist()
    by_size = sorted(zip(sizes, dataset.class_names, strict=True))
    classes = listing((f"{name[:40]!r} {size:,}" for size, name in by_size), 10)
    return [
        f"Read {source}: {', '.join(used)}.",
        *(f"  {line}" for line in left_out),
        f"  {dataset.num_classes:,} classes, fewest first: {classes}",
    ]


def describe_left_out(left_out: Sequence[LeftOut]) -> list[str]:
    return [
        f"{what}, left out: {count:,}" + (f" ({listing(names, 3)})" if names else "")
        for what, count, names in left_out
        if count
    ]

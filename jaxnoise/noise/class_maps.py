"""Which class is mistaken for which, under asymmetric noise."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType


def cycle(groups: Iterable[int]) -> dict[int, int]:
    """A class map that sends each class to the next of its group, and the last to the first.

    >>> cycle([0, 1, 0, 1])
    {0: 2, 2: 0, 1: 3, 3: 1}

    Args:
      groups: The group of each class, in the order of class ids.
    """
    members: dict[int, list[int]] = {}
    for label, group in enumerate(groups):
        members.setdefault(int(group), []).append(label)
    return {
        label: labels[(index + 1) % len(labels)]
        for labels in members.values()
        for index, label in enumerate(labels)
    }


# fmt: off
_CIFAR100_SUPERCLASSES = (
    (4, 30, 55, 72, 95), (1, 32, 67, 73, 91), (54, 62, 70, 82, 92), (9, 10, 16, 28, 61),
    (0, 51, 53, 57, 83), (22, 39, 40, 86, 87), (5, 20, 25, 84, 94), (6, 7, 14, 18, 24),
    (3, 42, 43, 88, 97), (12, 17, 37, 68, 76), (23, 33, 49, 60, 71), (15, 19, 21, 31, 38),
    (34, 63, 64, 66, 75), (26, 45, 77, 79, 99), (2, 11, 35, 46, 98), (27, 29, 44, 78, 93),
    (36, 50, 65, 74, 80), (47, 52, 56, 59, 96), (8, 13, 48, 58, 90), (41, 69, 81, 85, 89),
)
# fmt: on
_COARSE = {fine: coarse for coarse, fines in enumerate(_CIFAR100_SUPERCLASSES) for fine in fines}

CLASS_MAPS: Mapping[str, Mapping[int, int]] = MappingProxyType(
    {
        "mnist": {7: 1, 2: 7, 5: 6, 6: 5, 3: 8},
        # Ankle boot to sneaker, sneaker to sandal, pullover to shirt; coat and dress swap.
        "fashion_mnist": {9: 7, 7: 5, 2: 6, 4: 3, 3: 4},
        # Truck to automobile, bird to airplane, deer to horse; cat and dog swap.
        "cifar10": {9: 1, 2: 0, 4: 7, 3: 5, 5: 3},
        # Most published code cycles within five consecutive ids, though its papers say
        # superclasses. The ids are alphabetical, so the two noises have little in common.
        "cifar100_blocks": cycle(label // 5 for label in range(100)),
        "cifar100_superclasses": cycle(_COARSE[label] for label in range(100)),
    }
)

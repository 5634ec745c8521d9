"""`evidence.npz`: what a report draws, saved so that it needs neither the data nor the loss."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np

from jaxnoise import theory
from jaxnoise.losses import Loss

MAX_EMBEDDED = 2000
MAX_MATRIX_CLASSES = 1000


def sample_rows(size: int) -> np.ndarray:
    """Returns the rows of a held-out split whose features are kept."""
    return np.sort(np.random.default_rng(0).permutation(size)[:MAX_EMBEDDED])


def evidence(
    loss: Loss,
    class_names: Sequence[str],
    features: np.ndarray,
    feature_labels: np.ndarray,
    clean: np.ndarray,
    given: np.ndarray,
) -> bytes:
    """Returns the file's contents.

    It holds `class_names`, `features` and `feature_labels`; `noise_counts[clean, given]` if labels
    were corrupted; and `probabilities` and `slope` if the loss has a slope.
    """
    num_classes = len(class_names)
    arrays = {
        "class_names": np.array(class_names),
        "features": features.astype(np.float32),
        "feature_labels": feature_labels,
    }
    if (clean != given).any() and num_classes <= MAX_MATRIX_CLASSES:
        pairs = np.bincount(clean * num_classes + given, minlength=num_classes**2)
        arrays["noise_counts"] = pairs.reshape(num_classes, num_classes)
    with contextlib.suppress(ValueError):
        probabilities = np.linspace(0.01, 0.99, 99)
        arrays["slope"] = np.asarray(theory.slope(loss, probabilities, num_classes=num_classes))
        arrays["probabilities"] = probabilities
    return npz(**arrays)


def npz(**arrays: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()

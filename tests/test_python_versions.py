"""What differs between the Pythons that jaxnoise runs on."""

import ast
import os
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import jaxnoise
from jaxnoise.data import pictures, sources
from jaxnoise.errors import UserError
from jaxnoise.train import train

ANNOTATED = """
from typing import TYPE_CHECKING

import numpy as np
from flax import nnx

import jaxnoise as jn

if TYPE_CHECKING:
    from jax import Array


def miss(p: Array) -> Array:
    return 1 - p


def loss(num_classes: int, scale: Array = 1.0) -> jn.losses.Loss:
    return scale * jn.losses.separable(miss)


def noise(labels: Array) -> Array:
    return labels


def data(size: Array) -> dict[str, Array]:
    y = np.arange(size) % 2
    return {"x": np.eye(2, dtype=np.float32)[y], "y": y}


class Model(nnx.Module):
    def __init__(self, num_classes: Array, rngs: nnx.Rngs):
        self.layer = nnx.Linear(2, num_classes, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.layer(x)
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_users_annotations_are_not_evaluated(tmp_path, monkeypatch, capsys):
    (tmp_path / "annotated.py").write_text(ANNOTATED)
    monkeypatch.syspath_prepend(tmp_path)
    settings = {
        "loss": "annotated.loss()",
        "noise": "annotated.noise",
        "model.name": "annotated.Model",
        "data.source": "annotated.data(size=40)",
        "optimizer.learning_rate": 1,
        "batch_size": 8,
        "epochs": 3,
        "report": False,
    }
    assert train(settings, tmp_path / "run")["validation_accuracy"] == 1
    assert capsys.readouterr().out.startswith("Running on 4 × cpu.\n")


def test_tfds_says_in_one_line_that_it_takes_python_3_14(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    (tmp_path / "dataset_info.json").touch()
    for source in ("cifar10", str(tmp_path)):
        with pytest.raises(UserError, match=r"^.*takes Python 3\.14.*$"):
            sources.load(source)


def test_streaming_says_in_one_line_that_it_takes_python_3_14(monkeypatch):
    monkeypatch.setitem(sys.modules, "grain", None)
    images = pictures.from_array(np.zeros((1, 8, 8, 3), np.uint8))
    with pytest.raises(UserError, match=r"^.*takes Python 3\.14.*$"):
        next(pictures.stream(images, np.zeros((1, 1), int), "center", 8, None))


def test_the_source_keeps_to_the_syntax_of_gpu_images():
    files = list(Path(jaxnoise.__file__).parent.rglob("*.py"))
    assert [ast.parse(file.read_text(), file, feature_version=(3, 12)) for file in files]


def test_threads_follow_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3, raising=False)
    assert pictures._cores() == 3
    monkeypatch.delattr(os, "process_cpu_count")  # As on Python 3.12.
    assert pictures._cores() == 64


@pytest.mark.parametrize("extra", ["cuda", "tpu"])
def test_an_accelerators_extra_keeps_the_bound_on_jax(extra):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (plain,) = (line for line in project["dependencies"] if line.startswith("jax>"))
    (line,) = project["optional-dependencies"][extra]
    assert line.startswith(f"jax[{extra}") and "jax" + line.partition("]")[2] == plain

"""A trained classifier in memory: `Reader` turns new data into its inputs, and `Predictor` runs it.

`predict` makes both from a run folder, and the estimator from a fit. Both can be pickled.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from flax import nnx

from jaxnoise import mesh
from jaxnoise.data import conforming, tables, unlabelled
from jaxnoise.data.augment import AUGMENTATIONS
from jaxnoise.data.dataset import take
from jaxnoise.errors import UserError
from jaxnoise.files import PathLike
from jaxnoise.mesh import Tree
from jaxnoise.models import encoders
from jaxnoise.tasks.classification import pretrained
from jaxnoise.tasks.classification.auto import Ensemble
from jaxnoise.tasks.classification.auto.networks import FoldNetworks
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.inputs import InputPipeline, Inputs, softmax

_CHUNK_BATCHES = 16


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads new data as a run read its own.

    Attributes:
      spec: The form of the classifier.
      preprocessing: How it reads a table; None if it was trained on arrays or images.
      options: Its settings for the columns of a table.
      image_bits: How many bits of a 16-bit image it reads.
    """

    spec: ClassifierSpec
    preprocessing: tables.Preprocessing | None
    options: tables.Options
    image_bits: int

    def __call__(
        self, source: PathLike | np.ndarray | tables.Table
    ) -> tuple[Inputs, np.ndarray, list[str]]:
        """Returns the examples, what the user calls them, and notes."""
        fitted = self.preprocessing
        if isinstance(source, tables.Table) and fitted and not self.spec.takes_images:
            features, notes = fitted.transform(source, pretrained.load_text_encoder)
            rows = np.arange(len(source))
            names = tables.example_names(source, fitted.id_column, rows)
            return features, rows if names is None else names, [*source.notes, *notes]
        examples, names, notes = unlabelled.read(source, self.image_bits, self.options)
        return self._embedded(examples) if self.spec.image_model else examples, names, notes

    def _embedded(self, examples: Inputs) -> np.ndarray:
        if isinstance(examples, np.ndarray) and (examples.ndim, examples.dtype) != (4, np.uint8):
            raise UserError("This run takes images. Give files, or a [N, H, W, C] array of uint8.")
        return encoders.image_encoder(self.spec.image_model, self.spec.image_encoder)(examples)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A trained model on a mesh's devices. Make and call it under that mesh.

    Attributes:
      spec: Its form.
      network: The network, or `auto`'s five.
      batch_size: The setting of that name.
      augment: The setting `data.augment`, which says how pictures are cut.
      ensemble: Under `auto`, the mixture of those networks with the other kinds of model.
    """

    spec: ClassifierSpec
    network: Any
    batch_size: int
    augment: str
    ensemble: Ensemble | None = None

    def __post_init__(self) -> None:
        self.network.set_attributes(looks_up_logits=True, raise_if_not_found=False)

    def __call__(self, examples: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[N, K]` probabilities of the classes, and the `[N]` predicted ones."""
        pipeline = self._pipeline()
        chunks = self._conformed(examples, _CHUNK_BATCHES * pipeline.batch_size)
        if self.ensemble is not None:
            probabilities = np.concatenate([self.ensemble.predict_proba(each) for each in chunks])
            return probabilities, self.ensemble.calibration.choose(probabilities)
        logits = (pipeline.outputs(self.network, chunk) for chunk in chunks)
        probabilities = np.concatenate([softmax(each) for each in logits])
        return probabilities, probabilities.argmax(axis=1)

    def with_saved_ensemble(self, content: bytes) -> Self:
        """Returns a copy with the ensemble that `Ensemble.to_npz` saved."""
        ensemble = Ensemble.from_npz(self.spec, self.network, self._pipeline(), content)
        return dataclasses.replace(self, ensemble=ensemble)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles what a run folder keeps, as devices and a network's functions cannot be."""
        weights = jax.device_get(split_weights(self.network)[1])
        ensemble = self.ensemble and self.ensemble.to_npz()
        return _unpickled, (self.spec, weights, self.batch_size, self.augment, ensemble)

    def _pipeline(self) -> InputPipeline:
        batch_size = math.ceil(self.batch_size / mesh.size()) * mesh.size()
        shape = self.spec.input_shape
        return InputPipeline(batch_size, AUGMENTATIONS[self.augment], shape[0]).for_inference(shape)

    def _conformed(self, examples: Inputs, size: int) -> Iterator[Inputs]:
        """Yields the examples in the form that the run gave its own, a chunk at a time."""
        form = self.spec.input_shape, np.dtype(self.spec.input_dtype), not self.spec.streamed
        for rows in np.split(np.arange(len(examples)), range(size, len(examples), size)):
            yield conforming.conform(take(examples, rows), *form, self.spec.resizing)


def blank_network(spec: ClassifierSpec) -> Any:
    """Returns a network that is only fit to receive saved weights."""
    key = jax.random.key(0)
    return FoldNetworks(spec, key, restoring=True) if spec.cross_fit else spec.build(key)


def split_weights(network: Any) -> tuple[nnx.GraphDef, Tree]:
    """Returns a network's structure, and its weights as a checkpoint has them."""
    graph, *parts = nnx.split(network, nnx.Param, ...)
    params, buffers = map(nnx.to_pure_dict, parts)
    return graph, {"params": params, "buffers": buffers}


def merge_weights(graph: nnx.GraphDef, weights: Tree) -> Any:
    """Returns the network with these weights, in evaluation mode."""
    network = nnx.merge(graph, weights["params"], weights["buffers"])
    network.eval()
    return network


def _unpickled(
    spec: ClassifierSpec, weights: Tree, batch_size: int, augment: str, ensemble: bytes | None
) -> Predictor:
    with jax.set_mesh(mesh.create()):
        network = merge_weights(nnx.graphdef(blank_network(spec)), mesh.place(weights))
        predictor = Predictor(spec, network, batch_size, augment)
        return predictor.with_saved_ensemble(ensemble) if ensemble else predictor

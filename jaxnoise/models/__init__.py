"""Flax NNX classifiers.

Every constructor is `f(input_shape, num_classes, *, rngs, dtype=jnp.float32, ...)`. The model it
returns maps normalized `[N, H, W, C]` images to float32 logits, and its `features` method gives
the input of the last layer. `dtype` is the type of the arithmetic; parameters are always float32.
"""

from jaxnoise.models.fast import fast_cnn
from jaxnoise.models.inception import googlenet
from jaxnoise.models.resnet import resnet18, resnet34, resnet50
from jaxnoise.models.small import cnn4, cnn8, mlp

__all__ = ["cnn4", "cnn8", "fast_cnn", "googlenet", "mlp", "resnet18", "resnet34", "resnet50"]

"""The text encoder of a table whose preprocessing names a model but holds no record of it."""

import functools

from jaxnoise.models import encoders


@functools.lru_cache(1)
def embedder(source: str) -> encoders.Encoder:
    """Returns the function from texts to unit vectors: the mean over their first 256 tokens."""
    return encoders.text_encoder(source, encoders.FORMAT_1_RECORD)

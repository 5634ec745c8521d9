"""Frozen pretrained encoders, which turn pictures or texts into `[N, D]` unit vectors.

```python
encoder = encoders.image_encoder("facebook/dinov2-small")
vectors = encoder(images)
same = encoders.image_encoder("facebook/dinov2-small", encoder.record)  # In a later process.
```
"""

from jaxnoise.models.encoders.encoder import Encoder
from jaxnoise.models.encoders.images import DEFAULT_IMAGE_MODEL, image_encoder
from jaxnoise.models.encoders.texts import DEFAULT_TEXT_MODEL, FORMAT_1_RECORD, text_encoder

__all__ = [
    "DEFAULT_IMAGE_MODEL",
    "DEFAULT_TEXT_MODEL",
    "FORMAT_1_RECORD",
    "Encoder",
    "image_encoder",
    "text_encoder",
]

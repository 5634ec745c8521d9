"""Embedding pictures, and texts of mixed length, against `transformers`. It downloads both models.

Each side goes from pictures or strings to unit vectors, in float32, with its model loaded. On a
busy machine set OMP_NUM_THREADS=1, or PyTorch's threads spend its time on waiting for each other.
"""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks import timing
from jaxnoise.models import encoders, hub
from jaxnoise.models.encoders.images import DEFAULT_IMAGE_MODEL
from jaxnoise.models.encoders.texts import DEFAULT_TEXT_MODEL

PICTURES, TEXTS, ROUNDS = 8, 128, 2

type Sides = dict[str, Callable[[], np.ndarray]]


def uncached(encoder: encoders.Encoder, inputs: Any) -> np.ndarray:
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, XDG_CACHE_HOME=empty):
        return encoder(inputs)


def pictures() -> Sides:
    pixels = np.random.default_rng(0).integers(256, size=(PICTURES, 375, 500, 3), dtype=np.uint8)
    images, folder = list(map(Image.fromarray, pixels)), hub.locate(DEFAULT_IMAGE_MODEL)
    processor = transformers.BitImageProcessorPil.from_pretrained(folder)
    model, encoder = transformers.AutoModel.from_pretrained(folder), encoders.image_encoder()

    def theirs(size: int) -> np.ndarray:
        batches = (images[at : at + size] for at in range(0, len(images), size))
        vectors = [model(**processor(b, return_tensors="pt")).pooler_output for b in batches]
        return torch.nn.functional.normalize(torch.cat(vectors)).numpy()

    rivals = {f"transformers, batches of {n}": lambda n=n: theirs(n) for n in (2, 8)}
    return {"jaxnoise": lambda: uncached(encoder, images), **rivals}


def texts() -> Sides:
    """Their lengths are log-normal: most have 10 to 100 words, and a few are cut at 256 tokens."""
    rng, folder = np.random.default_rng(0), hub.locate(DEFAULT_TEXT_MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model, encoder = transformers.AutoModel.from_pretrained(folder), encoders.text_encoder()
    words = sorted(filter(str.isalpha, tokenizer.get_vocab()))
    lengths = 1 + rng.lognormal(np.log(30), 0.9, TEXTS).astype(int)
    written = [" ".join(words[i] for i in rng.integers(len(words), size=n)) for n in lengths]
    options = {"padding": True, "truncation": True, "max_length": encoder.record["max_tokens"]}

    def theirs(size: int) -> np.ndarray:
        """Sorts by length, as sentence-transformers does, so that a batch has little padding."""
        order, vectors = np.argsort(lengths), torch.empty(TEXTS, encoder.width)
        for rows in np.split(order, range(size, TEXTS, size)):
            batch = tokenizer([written[row] for row in rows], return_tensors="pt", **options)
            hidden = model(**batch).last_hidden_state
            vectors[rows] = (hidden * batch.attention_mask[..., None]).sum(1)
        return torch.nn.functional.normalize(vectors).numpy()

    rivals = {f"transformers, sorted, batches of {n}": lambda n=n: theirs(n) for n in (8, 32)}
    return {"jaxnoise": lambda: uncached(encoder, written), **rivals}


def compare(sides: Sides) -> str:
    """Checks that all give the same vectors, then times them in turn."""
    ours = sides["jaxnoise"]()  # This compiles.
    spent: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, embed in sides.items():
            clock, processor = time.perf_counter(), time.process_time()
            vectors = embed()
            spent[name].append((time.perf_counter() - clock, time.process_time() - processor))
            np.testing.assert_allclose(vectors, ours, atol=1e-4)
    best = {name: np.min(times, axis=0) for name, times in spent.items()}
    rows = [
        [name, *(f"{len(ours) / t:.1f}" for t in times)]
        + [f"{lead:.2f}×" for lead in times / best["jaxnoise"]]
        for name, times in best.items()
    ]
    header = ["Program", "Per second", "Per processor second", "Lead", "Lead in processor time"]
    return timing.table(header, rows)


def main(cases: Sequence[str] = ("pictures", "texts")) -> None:
    for case in cases:
        with torch.inference_mode():
            print(compare({"pictures": pictures, "texts": texts}[case]()), end="\n\n", flush=True)

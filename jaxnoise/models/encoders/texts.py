"""Sentence embeddings: the pooled last layer of a BERT encoder.

Texts are packed several to a row, each attending only to itself, so that almost nothing is spent
on padding and few shapes are compiled.
"""

import bisect
import collections
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.encoders import transformer
from jaxnoise.models.encoders.encoder import Encoder, Record
from jaxnoise.models.tokenizer import Tokenizer

DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# What every model got in runs of format 1, which saved no record.
FORMAT_1_RECORD: Record = {"pooling": "mean", "max_tokens": 256, "prefix": "", "lowercase": False}

_REMEDY = f"Use a model such as {DEFAULT_TEXT_MODEL}."
_SHORTEST_ROW = 128  # Shorter rows pack badly, and longer ones spend more on attention.
_CHARACTERS_PER_TOKEN = 50  # No more of a long text than this allows is even tokenized.
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
}


def text_encoder(source: str = DEFAULT_TEXT_MODEL, record: Record | None = None) -> Encoder:
    """Returns the function from texts to unit vectors.

    Args:
      source: The folder of a BERT model, or its name on the Hugging Face hub.
      record: The `record` of an earlier encoder, to reproduce it. By default the pooling, the
        length and the prompt are those that the model declares for sentence-transformers. A
        projection after the pooling is left out: the classifier that follows learns its own.

    Raises:
      hub.DownloadError: The model is not on this machine, and the hub cannot be reached.
    """
    return _TextEncoder(source, record)


class _TextEncoder(Encoder[Sequence[str]]):
    _noun, _block_size = "texts", 1024

    def __init__(self, source: str, record: Record | None) -> None:
        folder = hub.locate(source)
        config = transformer.read_config(folder, source, ("bert",), _REMEDY)
        longest = config["max_position_embeddings"]
        settings = record or _declared_settings(folder, source, longest)
        self._tokenizer = Tokenizer(folder, min(settings["max_tokens"], longest))
        super().__init__(source, config, settings, hub.checksum(folder, "tokenizer.json"))
        checkpoint = transformer.Checkpoint(folder, config)
        self._transformer = transformer.load(checkpoint)
        self._first_norm = checkpoint.norm("embeddings.LayerNorm")
        # The vocabulary is most of a multilingual model, and looking words up needs no device.
        self._words = checkpoint["embeddings.word_embeddings.weight"]
        first_segment = checkpoint["embeddings.token_type_embeddings.weight"][0]
        self._positions = checkpoint["embeddings.position_embeddings.weight"] + first_segment

    def _prepare(self, inputs: Sequence[str], rows: range) -> list[np.ndarray]:
        limit = _CHARACTERS_PER_TOKEN * self.record["max_tokens"]
        texts = [self.record["prefix"] + inputs[row][:limit] for row in rows]
        if self.record["lowercase"]:
            texts = [text.lower() for text in texts]
        texts = [text.encode(errors="replace").decode() for text in texts]  # Half an emoji.
        return self._tokenizer.encode(texts, add_special_tokens=True)

    def _embed(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        pool = _POOLINGS[self.record["pooling"]]
        vectors = np.zeros((len(arrays), self.width), np.float32)
        for length, rows in _pack([len(ids) for ids in arrays]).items():
            for batch in transformer.batches(len(rows), length):
                x = np.zeros((len(batch), length, self.width), np.float32)
                segments = np.full((len(batch), length), -1, np.int32)
                spans = [(slot, *span) for slot, row in enumerate(batch) for span in rows[row]]
                for slot, text, span in spans:
                    ids = arrays[text]
                    x[slot, span] = self._words[ids] + self._positions[: len(ids)]
                    segments[slot, span] = text
                hidden = self._last_layer(x, segments)
                for slot, text, span in spans:
                    vectors[text] = pool(hidden[slot, span])
        return vectors

    def _last_layer(self, x: np.ndarray, segments: np.ndarray) -> np.ndarray:
        normalized = transformer.layer_norm(self._first_norm, x, self._transformer.epsilon)
        return np.asarray(self._transformer(normalized, transformer.on_device(segments)))  # type: ignore[arg-type]


def _pack(lengths: Sequence[int]) -> dict[int, list[list[tuple[int, slice]]]]:
    """Packs texts into rows, each filled with the longest texts that still fit.

    Returns:
      The rows of each length, which is the power of two that holds the row's first text. A row
      lists the index and the span of its texts.
    """
    waiting = sorted((text for text, n in enumerate(lengths) if n), key=lengths.__getitem__)
    rows = collections.defaultdict(list)
    while waiting:
        row_length = max(_SHORTEST_ROW, 2 ** (lengths[waiting[-1]] - 1).bit_length())
        row, start = [], 0
        while fitting := bisect.bisect(waiting, row_length - start, key=lengths.__getitem__):
            text = waiting.pop(fitting - 1)
            row.append((text, slice(start, start + lengths[text])))
            start += lengths[text]
        rows[row_length].append(row)
    return rows


def _declared_settings(folder: Path, source: str, longest: int) -> Record:
    """Reads the files of sentence-transformers. A model without them is mean-pooled."""
    encoder = hub.read_settings(folder / "sentence_bert_config.json")
    tokenizer = hub.read_settings(folder / "tokenizer_config.json")
    max_tokens = encoder.get("max_seq_length") or tokenizer.get("model_max_length") or longest
    model = hub.read_settings(folder / "config_sentence_transformers.json")
    prefix = (model.get("prompts") or {}).get(model.get("default_prompt_name")) or ""
    pooling = hub.read_settings(folder / "1_Pooling" / "config.json")
    if not pooling and (folder / "modules.json").exists():
        raise UserError(
            f"{source} lacks 1_Pooling/config.json, which says how its tokens become one vector. "
            "Download or copy the model again, with its subfolders."
        )
    modes = _pooling_modes(pooling) if pooling else ["mean"]
    prompt_left_out = prefix and not pooling.get("include_prompt", True)
    if len(modes) != 1 or modes[0] not in _POOLINGS or prompt_left_out:
        raise UserError(f"{source} pools its tokens in a way that is not supported. {_REMEDY}")
    return {
        "pooling": modes[0],
        "max_tokens": int(min(max_tokens, longest)),
        "prefix": prefix,
        "lowercase": bool(encoder.get("do_lower_case")),
    }


def _pooling_modes(pooling: dict[str, Any]) -> list[str]:
    """Newer models name the mode. Older ones have flags such as `pooling_mode_cls_token`."""
    flags = [key for key, on in pooling.items() if on and key.startswith("pooling_mode_")]
    names = np.ravel(pooling.get("pooling_mode") or flags)
    # `mean_sqrt_len_tokens` is the mean too, once a vector has unit length.
    return [str(name).removeprefix("pooling_mode_").split("_")[0] for name in names]

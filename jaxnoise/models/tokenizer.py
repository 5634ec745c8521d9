"""A pretrained model's tokenizer, with either line of the tokenizers package.

Version 1 compiles a tokenizer and takes options with each call. transformers still requires 0.23,
which sets them on the tokenizer. Both give the same ids.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxnoise.errors import UserError, gist


class Tokenizer:
    """Text to token ids and back, without padding.

    Attributes:
      special_tokens: The id of each special token, such as `[CLS]` or `<|im_end|>`.
    """

    def __init__(self, folder: Path, max_tokens: int | None = None, literal: bool = False) -> None:
        """Reads `tokenizer.json` in `folder`.

        Args:
          folder: The model's folder.
          max_tokens: Cuts each text to this many tokens, counting those that frame it.
          literal: Whether a special token's name within a text is encoded as ordinary text.
        """
        import tokenizers

        file = folder / "tokenizer.json"
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_file(str(file))
            if hasattr(tokenizer, "compile"):
                tokenizer.padding = None
                tokenizer.truncation = max_tokens and tokenizers.Truncation(max_tokens)
                tokenizer = tokenizer.compile()
                added = tokenizer.added_tokens
                encode = functools.partial(tokenizer.encode_batch, encode_special_tokens=literal)
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
                if max_tokens:
                    tokenizer.enable_truncation(max_tokens)
                tokenizer.encode_special_tokens = literal
                added = tokenizer.get_added_tokens_decoder()
                encode = tokenizer.encode_batch_fast
        except Exception as error:  # Version 0.23 raises nothing narrower.
            raise UserError(
                f"Cannot read {file}: {gist(error)}. "
                "AutoTokenizer's save_pretrained writes that file."
            ) from error
        self._tokenizer, self._encode = tokenizer, encode
        self.special_tokens = {token.content: id for id, token in added.items() if token.special}

    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[np.ndarray]:
        """Returns each text's int32 ids, framed by the likes of `[CLS]` and `[SEP]` if asked."""
        encodings = self._encode(list(texts), add_special_tokens=add_special_tokens)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        """Returns the text of ids, without special tokens."""
        return self._tokenizer.decode(np.asarray(tokens).tolist())

"""Text to tokens and back, with a model's own tokenizer and chat template."""

import datetime
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from jaxnoise.errors import UserError
from jaxnoise.models.hub import read_settings
from jaxnoise.models.tokenizer import Tokenizer

# For base models, which come without a template.
PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '\n' }}{% endfor %}"
)
# Llama 3 writes today's date into its prompt, which would change a run's data at midnight. This
# is the date that its template uses when it has no clock.
TODAY = datetime.date(2024, 7, 26)

_PLACEHOLDER = "\x00text\x00"  # Shows where a template puts a message's text.
_NO_MATCH = "(?!)"


class Chat:
    """One turn of a conversation: a prompt, and the assistant's response.

    A special token's name within a prompt or a response is encoded as the text that it is.

    Attributes:
      end: The token that closes a response.
      stops: The tokens at which generation stops.
    """

    def __init__(self, folder: Path, system: str = "") -> None:
        """Reads the tokenizer in `folder`. `system` replaces the template's own system prompt."""
        settings = read_settings(folder / "special_tokens_map.json")
        settings |= read_settings(folder / "tokenizer_config.json")
        self._tokenizer = Tokenizer(folder)
        self._literal_tokenizer = Tokenizer(folder, literal=True)
        self._template_source = _template_source(folder, settings)
        self._named_tokens = _named_tokens(settings)
        self._system = [{"role": "system", "content": system}] if system else []
        special_tokens = self._tokenizer.special_tokens
        self._special_token = re.compile("|".join(map(re.escape, special_tokens)) or _NO_MATCH)

        # A response ends with the first special token that the template writes after it.
        _, _, after_response = self._render("?", _PLACEHOLDER).partition(_PLACEHOLDER)
        end = self._special_token.search(after_response + self._named_tokens.get("eos_token", ""))
        if not end:
            raise UserError(f"The tokenizer in {folder} has no eos_token to end a response with.")
        self.end: int = special_tokens[end[0]]
        others = read_settings(folder / "generation_config.json").get("eos_token_id") or []
        self.stops: tuple[int, ...] = tuple(sorted({self.end, *np.ravel(others).tolist()}))

    def prompts(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns each prompt's tokens, up to where the response begins."""
        encoded = self._tokenizer.encode([self._render(text) for text in texts])
        for index, text in enumerate(texts):
            if self._special_token.search(text):
                frame = self._render(_PLACEHOLDER).split(_PLACEHOLDER, 1)
                before, after = self._tokenizer.encode(frame)
                (literal,) = self._literal_tokenizer.encode([text])
                encoded[index] = np.concatenate([before, literal, after])
        return encoded

    def responses(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns each response's tokens, with the one that ends it."""
        encoded = self._literal_tokenizer.encode(texts)
        return [np.append(tokens, np.int32(self.end)) for tokens in encoded]

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        """Returns the text of tokens, without special tokens."""
        return self._tokenizer.decode(tokens)

    @functools.cached_property
    def _template(self) -> Any:
        import jinja2.sandbox

        # A template is a stranger's program.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        return sandbox.from_string(self._template_source)

    def _render(self, prompt: str, response: str | None = None) -> str:
        messages = [*self._system, {"role": "user", "content": prompt}]
        if response is not None:
            messages.append({"role": "assistant", "content": response})
        try:
            return self._template.render(
                messages=messages,
                add_generation_prompt=response is None,
                tools=None,
                raise_exception=_raise_exception,
                strftime_now=TODAY.strftime,
                **self._named_tokens,
            )
        except Exception as error:  # A template's own faults, such as 1 + "a", are of any type.
            raise UserError(
                f"The model's chat template failed: {error}. "
                "Put a working chat_template.jinja in a copy of the model's folder."
            ) from error


def _raise_exception(reason: str) -> NoReturn:
    raise ValueError(reason)


def _named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """Returns the template's variables such as `bos_token`."""
    return {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }


def _template_source(folder: Path, settings: dict[str, Any]) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template or PLAIN_TEMPLATE

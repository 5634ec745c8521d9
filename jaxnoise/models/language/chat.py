"""Text to tokens and back, with a model's own tokenizer and chat template."""

import datetime
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxnoise.errors import UserError
from jaxnoise.models import hub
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

_PLACEHOLDER = "\x00#{}\x00"  # Shows where a template puts the message with this index.
_ANY_PLACEHOLDER = re.compile(_PLACEHOLDER.format(r"(\d+)"))


class Message(NamedTuple):
    """One turn of a conversation. `role` is `system`, `user` or `assistant`."""

    role: str
    content: str


class Chat:
    """Encodes prompts, which may be whole conversations, and the assistant's responses.

    A special token's name within a message is encoded as the text that it is.

    Attributes:
      folder: Where the tokenizer's files are on this machine.
      template: The source of the chat template in use.
      end: The token that closes a response.
      stops: The tokens at which generation stops.
    """

    def __init__(self, folder: str | Path, system: str = "", thinking: bool | None = None) -> None:
        """Reads the tokenizer in `folder`.

        Args:
          folder: The model's folder, or its name on the hub.
          system: Replaces the template's own system prompt, in conversations that have none.
          thinking: Whether responses begin with their reasoning, for a template that asks, as
            Qwen3's does. If False, the prompt tells the model to answer at once. By default, the
            template decides.
        """
        self.folder = folder = hub.locate(folder)
        settings = read_settings(folder / "special_tokens_map.json")
        settings |= read_settings(folder / "tokenizer_config.json")
        self._tokenizer = Tokenizer(folder)
        self._literal_tokenizer = Tokenizer(folder, literal=True)
        self._named_tokens = _named_tokens(settings)
        self._system = system
        names = map(re.escape, self._tokenizer.special_tokens)
        self._reserved_text = re.compile("|".join([*names, _ANY_PLACEHOLDER.pattern]))

        self.template = _template_source(folder, settings)
        if thinking is not None and "enable_thinking" in self.template:
            # Within the template, the choice is exported with the model.
            choice = f"{{%- set enable_thinking = enable_thinking | default({thinking}) %}}"
            self.template = choice + self.template

        declared, closing = self._declared_ends(folder), self._closing_tokens()[:1]
        self.stops: tuple[int, ...] = tuple(sorted(set(declared or closing)))
        if not self.stops:
            raise UserError(f"The tokenizer in {folder} has no eos_token to end a response with.")
        # A base model may ship a template whose closing token it has never been trained to write.
        # It does not declare that token, and adapters could not teach it.
        self.end: int = next(token for token in closing + declared if token in self.stops)

    def prompts(self, prompts: Sequence[str | Sequence[Message]]) -> list[np.ndarray]:
        """Returns the tokens of each text or conversation, up to where the response begins."""
        conversations = [[Message("user", p)] if isinstance(p, str) else p for p in prompts]
        encoded = self._tokenizer.encode([self._render(messages) for messages in conversations])
        for index, messages in enumerate(conversations):
            if any(self._reserved_text.search(message.content) for message in messages):
                encoded[index] = self._encode_literally(messages)
        return encoded

    def responses(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns each response's tokens, with the one that ends it."""
        encoded = self._literal_tokenizer.encode(texts)
        return [np.append(tokens, np.int32(self.end)) for tokens in encoded]

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        """Returns the text of tokens, without special tokens."""
        return self._tokenizer.decode(tokens)

    def _declared_ends(self, folder: Path) -> list[int]:
        """Returns the tokens that the model's files say it ends with, the tokenizer's first."""
        ids = self._tokenizer.special_tokens
        eos = self._named_tokens.get("eos_token")
        in_tokenizer = [ids[eos]] if eos in ids else []
        # As in transformers, config.json counts only where there is no file for generation.
        for name in ("generation_config.json", "config.json"):
            if (in_file := read_settings(folder / name).get("eos_token_id")) is not None:
                return in_tokenizer + np.ravel(in_file).tolist()
        return in_tokenizer

    def _closing_tokens(self) -> list[int]:
        """Returns the special tokens that the template writes after a response."""
        response = _PLACEHOLDER.format(1)
        turn = [Message("user", "?"), Message("assistant", response)]
        _, _, after_response = self._render(turn).partition(response)
        (tokens,) = self._tokenizer.encode([after_response])
        special = set(self._tokenizer.special_tokens.values())
        return [token for token in tokens.tolist() if token in special]

    def _encode_literally(self, messages: Sequence[Message]) -> np.ndarray:
        """Encodes the messages that name a special token apart from the template's own text."""
        masked = list(messages)
        for index, (role, content) in enumerate(messages):
            if self._reserved_text.search(content):
                masked[index] = Message(role, _PLACEHOLDER.format(index))
        # The template's text alternates with the index of a message.
        pieces = _ANY_PLACEHOLDER.split(self._render(masked))
        texts = [messages[int(index)].content for index in pieces[1::2]]
        encoded: list[Any] = list(pieces)
        encoded[::2] = self._tokenizer.encode(pieces[::2])
        encoded[1::2] = self._literal_tokenizer.encode(texts)
        return np.concatenate(encoded)

    def _render(self, messages: Sequence[Message]) -> str:
        if self._system and messages[0].role != "system":
            messages = [Message("system", self._system), *messages]
        text = self._run_template(messages)
        if messages[0].role == "system" and not self._writes_system_prompt:
            raise UserError(
                "The model's chat template leaves system prompts out. Move their text into the "
                "prompts, or use another model."
            )
        return text

    @functools.cached_property
    def _writes_system_prompt(self) -> bool:
        system = _PLACEHOLDER.format(0)
        return system in self._run_template([Message("system", system), Message("user", "?")])

    def _run_template(self, messages: Sequence[Message]) -> str:
        try:
            return _compile(self.template).render(
                messages=[message._asdict() for message in messages],
                add_generation_prompt=messages[-1].role != "assistant",
                tools=None,
                raise_exception=_raise_exception,
                strftime_now=TODAY.strftime,
                **self._named_tokens,
            )
        except Exception as error:  # A template's own faults, such as 1 + "a", are of any type.
            roles = ", ".join(message.role for message in messages[:10])
            raise UserError(
                f"The model's chat template failed on messages from {roles}: {error}. Change "
                "such records, or put another chat_template.jinja in a copy of the model's folder."
            ) from error


@functools.lru_cache(4)
def _compile(template: str) -> Any:
    import jinja2.ext
    import jinja2.sandbox

    class GenerationTag(jinja2.ext.Extension):
        """`{% generation %}` marks responses for transformers. Here it only writes its body."""

        tags = {"generation"}  # noqa: RUF012 (Jinja's own declaration)

        def parse(self, parser: Any) -> Any:
            parser.stream.skip()
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    # A template is a stranger's program.
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, GenerationTag]
    )
    return sandbox.from_string(template)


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

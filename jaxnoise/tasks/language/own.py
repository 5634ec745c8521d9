"""A user's own records: which fields hold the conversation, and an account of what was read."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from jaxnoise.data.tables.table import canonical, listing
from jaxnoise.errors import UserError
from jaxnoise.models.language import Message
from jaxnoise.tasks.language.sources import (
    JSON_SUFFIX,
    SHARD,
    TABLE_SUFFIX,
    Corpus,
    DataOptions,
    Example,
    FileSource,
    Origin,
    Record,
    make_example,
    read_records,
)

MAX_MESSAGES = 2000  # In one conversation.

# The usual names of fields. A prompt is all of its parts that a record has, in this order.
_INPUTS = ("input", "context")
_PROMPT_PARTS = ("instruction", "question", "query", *_INPUTS)
_RESPONSES = ("output", "completion", "answer", "target")
_CONVERSATIONS = ("messages", "conversations", "conversation")
_SYSTEM_PROMPTS = ("system", "system_prompt")

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot", "bard", "bing"], "assistant"),
    **dict.fromkeys(["tool", "function", "function_call", "observation", "ipython"], "tool"),
}
_PYTHON_MESSAGES = re.compile(r"\[\s*\{'(role|content|from|value)':")

_SUFFIX = f"({SHARD})?({JSON_SUFFIX}|{TABLE_SUFFIX})"
_SPLITS = {
    "train": f"train(ing)?{_SUFFIX}",
    "validation": f"(val|valid|validation|dev){_SUFFIX}",
    "test": f"test{_SUFFIX}",
}
_FIELDS_REMEDY = "Name yours with language.prompt_field and language.response_field."


class _Layout(NamedTuple):
    """The fields that one file's examples are made of. A conversation needs no `response`."""

    prompt: list[str]
    response: str | None
    system: str | None


class _Unusable(Exception):
    """A record is well formed but cannot be learnt. The message follows the word "records"."""


def load(options: DataOptions) -> Corpus:
    """Returns the user's splits, with notes on the records and fields that were left out."""
    reader = _Reader(options)
    corpus = FileSource(reader.read, _SPLITS)(options)
    return dataclasses.replace(corpus, notes=[*corpus.notes, *reader.account()])


class _Reader:
    """Turns records into examples, and keeps count of what it uses and what it does not."""

    def __init__(self, options: DataOptions) -> None:
        self._options = options
        self._ignored = {canonical(name) for name in options.ignored_fields.split(",")}
        self._notes: list[str] = []
        self._unused_fields: set[str] = set()
        self._events: dict[str, list[str]] = collections.defaultdict(list)  # And where each was.

    def read(self, file: epath.Path) -> Iterator[Example]:
        named = [self._options.prompt_field, self._options.response_field]
        expected = [*named, *_PROMPT_PARTS, *_RESPONSES, *_CONVERSATIONS]
        records = list(read_records(file, expected, self._options.encoding, self._notes))
        if not records:
            return
        fields = list(dict.fromkeys(canonical(key) for record in records for key in record.fields))
        layout = _find_layout(file, [f for f in fields if f not in self._ignored], self._options)
        self._unused_fields |= {*fields} - {*layout.prompt, layout.response, layout.system, "id"}
        self._notes.append(_describe(layout))

        found = False
        for number, record in enumerate(records):
            given_id = None if "id" in self._ignored else record.get("id")
            # Without the folder, which for an archive is a temporary one.
            place = file.name + record.where.removeprefix(str(file)).rstrip(",")
            origin = Origin(str(number if given_id in (None, "") else given_id), place)
            try:
                yield self._example(record, layout, given_id)._replace(origin=origin)
                found = True
            except _Unusable as reason:
                self._events[f"Records left out, as they {reason}"].append(record.where)
        if not found:
            raise UserError("\n".join([f"No record of {file} can be used.", *self.account()]))

    def account(self) -> list[str]:
        lines = list(dict.fromkeys(self._notes))
        if self._unused_fields:
            lines.append(f"Fields not used: {listing(sorted(self._unused_fields))}.")
        for event, places in self._events.items():
            lines.append(f"{event}: {len(places):,} (the first is {places[0].rstrip(',')}).")
        return lines

    def _example(self, record: Record, layout: _Layout, given_id: Any) -> Example:
        messages, responses = self._conversation(record, layout)
        if len(messages) > MAX_MESSAGES:
            raise UserError(f"{record.where} has over {MAX_MESSAGES:,} messages. Split it.")
        if not responses:
            raise _Unusable("have no response to a user's message")
        *earlier, last = responses
        if last + 1 < len(messages):
            self._events["Records whose messages after the last response are left out"].append(
                record.where
            )
        if not all(messages[i - 1].content and messages[i].content for i in responses):
            self._events["Records used with an empty prompt or response"].append(record.where)
        *history, prompt, response = messages[: last + 1]
        return make_example(prompt.content, response.content, given_id, history, earlier)

    def _conversation(self, record: Record, layout: _Layout) -> tuple[list[Message], list[int]]:
        """Returns a record's messages, and the indices of those that are to be learnt."""
        turns = self._prompt(record, layout)
        if layout.response:
            if record.require(layout.response) is None:
                raise _Unusable("have no response")
            answer = self._turns(record, layout.response)
            answer = answer or [(Message("assistant", record.text(layout.response)), True)]
            # A response that begins with the user's message is the whole conversation.
            context = turns if answer[0][0].role == "assistant" else []
            turns = [(message, False) for message, _ in context] + answer
        if layout.system and record.get(layout.system) and turns[0][0].role != "system":
            turns.insert(0, (Message("system", record.text(layout.system)), False))

        messages = [message for message, _ in turns]
        is_answer = [
            index > 0 and messages[index - 1].role == "user" for index in range(len(turns))
        ]
        return messages, [i for i, (_, learnt) in enumerate(turns) if learnt and is_answer[i]]

    def _prompt(self, record: Record, layout: _Layout) -> list[tuple[Message, bool]]:
        first, *others = layout.prompt
        value = record.require(first)
        if turns := self._turns(record, first):
            self._unused_fields.update(others)
            return turns
        parts = [record.text(name) for name in layout.prompt if record.get(name) is not None]
        if value == [] or (value is None and not any(parts)):
            raise _Unusable("have no prompt")
        if not value and others and any(parts):
            self._events[f"Records used with an empty {first}"].append(record.where)
        if first in _CONVERSATIONS and not layout.response:
            raise UserError(
                f"{record.where} has no chat messages in {first!r}. Write them as "
                '[{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}].'
            )
        if not layout.response:
            raise _no_response(record.where, list(record.fields))
        return [(Message("user", "\n\n".join(filter(None, parts))), False)]

    def _turns(self, record: Record, name: str) -> list[tuple[Message, bool]]:
        """Returns a field's chat messages, if any, each with whether it is learnt."""
        turns = []
        for fields in _chat_messages(record, name):
            message = Record(f"A message of {record.where}", fields)
            if (role := _role(fields)) is None:
                named = str(message.get("role") or message.get("from"))[:40]
                raise UserError(
                    f"{message.where} has the role {named!r}. Use system, user or assistant."
                )
            if role == "tool" or message.get("tool_calls") or message.get("function_call"):
                raise _Unusable("call tools")
            # OpenAI's format marks a response that is only context with a weight of 0.
            learnt = role == "assistant" and str(message.get("weight")) not in ("0", "0.0")
            turns.append((Message(role, _content(message)), learnt))
            others = {*map(canonical, fields)} - {"role", "from", "content", "value", "weight"}
            self._unused_fields.update(f"{name}.{key}" for key in others)
        return turns


def _find_layout(file: epath.Path, fields: list[str], options: DataOptions) -> _Layout:
    """Chooses once for the whole file, so that a record with a gap is not read in another way."""
    prompt, response = canonical(options.prompt_field), canonical(options.response_field)
    for name, default in [(prompt, "prompt"), (response, "response")]:
        if name != default and name not in fields:
            raise UserError(
                f"{file} has no field {name!r}, only {listing(fields)}. {_FIELDS_REMEDY}"
            )

    def present(names: Sequence[str]) -> list[str]:
        return [name for name in names if name in fields and name not in (prompt, response)]

    system = next(iter(present(_SYSTEM_PROMPTS)), None)
    conversations = present(_CONVERSATIONS)
    if conversations and prompt == "prompt" and not {prompt, response} <= {*fields}:
        return _Layout(conversations[:1], response if response in fields else None, system)

    responses = [response] if response in fields else present(_RESPONSES)
    if len(responses) > 1:
        raise UserError(
            f"{file} has the fields {listing(responses)}. Say which is the response with "
            "language.response_field."
        )
    if prompt not in fields:
        parts = present(_PROMPT_PARTS)
    elif prompt == "prompt":  # Where a data set has it, it holds the other parts already.
        parts = [prompt]
    else:
        parts = [prompt, *present(_INPUTS)]
    if not parts:
        raise UserError(f"{file} has no prompt; its fields are {listing(fields)}. {_FIELDS_REMEDY}")
    return _Layout(parts, responses[0] if responses else None, system)


def _no_response(where: str, fields: list[str]) -> UserError:
    return UserError(f"{where} has no response; its fields are {listing(fields)}. {_FIELDS_REMEDY}")


def _describe(layout: _Layout) -> str:
    joined = " and ".join(layout.prompt)
    uses = [f"{layout.system} as the system prompt"] if layout.system else []
    if layout.response:
        uses += [f"{joined} as the prompt", f"{layout.response} as the response"]
    else:
        uses.append(f"{joined} as the conversation, of which the assistant's turns are learnt")
    return f"Fields used: {'; '.join(uses)}."


def _chat_messages(record: Record, name: str) -> list[Any]:
    """Returns a field's objects if they are chat messages. A table's cell holds them as JSON."""
    value = record.get(name)
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            if _PYTHON_MESSAGES.match(value):
                raise UserError(
                    f"{record.where} has messages in Python's notation. Write them with "
                    "json.dumps, or save the data as Parquet or JSON Lines."
                ) from error
    objects = value if isinstance(value, list) else [value]
    # Objects such as {"role": "editor"} or {"role": "user", "name": "Al"} are data.
    is_chat = any(
        _role(item) and {"content", "value"} & {*map(canonical, item)} for item in objects
    )
    return objects if is_chat else []


def _role(fields: Any) -> str | None:
    if not isinstance(fields, dict):
        return None
    message = Record("", fields)
    return _ROLES.get(canonical(str(message.get("role") or message.get("from"))))


def _content(message: Record) -> str:
    name = "content" if message.get("value") is None else "value"
    content = message.require(name)
    if content is None:
        raise _Unusable("have a message without text")
    if not isinstance(content, list) or not all(
        isinstance(p, dict) and "type" in p for p in content
    ):
        return message.text(name)
    if not all(isinstance(part.get("text"), str) for part in content):
        raise _Unusable("hold images or other media")
    return "".join(part["text"] for part in content).strip()

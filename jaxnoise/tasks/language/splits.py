"""Prepares the splits: which examples are learnt, held out and tested, and with what noise."""

import hashlib
from collections.abc import Sequence

import numpy as np

from jaxnoise import expressions
from jaxnoise.data import splitting
from jaxnoise.errors import UserError
from jaxnoise.tasks.language.catalog import TaskSpec
from jaxnoise.tasks.language.sources import Corpus, Example


def drop_unusable(corpus: Corpus, spec: TaskSpec) -> tuple[Corpus, list[str]]:
    """Leaves out what cannot be scored, and training examples whose prompts are held out too.

    Returns the rest, and messages that say what was left out.
    """
    failures: list[str] = []

    def scorable(examples: list[Example]) -> list[Example]:
        kept = []
        for example in examples:
            try:
                spec.check(example.response)
                kept.append(example)
            except ValueError as error:
                failures.append(f"{example.id}: {error}")
        return kept

    train = scorable(corpus.train)
    validation = scorable(corpus.validation)
    tests = {name: scorable(examples) for name, examples in corpus.tests.items()}

    unseen = _without(train, [e for split in (validation, *tests.values()) for e in split])

    messages = []
    if failures:
        messages.append(
            f"Left out {len(failures):,} examples that cannot be scored, first {failures[0]}"
        )
    if leaked := len(train) - len(unseen):
        messages.append(f"Left out {leaked:,} training examples whose prompts are held out.")
    if not unseen or not all(tests.values()):
        messages.append("A split is now empty. Check the files and language.task.")
        raise UserError("\n".join(messages))
    return Corpus(unseen, validation, tests), messages


def _without(train: list[Example], held_out: list[Example]) -> list[Example]:
    """Returns `train` without its responses to what the held-out examples ask."""
    contexts = {example.context for example in held_out}
    kept = []
    for example in train:
        if example.context not in contexts:
            # A longer conversation may pass through a held-out one. That turn is then only context.
            earlier = [i for i in example.earlier_responses if example.history[:i] not in contexts]
            kept.append(example._replace(earlier_responses=tuple(earlier)))
    return kept


def all_responses(examples: Sequence[Example]) -> list[str]:
    """Returns every response that is learnt from these examples, in order."""
    return [turn.response for example in examples for turn in example.turns()]


def sample(examples: list[Example], size: int) -> list[Example]:
    """Returns at most `size` examples, or all for 0. Every run gets the same ones."""
    rows = splitting.fixed_sample(len(examples), size or len(examples))
    return [examples[row] for row in rows]


def hold_out(
    examples: list[Example], share: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """Returns training and validation examples. Repeats of a prompt stay on one side."""
    prompts = sorted({example.context for example in examples})
    whole_share = round(share * len(prompts)) / len(prompts)
    one_class = np.zeros(len(prompts), int)
    is_held_out = splitting.hold_out(np.arange(len(prompts)), one_class, whole_share, seed)
    held_out = {prompts[row] for row in np.flatnonzero(is_held_out)}
    validation = [example for example in examples if example.context in held_out]
    return _without(examples, validation), validation


def apply_noise(
    noise: str, examples: Sequence[Example], spec: TaskSpec, responses: Sequence[str], seed: int
) -> list[Example]:
    """Returns the examples with the responses that the `noise` setting gives them.

    Args:
      noise: `none()`, `corrupt(rate)` or a dotted function, which may take `examples` and `seed`.
      examples: The examples with their clean responses. Each turn of a conversation gets its own
        draw, and is an example of its own to a dotted function.
      spec: Says how a response is made wrong.
      responses: The data's distinct responses, sorted.
      seed: With an example's id, it decides whether and how that example is corrupted. What is
        wrong at one rate is wrong, in the same way, at every higher rate.
    """
    turns = [turn for example in examples for turn in example.turns()]

    def none() -> list[str]:
        return [turn.response for turn in turns]

    def corrupt(rate: float, seed: int = seed) -> list[str]:
        if not 0 <= rate <= 1:
            raise ValueError(f"rate is a share from 0 to 1, not {rate}")
        given = []
        for example in turns:
            digest = hashlib.sha256(example.id.encode()).digest()
            rng = np.random.default_rng([seed, int.from_bytes(digest)])
            if rng.random() < rate:
                given.append(spec.corrupt(example.response, rng, responses))
            else:
                given.append(example.response)
        return given

    names: expressions.Names = {"none": none, "corrupt": corrupt}
    given = expressions.evaluate(noise, names, examples=turns, seed=seed)
    is_texts = isinstance(given, list) and all(isinstance(text, str) for text in given)
    if not is_texts or len(given) != len(turns):
        raise UserError(f"{noise[:200]} must return a list with one response for each example.")
    texts = iter(given)
    return [example.with_responses([next(texts) for _ in example.turns()]) for example in examples]

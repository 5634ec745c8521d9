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

    held_out = {example.prompt for split in (validation, *tests.values()) for example in split}
    unseen = [example for example in train if example.prompt not in held_out]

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


def sample(examples: list[Example], size: int) -> list[Example]:
    """Returns at most `size` examples, or all for 0. Every run gets the same ones."""
    rows = splitting.fixed_sample(len(examples), size or len(examples))
    return [examples[row] for row in rows]


def hold_out(
    examples: list[Example], share: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """Returns training and validation examples. Repeats of a prompt stay on one side."""
    prompts = sorted({example.prompt for example in examples})
    whole_share = round(share * len(prompts)) / len(prompts)
    one_class = np.zeros(len(prompts), int)
    is_held_out = splitting.hold_out(np.arange(len(prompts)), one_class, whole_share, seed)
    held_out = {prompts[row] for row in np.flatnonzero(is_held_out)}
    train = [example for example in examples if example.prompt not in held_out]
    validation = [example for example in examples if example.prompt in held_out]
    return train, validation


def apply_noise(
    noise: str, examples: Sequence[Example], spec: TaskSpec, responses: Sequence[str], seed: int
) -> list[Example]:
    """Returns the examples with the responses that the `noise` setting gives them.

    Args:
      noise: `none()`, `corrupt(rate)` or a dotted function, which may take `examples` and `seed`.
      examples: The examples with their clean responses.
      spec: Says how a response is made wrong.
      responses: The data's distinct responses, sorted.
      seed: With an example's id, it decides whether and how that example is corrupted. What is
        wrong at one rate is wrong, in the same way, at every higher rate.
    """

    def none() -> list[str]:
        return [example.response for example in examples]

    def corrupt(rate: float, seed: int = seed) -> list[str]:
        if not 0 <= rate <= 1:
            raise ValueError(f"rate is a share from 0 to 1, not {rate}")
        given = []
        for example in examples:
            digest = hashlib.sha256(example.id.encode()).digest()
            rng = np.random.default_rng([seed, int.from_bytes(digest)])
            if rng.random() < rate:
                given.append(spec.corrupt(example.response, rng, responses))
            else:
                given.append(example.response)
        return given

    names: expressions.Names = {"none": none, "corrupt": corrupt}
    given = expressions.evaluate(noise, names, examples=examples, seed=seed)
    is_texts = isinstance(given, list) and all(isinstance(text, str) for text in given)
    if not is_texts or len(given) != len(examples):
        raise UserError(f"{noise[:200]} must return a list with one response for each example.")
    return [example._replace(response=text) for example, text in zip(examples, given, strict=True)]

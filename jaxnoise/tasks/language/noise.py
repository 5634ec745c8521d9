"""Gives examples the noisy responses that a `noise` setting spells out."""

import hashlib
from collections.abc import Sequence

import numpy as np

from jaxnoise import expressions
from jaxnoise.data.language.examples import Example
from jaxnoise.errors import UserError
from jaxnoise.tasks.language.targets import Target


def apply_noise(
    text: str, examples: Sequence[Example], target: Target, known: Sequence[str], seed: int
) -> list[str]:
    """Returns a response per example, from `none()`, `corrupt(rate)` or a user's dotted function.

    A user's function may declare `examples` and `seed`. `known` is the data's distinct responses,
    sorted.
    """
    names: expressions.Names = {"none": none, "corrupt": corrupt}
    given = expressions.evaluate(
        text, names, examples=examples, target=target, known=known, seed=seed
    )
    if not isinstance(given, list) or [type(item) for item in given] != [str] * len(examples):
        raise UserError(f"{text[:200]} must return a list with one response for each example.")
    return given


def none(examples: Sequence[Example]) -> list[str]:
    """The responses as the source gives them."""
    return [example.response for example in examples]


def corrupt(
    examples: Sequence[Example], target: Target, known: Sequence[str], seed: int, rate: float
) -> list[str]:
    """Makes each response wrong with probability `rate`, in its task's way.

    An example's draws depend on the seed and its id alone. What is wrong at one rate is wrong, in
    the same way, at every higher rate.
    """
    if not 0 <= rate <= 1:
        raise ValueError(f"rate is a share from 0 to 1, not {rate}")

    def given(example: Example) -> str:
        digest = hashlib.sha256(example.id.encode()).digest()
        rng = np.random.default_rng([seed, int.from_bytes(digest)])
        wrong = rng.random() < rate
        return target.corrupt(example.response, rng, known) if wrong else example.response

    return [given(example) for example in examples]

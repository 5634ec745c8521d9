"""For each task, how a response is made wrong and how a generated one is scored."""

import bisect
import dataclasses
import json
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from jaxnoise.errors import UserError
from jaxnoise.tasks.language.logic import equivalence, perturbations

Scores = dict[str, float]

_FINAL_ANSWER = re.compile(r"#### (-?[\d.,]*\d[\d.,]*)")
_LETTERS = ("A", "B", "C", "D")


def _other(response: str, rng: Generator, known: Sequence[str]) -> str:
    if len(known) < 2:
        raise UserError("All responses are the same, so none can be swapped. Use noise 'none()'.")
    drawn = int(rng.integers(len(known) - 1))
    return known[drawn + (drawn >= bisect.bisect_left(known, response))]


def _same(response: str, generated: str) -> Scores:
    return {"accuracy": float(generated == response)}


@dataclasses.dataclass(frozen=True)
class Target:
    """A kind of response. By default it is a label: swapped for another, and matched exactly.

    Attributes:
      corrupt: Returns a different response, given the sorted distinct responses of the data.
      score: Scores generated text against the response. `accuracy` is the headline.
      check: Raises ValueError for a response that the other two cannot handle.
      embedded: Whether a report plots the prompts' hidden states, coloured by response.
    """

    corrupt: Callable[[str, Generator, Sequence[str]], str] = _other
    score: Callable[[str, str], Scores] = _same
    check: Callable[[str], object] = str
    embedded: bool = False


def _swap_entities(response: str, rng: Generator, known: Sequence[str]) -> str:
    entities = json.loads(response)
    first, second = rng.choice(list(entities), 2, replace=False).tolist()
    return json.dumps(entities | {first: entities[second], second: entities[first]})


def _score_entities(response: str, generated: str) -> Scores:
    """Accuracy is by field, of the first JSON object in the text."""
    wanted = json.loads(response)
    try:
        found = json.JSONDecoder().raw_decode(generated, generated.index("{"))[0]
    except (ValueError, RecursionError):
        found = {}
    right = [found.get(role) == name for role, name in wanted.items()]
    return {"accuracy": float(np.mean(right)), "exact_match": float(found == wanted)}


def _score_formula(response: str, generated: str) -> Scores:
    same = "".join(generated.split()) == "".join(response.split())
    return {"accuracy": equivalence.equivalence(response, generated), "exact_match": float(same)}


def _final_answer(response: str) -> re.Match[str]:
    if not (match := _FINAL_ANSWER.search(response)):
        raise ValueError("It has no final answer after ####.")
    return match


def _change_digits(response: str, rng: Generator, known: Sequence[str]) -> str:
    """Changes one or more digits of the final answer, and gives it no leading zero."""
    characters = list(response)
    places = [i for i in range(*_final_answer(response).span(1)) if response[i].isdigit()]
    for place in rng.choice(places, rng.integers(len(places)) + 1, replace=False):
        digits = "123456789" if place == places[0] and len(places) > 1 else "0123456789"
        characters[place] = rng.choice([digit for digit in digits if digit != response[place]])
    return "".join(characters)


def _score_final_answer(response: str, generated: str) -> Scores:
    """As the official scorer does, compares strings: 18.0 is not 18."""
    wanted, found = _final_answer(response), _FINAL_ANSWER.search(generated)
    return _same(wanted[1].replace(",", ""), found[1].replace(",", "") if found else "")


def _check_letter(response: str) -> None:
    if response not in _LETTERS:
        raise ValueError(f"Its answer is {response[:20]!r}, not one of {', '.join(_LETTERS)}.")


def _score_letter(response: str, generated: str) -> Scores:
    found = re.match(r"\(?([A-D])([.):]|$)", generated)
    return _same(response, found[1] if found else "")


def _score_grade(response: str, generated: str) -> Scores:
    found = re.match(r"\d+(\.\d+)?", generated)
    return _same(response, f"{float(found[0]):g}" if found else "")


TARGETS = {
    "own": Target(),
    "newsgroups": Target(embedded=True),
    "extraction": Target(_swap_entities, _score_entities),
    "malls": Target(
        lambda response, rng, _: perturbations.perturb(response, rng),
        _score_formula,
        equivalence.read,
    ),
    "gsm8k": Target(_change_digits, _score_final_answer, _final_answer),
    "openbookqa": Target(
        lambda response, rng, _: _other(response, rng, _LETTERS), _score_letter, _check_letter
    ),
    "saf": Target(score=_score_grade),
}

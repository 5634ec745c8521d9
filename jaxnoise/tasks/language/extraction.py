"""A synthetic extraction task: find the person, the company and the project in a passage."""

import json
from collections.abc import Sequence

import numpy as np

from jaxnoise.errors import UserError
from jaxnoise.tasks.language.sources import Corpus, DataOptions, Example

# The paper has 144 examples, split 80:10:10.
TRAIN_SIZE = 115
VALIDATION_SIZE = 15
TEST_SIZE = 14

INSTRUCTION = "Extract the person, the company and the project as JSON.\n\n"

# Every name is a random first word and a random second word.
_NAME_PARTS = {
    "person": (
        "Ada Amir Bruno Chen Dara Elif Farah Goran Hana Ivan Jonas Kemi Leila Marco Nina Omar "
        "Priya Rosa Sven Tariq Uma Vera Wei Yuki",
        "Abbott Bauer Castro Diaz Eriksen Fischer Gupta Haddad Ito Jensen Kowalski Larsen Mensah "
        "Novak Okafor Petrov Quinn Rossi Sato Torres Varga Walsh Young Zhang",
    ),
    "company": (
        "Alder Basalt Cobalt Delta Ember Fjord Granite Harbor Indigo Juniper Kestrel Lumen Maple "
        "Nimbus Onyx Pioneer Quartz Ridge Summit Tundra",
        "Labs Systems Works Analytics Logistics Energy Robotics Media Foods Partners Health Motors",
    ),
    "project": (
        "Amber Blue Crimson Distant Early Frozen Golden Hidden Iron Jade Lunar Northern Open "
        "Polar Quiet Rapid Silver Twin",
        "Anchor Beacon Comet Dawn Echo Falcon Garden Horizon Lantern Meadow Orbit Prism River Sail",
    ),
}
_PASSAGES = (
    "{person} of {company} leads {project}.",
    "{company} has put {person} in charge of {project}.",
    "{project}, which {company} funds, is run by {person}.",
    "After joining {company}, {person} started work on {project}.",
    "{person} presented {project} to the board of {company}.",
    "The budget for {project} was approved by {person} at {company}.",
    "{company} launched {project} last spring, with {person} as its manager.",
    "According to {person}, {project} will be the largest effort at {company}.",
    "{project} fell behind, so {company} hired {person}.",
    "At {company}, nobody knows {project} better than {person}.",
    "Questions about {project} go to {person}, who works for {company}.",
    "{person} thanked {company} for backing {project}.",
)
_DISTRACTORS = (
    "",
    "The team meets in Lisbon.",
    "A review is due in March.",
    "Work began on Monday.",
    "The news reached Toronto first.",
    "Costs are lower than planned.",
)


def load(options: DataOptions) -> Corpus:
    """Generates the 144 examples. With a `test_size`, that many new ones are the test split.

    >>> corpus = load(DataOptions(test_size=100))
    >>> len(corpus.train), len(corpus.validation), len(corpus.tests["test"])
    (115, 15, 100)
    """
    if options.source or options.test_source:
        raise UserError("The extraction task makes its own data. For a file, use `finetune`.")
    train = _examples(0, TRAIN_SIZE)
    validation = _examples(TRAIN_SIZE, VALIDATION_SIZE)
    test = _examples(TRAIN_SIZE + VALIDATION_SIZE, TEST_SIZE)
    if options.test_size:
        test = _examples(TRAIN_SIZE + VALIDATION_SIZE + TEST_SIZE, options.test_size)
    return Corpus(train, validation, {"test": test})


def swap_entities(response: str, rng: np.random.Generator, responses: Sequence[str]) -> str:
    """Returns the response with two of its three names in each other's roles."""
    entities = json.loads(response)
    first, second = rng.choice(list(entities), 2, replace=False).tolist()
    return json.dumps(entities | {first: entities[second], second: entities[first]})


def score(response: str, generated: str) -> dict[str, float]:
    """Accuracy is the share of right fields in the first JSON object of the generated text."""
    expected = json.loads(response)
    try:
        found, _ = json.JSONDecoder().raw_decode(generated, generated.index("{"))
    except (ValueError, RecursionError):
        found = {}
    right = [found.get(role) == name for role, name in expected.items()]
    return {"accuracy": float(np.mean(right)), "exact_match": float(found == expected)}


def _examples(start: int, count: int) -> list[Example]:
    return [_example(number) for number in range(start, start + count)]


def _example(number: int) -> Example:
    rng = np.random.default_rng([0, number])  # The data is the same for every run's seed.
    names = {}
    for role, (first_words, second_words) in _NAME_PARTS.items():
        names[role] = f"{rng.choice(first_words.split())} {rng.choice(second_words.split())}"
    passage = rng.choice(_PASSAGES).format(**names)
    sentences = rng.permutation([passage, rng.choice(_DISTRACTORS)])
    return Example(str(number), INSTRUCTION + " ".join(sentences).strip(), json.dumps(names))

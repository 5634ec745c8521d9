import json
import re

import numpy as np
import pytest

from jaxnoise.errors import UserError
from jaxnoise.tasks.language import extraction, splits
from jaxnoise.tasks.language.catalog import TASKS
from jaxnoise.tasks.language.sources import Corpus, DataOptions, Example

ENTITIES = json.dumps({"person": "P", "company": "C", "project": "J"})
RESPONSES = {
    "own": ["no", "yes"],
    "newsgroups": ["rec.autos", "sci.med", "sci.space"],
    "extraction": [ENTITIES],
    "malls": ["P(a)", "∀x (P(x) → Q(x))"],
    "gsm8k": ["2 + 5 = 7\n#### 7", "So 12 it is.\n#### -1,200"],
    "openbookqa": ["B"],
    "saf": ["0", "0.5", "1"],
}


def examples(responses, count=60):
    return [Example(str(n), f"prompt {n}", responses[n % len(responses)]) for n in range(count)]


def noisy(task, rate, given=None, seed=0):
    given = given or examples(RESPONSES[task])
    wrong = splits.apply_noise(f"corrupt(rate={rate})", given, TASKS[task], RESPONSES[task], seed)
    return [example.response for example in wrong]


def shout(examples, seed):
    return [example.response.upper() + str(seed) for example in examples]


@pytest.mark.parametrize("task", TASKS)
def test_a_corrupted_response_always_differs_and_is_well_formed(task):
    for example, wrong in zip(examples(RESPONSES[task]), noisy(task, 1), strict=True):
        assert wrong != example.response
        TASKS[task].check(wrong)
        assert min(TASKS[task].score(example.response, wrong).values()) == 0
        assert min(TASKS[task].score(example.response, example.response).values()) == 1


def test_noise_follows_the_id_and_the_seed_alone():
    clean = examples(RESPONSES["saf"], 1000)
    half = noisy("saf", 0.5, clean)
    assert noisy("saf", 0.5, clean[::-3]) == half[::-3]
    assert noisy("saf", 0.5, clean, seed=1) != half
    assert 450 < sum(a != e.response for a, e in zip(half, clean, strict=True)) < 550
    for example, less, more in zip(clean, noisy("saf", 0.2, clean), half, strict=True):
        assert less in (example.response, more)


def test_only_the_final_answers_digits_change():
    for wrong in noisy("gsm8k", 1)[1::2]:
        assert re.fullmatch(r"So 12 it is\.\n#### -[1-9],\d{3}", wrong)


def test_two_entities_swap():
    assert {"".join(json.loads(wrong).values()) for wrong in noisy("extraction", 1)} == {
        "CPJ",
        "JCP",
        "PJC",
    }


@pytest.mark.parametrize(
    ("task", "response", "generated", "accuracy"),
    [
        ("gsm8k", "#### 1,200", "So\n#### 1200\n#### 3", 1),
        ("gsm8k", "#### 18", "#### 18.0", 0),
        ("gsm8k", "#### 18", "18", 0),
        ("openbookqa", "A", "A. a dog", 1),
        ("openbookqa", "A", "A dog is B", 0),
        ("saf", "1", "1.0", 1),
        ("saf", "0", "0.5", 0),
        ("extraction", ENTITIES, '```json\n{"project":"J","person":"P","company":"X"}\n```', 2 / 3),
        ("extraction", ENTITIES, '{"person": "P", "company', 0),
        ("extraction", ENTITIES, '{"a":' * 5000, 0),
    ],
    ids=lambda value: str(value)[:12],
)
def test_scores(task, response, generated, accuracy):
    assert TASKS[task].score(response, generated)["accuracy"] == pytest.approx(accuracy)


def test_a_users_noise_and_bad_noises():
    given, own = examples(["a"], 2), TASKS["own"]
    shouted = splits.apply_noise(f"{__name__}.shout()", given, own, ["a"], 3)
    assert shouted == [Example("0", "prompt 0", "A3"), Example("1", "prompt 1", "A3")]
    for text, message in [
        ("corrupt(rate=50)", "from 0 to 1"),
        ("corrupt(rate=1)", "All responses are the same"),
        ("symmetric(rate=0.2)", "corrupt, none"),
        ("0.5", "one response for each"),
    ]:
        with pytest.raises(UserError, match=message):
            splits.apply_noise(text, given, own, ["a"], 0)


def test_generated_passages_hold_their_entities_and_fresh_tests_are_new():
    usual, fresh = extraction.load(DataOptions()), extraction.load(DataOptions(test_size=100))
    known = usual.train + usual.validation + usual.tests["test"]
    assert len(known) == 144 and usual.train == fresh.train
    everything = known + fresh.tests["test"]
    assert len({example.prompt for example in everything}) == 244
    assert all(name in e.prompt for e in everything for name in json.loads(e.response).values())


def test_leaks_and_unscorable_examples_are_left_out_and_reported():
    train = examples(["P(a)", "a = b"], 4)
    corpus, lines = splits.drop_unusable(Corpus(train, [], {"test": train[:1]}), TASKS["malls"])
    assert corpus.train == [train[2]]
    assert "2 examples that cannot be scored" in lines[0] and "1 training examples" in lines[1]
    with pytest.raises(UserError, match=r"answer is 'P\(a\)', not one of A, B"):
        splits.drop_unusable(Corpus(train, [], {}), TASKS["openbookqa"])
    with pytest.raises(UserError, match="now empty"):
        splits.drop_unusable(Corpus(train, [], {"test": train}), TASKS["own"])


def test_repeats_of_a_prompt_are_held_out_together():
    train, held = splits.hold_out(examples(["a"], 10) + examples(["b"], 10), 0.2, seed=0)
    assert (len(train), len(held)) == (16, 4)
    assert not {e.prompt for e in train} & {e.prompt for e in held}


@pytest.mark.parametrize(
    ("size", "share", "count"), [(2, 0.1, 1), (25, 0.1, 2), (35, 0.1, 4), (301, 0.2, 60)]
)
def test_the_held_out_prompts_are_the_first_of_a_seeded_shuffle(size, share, count):
    """A resumed run must hold out what it began with."""
    given = examples(["a"], size)
    prompts = np.random.default_rng(3).permutation(sorted(e.prompt for e in given))
    _, held = splits.hold_out(given, share, seed=3)
    assert {example.prompt for example in held} == set(prompts[:count])


def test_a_single_prompt_cannot_be_split():
    with pytest.raises(UserError, match="left to train on"):
        splits.hold_out(examples(["a"], 1) + examples(["b"], 1), 0.1, seed=0)

import json
import re

import pytest

from jaxnoise.data.language import extraction
from jaxnoise.data.language.examples import Corpus, Example
from jaxnoise.errors import UserError
from jaxnoise.tasks.language import splits
from jaxnoise.tasks.language.noise import apply_noise
from jaxnoise.tasks.language.targets import TARGETS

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
    return apply_noise(f"corrupt(rate={rate})", given, TARGETS[task], RESPONSES[task], seed)


def shout(examples, seed):
    return [example.response.upper() + str(seed) for example in examples]


@pytest.mark.parametrize("task", TARGETS)
def test_a_corrupted_response_always_differs_and_is_well_formed(task):
    for example, wrong in zip(examples(RESPONSES[task]), noisy(task, 1), strict=True):
        assert wrong != example.response
        TARGETS[task].check(wrong)
        assert min(TARGETS[task].score(example.response, wrong).values()) == 0
        assert min(TARGETS[task].score(example.response, example.response).values()) == 1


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
    assert TARGETS[task].score(response, generated)["accuracy"] == pytest.approx(accuracy)


def test_a_users_noise_and_bad_noises():
    given, own = examples(["a"], 2), TARGETS["own"]
    assert apply_noise(f"{__name__}.shout()", given, own, ["a"], 3) == ["A3", "A3"]
    for text, message in [
        ("corrupt(rate=50)", "from 0 to 1"),
        ("corrupt(rate=1)", "All responses are the same"),
        ("symmetric(rate=0.2)", "corrupt, none"),
        ("0.5", "one response for each"),
    ]:
        with pytest.raises(UserError, match=message):
            apply_noise(text, given, own, ["a"], 0)


def test_generated_passages_hold_their_entities_and_fresh_tests_are_new():
    usual, fresh = extraction.generate(), extraction.generate(fresh_tests=100)
    known = usual.train + usual.validation + usual.tests["test"]
    assert len(known) == 144 and usual.train == fresh.train
    everything = known + fresh.tests["test"]
    assert len({example.prompt for example in everything}) == 244
    assert all(name in e.prompt for e in everything for name in json.loads(e.response).values())


def test_leaks_and_unscorable_examples_are_left_out_and_reported():
    train = examples(["P(a)", "a = b"], 4)
    corpus, lines = splits.usable(Corpus(train, [], {"test": train[:1]}), TARGETS["malls"])
    assert corpus.train == [train[2]]
    assert "2 examples that cannot be scored" in lines[0] and "1 training examples" in lines[1]
    with pytest.raises(UserError, match=r"answer is 'P\(a\)', not one of A, B"):
        splits.usable(Corpus(train, [], {}), TARGETS["openbookqa"])
    with pytest.raises(UserError, match="now empty"):
        splits.usable(Corpus(train, [], {"test": train}), TARGETS["own"])


def test_repeats_of_a_prompt_are_held_out_together():
    train, held = splits.hold_out(examples(["a"], 10) + examples(["b"], 10), 0.2, seed=0)
    assert (len(train), len(held)) == (16, 4)
    assert not {e.prompt for e in train} & {e.prompt for e in held}

"""The language tasks: how each is read, how a response is made wrong, and how one is scored.

To add a task, write its functions here and give it an entry in `TASKS`, at the end.
"""

import bisect
import dataclasses
import io
import re
from collections.abc import Callable, Iterator, Sequence
from xml.etree import ElementTree

from etils import epath
from numpy.random import Generator

from jaxnoise.errors import UserError
from jaxnoise.tasks.language import extraction, own
from jaxnoise.tasks.language.logic import equivalence, formulas
from jaxnoise.tasks.language.sources import (
    JSON_SUFFIX,
    Corpus,
    DataOptions,
    Download,
    Example,
    FileSource,
    Record,
    make_example,
    read_records,
)

Scores = dict[str, float]


def _exact_match(response: str, generated: str) -> Scores:
    return {"accuracy": float(generated == response)}


def _another_response(response: str, rng: Generator, responses: Sequence[str]) -> str:
    """Draws uniformly from the sorted `responses`, without `response` itself."""
    if len(responses) < 2:
        raise UserError("All responses are the same, so none can be swapped. Use noise 'none()'.")
    index = int(rng.integers(len(responses) - 1))
    if index >= bisect.bisect_left(responses, response):
        index += 1
    return responses[index]


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """One task. By default a response is a label: matched exactly, and swapped for another.

    Attributes:
      load: Returns the splits. Usually it is a `FileSource`.
      score: Scores generated text against the response. `accuracy` is the headline.
      corrupt: Returns a wrong response, given the data's sorted distinct responses.
      check: Raises ValueError for a response that `score` or `corrupt` cannot handle.
      train_on_first: Whether `data.train_size` takes the first examples, not a random sample.
      plot_embeddings: Whether the report plots the prompts' hidden states, coloured by response.
    """

    load: Callable[[DataOptions], Corpus]
    score: Callable[[str, str], Scores] = _exact_match
    corrupt: Callable[[str, Generator, Sequence[str]], str] = _another_response
    check: Callable[[str], object] = lambda response: None
    train_on_first: bool = False
    plot_embeddings: bool = False


# 20 Newsgroups (Lang, 1995): name the group that a post is from.

_MAX_POST_CHARACTERS = 1000
_HEADER_THAT_NAMES_GROUPS = re.compile(
    r"^(Distribution|Followup-To|Newsgroups|Xref): .*\w\.\w.*\n", re.MULTILINE
)
_NEWSGROUPS_POST = rf"({JSON_SUFFIX}|/[^/]+/\d+)"
_NEWSGROUPS_ARCHIVE = Download(
    "20news-bydate.tar.gz",
    "https://ndownloader.figshare.com/files/5975967",
    "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
)


def _read_newsgroups(file: epath.Path) -> Iterator[Example]:
    """Reads one post in its group's folder, or records with `text` and `label_name`."""
    if file.name.isdigit():
        group = file.parent.name
        with io.TextIOWrapper(io.BytesIO(file.read_bytes()), "latin-1") as post:
            prompt = _newsgroups_prompt(post.read())
        yield make_example(prompt, group, f"{group}/{file.name}")
        return
    for record in read_records(file):
        prompt = _newsgroups_prompt(record.text("text"))
        yield make_example(prompt, record.text("label_name"), record.get("id"))


def _newsgroups_prompt(post: str) -> str:
    headers, _, body = post.strip().partition("\n\n")
    if re.match(r"[\w-]+: ", headers):
        # Only the subject is kept, because the other headers often give the group away.
        subject = re.findall(r"^Subject:.*", headers, re.MULTILINE)
        post = "\n".join([*subject, body])
    else:  # A few posts begin with the rest of a broken header, and have the others after it.
        post = _HEADER_THAT_NAMES_GROUPS.sub("", post)
    beginning = post.strip()[:_MAX_POST_CHARACTERS].strip()
    return f"Name the newsgroup that this post is from.\n\n{beginning}"


# MALLS (Yang et al., 2024): translate a sentence into first-order logic.

_MALLS_URL = "https://huggingface.co/datasets/yuan-yang/MALLS-v0/resolve/main"
_MALLS_FILES = (
    Download("malls-train.json", f"{_MALLS_URL}/MALLS-v0.1-train.json"),
    Download("malls-test.json", f"{_MALLS_URL}/MALLS-v0.1-test.json"),
)


def _read_malls(file: epath.Path) -> Iterator[Example]:
    instruction = "Translate the sentence into first-order logic."
    for record in read_records(file):
        yield make_example(f"{instruction}\n\n{record.text('NL')}", record.text("FOL"))


def _score_formula(response: str, generated: str) -> Scores:
    same_but_for_spaces = "".join(generated.split()) == "".join(response.split())
    return {
        "accuracy": equivalence.equivalence(response, generated),
        "exact_match": float(same_but_for_spaces),
    }


def _perturb_formula(response: str, rng: Generator, responses: Sequence[str]) -> str:
    return formulas.perturb(response, rng)


# GSM8K (Cobbe et al., 2021): solve a word problem, and end with the number.

_FINAL_ANSWER = re.compile(r"#### (-?[\d.,]*\d[\d.,]*)")
_GSM8K_URL = (
    "https://raw.githubusercontent.com/openai/grade-school-math/master/grade_school_math/data"
)
_GSM8K_FILES = (
    Download(
        "gsm8k-train.jsonl",
        f"{_GSM8K_URL}/train.jsonl",
        "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
    ),
    Download(
        "gsm8k-test.jsonl",
        f"{_GSM8K_URL}/test.jsonl",
        "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
    ),
)


def _read_gsm8k(file: epath.Path) -> Iterator[Example]:
    instruction = "Solve the problem step by step. End with #### and the final number."
    for record in read_records(file):
        yield make_example(f"{instruction}\n\n{record.text('question')}", record.text("answer"))


def _find_final_answer(response: str) -> re.Match[str]:
    if not (match := _FINAL_ANSWER.search(response)):
        raise ValueError("It has no final answer after ####.")
    return match


def _score_final_answer(response: str, generated: str) -> Scores:
    """As the official scorer does, compares strings: 18.0 is not 18."""
    expected = _find_final_answer(response)[1]
    match = _FINAL_ANSWER.search(generated)
    found = match[1] if match else ""
    return _exact_match(expected.replace(",", ""), found.replace(",", ""))


def _change_digits(response: str, rng: Generator, responses: Sequence[str]) -> str:
    """Changes one or more digits of the final answer, and gives it no leading zero."""
    start, end = _find_final_answer(response).span(1)
    positions = [i for i in range(start, end) if response[i].isdigit()]
    num_changed = rng.integers(len(positions)) + 1
    characters = list(response)
    for position in rng.choice(positions, num_changed, replace=False):
        is_leading = position == positions[0] and len(positions) > 1
        digits = "123456789" if is_leading else "0123456789"
        others = [digit for digit in digits if digit != response[position]]
        characters[position] = rng.choice(others)
    return "".join(characters)


# OpenBookQA (Mihaylov et al., 2018): choose one of four answers.

_LETTERS = ("A", "B", "C", "D")
_OPENBOOKQA_ARCHIVE = Download(
    "openbookqa.zip",
    "https://s3-us-west-2.amazonaws.com/ai2-website/data/OpenBookQA-V1-Sep2018.zip",
    "82368cf05df2e3b309c17d162e10b888b4d768fad6e171e0a041954c8553be46",
)


def _read_openbookqa(file: epath.Path) -> Iterator[Example]:
    for record in read_records(file):
        question = Record(f"The question of {record.where}", record.get("question"))
        choices = question.get("choices")
        if not choices or not isinstance(choices, list):
            raise UserError(f"{question.where} has no choices. Give it a list of them.")
        lines = ["Answer with the letter of the best choice.", "", question.text("stem")]
        for fields in choices:
            choice = Record(f"A choice of {record.where}", fields)
            lines.append(f"{choice.text('label')}. {choice.text('text')}")
        yield make_example("\n".join(lines), record.text("answerKey"), record.get("id"))


def _check_letter(response: str) -> None:
    if response not in _LETTERS:
        raise ValueError(f"Its answer is {response[:20]!r}, not one of {', '.join(_LETTERS)}.")


def _score_letter(response: str, generated: str) -> Scores:
    match = re.match(r"\(?([A-D])([.):]|$)", generated)
    return _exact_match(response, match[1] if match else "")


def _another_letter(response: str, rng: Generator, responses: Sequence[str]) -> str:
    return _another_response(response, rng, _LETTERS)


# SAF (Filighera et al., 2022): grade a student's short answer.

_SAF_FILE = rf"({JSON_SUFFIX}|/english/[^/]+\.xml)"
_SAF_ARCHIVE = Download(
    "saf.zip", "https://github.com/SebOchs/SAF/archive/286004c808d872b3beeddef7c9649a8d85a9d5ba.zip"
)


def _read_saf(file: epath.Path) -> Iterator[Example]:
    """Reads one question's XML, or records with the fields that `_read_saf_xml` gives."""
    for record in _read_saf_xml(file) if file.suffix == ".xml" else read_records(file):
        references = record.get("reference_answers")
        if not isinstance(references, list):
            references = [record.text("reference_answers")]
        paragraphs = [
            "Grade the student's answer with a score from 0 to 1.",
            f"Question: {record.text('question')}",
            *(f"Reference answer: {str(text).strip()}" for text in references),
            f"Student's answer: {record.text('answer')}",
        ]
        try:
            grade = f"{float(record.text('score')):g}"
        except ValueError as error:
            raise UserError(f"{record.where} needs a number as its score.") from error
        yield make_example("\n\n".join(paragraphs), grade, record.get("id"))


def _read_saf_xml(file: epath.Path) -> Iterator[Record]:
    try:
        root = ElementTree.fromstring(file.read_bytes())
    except (OSError, ElementTree.ParseError) as error:
        raise UserError(f"Cannot read {file}: {error}. Check the path and the file.") from error
    for answer in root.iter("studentAnswer"):
        fields = {
            "id": answer.get("id"),
            "question": root.findtext("questionText"),
            "reference_answers": [node.text for node in root.iter("referenceAnswer")],
            "answer": answer.findtext("response"),
            "score": answer.findtext("score"),
        }
        yield Record(f"{file}, answer {answer.get('id')},", fields)


def _score_grade(response: str, generated: str) -> Scores:
    match = re.match(r"\d+(\.\d+)?", generated)
    return _exact_match(response, f"{float(match[0]):g}" if match else "")


_TRAIN_AND_TEST = {"train": f"train{JSON_SUFFIX}", "test": f"test{JSON_SUFFIX}"}

# The choices of `language.task`.
TASKS = {
    "own": TaskSpec(load=own.load),
    "newsgroups": TaskSpec(
        load=FileSource(
            _read_newsgroups,
            splits={"train": f"train{_NEWSGROUPS_POST}", "test": f"test{_NEWSGROUPS_POST}"},
            downloads=(_NEWSGROUPS_ARCHIVE,),
        ),
        plot_embeddings=True,
    ),
    "extraction": TaskSpec(
        load=extraction.load, score=extraction.score, corrupt=extraction.swap_entities
    ),
    "malls": TaskSpec(
        load=FileSource(_read_malls, splits=_TRAIN_AND_TEST, downloads=_MALLS_FILES),
        score=_score_formula,
        corrupt=_perturb_formula,
        check=equivalence.parse_scorable,
        train_on_first=True,  # As the paper does.
    ),
    "gsm8k": TaskSpec(
        load=FileSource(_read_gsm8k, splits=_TRAIN_AND_TEST, downloads=_GSM8K_FILES),
        score=_score_final_answer,
        corrupt=_change_digits,
        check=_find_final_answer,
    ),
    "openbookqa": TaskSpec(
        load=FileSource(
            _read_openbookqa,
            splits={**_TRAIN_AND_TEST, "validation": f"dev{JSON_SUFFIX}"},
            downloads=(_OPENBOOKQA_ARCHIVE,),
        ),
        score=_score_letter,
        corrupt=_another_letter,
        check=_check_letter,
    ),
    "saf": TaskSpec(
        load=FileSource(
            _read_saf,
            splits={
                "train": f"training{_SAF_FILE}",
                "unseen_answers": f"unseen_answers{_SAF_FILE}",
                "unseen_questions": f"unseen_questions{_SAF_FILE}",
            },
            downloads=(_SAF_ARCHIVE,),
        ),
        score=_score_grade,
    ),
}

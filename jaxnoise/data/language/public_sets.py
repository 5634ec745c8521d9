"""Turns the files of five public data sets into prompts and responses."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from jaxnoise.data.language import records
from jaxnoise.data.language.examples import Example, example
from jaxnoise.errors import UserError

MAX_POST_CHARACTERS = 1000


def newsgroups(file: Path) -> Iterator[Example]:
    """20 Newsgroups (Lang, 1995): one post in its group's folder, or `text` and `label_name`."""
    if file.name.isdigit():
        group = file.parent.name
        yield _post(file.read_text(encoding="latin-1"), group, f"{group}/{file.name}")
        return
    for record in records.read(file):
        yield _post(record.text("text"), record.text("label_name"), record.get("id"))


def _post(text: str, group: str, given_id: str | None) -> Example:
    headers, _, body = text.strip().partition("\n\n")
    if re.match(r"[\w-]+: ", headers):  # The other headers often give the group away.
        text = "\n".join([*re.findall(r"(?m)^Subject:.*", headers), body])
    post = text.strip()[:MAX_POST_CHARACTERS].strip()
    return example(f"Name the newsgroup that this post is from.\n\n{post}", group, given_id)


def gsm8k(file: Path) -> Iterator[Example]:
    """GSM8K (Cobbe et al., 2021): `question` and `answer`."""
    instruction = "Solve the problem step by step. End with #### and the final number."
    for record in records.read(file):
        yield example(f"{instruction}\n\n{record.text('question')}", record.text("answer"))


def openbookqa(file: Path) -> Iterator[Example]:
    """OpenBookQA (Mihaylov et al., 2018): `question`, with `stem` and `choices`; `answerKey`."""
    for record in records.read(file):
        question = records.Record(record.get("question"), f"The question of {record.where}")
        choices = [records.Record(c, record.where) for c in question.get("choices") or [None]]
        lines = [question.text("stem"), *(f"{c.text('label')}. {c.text('text')}" for c in choices)]
        prompt = "Answer with the letter of the best choice.\n\n" + "\n".join(lines)
        yield example(prompt, record.text("answerKey"), record.get("id"))


def malls(file: Path) -> Iterator[Example]:
    """MALLS (Yang et al., 2024): `NL` and `FOL`."""
    instruction = "Translate the sentence into first-order logic."
    for record in records.read(file):
        yield example(f"{instruction}\n\n{record.text('NL')}", record.text("FOL"))


def saf(file: Path) -> Iterator[Example]:
    """SAF (Filighera et al., 2022): a question's XML, or records.

    A record holds `question`, `reference_answers`, `answer` and `score`.
    """
    for record in _saf_xml(file) if file.suffix == ".xml" else records.read(file):
        references = record.get("reference_answers")
        if not isinstance(references, list):
            references = [record.text("reference_answers")]
        prompt = (
            "Grade the student's answer with a score from 0 to 1.\n\n"
            f"Question: {record.text('question')}\n\n"
            + "".join(f"Reference answer: {str(text).strip()}\n\n" for text in references)
            + f"Student's answer: {record.text('answer')}"
        )
        try:
            grade = f"{float(record.text('score')):g}"
        except ValueError as error:
            raise UserError(f"{record.where} needs a number as its score.") from error
        yield example(prompt, grade, record.get("id"))


def _saf_xml(file: Path) -> Iterator[records.Record]:
    try:
        root = ElementTree.parse(file).getroot()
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
        yield records.Record(fields, f"{file}, answer {answer.get('id')},")

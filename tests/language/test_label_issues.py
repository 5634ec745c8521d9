"""The ranking of a fine-tuning file's responses."""

import csv
import io

import jax
import numpy as np
import pytest
from flax import nnx

from jaxnoise import config, mesh
from jaxnoise.correct import correct
from jaxnoise.errors import UserError
from jaxnoise.tasks.language import own
from jaxnoise.tasks.language.build import build
from jaxnoise.tasks.language.label_issues import allowance, suspicion, to_scores
from jaxnoise.tasks.language.sources import DataOptions
from jaxnoise.train import train
from jaxnoise.training import fingerprint
from tests.language_fixtures import COLOURS, tiny_run, write_lines


def read(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_a_hard_response_is_not_suspect_but_one_that_ignores_its_prompt_is():
    with_prompt, without_prompt = np.array([-300.0, -5, -20]), np.array([-340.0, -25, -18])
    assert suspicion(with_prompt, without_prompt, np.arange(3)).tolist() == [-40, -20, 2]


def test_a_label_is_judged_against_its_share_whatever_an_empty_prompt_gives():
    labels = np.repeat([0, 1], [950, 50])
    with_prompt = np.log(np.where(labels, 0.3, 0.99))
    with_prompt[0] = np.log(0.3)  # Good for the rare label, and bad for the common one.
    log_ratios = suspicion(with_prompt, np.where(labels, -0.1, -9), labels)
    assert np.flatnonzero(log_ratios > 0).tolist() == [0]


def test_the_source_of_a_copied_response_is_not_suspect():
    source, copy, other = suspicion(np.array([-9.0, -60, -9]), np.full(3, -50), np.array([0, 0, 1]))
    assert max(source, other) < 0 < copy


def test_a_response_that_gains_a_little_is_suspect_unless_it_is_short():
    typical, long, short, memorized = (40.0, 50), (45, 900), (3, 2), (8, 50)
    gains, lengths = np.array([*[typical] * 5, long, short, memorized]).T
    assert np.flatnonzero(gains < allowance(gains, lengths)).tolist() == [7]


def test_records_are_named_as_in_their_file(tmp_path):
    records = [{"prompt": "a", "response": None}, {"prompt": "b", "response": "c"}]
    file = write_lines(tmp_path / "a.jsonl", [*records, {"id": 0.5, **records[1]}])
    before = own.load(DataOptions(str(file))).train
    file.write_text("\n" + file.read_text())
    after = own.load(DataOptions(str(file))).train
    origins = [(example.origin.id, example.origin.place) for example in after]
    assert origins == [("1", "a.jsonl, line 3"), ("0.5", "a.jsonl, line 4")]
    assert fingerprint.of_values(before) == fingerprint.of_values(after)


def test_each_turn_has_the_score_that_whole_logits_give(tmp_path):
    def conversation(*texts):
        roles = ["user", "assistant"] * (len(texts) // 2)
        return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]}

    records = [
        conversation("@a", "=1+1", "b", "two"),
        conversation("No room for an answer" * 2, "lost"),
        *(conversation(f"p{n}", f"{n}" * n) for n in range(1, 7)),
        conversation("c", "x" * 3000),
    ]
    source = write_lines(tmp_path / "chats.jsonl", records)
    changes = {"data.source": str(source), "language.max_length": 40, "microbatches": 2}
    with jax.set_mesh(mesh.create()):
        task, _ = build(config.resolve(tiny_run(tmp_path), changes))
        rows = read(task.auditor.audit(task.model).files["label_issues.csv"])
        chat, dense = task.auditor.chat, nnx.jit(lambda model, x: model(x) @ model.head.T)

        def log_p(prompt, response):
            tokens = np.concatenate([prompt, response, np.zeros(40, np.int32)])[:40]
            table = np.asarray(jax.nn.log_softmax(dense(task.model, tokens[None])))[0]
            return table[len(prompt) - 1 + np.arange(len(response)), response].sum()

        measured = {}
        for example in task.auditor.examples:
            for number, turn in enumerate(example.turns(), 1):
                prompt, empty = chat.prompts([turn.context, ""])
                if len(prompt) < 40:
                    response = chat.responses([turn.response])[0][: 40 - len(prompt)]
                    gain = log_p(prompt, response) - log_p(empty, response)
                    measured[example.origin.id, str(number)] = gain, len(response)

    gains, lengths = np.array(list(measured.values())).T
    expected = dict(zip(measured, allowance(gains, lengths) - gains, strict=True))
    by_turn = {(row["id"], row["turn"]): row for row in rows}
    assert list(by_turn) == sorted(expected, key=expected.get, reverse=True) and len(rows) == 9
    log_ratios = np.array([expected[key] for key in by_turn])
    assert [float(row["score"]) for row in rows] == pytest.approx(to_scores(log_ratios), abs=1e-4)
    assert [row["flagged"] == "true" for row in rows] == (log_ratios > 0).tolist()
    assert (by_turn["0", "1"]["prompt"], by_turn["0", "1"]["given_label"]) == ("'@a", "'=1+1")
    assert by_turn["8", "1"]["given_label"] == "x" * 1999 + "…"


@pytest.mark.slow
def test_swapped_responses_come_first_in_the_file_and_the_report(tmp_path, capsys):
    records = [
        {"prompt": f"<i>{n:02} {letter}", "response": colour}
        for n in range(30)
        for letter, colour in COLOURS.items()
    ]
    swapped = range(0, 90, 11)
    for row in swapped:
        records[row]["response"] = records[row + 1]["response"]
    source = write_lines(tmp_path / "swapped.jsonl", records)
    changes = {"data.source": str(source), "epochs": 8, "report": True}
    run = tmp_path / "run"
    summary = train(tiny_run(tmp_path) | changes, run, devices=jax.devices()[:1])
    rows = read((run / "label_issues.csv").read_text())
    assert len(rows) == 90 and {int(row["id"]) for row in rows[:9]} == set(swapped)
    assert {int(row["id"]) for row in rows if row["flagged"] == "true"} == set(swapped)
    assert summary["flagged"] == 9 and "prompts: 9 of 90" in capsys.readouterr().out
    page = (run / "report.html").read_text()
    assert rows[0]["prompt"].replace("<i>", "&lt;i&gt;") in page and "<i>" not in page
    with pytest.raises(UserError, match=r"language run.*label_issues\.csv"):
        correct(run, tmp_path / "copy.jsonl")

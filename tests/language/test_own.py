"""The shapes in which people keep their fine-tuning records."""

import csv
import json

import openpyxl
import pyarrow.parquet
import pytest

from jaxnoise.errors import UserError
from jaxnoise.tasks.language import own, splits
from jaxnoise.tasks.language.catalog import TASKS
from jaxnoise.tasks.language.sources import Corpus, DataOptions
from tests.language_fixtures import write_lines


def chat(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn.split(":"), strict=True)) for turn in turns]


def learnt(example):
    """Each learnt response, after all that comes before it."""
    return [
        "|".join([*(f"{role[0]}:{text}" for role, text in turn.context), turn.response])
        for turn in example.turns()
    ]


@pytest.fixture
def load(tmp_path):
    def load(*records, **options):
        return own.load(DataOptions(str(write_lines(tmp_path / "a.jsonl", records)), **options))

    return load


TWO_TURNS = chat("system:S", "user:a", "assistant:b", "user:c", "assistant:d")
BOTH = ["s:S|u:a|b", "s:S|u:a|a:b|u:c|d"]
SHARE_GPT = chat("human:a", "gpt:b", "human:c", "gpt:d", keys=("from", "value"))
ALPACA = {"instruction": "Add.", "input": "1, 2", "output": 3}
PARTS = {"role": "user", "content": [{"type": "text", "text": "a"}]}


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        (ALPACA, {}, ["u:Add.\n\n1, 2|3"]),
        (ALPACA, {"prompt_field": "instruction", "response_field": "output"}, ["u:Add.\n\n1, 2|3"]),
        (ALPACA, {"ignored_fields": "Input"}, ["u:Add.|3"]),
        (ALPACA | {"input": ""}, {}, ["u:Add.|3"]),
        (ALPACA | {"prompt": "Add 1, 2."}, {}, ["u:Add 1, 2.|3"]),
        ({"question": "a", "context": "b", "answer": "c", "system": "S"}, {}, ["s:S|u:a\n\nb|c"]),
        ({"prompt": "a", "response": [{"role": "user"}]}, {}, ['u:a|[{"role": "user"}]']),
        ({"messages": TWO_TURNS, "prompt": "a"}, {}, BOTH),
        ({"conversations": SHARE_GPT, "system": "S"}, {}, BOTH),
        ({"dialog": TWO_TURNS}, {"prompt_field": "dialog"}, BOTH),
        ({"prompt": "a", "chosen": TWO_TURNS}, {"response_field": "chosen"}, BOTH),
        ({"prompt": TWO_TURNS[:4], "completion": TWO_TURNS[4:]}, {}, BOTH[1:]),
        ({"messages": [m | {"weight": int(m["content"] != "b")} for m in TWO_TURNS]}, {}, BOTH[1:]),
        ({"messages": [PARTS, *chat("assistant:b", "user:Thanks")]}, {}, ["u:a|b"]),
        ({"messages": chat("assistant:Hi", "user:a", "assistant:b")}, {}, ["a:Hi|u:a|b"]),
    ],
)
def test_a_record_gives_these_turns(load, record, options, expected):
    (example,) = load(record, **options).train
    assert learnt(example) == expected


def test_numbers_stay_as_typed(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prompt": 3.50, "response": {"é": [1.10, "2", true]}}')
    (example,) = own.load(DataOptions(str(tmp_path / "a.jsonl"))).train
    assert (example.prompt, example.response) == ("3.50", '{"é": [1.10, "2", true]}')


@pytest.mark.parametrize("record", [ALPACA | {"input": None}, {"messages": TWO_TURNS}])
def test_a_csv_file_gives_what_json_gives(load, tmp_path, record):
    cells = [json.dumps(value) if isinstance(value, list) else value for value in record.values()]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([record, cells])
    assert own.load(DataOptions(str(tmp_path / "a.csv"))) == load(record)


@pytest.mark.parametrize(
    "record",
    [
        ALPACA,
        {"messages": TWO_TURNS},
        {"prompt": "a", "response": {"b": [1, 2.5, None], "c": True}},
    ],
)
def test_a_parquet_file_gives_what_json_gives(load, tmp_path, record):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "train.parquet")
    assert own.load(DataOptions(str(tmp_path))) == load(record)


def test_a_workbook_and_a_csv_file_from_windows(load, tmp_path):
    rows, workbook = [["Prompt", "Response"], ["Café?", 3]], openpyxl.Workbook()
    for row in [["My data"], *rows]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("Prompt;Response\r\nCafé?;3\r\n", encoding="cp1252")
    for name in ("a.xlsx", "a.csv"):
        corpus = own.load(DataOptions(str(tmp_path / name), encoding="cp1252"))
        assert corpus == load({"prompt": "Café?", "response": "3"})


def test_empty_fields_are_counted(load):
    gaps = [{"instruction": None, "input": ""}, {"instruction": None}, {"output": ""}]
    corpus = load(*(ALPACA | gap for gap in gaps))
    assert [learnt(example) for example in corpus.train] == [["u:1, 2|3"], ["u:Add.\n\n1, 2|"]]
    assert [note.partition(" (")[0] for note in corpus.notes[2:]] == [
        "Records left out, as they have no prompt: 1",
        "Records used with an empty instruction: 1",
        "Records used with an empty prompt or response: 1",
    ]


def test_the_account_names_all_that_is_left_out(load, tmp_path):
    picture = {"role": "user", "content": [{"type": "image_url"}]}
    conversations = [
        [*TWO_TURNS, {"role": "user", "content": "Bye", "name": "Al"}],
        chat("user:a"),
        chat("user:a", "tool:b", "assistant:c"),
        [picture, *chat("assistant:b")],
        None,
        [],
    ]
    notes = load(*({"messages": messages, "topic": 1} for messages in conversations)).notes
    assert [note.replace(f"{tmp_path}/a.jsonl, ", "") for note in notes] == [
        "Read 1 train examples from a.jsonl.",
        "Fields used: messages as the conversation, of which the assistant's turns are learnt.",
        "Fields not used: messages.name, topic.",
        "Records whose messages after the last response are left out: 1 (the first is line 1).",
        "Records left out, as they have no response to a user's message: 1 (the first is line 2).",
        "Records left out, as they call tools: 1 (the first is line 3).",
        "Records left out, as they hold images or other media: 1 (the first is line 4).",
        "Records left out, as they have no prompt: 2 (the first is line 5).",
    ]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"text": "a"}], "has no prompt; its fields are text"),
        ([{"prompt": "a", "label": "b"}], "has no response; its fields are prompt, label"),
        ([ALPACA | {"answer": "4"}], "fields output, answer. Say which"),
        ([ALPACA, {"instruction": "a"}], "line 2, has no value for 'output'"),
        ([{"messages": chat("user:a", "Bob:b")}], "the role 'Bob'"),
        ([{"messages": ["a", "b"]}], "no chat messages in 'messages'"),
        ([{"messages": repr(TWO_TURNS)}], "Python's notation"),
        ([{"messages": 500 * TWO_TURNS}], "over 2,000 messages"),
    ],
)
def test_an_unclear_record_is_refused(load, records, message):
    with pytest.raises(UserError, match=message):
        load(*records)


def test_no_turn_that_is_held_out_is_learnt(load):
    other_opening = chat("user:z", "assistant:b", "user:c", "assistant:d")
    long, short, other = load(
        *({"messages": m} for m in (TWO_TURNS, TWO_TURNS[:3], other_opening))
    ).train
    corpus, _ = splits.drop_unusable(
        Corpus([long, short], [], {"test": [short, other]}), TASKS["own"]
    )
    assert [learnt(example) for example in corpus.train] == [BOTH[1:]]


def test_noise_reaches_every_turn_and_later_turns_see_it(load):
    examples = load({"messages": TWO_TURNS}).train
    (noisy,) = splits.apply_noise("corrupt(rate=1)", examples, TASKS["own"], ["b", "d"], seed=0)
    assert learnt(noisy) == ["s:S|u:a|d", "s:S|u:a|a:d|u:c|b"]

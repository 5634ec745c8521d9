import dataclasses
import json
import re
import shutil
import signal

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxnoise import config, losses, mesh, papers, reports
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.models import hub, language
from jaxnoise.papers.language import TASKS
from jaxnoise.tasks.language.batches import Sequences
from jaxnoise.tasks.language.build import build
from jaxnoise.tasks.language.task import FineTuning
from jaxnoise.train import check, train
from jaxnoise.training import loop
from jaxnoise.training.folder import RunFolder
from tests.language_fixtures import COLOURS, TEMPLATE, tiny_model, tiny_run, write_lines

ONE = jax.devices()[:1]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("language"))


def built(settings, changes):
    with jax.set_mesh(mesh.create(ONE)):
        return build(config.resolve(settings, changes))


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_lora_learns_across_an_interruption_and_its_export_answers_alike(
    settings, tmp_path, monkeypatch
):
    changes = {"language.lora_rank": 8, "epochs": 40, "data.validation_share": 0.2}
    run, batches = settings | changes | {"optimizer.learning_rate": 0.02}, FineTuning.batches

    def interrupted(task, epoch, start):
        if epoch == 20:
            signal.raise_signal(signal.SIGTERM)
        return batches(task, epoch, start)

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="Saved step 62"):
        patch.setattr(FineTuning, "batches", interrupted)
        train(run, tmp_path, devices=ONE)
    summary = train(run, tmp_path, devices=ONE)
    train(run, tmp_path / "whole", devices=ONE)
    for file in (
        "model/model.safetensors",
        "adapter/adapter_model.safetensors",
        "label_issues.csv",
    ):
        assert (tmp_path / file).read_bytes() == (tmp_path / "whole" / file).read_bytes()
    assert summary["flagged"] == 0
    assert summary["test_accuracy"] == summary["validation_accuracy"] == 1
    rows, chat = lines(tmp_path / "generations.jsonl"), language.Chat(tmp_path / "model")
    assert [row["generated"] for row in rows] == 2 * list(COLOURS.values())
    model, prompts = language.load(tmp_path / "model"), chat.prompts([r["prompt"] for r in rows])
    again = language.generate(model, prompts, chat.stops, 8)
    assert [chat.decode(result.tokens) for result in again] == [row["generated"] for row in rows]
    before = hub.read_weights(hub.locate(settings["model.name"]))
    after = hub.read_weights(tmp_path / "model")
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert changed == {name for name in before if "_proj" in name}


def test_adapters_do_not_resume_on_another_base_model(settings, tmp_path, monkeypatch):
    def interrupted(*_):
        raise Interrupted("Stopped")

    base = shutil.copytree(settings["model.name"], tmp_path / "base")
    run = settings | {"model.name": str(base), "language.lora_rank": 2}
    monkeypatch.setattr("jaxnoise.training.loop.fit", interrupted)
    with pytest.raises(Interrupted):
        train(run, tmp_path / "run", devices=ONE)
    check(run | {"shard_parameters": True}, tmp_path / "run")
    weights = hub.read_weights(base)
    weights["model.norm.weight"] = weights["model.norm.weight"] + 0.01
    safetensors.numpy.save_file(weights, base / "model.safetensors")
    with pytest.raises(UserError, match="differs in the weights of its base model"):
        train(run, tmp_path / "run", devices=ONE)


def test_the_loss_covers_each_response_token_once(settings):
    task, _ = built(settings, {"batch_size": 32, "microbatches": 2, "loss": "wrll()"})
    (batch,), sequences = task.batches(0, 0), task.train.sequences
    tokens = np.stack([np.pad(x, (0, 32 - len(x))) for x in sequences.tokens])
    ends = np.array([len(x) for x in sequences.tokens])
    kept = (np.arange(1, 32) >= sequences.starts[:, None]) & (np.arange(1, 32) < ends[:, None])
    loss = losses.wrll(np.bincount(tokens[:, 1:][kept], minlength=264))

    @jax.jit
    def both(model):
        dense = loss(model(tokens[:, :-1]) @ model.head.T, tokens[:, 1:], where=kept).sum()
        return task.objective.total(model, batch), dense

    np.testing.assert_allclose(*both(task.model), rtol=1e-5)
    assert task.objective.count(batch) == 10 * sum(len(word) + 1 for word in COLOURS.values())


@pytest.mark.slow
def test_shards_microbatches_and_remat_change_nothing(settings, tmp_path):
    common = settings | {"optimizer.name": "sgd", "noise": "corrupt(rate=0.3)", "batch_size": 16}
    spread = {"microbatches": 2, "shard_parameters": True, "language.remat_above_gib": 0}
    train(common, tmp_path / "one", devices=ONE)
    train(common | spread, tmp_path / "four")
    one, four = (hub.read_weights(tmp_path / run / "model") for run in ("one", "four"))
    before = hub.read_weights(hub.locate(settings["model.name"]))
    for name in before:
        np.testing.assert_allclose(one[name], four[name], atol=1e-5)
        assert np.abs(one[name] - before[name]).max() > 1e-4
    assert lines(tmp_path / "one/generations.jsonl") == lines(tmp_path / "four/generations.jsonl")


def test_truncation_is_counted_and_reported(settings, tmp_path):
    records = [{"prompt": "p" * n, "response": "four"} for n in (1, 2, 5, 6, 9, 30)]
    tests = [{"prompt": "q" * n, "response": "four"} for n in (6, 7)]
    data = {
        "data.source": str(write_lines(tmp_path / "a.jsonl", records)),
        "data.test_source": str(write_lines(tmp_path / "b.jsonl", tests)),
    }
    task, said = built(settings, data | {"language.max_length": 15})  # The template adds 8.
    assert (task.size, task.facts["target_tokens"]) == (4, 5 + 5 + 2 + 1)
    assert (task.facts["truncated_targets"], task.facts["dropped_targets"]) == (2, 2)
    assert "truncates 2 training responses, and leaves out 2" in said[-2]
    assert [example.prompt for example in task.evaluator.tests["test"]] == ["q" * 6]
    assert task.facts["dropped_tests"] == 1 and "leaves out 1 test" in said[-1]
    with pytest.raises(UserError, match="No response token is left: all 6 training prompts"):
        built(settings, data | {"language.max_length": 9})


def test_validation_is_noisy_and_tests_are_clean(settings):
    changes = {"noise": "corrupt(rate=1)", "data.validation_share": 0.2}
    task, _ = built(settings, changes)
    for loader in (task.train, task.validation):
        for tokens in loader.sequences.tokens:
            prompt, response = task.evaluator.chat.decode(tokens).split("\na:")
            assert response != COLOURS[prompt[-1]]
    assert all(e.response == COLOURS[e.prompt[-1]] for e in task.evaluator.tests["test"])
    assert task.facts["noise_rate"] == 1
    assert task.fingerprint != built(settings, changes | {"noise": "none()"})[0].fingerprint


def test_validation_counts_the_responses_that_generation_would_give(settings):
    task, _ = built(settings, {"data.validation_share": 0.2})
    prompts = task.evaluator.chat.prompts(["a", "bb", "ccc"])
    given = [result.tokens for result in language.generate(task.model, prompts, (), 4)]

    def validate(responses):
        tokens = [np.concatenate(pair) for pair in zip(prompts, responses, strict=True)]
        spans = [[(len(prompt), len(prompt) + 4)] for prompt in prompts]
        loader = dataclasses.replace(task.validation, sequences=Sequences(tokens, spans, [], 0, 0))
        with jax.set_mesh(mesh.create(ONE)):
            return dataclasses.replace(task, validation=loader).evaluate(task.model, {})

    wrong = [np.append(tokens[:-1], tokens[-1] ^ 1) for tokens in given]
    none, one = validate(wrong), validate([wrong[0] ^ 1, given[1], wrong[2] ^ 1])
    assert (none["validation_accuracy"], none["validation_token_accuracy"]) == (0, 0.75)
    assert one["validation_accuracy"] == 1 / 3 and one["validation_token_accuracy"] < 0.75
    assert one["validation_score"] > none["validation_score"]


def test_a_run_that_began_with_token_accuracies_keeps_choosing_by_them():
    old = {"epoch": 1, "validation_accuracy": 0.6}
    new = {"validation_accuracy": 0.4, "validation_token_accuracy": 0.7, "validation_score": 0.4}
    assert loop._best([old, new]) is new


@pytest.mark.parametrize(("rewrites_history", "size"), [(False, 4), (True, 8)])
def test_only_the_assistants_turns_are_learnt(settings, tmp_path, rewrites_history, size):
    folder = tiny_model(tmp_path / "model")
    if rewrites_history:
        template = TEMPLATE.replace("message.content", "message.content | replace('x', 'X')")
        (folder / "chat_template.jinja").write_text(template)
    roles = ["system", "user", "assistant", "user", "assistant"]
    records = [
        {"messages": [{"role": r, "content": c} for r, c in zip(roles, f"s{n}x?y", strict=True)]}
        for n in range(5)
    ]
    source = write_lines(tmp_path / "chats.jsonl", records)
    task, _ = built(settings, {"data.source": str(source), "model.name": str(folder)})
    (batch,), chat = task.batches(0, 0), task.evaluator.chat
    labels = batch["labels"][batch["labels"] >= 0]
    assert (task.size, sorted(chat.decode(labels)), len(labels)) == (size, [*"xxxxyyyy"], 16)
    assert set(chat.decode(batch["tokens"][batch["labels"] >= 0])) == {":", "x", "y"}
    (held_out,) = task.validation.sequences.tokens
    assert re.fullmatch(r"s:s\nu:\d\na:x\nu:\?\na:y", chat.decode(held_out).lower())


def test_a_model_in_a_bucket_is_read_as_it_is_now(bucket):
    tiny_model(bucket / "model")
    assert language.load("gs://bucket/model").architecture.num_layers == 2
    tiny_model(bucket / "model", num_hidden_layers=1)
    assert language.load("gs://bucket/model/").architecture.num_layers == 1
    with pytest.raises(UserError, match="Cannot copy gs://bucket/absent"):
        hub.locate("gs://bucket/absent")


def test_a_lone_file_is_scored_on_a_held_out_part(settings):
    task, _ = built(settings, {"data.source": f"{settings['data.source']}/train.jsonl"})
    assert (task.size, len(task.evaluator.tests["held_out"])) == (27, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"language.task": "gsm"}, "Use one of: own, newsgroups"),
        ({"data.source": ""}, "There is no data"),
        ({"data.train_size": 31}, "only 30"),
        ({"language.task": "extraction"}, "makes its own data"),
        ({"model.name": "./absent"}, "not a folder"),
        ({"loss": "auto"}, "is for classifiers"),
        ({"method": "elr()"}, "method is for classifiers"),
        ({"data.verified": "checked.csv"}, "data.verified is for classifiers"),
        ({"epochs": 0}, "needs a number of epochs"),
        ({"language.lora_rank": 2, "language.lora_alpha": 0}, "adapters cannot learn"),
    ],
)
def test_bad_settings(settings, changes, message):
    with pytest.raises(UserError, match=message):
        built(settings, changes)


def test_the_papers_tables_have_their_settings_and_figures():
    tables = {n: papers.table(f"additive/table{n}").cells for n in (3, 4, 5, 6, 8)}
    assert [len(cells) for cells in tables.values()] == [6, 36, 72, 36, 36]
    (cell,) = papers.table("additive/table4").only(["wrll,corrupt0.5,qwen"]).cells
    loaded = config.load("additive_language:extraction,wrll,corrupt0.5,qwen")
    assert loaded == config.resolve(cell.settings) and cell.published == (60.26, 5.44)
    assert (loaded.optimizer.learning_rate, loaded.epochs, loaded.batch_size) == (1e-4, 100, 40)
    assert config.load("additive_language:gsm8k").optimizer.learning_rate == 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_each_task_gives_its_tables_metrics(settings, shared, task, tmp_path):
    data = shared / "data"
    sources = {
        "extraction": {},
        "newsgroups": {"data.source": data / "20newsgroups", "language.test_size": 24},
        "malls": {
            "data.source": data / "malls/malls_willow_val.json.gz",
            "data.test_source": data / "malls/MALLS-v0.1-test.json.gz",
        },
    }.get(task, {"data.source": data / task})
    small = {key: settings[key] for key in ("model.name", "language.max_new_tokens", "report")}
    small |= {"data.train_size": 5, "language.test_size": 2, "epochs": 1, "batch_size": 4}
    # The tiny model has a token for each byte.
    small |= {"language.max_length": 2048, "data.validation_share": 0}
    run = config.resolve(config.load(f"additive_language:{task}"), small, sources)
    summary = train(run, tmp_path, devices=ONE)
    cells = [cell for n in (3, 4, 5, 6, 8) for cell in papers.table(f"additive/table{n}").cells]
    metrics = {cell.metric for cell in cells if task in cell.tags}
    assert metrics and metrics <= summary.keys()
    generated = lines(tmp_path / "generations.jsonl")
    first_split = [row for row in generated if row["split"] == generated[0]["split"]]
    assert len(first_split) == run.language.test_size
    assert summary["test_accuracy"] == np.mean([row["accuracy"] for row in first_split])
    assert (tmp_path / "evidence.npz").exists() == (task == "newsgroups")
    if task == "newsgroups":
        page = reports.run_page(RunFolder(tmp_path), summary, ["pca"])
        assert "mapped by PCA" in page
        assert f"score</dt><dd>{summary['calinski_harabasz']:.4g}</dd>" in page

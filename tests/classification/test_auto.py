import csv
import dataclasses
import json

import jax
import numpy as np
import pytest
from flax import nnx
from PIL import Image

from jaxnoise import config, mesh, noise, theory
from jaxnoise.correct import correct
from jaxnoise.data import sources
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.models import encoders, hub
from jaxnoise.predict import predict
from jaxnoise.tasks.classification import auto, pretrained
from jaxnoise.tasks.classification import build as classification
from jaxnoise.tasks.classification.auto import networks
from jaxnoise.train import train
from jaxnoise.training import loop
from tests.encoder_fixtures import tiny_vision

ONE = jax.devices()[:1]


def rows(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def custom(source, **changes):
    settings = {key.replace("__", "."): value for key, value in changes.items()}
    return config.resolve(config.load("custom"), {"data.source": source, "report": False}, settings)


def clusters(shares, size, rate):
    """Inputs, their classes, and labels of which a share `rate` is wrong."""
    rng, count = np.random.default_rng(0), len(shares)
    true = rng.choice(count, size, p=np.divide(shares, sum(shares)))
    inputs = 1.5 * rng.normal(size=(count, 16))[true] + rng.normal(size=(size, 16))
    wrong = rng.permutation(size) < rate * size
    labels = np.where(wrong, (true + rng.integers(1, count, size)) % count, true)
    return inputs.astype(np.float32), true, labels


def write_table(file, inputs, labels):
    lines = [
        f"{a:.3f},{b:.3f},{c:.3f},{'ab'[int(d > 0)]},{label}"
        for (a, b, c, d), label in zip(inputs[:, :4], labels, strict=True)
    ]
    file.write_text("\n".join(["a,b,c,kind,label", *lines]))
    return str(file)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A finished run on a table with 10% wrong labels, its summary, and the true labels."""
    root = tmp_path_factory.mktemp("auto")
    true = np.arange(600) % 3
    inputs = 6 * np.eye(4)[true] + np.random.default_rng(0).normal(size=(600, 4))
    labels = np.where(np.arange(600) % 10 == 0, (true + 1 + np.arange(600) % 20 // 10) % 3, true)
    settings = custom(write_table(root / "t.csv", inputs, labels), epochs=8, report=True)
    return root, settings, train(settings, root / "run", devices=ONE), true


@pytest.mark.parametrize(("classes", "uniform"), [(2, 0.6), (10, 0.5), (100, 0.4)])
def test_the_loss_is_at_the_edge_of_the_guarantee_for_its_noise(classes, uniform):
    rate = uniform * (classes - 1) / classes
    loss = networks.bounded_loss(uniform, classes)
    assert theory.tolerance(loss, noise.symmetric(classes, 0.99 * rate)).guaranteed
    assert not theory.tolerance(loss, noise.symmetric(classes, 1.01 * rate)).guaranteed


def test_planted_flips_come_first_and_the_range_holds_their_rate(table):
    root, _, summary, true = table
    issues = rows(root / "run/label_issues.csv")
    assert list(issues[0]) == [
        "id",
        "given_label",
        "suggested_label",
        "score",
        "flagged",
        "safe",
        "row",
    ]
    assert sorted(int(row["row"]) for row in issues) == list(range(600))
    assert {int(row["row"]) for row in issues[:60]} == set(range(0, 600, 10))
    flagged = [row for row in issues if row["flagged"] == "true"]
    assert flagged == issues[:60]
    assert all(int(row["suggested_label"]) == true[int(row["row"])] for row in flagged)
    low, high = summary["estimated_noise_range"]
    assert 0 < low <= 0.1 <= high < 0.25 and not summary["weak"]
    assert f"{low:.1%} to {high:.1%}" in (root / "run/report.html").read_text()


def test_correct_changes_the_safe_labels_and_each_to_the_truth(table):
    root, _, summary, true = table
    assert correct(root / "run", root / "copy.csv") == summary["safe"] > 40
    labels = np.array([int(row["label"]) for row in rows(root / "copy.csv")])
    assert np.sum(labels != true) == 60 - summary["safe"]


def test_predictions_are_of_the_true_class_and_not_of_the_noisy_label(table):
    root, _, _, true = table
    predictions = predict(root / "run", root / "t.csv")  # On four devices, after one.
    assert predictions.classes.tolist() == true.tolist()
    assert predictions.probabilities[np.arange(600), true].mean() > 0.95


def test_an_interrupted_run_ends_with_the_same_issues(table, tmp_path, monkeypatch):
    root, settings, _, _ = table
    settings = config.resolve(settings, {"checkpoint_minutes": 0.0005, "report": False})

    def crash(constants, state, batch, step=loop.train_step):
        if state.step == 25:
            raise Interrupted
        return step(constants, state, batch)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(loop, "train_step", crash)
        train(settings, tmp_path, devices=ONE)
    assert list(tmp_path.glob("checkpoints/*/method"))
    train(config.resolve(settings, {"checkpoint_minutes": 5}), tmp_path, devices=ONE)
    assert rows(tmp_path / "label_issues.csv") == rows(root / "run/label_issues.csv")


def test_a_member_never_learns_from_its_own_fold(table):
    with jax.set_mesh(mesh.create(ONE)):
        task, _ = classification.build(table[1], sources.load)
    labels = task.given[:50]
    batch = jax.tree.map(jax.numpy.asarray, (np.arange(50), labels))
    batch = networks.methods.Batch(*batch, lambda _: None, jax.random.key(0), 0.0)
    method = jax.tree.map(jax.numpy.asarray, task.method)

    def total(logits):
        return method.losses(method.loss, lambda _: logits, batch)[0].sum()

    learns = np.abs(jax.grad(total)(np.zeros((50, 5, 3), np.float32))).sum(axis=-1) > 0
    assert (learns == (task.folds[:50, None] != np.arange(5))).all()


def test_clean_and_test_labels_decide_nothing(blobs, tmp_path, monkeypatch):
    settings = {**blobs, "loss": "auto", "epochs": 2}
    first = train(settings, tmp_path / "a")
    with jax.set_mesh(mesh.create()):
        given = classification.build(config.resolve(settings), sources.load)[0].given

    def scrambled(*args, **kwargs):
        dataset = sources.load(*args, **kwargs)
        train, test = (
            dataclasses.replace(split, labels=np.roll(split.labels, 1))
            for split in (dataset.train, dataset.tests["test"])
        )
        return dataclasses.replace(dataset, train=train, tests={"test": test})

    real = classification.apply_noise
    monkeypatch.setattr(
        classification, "apply_noise", lambda *args: dataclasses.replace(real(*args), labels=given)
    )
    second = train(settings, tmp_path / "b", load=scrambled)
    assert second["test_accuracy"] < 0.6 < 0.9 < first["test_accuracy"]
    assert second["noise_rate"] != first["noise_rate"]
    assert rows(tmp_path / "a/label_issues.csv") == rows(tmp_path / "b/label_issues.csv")


def test_random_labels_are_ranked_but_not_flagged_and_the_model_says_it_is_weak(
    table, tmp_path, capsys
):
    rng = np.random.default_rng(1)
    source = write_table(tmp_path / "t.csv", rng.normal(size=(600, 4)), rng.integers(3, size=600))
    summary = train(custom(source, epochs=2), tmp_path / "run", devices=ONE)
    assert (summary["weak"], summary["flagged"], summary["safe"]) == (True, 0, 0)
    assert "The model is weak" in capsys.readouterr().out
    assert len({row["score"] for row in rows(tmp_path / "run/label_issues.csv")}) > 100


def test_the_library_takes_a_network_of_ones_own_and_finds_a_rare_class():
    inputs, true, labels = clusters([49, 49, 2], 1200, 0.05)

    def network(input_shape, num_classes, rngs):
        return nnx.Linear(input_shape[0], num_classes, rngs=rngs)

    model, issues, _ = auto.fit(inputs[:800], labels[:800], network=network, settings={"epochs": 5})
    wrong = (labels != true)[:800]
    assert np.sum(issues.flagged != wrong) <= 4
    assert not issues.safe[~wrong].any()
    rare = true[800:] == 2
    assert np.mean(model.predict(inputs[800:].tolist())[rare] == 2) > 0.8
    for bad in (inputs[:2, :5], np.nan * inputs[:2]):
        with pytest.raises(UserError, match=r"of shape \(16,\)"):
            model.predict(bad)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"items": [1, 2]}, "one item per label"),
        ({"settings": {"noise": "symmetric(0.2)"}}, "no use for noise"),
        ({"settings": {"microbatches": 3}}, "does not split"),
        ({"labels": np.zeros(20, int)}, "two or more classes"),
    ],
)
def test_the_library_refuses_what_it_would_ignore(arguments, message):
    with pytest.raises(UserError, match=message):
        auto.fit(**{"inputs": np.eye(20), "labels": np.arange(20) % 2, **arguments})


@pytest.mark.slow
def test_a_table_of_categories_alone_is_learnt_and_audited(tmp_path):
    rng = np.random.default_rng(0)
    pairs = rng.integers(10, size=(2, 1500))
    true = rng.integers(3, size=(10, 10))[*pairs]
    wrong = rng.random(1500) < 0.1
    lines = [f"u{a},v{b},{label}" for a, b, label in zip(*pairs, (true + wrong) % 3, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["first,second,label", *lines]))
    summary = train(custom(str(tmp_path / "t.csv"), epochs=40), tmp_path / "run", devices=ONE)
    assert summary["flagged"] == pytest.approx(wrong.sum(), rel=0.1)
    assert np.mean(predict(tmp_path / "run", tmp_path / "t.csv").classes == true) > 0.98


@pytest.fixture
def pictures(tmp_path):
    rng = np.random.default_rng(0)
    for name, colour in (("red", [170, 0, 0]), ("blue", [0, 0, 170])):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(15):
            pixels = (rng.integers(80, size=(32 + number, 40, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "pictures" / name / f"{number}.png")
    (tmp_path / "pictures/red/0.png").rename(tmp_path / "pictures/blue/stray.png")
    return str(tmp_path / "pictures")


def test_pictures_go_through_an_encoder_by_default(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "DEFAULT_IMAGE_MODEL", str(tiny_vision(tmp_path / "tiny")))
    train(custom(pictures, epochs=3), tmp_path / "run", devices=ONE)
    first = json.loads((tmp_path / "run/audit.json").read_text())["suspects"][0]
    assert (first["id"], first["suggested"], "png" in first) == ("blue/stray.png", "red", True)
    assert predict(tmp_path / "run", f"{pictures}/red", devices=ONE).labels == ["red"] * 14


@pytest.mark.parametrize(
    ("changes", "encoded"),
    [
        ({}, True),
        ({"data__image_model": "none"}, False),
        ({"data__image_size": 16}, False),
        ({"model__name": "cnn4"}, False),
        ({"loss": "mae()"}, False),
        ({"loss": "mae()", "data__image_model": "auto"}, True),
    ],
)
def test_which_runs_encode_their_pictures(changes, encoded, pictures):
    settings = custom(pictures, **changes)
    dataset = sources.load(pictures, image_size=settings.data.image_size)
    assert bool(pretrained.image_model(settings, dataset)) == encoded


@pytest.mark.parametrize("kind", ["image", "text"])
def test_with_no_network_one_line_names_the_offline_setting(kind, pictures, tmp_path, monkeypatch):
    def offline(name):
        raise hub.DownloadError(f"Could not download {name}.")

    monkeypatch.setattr(hub, "locate", offline)
    lines = [f"this is row {n} of the table,{n % 2}" for n in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["text,label", *lines]))
    source = pictures if kind == "image" else str(tmp_path / "t.csv")
    with pytest.raises(UserError, match=rf"^.*--config\.data\.{kind}_model=none\.$"):
        train(custom(source), tmp_path / "run")
    with jax.set_mesh(mesh.create(ONE)):
        task, _ = classification.build(
            custom(source, **{f"data__{kind}_model": "none"}), sources.load
        )
    assert not task.dataset.embedded


def test_too_few_examples_are_refused(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.eye(6, dtype=np.float32), y=np.arange(6) % 2)
    with pytest.raises(UserError, match="needs 10"):
        train(custom(str(tmp_path / "data.npz")), tmp_path / "a")
    assert not (tmp_path / "a").exists()


@pytest.mark.slow
def test_large_images_train_one_member_at_a_time(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "_LARGE_IMAGE", 0)
    settings = custom(pictures, data__image_size=8, batch_size=8, epochs=3)
    train(settings, tmp_path / "run", devices=ONE)
    assert rows(tmp_path / "run/label_issues.csv")[0]["id"] == "blue/stray.png"


@pytest.mark.slow
def test_many_classes_are_learnt_with_a_sparse_tally(monkeypatch):
    monkeypatch.setattr("jaxnoise.audit._tally.MAX_DENSE_CELLS", 0)
    inputs, true, labels = clusters([1] * 60, 3000, 0.2)
    model, issues, _ = auto.fit(inputs[500:], labels[500:], settings={"epochs": 15})
    assert np.mean(model.predict(inputs[:500]) == true[:500]) > 0.9
    assert issues.noise.rate == pytest.approx(0.2, abs=0.04)

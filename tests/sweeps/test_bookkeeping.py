"""What a sweep decides and writes, given made-up results in place of training."""

import csv
import dataclasses

import pytest

from jaxnoise import config, defaults, papers
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.sweep import main, sweep
from jaxnoise.sweeps.plan import Cell, SweepPlan, cross, split_commas

LOSSES = ["cross_entropy()", "vce(a=1)"]


def read_csv(folder):
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def table(folder):
    return (folder / "table.md").read_text(encoding="utf-8").replace("\\", "")


def test_a_cell_is_the_mean_and_sample_deviation_of_its_seeds(fake_training, tmp_path):
    fake_training(lambda settings: {"test_accuracy": settings["seed"] / 10})
    rows = sweep(cross({"seed": 5}), tmp_path, seeds=3)
    assert [row["seed"] for row in rows] == [5, 6, 7]
    assert "60.00 ± 10.00" in table(tmp_path)
    assert r"60.00 $\pm$ 10.00" in (tmp_path / "table.tex").read_text()
    assert list(read_csv(tmp_path)[0])[:4] == ["loss", "noise", "seed", "test_accuracy"]


@pytest.mark.parametrize(
    ("summary", "shown"),
    [
        ({"validation_accuracy": 0.25}, "accuracy on held-out given labels"),
        ({"validation_accuracy": 0.9, "held_out_accuracy": 0.25}, "held-out responses generated"),
    ],
)
def test_without_a_test_split_the_table_shows_held_out_data(
    fake_training, tmp_path, summary, shown
):
    fake_training(lambda settings: summary)
    (row,) = sweep(cross({}), tmp_path)
    assert "| 25.00 " in table(tmp_path) and f"Each cell gives {shown}" in table(tmp_path)
    assert row["test_accuracy"] is None and summary.items() <= row.items()


def test_the_grid_is_chosen_per_loss_on_mean_validation_never_test(fake_training, tmp_path):
    validation = {
        ("cross_entropy()", 0.1): (0.9, 0.1),
        ("cross_entropy()", 0.2): (0.6, 0.6),
        ("vce(a=1)", 0.1): (0.8, 0.8),
        ("vce(a=1)", 0.2): (0.7, 0.7),
    }

    def outcome(settings):
        scores = validation[settings["loss"], settings["optimizer.l2"]]
        return {
            "validation_accuracy": scores[settings["seed"]],
            "test_accuracy": 1 - sum(scores) / 2,
        }

    trained = fake_training(outcome)
    rows = sweep(cross({}, LOSSES), tmp_path, seeds=2, grid={"optimizer.l2": ["0.1", 0.2, "1e-1"]})
    chosen = {(row["loss"], row["optimizer.l2"]) for row in rows if row["chosen"]}
    assert chosen == {("cross_entropy()", 0.2), ("vce(a=1)", 0.1)}
    assert [settings["data.validation_share"] for settings in trained] == [0.1] * 8
    assert "40.00 ± 0.00" in table(tmp_path) and "20.00 ± 0.00" in table(tmp_path)
    assert "vce(a=1), none(): optimizer.l2=0.1" in table(tmp_path)


def test_a_setting_that_fails_on_one_seed_does_not_win_on_the_other(fake_training, tmp_path):
    def outcome(settings):
        if (settings["epochs"], settings["seed"]) == (9, 1):
            raise UserError("Diverged.")
        return {"validation_accuracy": settings["epochs"] / 10, "test_accuracy": 0.5}

    fake_training(outcome)
    rows = sweep(cross({}), tmp_path, seeds=2, grid={"epochs": [9, 1]})
    assert {row["epochs"] for row in rows if row["chosen"]} == {1}


def test_keys_that_change_the_validation_labels_become_columns(fake_training, tmp_path):
    trained = fake_training()
    rows = sweep(cross({}), tmp_path, grid={"data.train_size": [10, 20]})
    assert [row["column"] for row in rows if row["chosen"]] == [
        "none(), data.train_size=10",
        "none(), data.train_size=20",
    ]
    assert [(s["data.train_size"], s["data.validation_share"]) for s in trained] == [
        (10, 0),
        (20, 0),
    ]


@pytest.mark.parametrize(
    "grid",
    [
        {"data.merge_labels": ["always", "never"]},
        {"data.ignore_labels": ["", "other"]},
        {"data.verified": ["", "checked.csv"]},
    ],
)
def test_easier_labels_do_not_compete(fake_training, tmp_path, grid):
    fake_training()
    assert [row["chosen"] for row in sweep(cross({}), tmp_path, grid=grid)] == [True, True]


def test_language_tasks_do_not_compete(fake_training, tmp_path):
    fake_training()
    rows = sweep(cross({"task": "language"}), tmp_path, grid={"language.task": ["saf", "gsm8k"]})
    assert [row["chosen"] for row in rows] == [True, True]


def test_finished_runs_are_skipped_but_changed_ones_are_not(fake_training, tmp_path):
    trained = fake_training()
    sweep(cross({}, LOSSES), tmp_path)
    sweep(cross({"name": "renamed"}, LOSSES[::-1]), tmp_path, seeds=2)
    assert [settings["seed"] for settings in trained] == [0, 0, 1, 1]
    sweep(cross({}, LOSSES), tmp_path, overrides={"epochs": 3})
    assert [settings["epochs"] for settings in trained[4:]] == [3, 3]


def test_shards_split_the_runs_and_each_gathers_all_that_has_finished(fake_training, tmp_path):
    trained = fake_training()
    command = ["--config=quickstart", f"--workdir={tmp_path}", "--seeds=5"]
    main([*command, "--shard=1/2"])
    assert "(n=2)" in table(tmp_path) and "3 of 5 runs have yet to finish" in table(tmp_path)
    main([*command, "--gather"])
    assert len(trained) == 2
    main([*command, "--shard=0/2"])
    assert sorted(settings["seed"] for settings in trained) == [0, 1, 2, 3, 4]
    assert {row["status"] for row in read_csv(tmp_path)} == {"finished"}


def test_a_failure_is_reported_after_the_rest_and_tried_again(fake_training, tmp_path):
    def outcome(settings):
        if settings["loss"] == LOSSES[0]:
            raise RuntimeError("out of\nmemory")
        return {"test_accuracy": 0.5}

    fake_training(outcome)
    command = ["--config=quickstart", f"--workdir={tmp_path}", *(f"--loss={x}" for x in LOSSES)]
    with pytest.raises(SystemExit, match="1 of the runs failed"):
        main(command)
    failed, finished = read_csv(tmp_path)
    assert (failed["error"], finished["status"]) == ("RuntimeError: out of memory", "finished")
    assert "out of memory" in table(tmp_path)
    assert "Traceback" in (tmp_path / failed["run"] / "error.txt").read_text()
    trained = fake_training()
    main(command)
    assert len(trained) == 1 and not (tmp_path / failed["run"] / "error.txt").exists()


def test_an_interruption_stops_the_sweep(fake_training, tmp_path):
    def outcome(settings):
        raise Interrupted("Saved.")

    trained = fake_training(outcome)
    with pytest.raises(SystemExit) as stop:
        main(["--config=quickstart", f"--workdir={tmp_path}", "--seeds=3"])
    assert (stop.value.code, len(trained)) == (Interrupted.EXIT_CODE, 1)


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ([], True),
        (["--config.checkpoint_minutes=1", "--config.batch_size=128"], True),
        (["--config.epochs=1"], False),
        (["--grid=optimizer.l1=0,1e-4"], False),
    ],
)
def test_the_published_figure_needs_the_published_protocol(fake_training, tmp_path, flags, shown):
    trained = fake_training()
    only = "--only=cifar10,VCE,worst"
    main(["--table=variation_bounded/table3", only, f"--workdir={tmp_path}", *flags])
    assert ("[81.85 ± 0.35]" in table(tmp_path)) == shown
    assert {settings["seed"] for settings in trained} == {0, 1, 2}


def test_derived_settings_are_marked_in_the_table(fake_training, tmp_path):
    fake_training()
    cells = papers.table("variation_bounded/table3").only(["cifar10,vce,worst", "vel,worst"])
    sweep(cells, tmp_path, seeds=1)
    text = table(tmp_path)
    assert "[81.80 ± 0.07] †" in text and "[81.85 ± 0.35] †" not in text
    assert "† Derived, not published: VEL" in text


def test_cells_with_one_config_share_a_run_and_show_their_own_metric(fake_training, tmp_path):
    trained = fake_training(lambda settings: {"test_accuracy": 0.7, "spread": 38.5})
    cell = Cell("CE", "accuracy", {})
    other = dataclasses.replace(cell, column="spread", metric="spread", percent=False)
    sweep(SweepPlan("Two metrics", (cell, other)), tmp_path)
    assert len(trained) == 1
    assert "70.00" in table(tmp_path) and "38.50" in table(tmp_path)


@pytest.mark.parametrize("grid", [{}, {"epochs": [1, 2]}, {"data.train_size": [10, 20]}])
def test_two_cells_with_one_label_are_refused_and_not_averaged(fake_training, tmp_path, grid):
    trained = fake_training()
    cells = tuple(Cell("VCE", "clean", {"loss": loss}) for loss in ("vce(a=1)", "vce(a=4)"))
    with pytest.raises(UserError, match="Two cells have the row 'VCE'"):
        sweep(SweepPlan("Ambiguous", cells), tmp_path, grid=grid)
    assert not trained and not list(tmp_path.iterdir())


@pytest.mark.parametrize("new_keys", [{}, {"novelty": "off()", "data.novelty": 0}])
def test_runs_keep_the_folder_names_of_format_1(fake_training, tmp_path, monkeypatch, new_keys):
    """The names are those that the first release gave. A sweep finds its finished runs by them."""
    for key, default in new_keys.items():
        monkeypatch.setitem(config.DEFAULTS, key, default)
        monkeypatch.setitem(config.SETTINGS, key, defaults.Setting(default, ""))
    names = [
        "10-vce-a-4_symmetric-rate-0.4_seed0_0f8cc661d0",
        "10-vce-a-4_symmetric-rate-0.4_seed0_3bbd9830f9",
        "10-vce-a-4_symmetric-rate-0.8-exact-True_seed0_87eed19d3d",
        "cross-entropy_none_seed0_9cc5b42fb3",
    ]
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "summary.json").write_text('{"test_accuracy": 0.25}')
    trained = fake_training()

    settings = {"data.source": "blobs.npz", "data.mean": (0.5,)}
    own = cross(settings, ["10*vce(a=4)"], ["symmetric(rate=0.4)"])
    rows = sweep(own, tmp_path, grid={"optimizer.l2": [0.0, 1e-3]})
    for name, words in [
        ("variation_bounded/table7", "vce(a=4),120"),
        ("additive/table4", "ce,clean,llama"),
    ]:
        rows += sweep(papers.table(name).only([words]), tmp_path, seeds=1)
    assert [row["run"] for row in rows] == names
    assert not trained


def test_users_text_stays_text(fake_training, tmp_path):
    fake_training()
    loss = "=lab.f('../a|b', '\\x<i>50%_&')\n"
    (row,) = sweep(cross({}, [loss]), tmp_path)
    assert read_csv(tmp_path)[0]["loss"] == f"'{loss}"
    assert (tmp_path / row["run"]).resolve().parent == tmp_path.resolve()
    assert r"a\|b', '\\x\<i\>50%\_\&') |" in (tmp_path / "table.md").read_text(encoding="utf-8")
    escaped = r"a$|$b', '$\backslash$x$<$i$>$50\%\_\&') &"
    assert escaped in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize("name", ["results.csv", "config.json", "report.html"])
def test_a_folder_with_other_work_is_left_alone(fake_training, tmp_path, name):
    trained = fake_training()
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="no sweep wrote"):
        sweep(cross({}), tmp_path)
    assert not trained and (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--config --table is required"),
        ("--config=", "No config"),
        ("--table=table1", "Use one of: variation_bounded/table1"),
        ("--table=additive/table1 --noise=none", "Narrow it with --only"),
        ("--table=additive/table1 --only=cifar100", "Combine: mnist, ce"),
        ("--table=additive/table1 --config.loss=mae", "cannot replace"),
        ("--table=variation_bounded/table7 --grid=noise=none()", "cannot replace"),
        ("--config=quickstart --loss=mae --config.loss=gce", "cannot replace"),
        ("--config=quickstart --loss=mae --grid=loss=gce,nce", "not both"),
        ("--config=quickstart --grid=learning_rate=1,2", "Did you mean optimizer.learning_rate"),
        ("--config=quickstart --grid=epochs", "list of values"),
        ("--config=quickstart --grid=epochs=1,two", "whole number"),
        ("--config=quickstart --grid=model.name=mlp(,cnn4", "do not pair up"),
        ("--config=quickstart --grid=seed=1,2", "--seeds"),
        ("--config=quickstart --seeds=0", "at least one seed"),
        ("--config=quickstart --seeds=1000000000", "within 100,000"),
        ("--config=quickstart --shard=2/2", "from 0 to N-1"),
        ("--config=quickstart --shard=half", "takes I/N"),
    ],
)
def test_a_wrong_command_gets_a_remedy_and_writes_nothing(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        main([*flags.split(), f"--workdir={tmp_path}"])
    assert not list(tmp_path.iterdir())


def test_commas_inside_brackets_and_quotes_do_not_split():
    parts = ["f(a=[1, 2], b={0: 1, 1: 0})", "g('),')", "(0.5, 0.5)", "o'brien.npz"]
    assert split_commas(", ".join(parts)) == parts

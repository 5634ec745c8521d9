"""Sets, names, methods, and rows added to a paper's table, with made-up results."""

import pytest

from jaxnoise import config, expressions, papers
from jaxnoise.errors import UserError
from jaxnoise.sweep import main, sweep
from jaxnoise.sweeps import clock, runs
from jaxnoise.sweeps.plan import cross

TUNED = "gce(q={0.3, 0.7})"
WORST = ["--table=variation_bounded/table3", "--only=cifar10,worst"]


def read(folder, name="table.md"):
    return (folder / name).read_text(encoding="utf-8").replace("\\", "")


def low_q_wins_on_validation_only(settings):
    is_low = "0.3" in settings["loss"]
    if settings["data.validation_share"]:
        return {
            "validation_accuracy": 0.6 if is_low else 0.5,
            "test_accuracy": 0.2 + 0.7 * (not is_low),
        }
    return {"test_accuracy": 0.83 if is_low else 0.99}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" mae( )", [" mae( )"]),
        ("f(a={0: 1}, b='{1, 2}')", ["f(a={0: 1}, b='{1, 2}')"]),
        ("f('é',\n q={1e-3, 1e-3, -2})", ["f('é',\n q=1e-3)", "f('é',\n q=-2)"]),
        ("2*{nce()+mae(), gce(q={1, 2})}", ["2*(nce()+mae())", "2*gce(q=1)", "2*gce(q=2)"]),
    ],
)
def test_a_set_gives_its_choices_as_they_were_typed(text, expected):
    assert expressions.alternatives(text) == expected


def test_sets_are_limited_and_are_not_for_one_run():
    with pytest.raises(UserError, match="over 1,000 settings"):
        expressions.alternatives("+".join(["{1, 2, 3, 4}"] * 20))
    with pytest.raises(UserError, match=r"a set is for jaxnoise\.sweep"):
        expressions.evaluate("f(q={1, 2})", {"f": lambda q: q})


def test_a_row_is_tuned_per_column_and_all_rows_train_on_the_same_examples(fake_training, tmp_path):
    def outcome(settings):
        suits = ("0.3" in settings["loss"]) == ("0.2" in settings["noise"])
        return {"validation_accuracy": 0.5 + 0.1 * suits, "test_accuracy": 0.9 - 0.5 * suits}

    trained = fake_training(outcome)
    rows = sweep(cross({}, ["mae()", f"Ours = {TUNED}"], ["symmetric(rate={0.2, 0.6})"]), tmp_path)
    chosen = [(r["column"], r["loss"]) for r in rows if r["chosen"] and r["row"] == "Ours"]
    assert chosen == [("symmetric(rate=0.2)", "gce(q=0.3)"), ("symmetric(rate=0.6)", "gce(q=0.7)")]
    assert [settings["data.validation_share"] for settings in trained] == [0.1] * 6
    assert "Ours, symmetric(rate=0.6): loss=gce(q=0.7)." in read(tmp_path)
    note = "GCE (q = 0.3) for Symmetric 0.2; GCE (q = 0.7) for Symmetric 0.6."
    assert note in read(tmp_path, "table.tex")


def test_methods_make_rows_and_are_tuned_together_with_the_loss_and_grid(fake_training, tmp_path):
    best = {"loss": "gce(q=0.7)", "method": "elr(weight=3)", "epochs": 1}
    trained = fake_training(lambda s: {"validation_accuracy": float(best.items() <= s.items())})
    cells = cross({}, [TUNED], methods=["plain()", "elr(weight={1, 3})"])
    rows = sweep(cells, tmp_path, grid={"epochs": [2, 1]})
    assert len(trained) == 2 * 2 + 2 * 2 * 2
    plain, elr = (row for row in rows if row["chosen"])
    assert best.items() <= elr.items() and plain["method"] == "plain()"
    assert [cells.printed(row["row"]) for row in (plain, elr)] == ["GCE", "GCE + ELR"]


@pytest.mark.parametrize(
    ("text", "row", "loss"),
    [
        ("gce(q=0.7)", "gce(q=0.7)", "gce(q=0.7)"),
        ("5*nce()+vce(a=1)", "5*nce()+vce(a=1)", "5*nce()+vce(a=1)"),
        ("normalize(gce(q=1))", "normalize(gce(q=1))", "normalize(gce(q=1))"),
        ("GCE (q=0.7)=gce(q=0.7)", "GCE (q=0.7)", "gce(q=0.7)"),
        ("GCE, q=0.7 = gce(q=0.7)", "GCE, q=0.7", "gce(q=0.7)"),
        ("a) GCE [12]=gce(q=0.7)", "a) GCE [12]", "gce(q=0.7)"),
        ("$L_{q}$={mae(), gce(q=1)}", "$L_{q}$", "{mae(), gce(q=1)}"),
        ("normalize(loss=mae()", "normalize(loss=mae()", "normalize(loss=mae()"),
    ],
)
def test_a_name_ends_at_the_last_equals_sign_outside_brackets(text, row, loss):
    (cell,) = cross({}, [text]).cells
    assert (cell.row, cell.settings["loss"]) == (row, loss)


def test_no_two_trained_rows_print_alike_for_a_figure_would_average_them():
    def printed(plan):
        return list(dict.fromkeys(plan.printed(cell.row) for cell in plan.cells))

    own = cross({}, ["GCE=gce(q=0.3)", "gce(q=0.7)", "2*mae()"])
    assert printed(own) == ["GCE", "GCE (q = 0.7)", "MAE"]
    paper = papers.table("variation_bounded/figure2").add_rows(["vce(a=1)", "cross_entropy()"])
    assert printed(paper) == ["CE", "VCE", "VEL", "VMSE", "VCE (a = 1)", "cross_entropy()"]
    table7 = papers.table("variation_bounded/table7")
    with pytest.raises(UserError, match="Two cells"):
        runs.expand(table7.add_rows(["VCE (a = 4)=vce(a=4)"], reproduce=True), {})


def test_a_value_added_to_a_set_trains_alone(fake_training, tmp_path):
    trained = fake_training(low_q_wins_on_validation_only)
    sweep(cross({}, ["gce(q={0.5, 0.7})"]), tmp_path)
    rows = sweep(cross({}, ["gce(q={0.3,0.5,0.7})"]), tmp_path)
    assert [settings["loss"] for settings in trained] == ["gce(q=0.5)", "gce(q=0.7)", "gce(q=0.3)"]
    assert [row["chosen"] for row in rows] == [True, False, False]


def test_a_grid_may_be_written_as_a_set(fake_training, tmp_path):
    trained = fake_training()
    main(["--config=quickstart", "--grid=epochs={1, 2}", f"--workdir={tmp_path}"])
    assert [settings["epochs"] for settings in trained] == [1, 2]


def test_an_added_row_has_the_protocol_and_stands_beside_untrained_figures(fake_training, tmp_path):
    trained = fake_training(lambda settings: {"test_accuracy": 0.8})
    main([*WORST, "--loss=Ours=mae()", f"--workdir={tmp_path}"])
    protocol = config.flatten(config.load("variation_bounded:cifar10,vce,worst"))
    changes = {"loss": "mae()", "report": False}
    assert trained == [{**protocol, **changes, "seed": seed} for seed in range(3)]
    published, ours = read(tmp_path).split("Our runs:")
    assert "Published:" in published and "61.43 ± 0.52" in published
    assert "**81.89 ± 0.30**" in published and "| 80.00 ± 0.00 " in ours
    assert "the paper's training settings for VCE." in ours

    main([*WORST, "--loss=Ours=mae()", "--config.epochs=1", f"--workdir={tmp_path}"])
    assert "for VCE, except for epochs=1." in read(tmp_path)
    main([*WORST, "--loss=Ours=mae()", "--reproduce", f"--workdir={tmp_path}"])
    assert len(trained) == 6 + 9 * 3 and "[61.43 ± 0.52]" in read(tmp_path)


@pytest.mark.parametrize("name", [name for name in papers.TABLES if "table" in name])
def test_every_column_of_every_table_takes_a_row(name):
    paper = papers.table(name)
    added = paper.add_rows(["mae()"]).cells
    assert {(c.part, c.column) for c in added} == {(c.part, c.column) for c in paper.cells}
    assert not any(cell.published for cell in added)


def test_the_winner_of_a_search_trains_again_under_the_protocol(fake_training, tmp_path):
    trained = fake_training(low_q_wins_on_validation_only)
    command = [*WORST, f"--loss={TUNED}", "--seeds=2", f"--workdir={tmp_path}"]
    main([*command, "--shard=0/2"])
    assert len(trained) == 2 and "4 of 6 runs have yet to finish" in read(tmp_path)
    main([*command, "--shard=1/2"])
    main([*command, "--shard=0/2"])
    finals = [(s["loss"], s["seed"]) for s in trained if not s["data.validation_share"]]
    assert len(trained) == 6 and finals == [("gce(q=0.3)", 1), ("gce(q=0.3)", 0)]
    assert "**83.00 ± 0.00**" in read(tmp_path) and "yet to finish" not in read(tmp_path)


def test_a_search_that_fails_has_no_winner_to_train(fake_training, tmp_path):
    trained = fake_training(lambda settings: 1 / 0)
    with pytest.raises(SystemExit, match="2 of the runs failed"):
        main([*WORST, f"--loss={TUNED}", "--seeds=1", f"--workdir={tmp_path}"])
    assert len(trained) == 2 and "| failed " in read(tmp_path)


def test_the_time_left_follows_each_shape_and_leaves_out_compiling(monkeypatch):
    now = [0]
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    plan = cross({"epochs": 3}, ["mae()", "mse()"])
    small, large, *_ = all_runs = runs.expand(plan, {"model.name": ["cnn4", "cnn8"]})
    timer = clock.Clock(all_runs)

    def epochs(run, *durations):
        for epoch, seconds in enumerate(durations, 1):
            now[0] += seconds
            timer.on_metrics(run, {"epoch": epoch}, 0)

    assert timer.left() == ""
    epochs(small, 500, 2, 2)
    timer.run_ended(small, finished=True)
    assert timer.left() == "The sweep has about 18 s left."
    epochs(large, 500, 10)
    assert timer.left() == "The sweep has about 46 s left."

import jax
import numpy as np
import pytest

from jaxnoise import config, papers
from jaxnoise.data.corruption import apply_noise
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError
from jaxnoise.expressions import alternatives
from jaxnoise.papers import additive
from jaxnoise.papers.variation_bounded import recipes, tables
from jaxnoise.sweeps import runs
from jaxnoise.tasks.settings import build_loss

IMAGE_TABLES = {**tables.TABLES, **additive.TABLES}
PAPER_CONFIGS = {"additive", "additive_language", "variation_bounded"}


def test_every_combination_resolves_and_builds_a_loss():
    expressions = {
        config.resolve(recipes.recipe(data, method, noise)).loss
        for data in recipes.BASES
        for method in recipes.methods(data)
        for noise in recipes.NOISES[data]
    }
    expressions |= {
        loss
        for plan in IMAGE_TABLES.values()
        for cell in plan().cells
        for loss in alternatives(cell.settings["loss"])
    }
    for expression in expressions:
        assert callable(build_loss(expression, np.ones(10)))


@pytest.mark.parametrize("name", papers.TABLES)
def test_every_cell_of_a_table_resolves_and_has_its_own_place(name):
    plan = papers.table(name)
    places = {(run.cell.position, run.settings["seed"]) for run in runs.expand(plan, {})}
    assert len(places) == len(plan.cells) * plan.seeds
    assert len({cell.label for cell in plan.cells}) == len(plan.cells) > 0


@pytest.mark.parametrize("name", sorted(config.shipped().keys() - PAPER_CONFIGS))
def test_every_shipped_config_resolves(name):
    assert config.load(name).name.startswith(name)


@pytest.mark.parametrize(
    ("data", "noise", "rate"),
    [
        ("cifar10", "symmetric0.8", 0.8),
        ("cifar10", "asymmetric0.4", 0.2),
        ("cifar10", "instance0.6", 0.6),
        ("cifar100", "symmetric0.2", 0.2),
        ("cifar100", "asymmetric0.3", 0.3),
    ],
)
def test_noises_change_an_exact_number_of_labels(data, noise, rate):
    names, ids = tuple(map(str, range(int(data[5:])))), np.arange(1000)
    split = Split(np.ones((len(ids), 1), np.uint8), (ids % len(names)).astype(np.int32), ids)
    expression = recipes.recipe(data, "ce", noise)["noise"]
    noisy = apply_noise(expression, Dataset(data, split, {}, names), jax.random.key(0))
    assert np.mean(noisy.labels != split.labels) == pytest.approx(rate, abs=1e-9)


@pytest.mark.parametrize(
    ("cell", "loss", "l1", "l2"),
    [
        ("cifar10,vce,symmetric0.8", "10*vce(a=4)", 5e-5, 0),
        ("cifar10,vce,clean", "10*vce(a=4)", 5e-5, 0),
        ("CIFAR10, VMSE, asymmetric0.4", "vmse(a=2)", 5e-5, 0),
        ("cifar10,gce,symmetric0.6", "gce(q=0.7)", 0, 1e-4),
        ("cifar10,gce,symmetric0.8", "gce(q=0.9)", 0, 1e-4),
        ("cifar100,nce+vel,asymmetric0.2", "5*nce()+vel(a=2)", 5e-6, 0),
        ("cifar100,nce+vce,instance0.4", "5*nce()+vce(a=0.4)", 5e-6, 0),
        ("cifar100,nce+nnce,noisy", "10*nce()+nnce(min_prob=1e-8)", 5e-7, 0),
        ("cifar100,nce+mae,clean", "10*nce()+0.05*mae()", 0, 1e-5),
        ("webvision,nce+vce", "5*nce()+vce(a=0.02)", 6e-5, 0),
    ],
)
def test_a_cell_selects_the_published_loss_and_regularizer(cell, loss, l1, l2):
    got = config.load(f"variation_bounded:{cell}")
    assert (got.loss, got.optimizer.l1, got.optimizer.l2, got.note) == (loss, l1, l2, "")


@pytest.mark.parametrize(
    "spec",
    [
        "variation_bounded:cifar10,vel,worst",
        "variation_bounded:cifar100,nce+vel,symmetric0.2",
        "variation_bounded:cifar100,vce,symmetric0.2",
        "additive:mnist,ce,clean",
        "additive_language:gsm8k",
    ],
)
def test_derived_settings_are_marked(spec):
    assert config.load(spec).note.startswith("Derived, not published")


def test_the_additive_paper_stops_early_on_a_fifth_of_the_noisy_labels():
    ours, theirs = (config.load(f"additive:mnist,{m},clean,resnet18") for m in ("wrll", "ce"))
    assert (ours.select, ours.data.validation_share, ours.epochs) == ("validation", 0.2, 30)
    assert (ours.optimizer.learning_rate, theirs.optimizer.learning_rate) == (1e-3, 1e-4)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            "variation_bounded:cifar",
            "no data set 'cifar'. Use one of: cifar10, cifar100, webvision",
        ),
        ("variation_bounded:cifar10,vce", "noise is missing. Use one of: clean, symmetric0.2"),
        ("variation_bounded:webvision,vel", "Use one of: ce, gce"),
        ("variation_bounded:cifar10,vce,clean,x", "Write DATA,METHOD,NOISE"),
        ("variation_bounded", "data set is missing. Use one of: cifar10, cifar100"),
        ("additive", "data set is missing. Use one of: mnist, cifar10"),
        ("additive_language", "task is missing. Use one of: newsgroups, extraction"),
        ("additive:mnist,ce,clean,vgg", "Use one of: googlenet, resnet18"),
    ],
)
def test_a_wrong_or_missing_word_lists_the_choices(spec, message):
    with pytest.raises(UserError, match=message):
        config.load(spec)


def test_repeated_and_lost_cells_have_no_figure():
    cells = papers.table("variation_bounded/table1").cells
    missing = {cell.label for cell in cells if cell.published is None}
    lost = {cell.label for cell in cells if cell.row in ("NCE+VEL", "NCE+VMSE")}
    assert len(cells) == 2 * 14 * 9
    assert missing - lost == {
        "CIFAR-10, CE, symmetric0.6",
        "CIFAR-10, GCE, symmetric0.2",
        "CIFAR-100, NCE+VCE, asymmetric0.3",
    }


def test_tables_that_share_a_run_agree_on_its_figure():
    figures = {}
    for plan in IMAGE_TABLES.values():
        for run in runs.expand(plan(), {}):
            if run.cell.published and not run.candidate:
                figures.setdefault((run.folder, run.cell.metric), []).append(run.cell.published)
    assert sum(len(found) > 1 for found in figures.values()) > 50
    assert all(len(set(found)) == 1 for found in figures.values())


def test_every_figure_stands_in_its_paper(shared):
    texts = [path.read_text(encoding="utf-8") for path in sorted(shared.glob("papers/*.txt"))]
    for name, plan in IMAGE_TABLES.items():
        text = texts[name.startswith("variation")]
        for markup in ("\\scriptstyle", "{", "}", " "):
            text = text.replace(markup, "")
        text = text.replace("\\pm", "±")
        for mean, std in (cell.published for cell in plan().cells if cell.published):
            if name.startswith("variation"):
                assert f"{mean:.2f}" + (f"±{std:.2f}" if std else "") in text
            else:
                assert f"\t{mean:g}" in text and (not std or f"({std:g}" in text)

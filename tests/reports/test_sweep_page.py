import io

import numpy as np
import pytest
from PIL import Image

from jaxnoise import reports
from jaxnoise.errors import UserError
from jaxnoise.reports import charts
from jaxnoise.reports.markup import ResultsTable


def row(run, line, accuracy, **changes):
    return {
        "part": "",
        "row": line,
        "column": "$noise$",
        "seed": 0,
        "status": "finished",
        "chosen": True,
        "test_accuracy": accuracy,
        "validation_accuracy": None,
        "error": "",
        "run": run,
        **changes,
    }


ROWS = [
    row("a #1", "_mine", 0.6, report=True),
    row("javascript:b", "_mine", 0.8, seed=1),
    row("c", "loser", 0.9, chosen=False),
    row("d", "broken", None, status="failed", error="<script>no memory"),
    row("e", "later", None, status="pending"),
]
METRICS = {
    "a #1": [{"test_accuracy": a, "memorized": 0.1} for a in (0.2, 0.6)],
    "javascript:b": [{"test_accuracy": a, "memorized": 0.1} for a in (0.4, 0.8, 0.8)],
    "c": [{"test_accuracy": 0.9}],
}


def test_the_page_has_tables_charts_failures_and_links(read):
    table = ResultsTable(
        "<i>Accuracy", ["Loss", "40%"], [["_mine", "70.0 ± 14.1 (71.2)"]], ["A note."]
    )
    page = read(reports.sweep_page(ROWS, METRICS, title="<i>Sweep", tables=[table]))
    assert "<i>Accuracy Loss 40% _mine 70.0 ± 14.1 (71.2) A note." in page.text
    assert "Finished runs: 3 of 5. Failed runs: 1." in page.text
    assert "<script>no memory" in page.text
    assert not page.tags & {"script", "i"}
    for texts in page.chart("by noise"), page.chart("by epoch"):
        assert {"_mine", "$noise$"} <= set(texts)
        assert "loser" not in texts
    assert "Wrong labels memorized" in page.chart("by epoch")
    links = {address for address in page.addresses if not address.startswith(("data:", "#"))}
    assert links == {"./a%20%231/report.html", "./javascript%3Ab/", "./c/", "./d/"}


def test_the_figure_shows_the_mean_of_chosen_seeds_while_all_of_them_ran(monkeypatch):
    figures, save = [], charts.save
    monkeypatch.setattr(charts, "save", lambda *args: figures.append(args[0]) or save(*args))
    assert Image.open(io.BytesIO(reports.sweep_figure(ROWS, METRICS))).format == "PNG"
    (curve,) = figures[0].axes[0].lines
    np.testing.assert_allclose(curve.get_xydata(), [[1, 0.3], [2, 0.7]])
    (band,) = figures[0].axes[0].collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(0.7 + 0.2 / np.sqrt(2))


def test_without_test_data_it_draws_held_out_given_labels(read):
    rows = [row("a", "ce", None, validation_accuracy=0.5)]
    page = read(reports.sweep_page(rows, {"a": [{"validation_accuracy": 0.5}]}))
    assert "Accuracy on held-out given labels" in page.chart("by noise")
    assert "Test accuracy" not in page.text


def test_a_run_tested_once_for_two_columns_is_one_point_and_no_curve(read):
    rows = [row("a", "ce", 0.5, column=column) for column in ("Accuracy", "Calinski")]
    page = read(reports.sweep_page(rows, {"a": [{"train_loss": 1.0}]}))
    assert "Finished runs: 1 of 1." in page.text
    assert list(page.charts) == ["Test accuracy by noise"]
    assert "Calinski" not in page.chart("by noise")


def test_a_sweep_with_no_finished_run(read):
    page = read(reports.sweep_page(ROWS[3:], {}))
    assert "Finished runs: 0 of 2." in page.text
    assert not page.charts
    with pytest.raises(UserError, match="No finished run"):
        reports.sweep_figure(ROWS[3:], {})

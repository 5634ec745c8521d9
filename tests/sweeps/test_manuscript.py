"""table.tex under a real LaTeX, and figure.pdf."""

import shutil
import string
import subprocess

import pytest

from jaxnoise import papers
from jaxnoise.reports.sweep import manuscript_figure
from jaxnoise.sweep import sweep
from jaxnoise.sweeps.plan import cross

DOCUMENT = r"""\documentclass{article}
\usepackage{booktabs,graphicx}
\begin{document}
\input{own/table}\clearpage
\input{added/table}\clearpage
\input{whole/table}
\end{document}
"""
HOSTILE = r"[\input{missing} 50% --α é 猫 " + string.punctuation


@pytest.fixture
def folders(fake_training, tmp_path):
    def outcome(settings):
        if "mse" in settings["loss"]:
            raise RuntimeError(HOSTILE)
        accuracy = 0.5 + 0.4 * ("gce" in settings["loss"]) + settings["seed"] / 100
        return {"test_accuracy": accuracy, "validation_accuracy": 0.5}

    fake_training(outcome)
    losses = [
        "cross_entropy()",
        "gce(q={0.3, 0.7})",
        "5*nce()+vce(a=1)",
        "mse()",
        f"f({HOSTILE!r})",
    ]
    noises = ["none()", "symmetric(rate={0.2, 0.4})"]
    sweep(cross({"data.source": "my_data.csv"}, losses, noises), tmp_path / "own", seeds=2)
    table = papers.table("variation_bounded/table1").only(["cifar10,ce", "cifar10,vel"])
    sweep(table.add_rows(["*Ours & co=mae()"]), tmp_path / "added", seeds=1)
    sweep(table, tmp_path / "whole", seeds=1)
    return tmp_path


def test_a_table_has_printed_names_rules_and_the_best_in_bold(folders):
    text = (folders / "own/table.tex").read_text()
    assert text.isascii() and r"\hline" not in text
    assert r"\multicolumn{2}{c}{Symmetric}" in text and r"\cmidrule(lr){3-4}" in text
    assert "\nCE & 50.50 $\\pm$ 0.71 &" in text and "\nNCE+VCE &" in text
    assert "\nGCE & \\textbf{90.50 $\\pm$ 0.71} &" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_compile_and_fit_the_page(folders):
    (folders / "paper.tex").write_text(DOCUMENT)
    command = [
        "pdflatex",
        "-interaction=nonstopmode",
        "-halt-on-error",
        "-no-shell-escape",
        "paper",
    ]
    result = subprocess.run(command, cwd=folders, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout
    log = (folders / "paper.log").read_text(errors="replace")
    assert "(3 pages" in log
    assert not [word for word in ("Overfull", "Missing character", "too large") if word in log]


@pytest.mark.parametrize("history", [[{"test_accuracy": 0.5}] * 2, []], ids=["curves", "final"])
def test_the_figure_is_a_pdf_with_truetype_fonts(history):
    row = {"part": "", "row": "CE", "column": "Clean", "run": "a", "chosen": True}
    finished = {**row, "status": "finished", "test_accuracy": 0.5}
    pdf = manuscript_figure([finished], {"a": history})
    assert pdf.startswith(b"%PDF") and b"/CIDFontType2" in pdf and b"/Type3" not in pdf
    assert manuscript_figure([{**row, "status": "pending"}], {}) is None

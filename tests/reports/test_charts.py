import shutil
import subprocess

import matplotlib
import pytest

from jaxnoise.reports import charts

NAMES = ["$x^2$ and $\\bad{$", "_hidden 50% γ"]


def drawn():
    with charts.new_figure(charts.PAGE_WIDTH, 2) as figure:
        figure.subplots().plot([0, 1])
        charts.add_legend(figure, NAMES, [charts.series_style(i) for i in range(2)])
    return charts.save(figure, "pdf")


def test_a_pdf_has_truetype_fonts_whatever_the_users_settings():
    with matplotlib.rc_context({"pdf.fonttype": 3, "text.usetex": True, "font.size": 30}):
        before = matplotlib.rcParams.copy()
        pdf = drawn()
        assert matplotlib.rcParams.copy() == before
    assert b"/CIDFontType2" in pdf
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"/CreationDate" not in pdf
    assert pdf == drawn()


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler")
def test_names_in_a_pdf_read_back_as_typed():
    command = ["pdftotext", "-", "-"]
    text = subprocess.run(command, input=drawn(), capture_output=True, check=True).stdout.decode()
    assert all(name in text for name in NAMES)

import base64
import csv
import html.parser
import json
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest

from jaxnoise import config
from jaxnoise.files import to_npz
from jaxnoise.training.folder import RunFolder


class Page(html.parser.HTMLParser):
    """What a reader finds in a page: its text, tags and addresses, and each chart's texts."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.charts, self.words = set(), [], {}, []
        self.feed(source)
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        assert not any(name.startswith("on") for name in attrs)
        self.tags.add(tag)
        self.addresses += [attrs[name] for name in ("src", "href") if name in attrs]
        if attrs.get("src", "").startswith("data:image/svg"):
            chart = ET.fromstring(base64.b64decode(attrs["src"].partition(",")[2]))
            texts = [node.text for node in chart.findall(".//{*}text")]
            self.charts.setdefault(attrs["alt"], []).extend(texts)

    def handle_data(self, data):
        self.words.append(data)

    def chart(self, words):
        (texts,) = [texts for name, texts in self.charts.items() if words in name]
        return texts


@pytest.fixture(scope="session")
def read():
    return lambda source: Page(source.encode().decode())


@pytest.fixture
def make_run(tmp_path):
    """Writes a run folder without training."""

    def make(history=(), settings=None, audit=None, **arrays):
        folder = RunFolder(tmp_path / "run")
        with folder.claim(config.resolve(settings or {}), {}):
            folder.write_metrics([{"epoch": i + 1, **line} for i, line in enumerate(history)])
            if arrays:
                arrays = {name: np.asarray(array) for name, array in arrays.items()}
                folder.write("evidence.npz", to_npz(**arrays))
            if audit:
                folder.write("audit.json", json.dumps(audit))
        return folder

    return make


class Reviewer:
    """A person at a run's page, in a browser."""

    def __init__(self, tab):
        self.tab = tab

    def __getitem__(self, selector):
        return self.tab.locator(selector)

    def press(self, *keys):
        self["#card"].scroll_into_view_if_needed()
        for key in keys:
            self.tab.keyboard.press(key)

    def save(self, file):
        """Saves the decisions, and returns their lines."""
        with self.tab.expect_download() as download:
            self["#save"].click()
        assert download.value.suggested_filename == "decisions.csv"
        download.value.save_as(file)
        with file.open(encoding="utf-8", newline="") as stream:
            return list(csv.reader(stream))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens a run's page in a new tab. No tab may have an error, or ask for another file."""
    profile, problems = browser.new_context(offline=True), []
    profile.on("weberror", lambda error: problems.append(error.error))
    profile.on("console", lambda message: problems.append(message.text))
    profile.on("request", lambda r: r.url.endswith("report.html") or problems.append(r.url))

    def open_(folder, before=""):
        tab = profile.new_page()
        tab.add_init_script(before)
        tab.goto(Path(folder, "report.html").as_uri())
        return Reviewer(tab)

    yield open_
    profile.close()
    assert not problems

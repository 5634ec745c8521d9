import base64
import html.parser
import json
import xml.etree.ElementTree as ET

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

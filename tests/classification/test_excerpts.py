import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from jaxnoise.data import sources
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.tasks.classification import excerpts
from jaxnoise.tasks.classification.label_issues import LabelIssues


def dataset(inputs, cells=None):
    split = Split(inputs, np.zeros(len(inputs), int), np.arange(len(inputs)))
    return Dataset("data", split, {}, ("a", "b"), fields=cells and (lambda row: cells))


def test_a_huge_row_is_cut_and_says_so_but_keeps_its_texts():
    cells = {f"x{k}": "0.5" for k in range(300)} | {"body": "w" * 10**6, "title": "t" * 500}
    (excerpt,) = excerpts.of_rows(dataset(np.zeros((1, 2)), cells), np.arange(1))
    fields = excerpt["fields"]
    assert list(fields) == [*(f"x{k}" for k in range(98)), "body", "title", "…"]
    assert fields["title"] == cells["title"]
    assert fields["body"] == "w" * 5206 + " [994,794 more characters]"
    assert fields["…"] == "[202 more columns]"


@pytest.mark.parametrize(("side", "kind", "shown"), [(32, "png", 32), (400, "jpeg", 192)])
def test_small_pictures_stay_exact_and_large_ones_shrink(side, kind, shown):
    images = np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)
    (excerpt,) = excerpts.of_rows(dataset(images), np.array([1]))
    picture = Image.open(io.BytesIO(base64.b64decode(excerpt[kind])))
    assert (picture.format.lower(), picture.size) == (kind, (shown, shown))
    assert kind == "jpeg" or np.array_equal(picture, images[1])


def test_the_page_gets_the_top_thousand_and_a_sample_that_ignores_the_scores():
    def audit(score):
        zeros = np.zeros(len(score), int)
        data = dataset(np.zeros((len(score), 1)))
        issues = LabelIssues(data, zeros, zeros + 1, score, score > 0.5, score > 1, score > 1, {})
        content = json.loads(issues.files({}, None)["audit.json"])
        return [[example["row"] for example in content[name]] for name in ("suspects", "random")]

    rising = np.linspace(0, 1, 4000)
    suspects, sample = audit(rising)
    assert suspects == list(range(3999, 2999, -1))
    assert sample == audit(rising[::-1])[1]
    assert len(set(sample)) == 200
    # Any first part of it is spread over the data too.
    assert np.bincount(np.array(sample[:100]) // 1000, minlength=4).min() > 12


def test_rows_are_one_item_only_if_their_id_and_features_agree(tmp_path):
    lines = ["id,x,label", "p,1.5,a", "p,1.5,b", "p,2.5,a", "q,1.5,a"]
    lines += [f"r{k},{k % 7}.25,{'ab'[k % 2]}" for k in range(30)]
    (tmp_path / "votes.csv").write_text("\n".join(lines))
    data = sources.load(str(tmp_path / "votes.csv"))
    given, no = data.train.labels, np.zeros(34, bool)
    issues = LabelIssues(data, given, given, np.zeros(34), no, no, no, {})
    suspects = json.loads(issues.files({}, None)["audit.json"])["suspects"]
    assert [example["item"] for example in suspects[:4]] == [0, 0, 2, 3]

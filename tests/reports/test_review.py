"""The review in report.html, in a real browser."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from jaxnoise import config
from jaxnoise.files import to_csv, to_npz
from jaxnoise.reports.__main__ import main
from jaxnoise.training.folder import RunFolder

pytestmark = pytest.mark.slow

HEADER = ["id", "label", "given_label", "sample"]
PETS = ["cat", "dog", "fish"]


def example(row, given="cat", suggested="dog", **more):
    labels = {"given": given, "suggested": suggested, "score": 0.9, "flagged": True}
    return {"id": f"r{row}", "row": row, **labels, "fields": {"text": f"text {row}"}, **more}


@pytest.fixture
def draw(tmp_path):
    """Writes the page of a run with these lists, and returns its folder."""

    def draw_(suspects, random=(), classes=PETS, name="run", **more):
        folder = RunFolder(tmp_path / name)
        audit = {"flagged": 1, "size": 9, "estimated_noise_rate": 0.1}
        with folder.claim(config.resolve({"name": name}), {}):
            folder.write("evidence.npz", to_npz(class_names=np.array(classes)))
            lists = {"suspects": suspects, "random": list(random)}
            folder.write("audit.json", json.dumps(audit | lists | more))
        main([str(folder.path)])
        return folder.path

    return draw_


@pytest.fixture
def file(tmp_path):
    return tmp_path / "decisions.csv"


def test_mouse_and_keyboard_keep_accept_pick_skip_and_undo(draw, open_page, file):
    page = open_page(draw([example(row) for row in range(12)]))
    assert page["#save"].is_disabled()
    page["#keep"].click()
    page["#accept"].click()
    page["#classes >> text=fish"].click()
    page.press("k", "a", "3", "ArrowRight", "k", "k", "u", "u", "a")
    assert page["#show-suspects"].inner_text() == "Suspects 7 of 12"
    page["#queue button"].nth(1).click()
    assert page["#accept"].get_attribute("aria-pressed") == "true"
    page.press("c", "Control+k")
    labels = {0: "cat", 2: "fish", 3: "cat", 4: "dog", 5: "fish", 7: "dog"}
    assert page.save(file) == [HEADER, *([f"r{r}", k, "cat", "suspect"] for r, k in labels.items())]


def test_a_held_key_decides_one_example(draw, open_page):
    page = open_page(draw([example(row) for row in range(5)]))
    page.press()
    for _ in range(3):
        page.tab.keyboard.down("a")
    assert page["#saved"].inner_text() == "1 decided, 1 changed"


def test_picking_among_hundreds_of_classes_at_phone_width(draw, open_page, file):
    classes = ["wildcat", "catfish", "Cat", "cat", "dog", *(f"kind {k}" for k in range(700))]
    wide = {"fields": {"a" * 300: "b" * 3000}, "id": "c" * 300}
    page = open_page(draw([*map(example, range(3)), example(3, **wide)], classes=classes))
    page.tab.set_viewport_size({"width": 320, "height": 640})
    page.press("1", "l", *"cat", "Enter", "l", *"CATF", "Enter", "l", *"zebra", "Enter", "Escape")
    page["#classes >> text=kind 699"].click()
    assert [line[1] for line in page.save(file)[1:]] == ["cat", "catfish", "kind 699"]
    assert page.tab.evaluate("() => document.documentElement.scrollWidth") == 320


def test_decisions_outlast_reloading_and_redrawing_and_stay_with_their_run(draw, open_page, file):
    suspects = [example(row) for row in range(4)]
    folder = draw(suspects)
    first, second = open_page(folder), open_page(folder)
    first.press("a")
    second["#saved >> text=1 decided"].wait_for()
    second.press("ArrowRight", "k")
    first["#saved >> text=2 decided"].wait_for()
    main([str(folder)])
    first.tab.reload()
    assert first["#position"].inner_text() == "3 of 4"
    assert first["#no-storage"].is_hidden()
    assert [line[:2] for line in first.save(file)[1:]] == [["r0", "dog"], ["r1", "cat"]]
    assert open_page(draw(suspects, name="other"))["#saved"].inner_text() == "0 decided, 0 changed"


def test_without_storage_the_page_says_so_and_still_saves(draw, open_page, file):
    blocked = "Object.defineProperty(window, 'localStorage', {get() { throw Error() }})"
    page = open_page(draw([example(0)]), before=blocked)
    assert page["#no-storage"].is_visible()
    page.press("a")
    assert page.save(file) == [HEADER, ["r0", "dog", "cat", "suspect"]]


def test_the_sample_hides_the_suggestion_and_counts_up_to_its_first_gap(draw, open_page, file):
    page = open_page(draw([example(7), example(8)], random=map(example, [1, 7, 2, 8])))
    page.press("a", "a")
    assert [line[3] for line in page.save(file)[1:]] == ["suspect", "suspect"]

    page["#show-random"].click()
    assert page["#accept"].is_hidden()
    assert "Score" not in page["#card"].inner_text()
    assert "dog" not in page["#queue button"].first.inner_text()
    page.press("a", "k")
    assert page["#id"].inner_text() == "r2"
    samples = {line[0]: line[3] for line in page.save(file)[1:]}
    assert samples == {"r7": "random", "r8": "suspect", "r1": "random"}
    page.press("k")
    assert [line[3] for line in page.save(file)[1:]] == ["random"] * 4


def test_users_text_stays_text_in_the_page_and_in_the_file(draw, open_page, file):
    markup = "</script><!--<script><img src=x onerror=alert(1)>{{ 1 }}\u2028&amp;"
    texts = ["=1+1", "@SUM(A1)", "-1", "\t+x", 'a,"b"\r\nc', "007", "猫😀", "__proto__", markup]
    fields = {"9": "first", "1": "second", "__proto__": markup, markup: "last"}
    suspects = [
        example(r, text, texts[r - 1], id=text, fields=fields) for r, text in enumerate(texts)
    ]
    page = open_page(draw(suspects, classes=texts))
    assert page["#example dt"].all_text_contents() == list(fields)
    assert page["#example dd"].all_text_contents() == list(fields.values())
    page.press(*"a" * len(texts))
    assert page["#review img"].count() == 0
    page.save(file)
    lines = [[row["id"], row["suggested"], row["given"], "suspect"] for row in suspects]
    assert file.read_bytes() == to_csv(HEADER, lines).encode()


def test_rows_that_share_an_id_are_decided_apart(draw, open_page, file):
    page = open_page(draw([example(4, id="NA"), example(6, id="NA")], ids_repeat=True))
    page.press("k", "a")
    lines = [["NA", "cat", "cat", "suspect", "4"], ["NA", "dog", "cat", "suspect", "6"]]
    assert page.save(file) == [[*HEADER, "row"], *lines]


def test_votes_on_one_item_share_a_decision(draw, open_page, file):
    votes = [example(4, id="a", item=4), example(6, "fish", id="a", item=4)]
    page = open_page(draw(votes, ids_repeat=True))
    page.press("k")
    assert [line[1:3] for line in page.save(file)[1:]] == [["cat", "cat"], ["cat", "fish"]]


def test_a_run_of_format_1_can_be_reviewed(tmp_path, open_page, file):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format_1/auto.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = min(tmp_path.rglob("audit.json"), key=lambda path: len(path.parts)).parent
    main([str(folder), "--embeddings"])
    page = open_page(folder)
    assert page["#show-random"].is_hidden()
    page.press("a")
    assert page.save(file) == [HEADER, ["f44", "melon", "cherry", "suspect"]]

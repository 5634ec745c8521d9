"""Which labels `correct` changes, and on which rows."""

import csv
import shutil
from pathlib import Path

import pytest

from jaxnoise.correct import correct
from jaxnoise.errors import UserError
from tests.tables.audited import audited, edit

CLASSES = ["007", "+ve", "NA"]
HEADER = ["id", "size", "colour", "label"]
ROWS = [[f"r{n}", f"{n * 7 % 31}.20", ["red", "blue"][n % 2], CLASSES[n % 3]] for n in range(30)]
FLAGS = {0: "+ve", 4: "NA", 8: "007"}


def save(file, rows, header=HEADER):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return file


def read(file):
    return list(csv.reader(Path(file).read_text().splitlines()))[1:]


def changes(run, source=None, **options):
    """Corrects the table, and returns each new label by the first cell of its row."""
    copy = run.parent / "copy.csv"
    count = correct(run, copy, source=source, **options)
    pairs = zip(read(source or run.parent / "train.csv"), read(copy), strict=True)
    found = {old[0]: new[-1] for old, new in pairs if old != new}
    copy.unlink()
    assert count == len(found)
    return found


@pytest.fixture
def run(tmp_path):
    return audited(save(tmp_path / "train.csv", ROWS), FLAGS, unsafe=[8])


def test_unseen_it_changes_only_what_is_safe_and_prints_the_classes(run, capsys):
    assert changes(run) == {"r0": "+ve", "r4": "NA"}
    printed = capsys.readouterr().out
    assert "  '007': 10 -> 9\n  '+ve': 10 -> 10\n  'NA': 10 -> 11\n" in printed
    assert "left for review: 1\n" in printed


def test_every_flag_of_a_reviewed_copy_counts(run, tmp_path, capsys):
    copy = edit(run / "label_issues.csv", {0: {"flagged": "FALSE"}}, tmp_path / "review.csv")
    assert changes(run, issues=copy) == {"r4": "NA", "r8": "007"}
    assert "left for review: 0\n" in capsys.readouterr().out


@pytest.mark.parametrize("in_place", [True, False])
def test_edits_are_applied(run, tmp_path, in_place):
    edits = {
        0: {"safe": "false"},
        1: {"suggested_label": "na"},  # It is not flagged.
        4: {"suggested_label": ""},
        8: {"suggested_label": "+ve"},  # It is not safe.
    }
    file = edit(run / "label_issues.csv", edits, None if in_place else tmp_path / "review.csv")
    assert changes(run, issues=None if in_place else file) == {"r1": "NA", "r8": "+ve"}


def test_a_row_can_be_declared_safe(run):
    edit(run / "label_issues.csv", {8: {"safe": "yes"}})
    assert changes(run) == {"r0": "+ve", "r4": "NA", "r8": "007"}


@pytest.mark.parametrize("untouched_copy", [True, False])
def test_a_file_cut_short_is_refused(run, tmp_path, untouched_copy):
    if not untouched_copy:
        (run / "label_issues.npz").unlink()
    own, copy = run / "label_issues.csv", tmp_path / "review.csv"
    edit(own, {}, copy, keep=lambda line: line["flagged"] == "True")
    assert len(changes(run, issues=copy)) == 3
    edit(own, {}, copy, keep=lambda line: line["row"] in ("0", "4"))
    with pytest.raises(UserError, match="cut short"):
        changes(run, issues=copy)
    edit(own, {}, keep=lambda line: line["row"] != "29")
    with pytest.raises(UserError, match="cut short"):
        changes(run)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"given_label": "NA"}, "has changed"),
        ({"given_label": "7"}, "import that column as text"),
        ({"suggested_label": "7"}, "is no class"),
        ({"row": "Total"}, "drop that line"),
        ({"row": "1"}, "row 1 twice"),
        ({"row": "99"}, "did not audit"),
        ({"flagged": "maybe"}, "true or false"),
    ],
)
def test_a_review_that_does_not_fit_is_refused(run, tmp_path, cells, message):
    copy = edit(run / "label_issues.csv", {3: cells}, tmp_path / "review.csv")
    with pytest.raises(UserError, match=message):
        changes(run, issues=copy)
    assert not (tmp_path / "copy.csv").exists()


def test_no_file_is_overwritten(run, tmp_path):
    with pytest.raises(UserError, match="that is new"):
        correct(run, tmp_path / "train.csv")
    assert read(tmp_path / "train.csv") == ROWS


def within_labels(rows):
    """Other rows in each place, but the same column of labels."""
    return rows[3:] + rows[:3]


def test_ids_find_rows_that_were_sorted_edited_added_and_removed(run, tmp_path):
    rows = [[name, f"{size}1", colour, label] for name, size, colour, label in ROWS]
    source = save(tmp_path / "new.csv", [["r99", "1", "red", "other"], *within_labels(rows)[:-1]])
    assert changes(run, source) == {"r0": "+ve", "r4": "NA"}


def test_without_ids_a_table_may_be_sorted_and_saved_again(tmp_path):
    run = audited(save(tmp_path / "train.csv", [row[1:] for row in ROWS], HEADER[1:]), {4: "NA"})
    rows = [[size[:-1], colour.upper(), label] for _, size, colour, label in within_labels(ROWS)]
    assert changes(run, save(tmp_path / "new.csv", rows, HEADER[1:])) == {"28.2": "NA"}


def test_without_ids_rows_may_be_edited_but_not_moved_as_well(tmp_path):
    rows = [row[1:] for row in ROWS]
    run = audited(save(tmp_path / "train.csv", rows, HEADER[1:]), {4: "NA"})
    for row in rows:
        row[1] = "green"
    assert changes(run, save(tmp_path / "new.csv", rows, HEADER[1:])) == {"28.20": "NA"}
    rows[4], rows[7] = rows[7], rows[4]
    with pytest.raises(UserError, match="row 4 cannot be found"):
        changes(run, save(tmp_path / "new.csv", rows, HEADER[1:]))


def test_ids_that_were_counted_anew_are_not_trusted(run, tmp_path):
    rows = [[f"r{n}", *row[1:]] for n, row in enumerate(within_labels(ROWS))]
    with pytest.raises(UserError, match="cannot be found"):
        changes(run, save(tmp_path / "new.csv", rows))


def test_rows_that_look_alike_go_by_position_while_none_has_moved(tmp_path):
    header, rows = ["ticket", *HEADER[2:]], [[row[0], *row[2:]] for row in ROWS]
    run = audited(save(tmp_path / "train.csv", rows, header), {4: "NA"})
    assert changes(run) == {"r4": "NA"}
    with pytest.raises(UserError, match="cannot be found"):
        changes(run, save(tmp_path / "new.csv", within_labels(rows), header))


def test_a_table_whose_labels_have_changed_is_refused(run, tmp_path):
    correct(run, tmp_path / "once.csv")
    with pytest.raises(UserError, match="has changed since the run"):
        changes(run, tmp_path / "once.csv")


@pytest.fixture
def format_1_run(tmp_path):
    archive = Path(__file__).parents[1] / "fixtures" / "format_1" / "auto.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    return tmp_path / "run"


def test_a_format_1_run_tells_a_withdrawn_flag_from_a_new_suggestion(format_1_run, tmp_path):
    expected = changes(format_1_run, tmp_path / "fruit.csv") | {"f55": "melon"}
    del expected["f44"]
    edits = {44: {"flagged": "false"}, 55: {"suggested_label": "melon"}}
    edit(format_1_run / "label_issues.csv", edits)
    assert changes(format_1_run, tmp_path / "fruit.csv") == expected


def test_a_format_1_run_finds_its_rows_by_id(format_1_run, tmp_path):
    rows = [[name, f"{weight}0", *rest] for name, weight, *rest in read(tmp_path / "fruit.csv")]
    source = save(tmp_path / "new.csv", rows[::-1], ["id", "weight", "colour", "remark", "label"])
    assert changes(format_1_run, source) == changes(format_1_run, tmp_path / "fruit.csv")

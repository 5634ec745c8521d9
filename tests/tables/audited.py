"""A finished run on a table with verdicts of our choosing, made without training."""

import csv
import json
from pathlib import Path

import numpy as np

from jaxnoise import files
from jaxnoise.data import sources, tables

RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1" / "run"


def audited(source, changes, *, unsafe=(), **options):
    """Returns a run folder that flags the rows in `changes`, and suggests the labels there."""
    dataset = sources.load(str(source), table_options=tables.Options(**options))
    train, names = dataset.train, dataset.class_names
    rows, given = train.ids.tolist(), [names[k] for k in train.labels]
    suggested = [changes.get(row, label) for row, label in zip(rows, given, strict=True)]
    flagged = np.isin(rows, list(changes))
    safe = flagged & ~np.isin(rows, unsafe)
    ids = rows if train.names is None else train.names
    lines = zip(ids, given, suggested, 0.9 * flagged, flagged, safe, rows, strict=True)
    settings = json.loads((RELEASED / "config.json").read_text())
    settings["data"] |= {"source": str(source), **options}
    spec = json.loads((RELEASED / "model.json").read_text()) | {"class_names": names}
    contents = {
        **dataset.files,
        "config.json": json.dumps(settings),
        "summary.json": "{}",
        "audit.json": json.dumps({"size": len(rows)}),
        "model.json": json.dumps(spec),
        "label_issues.csv": files.to_csv(
            ["id", "given_label", "suggested_label", "score", "flagged", "safe", "row"],
            sorted(lines, key=lambda line: -line[3]),
        ),
        "label_issues.npz": files.to_npz(
            row=train.ids,
            suggested=np.array([names.index(label) for label in suggested]),
            flagged=flagged,
            safe=safe,
        ),
    }
    folder = source.parent / "run"
    for name, content in contents.items():
        files.write_atomically(folder / name, content)
    return folder


def edit(file, edits, copy=None, keep=lambda line: True):
    """Sets cells of label_issues.csv, which `edits` gives by row and column."""
    with file.open(newline="") as stream:
        lines = [line | edits.get(int(line["row"]), {}) for line in csv.DictReader(stream)]
    with (copy or file).open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(lines[0]))
        writer.writeheader()
        writer.writerows(filter(keep, lines))
    return copy or file

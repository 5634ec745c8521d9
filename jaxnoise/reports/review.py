"""What the script in a run's page needs to let a person review labels and save decisions.csv."""

import hashlib
import importlib.resources
import json
from collections.abc import Sequence
from typing import Any

from jaxnoise.files import csv_cell


def script() -> str:
    folder = importlib.resources.files("jaxnoise.reports") / "templates"
    return "\n".join((folder / name).read_text("utf-8") for name in ("decisions.js", "review.js"))


def page_data(
    audit: dict[str, Any], class_names: Sequence[str], record: dict[str, Any]
) -> dict[str, Any] | None:
    """Returns the data that decisions.js describes, or None if there is nothing to review.

    Args:
      audit: `audit.json`. Format 1 has only a few suspects, without `row` or `flagged`.
      class_names: The classes to pick from.
      record: `config.json`.
    """
    suspects = [{"row": rank, **row} for rank, row in enumerate(audit.get("suspects", []))]
    sample, checked = audit.get("random", []), audit.get("checked", [])
    if not suspects and not sample:
        return None
    named = (row[key] for row in (*suspects, *sample, *checked) for key in ("given", "suggested"))
    classes = {name: k for k, name in enumerate(dict.fromkeys([*class_names, *named]))}
    return {
        "run": hashlib.sha256(json.dumps([record, audit]).encode()).hexdigest()[:16],
        "classes": list(classes),
        "classCells": [_cell(name) for name in classes],
        "idsRepeat": audit.get("ids_repeat", False),
        "suspects": [_example(row, classes) | _suggestion(row, classes) for row in suspects],
        "random": [_example(row, classes) for row in sample],
        "checked": [
            _line(row, classes) | {"label": classes[row["suggested"]], "sample": row["sample"]}
            for row in checked
        ],
    }


def _line(row: dict[str, Any], classes: dict[str, int]) -> dict[str, Any]:
    return {
        "row": int(row["row"]),
        "item": int(row.get("item", row["row"])),
        "idCell": _cell(row["id"]),
        "given": classes[row["given"]],
    }


def _example(row: dict[str, Any], classes: dict[str, int]) -> dict[str, Any]:
    pictures = (f"data:image/{kind};base64,{row[kind]}" for kind in ("png", "jpeg") if kind in row)
    return _line(row, classes) | {
        "id": row["id"],
        "picture": next(pictures, None),
        "fields": list(row.get("fields", {}).items()),  # An object would lose the columns' order.
    }


def _suggestion(row: dict[str, Any], classes: dict[str, int]) -> dict[str, Any]:
    return {
        "suggested": classes[row["suggested"]],
        "score": row["score"],
        "flagged": row.get("flagged", row["suggested"] != row["given"]),
    }


def _cell(text: str) -> str:
    """Returns text just as label_issues.csv has it, so that the script only joins cells."""
    return csv_cell(text).encode(errors="backslashreplace").decode()

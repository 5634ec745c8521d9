"""Writes results as HTML, Markdown and LaTeX, in which users' text is only ever text."""

import base64
import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxnoise.reports.metrics import number

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#!]")


class Entry(NamedTuple):
    """A result in a table.

    Attributes:
      text: Such as `64.10 ± 0.30`.
      mean: Its value, if it has one.
      published: The paper's figure for the same settings.
      derived: Whether a note says that some of its settings are not the paper's.
      best: Whether it is the best of its column.
    """

    text: str
    mean: float | None = None
    published: str = ""
    derived: bool = False
    best: bool = False

    @property
    def suffix(self) -> str:
        published = f" [{self.published}]" if self.published else ""
        return f"{published} †" if self.derived else published


class ResultsTable(NamedTuple):
    """Plain text: a title, the cells, and sentences to go below. A row of one cell is a heading."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Entry]]
    notes: Sequence[str] = ()


def html(template: str, **values: Any) -> str:
    """Fills in one of the pages in `templates/`. Every value is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxnoise.reports"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        svg=_svg_address, sha256=_sha256, percent="{:.1%}".format, number=number, shorten=shorten
    )
    page = environment.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


def markdown(table: ResultsTable) -> str:
    """Returns a GitHub-flavoured table in which no text acts as markup."""
    return _pipe_table(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text), bold="**{}**")


def terminal(table: ResultsTable) -> str:
    """Returns the table for a terminal."""
    return _pipe_table(table, str, bold="{}")


def shorten(text: str, limit: int) -> str:
    """Returns one line that XML can hold, cut in the middle: names often differ only at the end.

    >>> shorten("a very long\\nclass name 17", 13)
    'a very…ame 17'
    """
    line = " ".join(text.split())
    if len(line) > limit:
        head = limit // 2
        tail = limit - head - 1
        line = f"{line[:head]}…{line[-tail:]}"
    invalid = ("Cc", "Cs", "Cn")  # Control characters, surrogates and unassigned code points.
    return "".join("�" if unicodedata.category(c) in invalid else c for c in line)


def _svg_address(image: bytes) -> str:
    # As an image, a chart can run no script and shares no ids or styles with the page.
    return f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"


def _sha256(script: str) -> str:
    """Returns the name by which a page's security policy allows this script, and no other."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def _pipe_table(table: ResultsTable, escape: Callable[[str], str], bold: str) -> str:
    def line(text: str | Entry) -> str:
        if isinstance(text, Entry):
            return (bold.format(text.text) if text.best else text.text) + escape(text.suffix)
        return escape(" ".join(text.split()))

    rows = [[line(text) for text in row] for row in (table.header, *table.rows)]
    for row in rows[1:]:
        if len(row) == 1:
            row[:] = [f"{row[0]}:", *[""] * (len(table.header) - 1)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = []
    for row in rows:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    blocks = [f"### {line(table.title)}", "\n".join(lines)]
    if table.notes:
        blocks.append("\n".join(f"- {line(note)}" for note in table.notes))
    return "\n\n".join(blocks) + "\n"

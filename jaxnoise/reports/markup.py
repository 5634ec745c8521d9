"""Writes results as HTML, Markdown and LaTeX, in which users' text is only ever text."""

import base64
import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxnoise.reports.metrics import number

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#!]")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After \\, a bracket or a star would be read as an option.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "–": "--",
    }
)


class ResultsTable(NamedTuple):
    """Plain text: a title, the cells, and sentences to go below."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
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
    return _pipe_table(_escaped(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text)))


def terminal(table: ResultsTable) -> str:
    """Returns the table for a terminal."""
    return _pipe_table(_escaped(table, str))


def latex(table: ResultsTable) -> str:
    """Returns a `table` environment that needs no package."""
    title, header, rows, notes = _escaped(table, lambda text: text.translate(_LATEX))
    first, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{title}}}",
        rf"\begin{{tabular}}{{l{'c' * (len(header) - 1)}}}",
        *(r"\hline", first, r"\hline", *body, r"\hline"),
        r"\end{tabular}",
        *(rf"\par{{\footnotesize {note}}}" for note in notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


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


def _escaped(table: ResultsTable, escape: Callable[[str], str]) -> ResultsTable:
    def line(text: str) -> str:
        return escape(" ".join(text.split()))

    return ResultsTable(
        title=line(table.title),
        header=[line(text) for text in table.header],
        rows=[[line(text) for text in row] for row in table.rows],
        notes=[line(text) for text in table.notes],
    )


def _pipe_table(table: ResultsTable) -> str:
    widths = [max(3, *map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    rows = [table.header, ["-" * width for width in widths], *table.rows]
    lines = []
    for row in rows:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    blocks = [f"### {table.title}", "\n".join(lines)]
    if table.notes:
        blocks.append("\n".join(f"- {note}" for note in table.notes))
    return "\n\n".join(blocks) + "\n"

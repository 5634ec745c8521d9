"""Writes tables for a manuscript, in booktabs' style. Any text in them compiles under pdfLaTeX."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from jaxnoise.reports.markup import Entry, ResultsTable

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_COMMANDS = {
    **{character: f"\\{character}" for character in "&%#_"},
    # After \\, a bracket or a star would be read as an option.
    **{character: f"{{{character}}}" for character in "[]*"},
    # LaTeX's default text font lacks these, or prints something else in their place.
    **{character: f"${character}$" for character in "<>|"},
    **{character: f"$\\{character}$" for character in "{}$"},
    **{character: rf"\texttt{{\symbol{{{ord(character)}}}}}" for character in '"~^'},
    "\\": r"$\backslash$",
    "`": "{`}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "·": r"$\cdot$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\to$",
    "−": "$-$",
    "–": "--",
    "—": "---",
    "’": "'",
    "“": "``",
    "”": "''",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_RATE = re.compile(r"(?P<kind>.+) (?P<rate>0\.\d+)")


def tables(results: Sequence[ResultsTable]) -> str:
    """Returns a `table` environment for each, to `\\input` into a document."""
    needs = "% Needs \\usepackage{booktabs,graphicx} in the preamble.\n"
    return needs + "\n".join(map(_table, results))


def escape(text: str) -> str:
    r"""Returns LaTeX that prints the text. A character that pdfLaTeX lacks shows its code point.

    >>> print(escape("50% of α_é 猫"))
    50\% of $\alpha$\_\'{e} {[}U+732B{]}
    """
    line = unicodedata.normalize("NFC", " ".join(text.split()))
    pieces = re.split("(?<=-)(?=-)", line)  # Two hyphens would become a dash.
    return "{}".join("".join(map(_character, piece)) for piece in pieces)


def _character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    if character.isascii() and character.isprintable():
        return character
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if character.isupper() else name}$"
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _table(table: ResultsTable) -> str:
    """The first note, which says what a cell holds, goes into the caption."""
    caption = [f"{table.title}.", *table.notes[:1]]
    if any(isinstance(entry, Entry) and entry.best for row in table.rows for entry in row):
        caption.append("The best of each column is in bold.")
    label = "-".join(re.findall(r"[a-z0-9]+", table.title.lower()))
    body = [line for row in table.rows for line in _row(row, len(table.header))]
    notes = " ".join(map(escape, table.notes[1:]))
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(' '.join(caption))}}}",
        rf"\label{{tab:{label}}}",
        r"\medskip",
        r"\setlength{\tabcolsep}{4pt}",
        "% Shrinks the table only if it is wider than the text.",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * (len(table.header) - 1)}}}",
        r"\toprule",
        *_header(table.header),
        *(body if body[:1] == [r"\midrule"] else [r"\midrule", *body]),
        r"\bottomrule",
        r"\end{tabular}}",
        *([rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}"] if notes else []),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _header(header: Sequence[str]) -> list[str]:
    """Puts neighbours such as `Symmetric 0.2` and `Symmetric 0.4` under one heading."""

    def kind(text: str) -> str:
        return match["kind"] if (match := _RATE.fullmatch(text)) else ""

    upper: list[str] = []
    lower: list[str] = []
    rules = []
    for name, group in itertools.groupby(header, kind):
        texts = list(group)
        if name and len(texts) > 1:
            rules.append(rf"\cmidrule(lr){{{len(lower) + 1}-{len(lower) + len(texts)}}}")
            upper.append(rf"\multicolumn{{{len(texts)}}}{{c}}{{{escape(name)}}}")
            lower += [text.removeprefix(name) for text in texts]
        else:
            upper += [""] * len(texts)
            lower += texts
    last = _line([escape(text) for text in lower])
    return [_line(upper), " ".join(rules), last] if rules else [last]


def _row(row: Sequence[str | Entry], width: int) -> list[str]:
    """Published figures go on a line below ours, which halves the table's width."""
    if len(row) == 1:
        return [r"\midrule", _line([rf"\multicolumn{{{width}}}{{l}}{{\emph{{{_entry(row[0])}}}}}"])]
    lines = [_line([_entry(entry) for entry in row])]
    published = [entry.published if isinstance(entry, Entry) else "" for entry in row]
    if any(published):
        lines.append(_line([rf"{{\footnotesize [{escape(p)}]}}" if p else "" for p in published]))
    return lines


def _entry(entry: str | Entry) -> str:
    if isinstance(entry, str):
        return escape(entry)
    text = rf"\textbf{{{escape(entry.text)}}}" if entry.best else escape(entry.text)
    return rf"{text}\rlap{{{escape('†')}}}" if entry.derived else text


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"

"""Reads the results copied from the papers, and the words that name a cell: `cifar10,vce`."""

from collections.abc import Collection

from jaxnoise.errors import UserError
from jaxnoise.sweeps.plan import Published


def read_table(text: str) -> dict[tuple[str, str], Published]:
    """Returns results by row and column. A blank line starts more columns; `-` is no result.

    >>> read_table('''
    ...         clean       noisy
    ...     ce  90.50±0.22  -
    ... ''')
    {('ce', 'clean'): Published(mean=90.5, std=0.22)}
    """
    found = {}
    for block in text.strip().split("\n\n"):
        columns, *lines = (line.split() for line in block.splitlines())
        for row, *entries in lines:
            for column, entry in zip(columns, entries, strict=True):
                if entry != "-":
                    found[row, column] = Published(*map(float, entry.split("±")))
    return found


def choose(kind: str, word: str, choices: Collection[str]) -> str:
    """Returns the choice that equals `word` in any letter case, or lists the choices."""
    for choice in choices:
        if choice.lower() == word.strip().lower():
            return choice
    problem = f"There is no {kind} {word!r}" if word else f"The {kind} is missing"
    raise UserError(f"{problem}. Use one of: {', '.join(choices)}.")


def words(argument: str, form: str) -> list[str]:
    """Splits a config's argument into as many words as `form` has; missing ones are empty."""
    given = argument.split(",")
    count = len(form.split(","))
    if len(given) > count:
        raise UserError(f"{argument!r} has too many parts. Write {form}.")
    return given + [""] * (count - len(given))


def caption(title: str, paper: str) -> str:
    """Returns a table's title for a manuscript, in which the table has another number.

    >>> caption("Table 2: instance-dependent noise", "Losses")
    'Instance-dependent noise, after Table 2 of “Losses”'
    """
    number, _, subject = title.partition(": ")
    return f"{subject[:1].upper()}{subject[1:]}, after {number} of “{paper}”"


def note(*derived: str) -> str:
    """Returns the `note` of a recipe whose paper leaves these things open, if there are any."""
    text = "; ".join(filter(None, derived))
    return f"Derived, not published: {text}." if text else ""

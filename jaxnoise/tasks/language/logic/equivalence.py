"""The logical-equivalence score of Yang et al., Harnessing the Power of Large Language Models for
Natural Language to First-Order Logic Translation, 2024."""

import functools
import itertools
from collections.abc import Iterator, Mapping

from jaxnoise.tasks.language.logic.formulas import Formula, parse

MAX_ATOMS = 16  # A truth table has 2 ** atoms rows.
MAX_BINDINGS = 1000


def equivalence(reference: str, prediction: str) -> float:
    """Returns the share of truth assignments on which two formulas agree.

    Quantifiers are discarded, and the atoms of one formula are bound to those of the other in the
    best way found, so names hardly matter. A prediction that does not parse, or is too large,
    scores 0.

    >>> equivalence("P(a) ∧ Q(a)", "P(a)")
    0.75
    """
    expected, expected_atoms = parse_scorable(reference)
    try:
        predicted, predicted_atoms = parse_scorable(prediction)
    except ValueError:
        return 0.0

    # A column of the truth table is an integer with one bit for each row.
    num_atoms = max(len(expected_atoms), len(predicted_atoms))
    num_rows = 2**num_atoms
    columns = _atom_columns(num_atoms)
    all_true = (1 << num_rows) - 1
    expected_columns = dict(zip(expected_atoms, columns, strict=False))
    expected_values = _evaluate(expected, expected_columns, all_true)

    fewest_differences = num_rows
    preferences = _preferences(expected_atoms, predicted_atoms, num_atoms)
    for binding in itertools.islice(_bindings(preferences), MAX_BINDINGS):
        bound = {atom: columns[binding.index(i)] for i, atom in enumerate(predicted_atoms)}
        differences = (expected_values ^ _evaluate(predicted, bound, all_true)).bit_count()
        fewest_differences = min(fewest_differences, differences)
        if fewest_differences == 0:
            break
    return 1 - fewest_differences / num_rows


def parse_scorable(text: str) -> tuple[Formula, list[str]]:
    """Returns a formula and its distinct atoms. Raises ValueError unless it can be scored."""
    formula = parse(text)
    names = [_name(node) for node in formula.nodes() if node.kind == "atom"]
    atoms = list(dict.fromkeys(names))
    if len(atoms) > MAX_ATOMS:
        raise ValueError(f"A formula may have at most {MAX_ATOMS} atoms, not {len(atoms)}.")
    return formula, atoms


@functools.lru_cache(maxsize=1024)
def _name(atom: Formula) -> str:
    """Returns an atom as the scorer compares it: `john smith` is `JohnSmith`."""

    def camel_case(name: str) -> str:
        words = name.replace("'", "").split()
        return "".join(word[0].upper() + word[1:] if len(word) > 1 else word for word in words)

    return f"{camel_case(atom.symbol)}({','.join(map(camel_case, atom.terms))})"


def _preferences(expected: list[str], predicted: list[str], num_atoms: int) -> list[list[int]]:
    """Ranks the predicted atoms for each expected one, the most alike in name first.

    Dummy atoms, which occur in neither formula, pad both lists to `num_atoms`.
    """
    from rapidfuzz.distance import Levenshtein

    dummies = list(range(len(predicted), num_atoms))
    preferences = []
    for atom in expected:
        distances = [Levenshtein.distance(atom, other) for other in predicted]
        preferences.append(sorted(range(len(predicted)), key=distances.__getitem__) + dummies)
    no_preference = list(range(num_atoms))
    return preferences + [no_preference] * (num_atoms - len(expected))


def _bindings(preferences: list[list[int]], taken: tuple[int, ...] = ()) -> Iterator[tuple]:
    """Yields each way to give every expected atom a predicted atom of its own, preferred first."""
    if len(taken) == len(preferences):
        yield taken
        return
    for choice in preferences[len(taken)]:
        if choice not in taken:
            yield from _bindings(preferences, (*taken, choice))


@functools.cache
def _atom_columns(num_atoms: int) -> list[int]:
    """Returns each atom's column of the truth table.

    >>> [f"{column:04b}" for column in _atom_columns(2)]
    ['1010', '1100']
    """
    columns = []
    for atom in range(num_atoms):
        period = "1" * 2**atom + "0" * 2**atom
        repeats = 2**num_atoms // len(period)
        columns.append(int(period * repeats, base=2))
    return columns


def _evaluate(formula: Formula, columns: Mapping[str, int], all_true: int) -> int:
    """Returns the formula's column of the truth table, given those of its atoms."""
    if formula.kind == "atom":
        return columns[_name(formula)]
    first, *rest = (_evaluate(part, columns, all_true) for part in formula.parts)
    match formula.kind, formula.symbol:
        case "negation", _:
            return all_true ^ first
        case "binary", "∧":
            return first & rest[0]
        case "binary", "∨":
            return first | rest[0]
        case "binary", "⊕":
            return first ^ rest[0]
        case "binary", "→":
            return (all_true ^ first) | rest[0]
        case "binary", "↔":
            return all_true ^ first ^ rest[0]
    return first  # Brackets and quantifiers change nothing.

"""Formulas as trees: parsing them, and making one wrong by a small edit.

A tree keeps its brackets, so it prints as it was written. The edits are the perturbations in
Table 7 of "Achieving Noise Robustness by Additive Normalization of Labels".
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

OPERATORS = "⊕∨∧→↔"
QUANTIFIERS = "∀∃"
MAX_SYMBOLS = 200  # Operators, negations, quantifiers and opening brackets; this bounds the depth.

_SYMBOLS = f"{OPERATORS}{QUANTIFIERS}¬("
# As in the scorer of Yang et al., operators have no precedence, and variables are one character.
_GRAMMAR = rf"""
?formula: unit | formula OPERATOR unit -> binary
?unit: NAME "(" NAME ("," NAME)* ")" -> atom
     | "(" formula ")" -> group
     | "¬" unit -> negation
     | QUANTIFIER unit -> quantified
OPERATOR: /[{OPERATORS}]/
QUANTIFIER: /[{QUANTIFIERS}]\s*\w/
NAME: /[^{_SYMBOLS}),\s][^{_SYMBOLS}),]*/
%ignore /\s+/
"""


@dataclass(frozen=True)
class Formula:
    """A node of the tree.

    Attributes:
      kind: `atom`, `group`, `negation`, `quantified` or `binary`.
      symbol: The predicate, quantifier or operator.
      terms: An atom's arguments, or a quantifier's variable.
      parts: The formulas directly within this one.
    """

    kind: str
    symbol: str = ""
    terms: tuple[str, ...] = ()
    parts: tuple["Formula", ...] = ()

    def __str__(self) -> str:
        form = {
            "atom": "{symbol}({terms})",
            "group": "({0})",
            "negation": "¬{0}",
            "quantified": "{symbol}{terms} {0}",
            "binary": "{0} {symbol} {1}",
        }[self.kind]
        return form.format(*map(str, self.parts), symbol=self.symbol, terms=", ".join(self.terms))

    def nodes(self) -> Iterator["Formula"]:
        """Yields this formula and all within it, from left to right."""
        yield self
        for part in self.parts:
            yield from part.nodes()


def parse(text: str) -> Formula:
    """Returns the tree of a formula, or raises ValueError.

    >>> str(parse("∀x(Dog(x)→¬Owns(x,john smith))"))
    '∀x (Dog(x) → ¬Owns(x, john smith))'
    """
    import lark

    if sum(map(text.count, _SYMBOLS)) > MAX_SYMBOLS:
        raise ValueError(f"A formula may have at most {MAX_SYMBOLS} symbols.")
    try:
        formula = _from_parse_tree(_parser().parse(text))
    except lark.LarkError as error:
        raise ValueError(f"{text[:200]!r} is not a formula.") from error
    if any(map(_is_double_negation, formula.nodes())):
        raise ValueError("The scorer's grammar has no double negation.")
    return formula


def _is_double_negation(node: Formula) -> bool:
    """Quantifiers between the two negations make no difference."""
    if node.kind != "negation":
        return False
    (body,) = node.parts
    while body.kind == "quantified":
        (body,) = body.parts
    return body.kind == "negation"


@functools.cache
def _parser() -> Any:
    import lark

    return lark.Lark(_GRAMMAR, start="formula", parser="lalr")


def _from_parse_tree(tree: Any) -> Formula:
    tokens = [child.strip() for child in tree.children if isinstance(child, str)]
    parts = tuple(_from_parse_tree(child) for child in tree.children if not isinstance(child, str))
    if tree.data == "quantified":
        quantifier, variable = tokens[0][0], tokens[0][-1]  # One token holds both.
        return Formula("quantified", quantifier, (variable,), parts)
    symbol, *terms = tokens or [""]
    return Formula(str(tree.data), symbol, tuple(terms), parts)


class Vocabulary(NamedTuple):
    """What an edit may bring in. Each list has the formula's own names, then a new one."""

    predicates: list[str]
    terms: list[str]
    variables: list[str]


# Gives the nodes that may replace one node.
Edit = Callable[[Formula, Vocabulary], list[Formula]]


def change_predicate(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    if node.kind != "atom":
        return []
    return [replace(node, symbol=name) for name in vocabulary.predicates]


def change_term(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    others = vocabulary.terms if node.kind == "atom" else vocabulary.variables
    return [
        replace(node, terms=(*node.terms[:index], term, *node.terms[index + 1 :]))
        for index in range(len(node.terms))
        for term in others
    ]


def change_operator(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    symbols = {"binary": OPERATORS, "quantified": QUANTIFIERS}.get(node.kind, "")
    return [replace(node, symbol=symbol) for symbol in symbols]


def insert_term(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    if node.kind == "atom":
        return [replace(node, terms=(*node.terms, term)) for term in vocabulary.terms]
    if node.kind != "quantified":
        return []
    new_variable = vocabulary.variables[-1]
    inner = [Formula("quantified", symbol, (new_variable,), node.parts) for symbol in QUANTIFIERS]
    return [replace(node, parts=(part,)) for part in inner]


def insert_negation(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    body = Formula("group", parts=(node,)) if node.kind == "binary" else node
    return [Formula("negation", parts=(body,))]


def insert_formula(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    new_predicate = vocabulary.predicates[-1]
    atoms = [Formula("atom", new_predicate, (term,)) for term in vocabulary.terms]
    return [Formula("binary", symbol, parts=(node, atom)) for symbol in OPERATORS for atom in atoms]


def delete_term(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    if node.kind == "quantified":
        return list(node.parts)
    if len(node.terms) < 2:
        return []
    return [
        replace(node, terms=node.terms[:index] + node.terms[index + 1 :])
        for index in range(len(node.terms))
    ]


def delete_negation(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    return list(node.parts) if node.kind == "negation" else []


def delete_formula(node: Formula, vocabulary: Vocabulary) -> list[Formula]:
    return list(node.parts) if node.kind == "binary" else []


EDITS: tuple[Edit, ...] = (
    change_predicate,
    change_term,
    change_operator,
    insert_term,
    insert_negation,
    insert_formula,
    delete_term,
    delete_negation,
    delete_formula,
)


def perturb(text: str, rng: np.random.Generator) -> str:
    """Returns another formula, one edit away: a random kind that applies, at a random place."""
    formula = parse(text)
    for number in rng.permutation(len(EDITS)):
        candidates = outcomes(formula, EDITS[number])
        for index in rng.permutation(len(candidates)):
            with contextlib.suppress(ValueError):  # Such as a double negation.
                return str(parse(candidates[index]))
    raise AssertionError("Some predicate can always be changed.")


def outcomes(formula: Formula, edit: Edit) -> list[str]:
    """Returns every other formula that one use of `edit` can give.

    >>> outcomes(parse("¬P(a) ∧ ¬Q(a)"), delete_negation)
    ['P(a) ∧ ¬Q(a)', '¬P(a) ∧ Q(a)']
    """
    edited = {str(result) for result in _rewrite(formula, edit, _vocabulary(formula))}
    return sorted(edited - {str(formula)})


def _rewrite(node: Formula, edit: Edit, vocabulary: Vocabulary) -> Iterator[Formula]:
    yield from edit(node, vocabulary)
    for index, part in enumerate(node.parts):
        for edited in _rewrite(part, edit, vocabulary):
            yield replace(node, parts=(*node.parts[:index], edited, *node.parts[index + 1 :]))


def _vocabulary(formula: Formula) -> Vocabulary:
    def with_new(used: set[str], spare: str) -> list[str]:
        new = next((name for name in spare if name not in used), spare[0])
        return [*sorted(used), new]

    nodes = list(formula.nodes())
    return Vocabulary(
        with_new({node.symbol for node in nodes if node.kind == "atom"}, "RSTUVWPQ"),
        with_new({term for node in nodes for term in node.terms}, "CDEFGHAB"),
        with_new({node.terms[0] for node in nodes if node.kind == "quantified"}, "xyzwvuts"),
    )

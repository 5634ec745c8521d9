import numpy as np
import pytest

from jaxnoise.tasks.language.logic import formulas as edits
from jaxnoise.tasks.language.logic.equivalence import equivalence, parse_scorable
from jaxnoise.tasks.language.logic.formulas import parse


@pytest.mark.parametrize(
    ("reference", "prediction", "score"),
    [
        # What the scorer of Yang et al. gives.
        ("P(a) ∧ Q(a)", "P(a) ∨ Q(a)", 0.5),
        ("P(a) ∧ Q(a)", "P(a)", 0.75),
        ("¬(P(a) ∧ Q(a))", "¬P(a) ∨ ¬Q(a)", 1),
        ("∀x (P(x) → Q(x))", "∃x (Q(x) → P(x))", 1),
        ("∀x (P(x) → Q(x))", "∀y (R(y) → S(y))", 1),
        ("∀x (P(x) → (Q(x) ∧ R(x)))", "∀x (P(x) → Q(x) ∧ R(x))", 0.75),
        ("P(a) ∧ Q(a) ∧ R(a)", "S(a) ∧ T(a)", 0.875),
        ("P(a)", "¬P(a)", 0),
        # Worked by hand.
        ("P(a)", "P(a) ∧ Q(a)", 0.75),
        ("P(a) ⊕ Q(a)", "¬(P(a) ↔ Q(a))", 1),
        ("P(john smith) ∨ ¬P(JohnSmith)", "Q(a) → Q(a)", 1),
        ("P(a)", "¬¬P(a)", 0),
        ("P(a)", "P(f(a))", 0),
        ("P(a)", "It holds.", 0),
        ("P(a)", "", 0),
    ],
)
def test_score(reference, prediction, score):
    assert equivalence(reference, prediction) == score


def test_names_guide_the_search_where_it_cannot_try_every_binding():
    atoms = [f"Is{letter}(x)" for letter in "ABCDEFGHIJ"]
    reference = f"({' ∧ '.join(atoms[:2])}) → ({' ∧ '.join(atoms[2:])})"
    assert equivalence(reference, f"({' ∧ '.join(atoms[2:])}) ∨ ¬({' ∧ '.join(atoms[:2])})") == 1


@pytest.mark.parametrize(
    "huge",
    [" ∧ ".join(f"P{n}(a)" for n in range(count)) for count in (17, 100_000)]
    + ["(" * 5000 + "P(a)" + ")" * 5000],
    ids=["atoms", "symbols", "depth"],
)
def test_a_huge_formula_is_refused(huge):
    with pytest.raises(ValueError, match="at most"):
        parse_scorable(huge)
    assert equivalence("P(a)", huge) == 0


def test_the_deepest_allowed_formula_works():
    deep = "(" * 199 + "P(a)" + ")" * 199
    assert equivalence(deep, "P(a)") == 1
    assert edits.perturb(deep, np.random.default_rng(0)) != deep


@pytest.mark.parametrize(
    ("edit", "original", "perturbed"),
    [  # Table 7, up to the choice of new names and of brackets.
        (edits.change_predicate, "P(A) ∧ R(B)", "R(A) ∧ R(B)"),
        (edits.change_term, "∀x P(x) ∧ P(B)", "∀y P(x) ∧ P(B)"),
        (edits.change_term, "∀x P(x) ∧ P(B)", "∀x P(x) ∧ P(x)"),
        (edits.change_operator, "∀x P(x) ∧ P(B)", "∀x P(x) ∨ P(B)"),
        (edits.insert_term, "∀x P(x) ∧ P(B)", "∀x ∃y P(x) ∧ P(B)"),
        (edits.insert_term, "∀x P(x) ∧ P(x)", "∀x P(x) ∧ P(x, C)"),
        (edits.insert_negation, "P(A) ∧ (P(B) ∧ P(C))", "P(A) ∧ ¬(P(B) ∧ P(C))"),
        (edits.insert_formula, "P(A) ∧ P(B)", "P(A) ∧ P(B) → R(C)"),
        (edits.delete_term, "∀x ∀y P(x) ∧ R(x, y)", "∀y P(x) ∧ R(x, y)"),
        (edits.delete_term, "∀x ∀y P(x) ∧ R(x, y)", "∀x ∀y P(x) ∧ R(y)"),
        (edits.delete_negation, "¬(P(A) ∧ P(B))", "(P(A) ∧ P(B))"),
        (edits.delete_formula, "P(A) ∧ P(B) ∧ P(C)", "P(A) ∧ P(C)"),
    ],
)
def test_each_published_perturbation_can_occur(edit, original, perturbed):
    assert perturbed in edits.outcomes(parse(original), edit)


def test_a_perturbed_formula_is_one_edit_away_and_every_kind_occurs():
    text = "∀x ∃y (Dog(x) ∧ ¬Cat(y) → Chases(x, y))"
    possible = {edit: set(edits.outcomes(parse(text), edit)) for edit in edits.EDITS}
    drawn = {edits.perturb(text, np.random.default_rng(seed)) for seed in range(80)}
    assert text not in drawn
    assert drawn <= set().union(*possible.values())
    assert all(drawn & outcomes for outcomes in possible.values())
    assert all(str(parse(formula)) == formula for formula in drawn)

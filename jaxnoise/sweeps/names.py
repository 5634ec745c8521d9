"""Losses, methods and noises under the names that papers print: `NCE+VCE`, `Symmetric 0.4`."""

import ast
import collections
import re
from collections.abc import Callable, Collection, Iterable

from jaxnoise import expressions
from jaxnoise.errors import UserError

_NAMES = {
    "cross_entropy": "CE",
    "taylor_ce": "Taylor CE",
    "epsilon_softmax": "ε-softmax",
    "co_teaching": "Co-teaching",
    "instance": "Instance-dependent",
    "none": "No added noise",
    "auto": "Auto",
}
_LONGEST_ACRONYM = 4


def of_losses(texts: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Names losses or methods, with their weights and arguments only if two would be alike.

    >>> list(of_losses(["cross_entropy()", "5*nce()+vce(a=0.4)"]).values())
    ['CE', 'NCE+VCE']
    >>> list(of_losses(["10*vce(a=4)", "vce(a={1, 2})", "gce(q=0.7)"]).values())
    ['10·VCE (a = 4)', 'VCE (a tuned)', 'GCE']
    >>> of_losses(["gce(q=0.7)"], taken=["GCE"])
    {'gce(q=0.7)': 'GCE (q = 0.7)'}
    """
    return _distinct(texts, taken, _short)


def of_noises(texts: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Names noises by their kind and their rate, or else their first argument.

    >>> list(of_noises(["symmetric(exact=True, rate=0.4)", "human('random1')"]).values())
    ['Symmetric 0.4', 'Random 1']
    """
    return _distinct(texts, taken, _noise)


def of_word(word: str) -> str:
    """Names one of the words that select a paper's noise.

    >>> of_word("symmetric0.2"), of_word("worst")
    ('Symmetric 0.2', 'Worst')
    """
    kind = word.rstrip("0123456789.")
    return f"{_NAMES.get(kind, kind.capitalize())} {word.removeprefix(kind)}".strip()


def in_full(text: str) -> str:
    """Names a loss with its weights and arguments: `10·VCE (a = 4)`."""
    node = _tree(text)
    return _formula(node, detailed=True) if node else text


def _distinct(
    texts: Iterable[str], taken: Collection[str], short: Callable[[str], str]
) -> dict[str, str]:
    """Where a short name is shared or taken, gives the full one, or else the text as typed."""
    names = {text: short(text) for text in texts}
    for longer in (in_full, str):
        uses = collections.Counter([*names.values(), *taken])
        names |= {text: longer(text) for text, name in names.items() if uses[name] > 1}
    return names


def _tree(text: str) -> ast.expr | None:
    try:
        return expressions.parse(text)
    except UserError:  # The sweep reports it when it builds the run.
        return None


def _short(text: str) -> str:
    node = _tree(text)
    return _formula(node, detailed=False) if node else text


def _noise(text: str) -> str:
    call = _tree(text)
    if not isinstance(call, ast.Call):
        return _short(text)
    rates = [keyword.value for keyword in call.keywords if keyword.arg == "rate"]
    match [*rates, *call.args, *(keyword.value for keyword in call.keywords)]:
        case [ast.Constant(str(label_set)), *_] if ast.unparse(call.func) == "human":
            return of_word(label_set)
        case [ast.Constant(int(value) | float(value)), *_]:
            return f"{_function(call.func)} {value:g}"
    return _function(call.func)


def _formula(node: ast.expr, detailed: bool) -> str:
    match node:
        case ast.Name() | ast.Attribute():
            return _function(node)
        case ast.Call(function, args, keywords):
            given = [*((None, arg) for arg in args), *((k.arg, k.value) for k in keywords)]
            shown = [_argument(k, v, detailed) for k, v in given if detailed or _is_loss(v)]
            return f"{_function(function)} ({', '.join(shown)})" if shown else _function(function)
        case ast.BinOp(left, ast.Add(), right):
            return f"{_formula(left, detailed)}+{_formula(right, detailed)}"
        case ast.BinOp(left, ast.Mult(), right):
            factors = [factor for factor in (left, right) if detailed or _is_loss(factor)]
            names = [_formula(factor, detailed) for factor in factors]
            return "·".join(f"({name})" if detailed and "+" in name else name for name in names)
        case ast.Set(choices):
            return " or ".join(dict.fromkeys(_formula(choice, detailed) for choice in choices))
    return ast.unparse(node)


def _argument(name: str | None, value: ast.expr, detailed: bool) -> str:
    if name is None or _is_loss(value):
        return _formula(value, detailed)
    return f"{name} tuned" if isinstance(value, ast.Set) else f"{name} = {ast.unparse(value)}"


def _is_loss(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _function(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):  # The user's own, whose short name is no acronym.
        return _words(node.attr)
    name = ast.unparse(node)
    return _NAMES.get(name) or (name.upper() if len(name) <= _LONGEST_ACRONYM else _words(name))


def _words(name: str) -> str:
    spaced = re.sub("_+", " ", name).strip()
    return spaced[:1].upper() + spaced[1:]

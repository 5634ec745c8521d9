"""Reads settings that are Python expressions, such as `5*nce()+vce(a=0.4)`, without `eval`."""

import ast
import contextlib
import dataclasses
import difflib
import functools
import inspect
import operator
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from jaxnoise import losses
from jaxnoise.errors import UserError

MAX_LENGTH = 100_000
MAX_DEPTH = 50
MAX_ALTERNATIVES = 1000

Names = Mapping[str, Callable[..., Any]]

# A user's annotations may name what is imported only under TYPE_CHECKING.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    import annotationlib

    _UNEVALUATED["annotation_format"] = annotationlib.Format.FORWARDREF

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def evaluate(text: str, names: Names, /, **known: Any) -> Any:
    """Returns the value of calls, literals and arithmetic on them.

    A bare name is a call without arguments, and a dotted name is imported.

    >>> evaluate("2 * area(width=3)", {"area": lambda width, height: width * height}, height=4)
    24

    Args:
      text: What the user wrote.
      names: The functions that it may call.
      **known: Values for the parameters that a called function declares and `text` omits.
    """
    tree = parse(text)
    try:
        return _value(tree, names, known)
    except UserError:
        raise
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise UserError(f"Cannot use {text[:200]!r}: {error}") from error


def alternatives(text: str) -> list[str]:
    """Returns the text with each choice from each of its sets, and otherwise as it was typed.

    >>> alternatives("{1, 5}*gce(q={0.3, 0.7})")
    ['1*gce(q=0.3)', '1*gce(q=0.7)', '5*gce(q=0.3)', '5*gce(q=0.7)']
    """
    done: dict[str, None] = {}
    waiting = [text]
    while waiting:
        current = waiting.pop()
        if choices := _first_set_replaced(current):
            waiting += reversed(choices)
        else:
            done[current] = None
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise UserError(
                f"{text[:200]!r} makes over {MAX_ALTERNATIVES:,} settings. Use smaller sets."
            )
    return list(done)


def _first_set_replaced(text: str) -> list[str]:
    if "{" not in text:
        return []
    nodes = list(ast.walk(parse(text)))
    sets = [node for node in nodes if isinstance(node, ast.Set)]
    if not sets:
        return []
    first = min(sets, key=lambda node: (node.lineno, node.col_offset))
    operations = ast.BinOp | ast.UnaryOp
    is_operand = any(first in ast.iter_child_nodes(n) for n in nodes if isinstance(n, operations))

    source = text.strip()
    lines = source.encode().splitlines(keepends=True)  # Columns count bytes.
    before = b"".join([*lines[: first.lineno - 1], lines[first.lineno - 1][: first.col_offset]])
    start = len(before.decode())
    end = start + len(ast.get_source_segment(source, first) or "")
    texts = []
    for element in first.elts:
        choice = ast.get_source_segment(source, element) or ""
        if "\n" in choice or (is_operand and isinstance(element, ast.BinOp)):
            choice = f"({choice})"
        texts.append(source[:start] + choice + source[end:])
    return list(dict.fromkeys(texts))


def functions(module: ModuleType) -> Names:
    """Returns a module's public functions by name."""
    members = {name: getattr(module, name) for name in module.__all__}
    return {name: member for name, member in members.items() if not inspect.isclass(member)}


def to_text(value: Any) -> str:
    """Returns the expression for a loss or a function, which `evaluate` reads back exactly.

    >>> to_text(2 * losses.vce(a=1 / 3) + losses.additive(np.sqrt))
    '2*vce(a=0.3333333333333333)+additive(f=numpy.sqrt)'
    """
    if isinstance(value, losses.Loss):
        return _loss_to_text(value)
    if callable(value):
        return _dotted_name(value)
    if hasattr(value, "__array__"):
        return repr(np.asarray(value).tolist())
    return repr(value)


def _loss_to_text(loss: Any) -> str:
    """Returns the most familiar spelling that gives this loss again. `repr` rounds numbers."""

    def gives_it(text: str) -> bool:
        with contextlib.suppress(UserError):
            return bool(1 * evaluate(text, functions(losses)) == 1 * loss)
        return False

    if gives_it(repr(loss)):
        return repr(loss)
    if isinstance(loss, type(1 * loss)):  # A weighted sum.
        weights = (to_text(weight).removesuffix(".0") for weight in loss.weights)
        terms = zip(weights, map(to_text, loss.losses), strict=True)
        return "+".join(f"{weight}*{term}".removeprefix("1*") for weight, term in terms)
    fields = {field.name: getattr(loss, field.name) for field in dataclasses.fields(loss)}
    by_position = ", ".join(map(to_text, fields.values()))
    by_name = ", ".join(f"{name}={to_text(value)}" for name, value in fields.items())
    constructor = repr(loss).partition("(")[0]
    for text in (f"{constructor}({by_name})", f"{constructor}({by_position})"):
        if gives_it(text):
            return text
    # A class, unlike a constructor, takes its arrays as they are.
    for name, value in fields.items():
        if np.ndim(value) and hasattr(value, "dtype"):
            array = f"numpy.array({to_text(value)}, {value.dtype.name!r})"
            by_name = by_name.replace(f"{name}={to_text(value)}", f"{name}={array}")
    if gives_it(text := f"{_dotted_name(type(loss))}({by_name})"):
        return text
    raise UserError(f"{loss!r} cannot be saved as text. Name a function that returns it.")


def _dotted_name(function: Any) -> str:
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(f"{module}.{name}") is function:
            return f"{module}.{name}"
    raise UserError(
        f"A run saves its functions by name, and {name or function!r} has none to be found by. "
        "Define it with def or class at the top level of a module, script or notebook."
    )


def parse(text: str) -> ast.expr:
    """Returns the syntax tree, if the text is an expression within the limits."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"A setting is longer than {MAX_LENGTH:,} characters. Name a function.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"Cannot read {text[:200]!r}. Write it like name(key=1.5).") from error
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise UserError(f"A setting nests deeper than {MAX_DEPTH} levels. Name a function.")
    return tree


def _value(node: ast.expr, names: Names, known: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name() | ast.Attribute():
            return _call(_find(node, names), [], {}, known)
        case ast.Call(func, args, keywords):
            positional = [_argument(arg, names, known) for arg in args]
            named = {str(k.arg): _argument(k.value, names, known) for k in keywords}
            return _call(_find(func, names), positional, named, known)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            operands = _value(left, names, known), _value(right, names, known)
            if any(isinstance(operand, str | bytes | list | tuple) for operand in operands):
                raise ValueError("arithmetic takes numbers and losses only")
            return _OPERATORS[type(op)](*operands)
        case ast.Set():
            raise ValueError("give one value or a list; a set is for jaxnoise.sweep to tune over")
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError("write calls, numbers and quoted text, joined by + - * /") from None


def _argument(node: ast.expr, names: Names, known: Mapping[str, Any]) -> Any:
    """A dotted name as an argument is passed on uncalled, as in `additive(jnp.sqrt)`."""
    return _find(node, names) if isinstance(node, ast.Attribute) else _value(node, names, known)


def _find(node: ast.expr, names: Names) -> Callable[..., Any]:
    name = ast.unparse(node)
    if name in names:
        return names[name]
    if isinstance(node, ast.Attribute):
        try:
            return pkgutil.resolve_name(re.sub(r"^jnp\.", "jax.numpy.", name))
        except (ImportError, AttributeError) as error:
            raise UserError(
                f"Cannot import {name}: {error}. Install its package or add it to PYTHONPATH."
            ) from error
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    choices = f"one of {', '.join(sorted(names))}, or " if names else ""
    raise UserError(f"Unknown name {name!r}.{hint}\nUse {choices}a dotted name of your own.")


def _call(
    function: Callable[..., Any], args: list[Any], named: dict[str, Any], known: Mapping[str, Any]
) -> Any:
    """Calls `function`; positional arguments go to the parameters that `known` does not fill."""
    parameters = _parameters(function)
    filled = {name: known[name] for name in parameters if name in known}
    if not filled:
        return function(*args, **named)
    free = [name for name in parameters if name not in filled and name not in named]
    if len(args) > len(free):
        raise ValueError("too many arguments; pass them by name")
    return function(**{**filled, **dict(zip(free, args, strict=False)), **named})


def _parameters(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, functools.partial):
        rest = _parameters(function.func)[len(function.args) :]
        return [name for name in rest if name not in function.keywords]
    if inspect.isclass(function):  # The metaclass of nnx.Module hides its signature.
        return _parameters(function.__init__)[1:]
    return list(inspect.signature(function, **_UNEVALUATED).parameters)

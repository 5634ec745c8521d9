"""Digests of the user's own functions, so that a run notices when one has been edited.

A function's digest covers what it uses, in its module and in the user's other modules that this
imports. Comments, layout, docstrings and unused definitions do not count. Nothing is imported.
"""

import ast
import contextlib
import hashlib
import importlib.machinery
import importlib.util
import inspect
import re
import sys
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

# An upgrade of these must not keep a run from resuming.
_LIBRARIES = {"jax", "jaxnoise", "flax", "numpy", "optax", "scipy", "sklearn"}
_LIBRARIES |= sys.stdlib_module_names - {"__main__"}
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)+")
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_PLAIN_VALUES = bool | int | float | str | tuple | list | dict

# Each module's source when it was first seen. An edit takes effect only once the module is loaded
# again, which gives it a new spec, so a sweep under way goes on recording the code that it runs.
_sources: dict[str, tuple[ModuleSpec, bytes]] = {}


def named_in(setting: str) -> list[str]:
    """Returns the user's own functions that a setting names, once it has been evaluated."""
    return [name for name in _DOTTED_NAME.findall(setting) if _is_own_function(name)]


def digest(name: str) -> str:
    """Returns a digest of the code that a dotted name stands for."""
    modules = _own_modules(name)
    unused = {part: module for module, tree in modules.items() for part in _statements(tree)}
    words, used = set(name.split(".")), []
    while found := [statement for statement in unused if _is_needed(statement, words)]:
        for statement in found:
            text = ast.unparse(statement)
            used.append(f"{unused.pop(statement)}: {text}")
            words.update(re.findall(r"\w+", text))  # In quotes too, for `getattr` and the like.
    return hashlib.sha256("\n".join(used).encode(errors="replace")).hexdigest()[:16]


def _is_own_function(name: str) -> bool:
    """A file called `train.csv` looks like a dotted name too."""
    package, *attributes = name.split(".")
    value = None if package in _LIBRARIES else sys.modules.get(package)
    for attribute in attributes:
        value = getattr(value, attribute, None)
    return callable(value)


def _own_modules(name: str) -> dict[str, ast.Module]:
    """Parses the modules on the way to a name, and those of the user's that they import."""
    package = name.partition(".")[0]
    modules: dict[str, ast.Module] = {}
    waiting, seen = list(_prefixes(name)), set()
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        with contextlib.suppress(SyntaxError):  # A module that does not parse has not run.
            if source := _source(module, package):
                modules[module] = tree = ast.parse(source)
                waiting += [part for name in _imports(tree, module) for part in _prefixes(name)]
    return dict(sorted(modules.items()))


def _prefixes(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _imports(tree: ast.Module, module: str) -> Iterator[str]:
    """Yields every name that a module imports, also within its functions."""
    spec = _find(module)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name(relative, spec.parent if spec else None)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _find(module: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, without importing the module's parents."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    parent = module.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(module)
    spec = _find(parent)
    folders = spec and spec.submodule_search_locations
    return importlib.machinery.PathFinder.find_spec(module, folders) if folders else None


def _source(module: str, package: str) -> bytes | str | None:
    """Returns a module's source if it is the user's: in their package, or not installed."""
    if module == "__main__":
        return _main_source()
    root = module.partition(".")[0]
    spec = None if root in _LIBRARIES else _find(module)
    if spec is None or (file := Path(spec.origin or "")).suffix != ".py":
        return None
    if root != package and {"site-packages", "dist-packages"} & set(file.parts):
        return None
    if module not in _sources or _sources[module][0] is not spec:
        try:
            _sources[module] = spec, file.read_bytes()
        except OSError:  # Such as a module in a zip file.
            return None
    return _sources[module][1]


def _main_source() -> str:
    """Rebuilds a script or notebook from its present definitions, without its commands."""
    lines = []
    for name, value in sorted(vars(sys.modules["__main__"]).items()):
        if isinstance(value, types.ModuleType):
            line = f"import {value.__name__} as {name}"
        elif isinstance(value, _PLAIN_VALUES) and not name.startswith("__"):
            line = f"{name} = {value!r}"
        elif callable(value) and (home := getattr(value, "__module__", None)):
            line = f"from {home} import {getattr(value, '__name__', name)} as {name}"
            with contextlib.suppress(OSError, TypeError):
                line = inspect.getsource(value) if home == "__main__" else line
        else:
            continue
        with contextlib.suppress(SyntaxError, ValueError):
            lines.append(ast.unparse(ast.parse(line)))
    return "\n".join(lines)


def _statements(tree: ast.Module) -> list[ast.stmt]:
    """Returns a module's top-level statements, without docstrings or its part as a script."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | _FUNCTIONS) and ast.get_docstring(node):
            del node.body[0]
    script = "if __name__ == '__main__':"
    return [statement for statement in tree.body if not ast.unparse(statement).startswith(script)]


def _is_needed(statement: ast.stmt, words: set[str]) -> bool:
    """A definition counts if something mentions it. Any other statement may change anything."""
    match statement:
        case ast.FunctionDef(name, decorator_list=[]) | ast.ClassDef(name, decorator_list=[]):
            return name in words
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name in words
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            return any((alias.asname or alias.name).split(".")[0] in words for alias in aliases)
    return True

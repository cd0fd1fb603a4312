"""The API reference, read from the source of the public modules. `reference.py` writes it."""

import ast
import importlib
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

MODULES = """
hlopass hlopass.patterns hlopass.ops hlopass.ir.kinds hlopass.idioms.attention
hlopass.analysis.batching hlopass.analysis.connected
hlopass.analysis.constants hlopass.analysis.costs
hlopass.analysis.memory hlopass.analysis.producers hlopass.analysis.value_numbering
hlopass.transform.arrays hlopass.transform.hints hlopass.transform.picking
hlopass.transform.sealing hlopass.transform.slicing hlopass.transform.tiling
hlopass.transform.vectorizing
hlopass.cpu.baseline hlopass.cpu.fusion hlopass.cpu.kernels hlopass.cpu.threads
hlopass.cpu.thresholds hlopass.cpu.ynnpack
hlopass.gpu.cutile hlopass.gpu.hardware hlopass.gpu.streams
""".split()  # noqa: SIM905

_INTRODUCTION = """\
# API reference

<!-- Written by tools/reference.py. Edit the docstrings, and run it. -->

All that is public. The built-in passes use nothing else. `hlopass.ir.costs`, `evaluating`,
`producers`, `sealing` and `slicing` are earlier names of modules below, and still work.
"""
_HEAD = ("", "| Name | What it is |", "|---|---|")

Row = tuple[str, str, str]  # the name, how it is spelt in full, and its description


def page() -> str:
    return "\n".join([_INTRODUCTION.rstrip(), *itertools.chain(*map(_module, MODULES)), ""])


def _module(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    yield from ("", f"## {name}", "", _summary(module.__doc__))
    own = {row[0]: row for row in _rows(module)}
    names = getattr(module, "__all__", own)
    classes = [thing for n in names if inspect.isclass(thing := getattr(module, n))]
    plain = [n for n in names if getattr(module, n) not in classes]
    yield from _table([own.get(n) or _imported(n, getattr(module, n)) for n in plain])
    if name.endswith("thresholds"):  # their values and reasons stand in the file alone
        yield from _table([(c.__name__, c.__name__, _summary(c.__doc__)) for c in classes])
        return
    for cls in classes:
        # What a private base gives is listed here; a public one has its own section.
        hidden = [c for c in cls.__mro__ if _is_ours(c) and (c is cls or not _is_public(c))]
        bases = [c for c in cls.__mro__[1:] if _is_public(c)]
        nearest = [c.__name__ for c in bases if not any(c in b.__mro__[1:] for b in bases)]
        yield from ("", f"### `{cls.__name__}`" + f"({', '.join(nearest)})" * bool(nearest))
        ops = sorted(getattr(cls, "names", ()))
        words = [
            *(f"`{op}`." for op in ops if len(ops) == 1),
            _summary(ast.get_docstring(_tree(cls)[0])),
        ]
        yield from ("", " ".join(words).strip()) * any(words)
        yield from _table([*{row[0]: row for c in reversed(hidden) for row in _rows(c)}.values()])


def _imported(name: str, thing: Any) -> Row:
    return next(_rows(thing)) if inspect.isfunction(thing) else (name, name, "")


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("hlopass")


def _is_public(cls: type) -> bool:
    modules = map(importlib.import_module, MODULES if _is_ours(cls) else ())
    return any(cls.__name__ in getattr(module, "__all__", ()) for module in modules)


def _tree(thing: Any) -> tuple[Any, list[str]]:
    source = textwrap.dedent(inspect.getsource(thing))
    tree = ast.parse(source)
    return tree if inspect.ismodule(thing) else tree.body[0], source.splitlines()


def _rows(thing: Any) -> Iterator[Row]:
    """For a function, or for the members of a class or a module."""
    tree, lines = _tree(thing)
    for node in [tree] if isinstance(tree, ast.FunctionDef) else tree.body:
        match node:
            case ast.FunctionDef(name="__init__"):
                rows = [("new", thing.__name__ + _signature(node), ast.get_docstring(node))]
            case ast.FunctionDef(name=name):
                is_property = any("property" in ast.unparse(d) for d in node.decorator_list)
                rows = [
                    (name, name + _signature(node) * (not is_property), ast.get_docstring(node))
                ]
            case ast.ClassDef(name=name):
                rows = [(name, name, None)]
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                targets = target.elts if isinstance(target, ast.Tuple) else [target]
                rows = [(n, n, _comment(node, lines)) for n in map(ast.unparse, targets)]
            case _:
                rows = []
        yield from ((name, spelt, _summary(about)) for name, spelt, about in rows if name[0] != "_")


def _signature(function: ast.FunctionDef) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    spelt = ast.unparse(function.args).removeprefix("self").removeprefix("cls")
    return f"({spelt.removeprefix(', ')})"


def _comment(node: ast.stmt, lines: list[str]) -> str:
    """The one beside a statement, or above it."""
    above = itertools.takewhile(
        lambda line: line.lstrip()[:1] == "#", lines[: node.lineno - 1][::-1]
    )
    beside = lines[node.lineno - 1].partition("  # ")[2]
    return beside or " ".join(line.lstrip(" #") for line in [*above][::-1])


def _summary(text: str | None) -> str:
    return " ".join((text or "").partition("\n\n")[0].split())


def _table(rows: list[Row]) -> Iterator[str]:
    """Names that need no description share a row."""
    yield from _HEAD * bool(rows)
    if bare := [f"`{spelt}`" for _, spelt, about in rows if not about]:
        yield f"| {', '.join(bare)} | |"
    yield from (f"| `{spelt}` | {about.replace('|', 'or')} |" for _, spelt, about in rows if about)

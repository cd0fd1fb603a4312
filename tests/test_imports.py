"""Imports point one way, as docs/architecture.md says."""

import ast
import graphlib
import importlib.util
import re

import api

from support import ROOT

LAYERS = """
version errors deadlines storage compat host helper ir formats ops analysis transform idioms
pipeline patterns cpu gpu check auditing frontend cli
""".split()  # noqa: SIM905
EARLIER_NAMES = {("ir", n) for n in ("costs", "evaluating", "producers", "sealing", "slicing")}


def imports(top, package):
    """Each file's path in the package, and each dotted name that it imports."""
    for path in sorted((ROOT / top).rglob("*.py")):
        parts = path.relative_to(ROOT / top).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((parts, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, ".".join([package, *parts[:-1]]))
                yield from ((parts, f"{base}.{alias.name}") for alias in node.names)


def test_each_layer_imports_only_those_below_it():
    for parts, name in imports("hlopass", "hlopass"):
        if name.startswith("hlopass.") and parts not in {("__init__",), *EARLIER_NAMES}:
            words = tuple(name.split(".")[1:])
            assert words[0] in LAYERS and words[:2] not in EARLIER_NAMES, (parts, name)
            assert LAYERS.index(words[0]) <= LAYERS.index(parts[0]), (parts, name)
        assert "._src" not in name or parts == ("compat",), (parts, name)


def test_no_files_import_each_other():
    found = [
        (".".join((package, *parts)).removesuffix(".__init__"), name)
        for top, package in (("hlopass", "hlopass"), ("passes", "hlopass.passes"))
        for parts, name in imports(top, package)
    ]
    graph = {module: set() for module, _ in found}
    for module, name in found:
        is_file = name in graph or (ROOT / f"{name.replace('.', '/')}.py").exists()
        is_file |= (ROOT / f"{name.removeprefix('hlopass.').replace('.', '/')}.py").exists()
        graph[module].add(name if is_file else name.rpartition(".")[0])
    assert "hlopass.pipeline.rules" in graph["hlopass.pipeline.rewriter"]
    graphlib.TopologicalSorter(graph).prepare()


def test_built_in_passes_use_only_what_a_stranger_may():
    for parts, name in imports("passes", "hlopass.passes"):
        words = name.split(".")
        if words[:2] == ["hlopass", "passes"]:
            assert words[2] in ("common", parts[0]), (parts, name)
        elif words[0] == "hlopass":
            assert {name, name.rpartition(".")[0]} & {*api.MODULES}, (parts, name)
        assert not any(word.startswith("_") for word in words[1:]), (parts, name)


def test_built_in_passes_decode_no_attribute_and_read_nothing_private():
    for path in (ROOT / "passes").rglob("*.py"):
        assert not re.search(r"\b(rw|op|value)\._[a-z]|\.attr\b", path.read_text()), path

"""Imports point one way, as docs/architecture.md says."""

import ast
import importlib.util
import re

from support import ROOT

LAYERS = "errors storage compat host helper ir pipeline gpu check auditing frontend cli".split()  # noqa: SIM905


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
        if name.startswith("hlopass."):
            layer = name.split(".")[1]
            assert layer in LAYERS, (parts, name)
            assert parts == ("__init__",) or LAYERS.index(layer) <= LAYERS.index(parts[0]), (
                parts,
                name,
            )
        assert "._src" not in name or parts == ("compat",), (parts, name)


def test_built_in_passes_use_only_what_a_stranger_may():
    documented = re.findall(r"`(hlopass\.\w+\.\w+)`", (ROOT / "docs/writing-passes.md").read_text())
    for parts, name in imports("passes", "hlopass.passes"):
        words = name.split(".")
        if words[:2] == ["hlopass", "passes"]:
            assert words[2] in ("common", parts[0]), (parts, name)
        elif words[0] == "hlopass":
            assert len(words) == 2 or ".".join(words[:3]) in documented, (parts, name)
        assert not any(word.startswith("_") for word in words[1:]), (parts, name)
    for path in (ROOT / "passes").rglob("*.py"):
        assert not re.search(r"\b(rw|op|value)\._[a-z]", path.read_text()), path

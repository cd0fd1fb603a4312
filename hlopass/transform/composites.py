"""Outlining groups that may overlap, each into a composite with a sealed decomposition."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from jax.extend.mlir import ir

from ..ir import raw, values
from ..ir.handles import Op, Value
from . import outlining, sealing
from .editor import Editor


class Part(NamedTuple):
    """`marks` has, for each of some attributes, the ops that are to carry it."""

    ops: Collection[Op]  # in order
    outputs: Sequence[Value]
    marks: Mapping[str, Collection[Op]]
    settings: Mapping[str, Any]
    chief: Op  # whose name and line it gets


def outline(editor: Editor, parts: Sequence[Part], name: str, version: int) -> list[Op]:
    """Each part gets a copy of its ops, which are all of one block. An original stays only if
    something else needs it."""
    editor._check_may_change()
    places = [editor._raw(part.chief).location for part in parts]
    copies, outputs = [], dict[Value, ir.Value]()
    for part in parts:
        own: dict[ir.Value, ir.Value] = {}
        made = []
        for op in part.ops:
            original = editor._raw(op)
            made.append(copy := original.clone(ir.InsertionPoint(original)).operation)
            outlining.redirect(copy, own)
            own |= zip(original.results, copy.results, strict=True)
            for inner, twin in zip(op.walk(), raw.walk(copy), strict=True):
                for mark in (mark for mark, ops in part.marks.items() if inner in ops):
                    twin.attributes[mark] = ir.BoolAttr.get(True)
        copies.append(list(map(editor._handles.op, made)))
        outputs |= {value: own[value._unwrap()] for value in part.outputs}
    for old, new in outputs.items():
        editor._handles.touch([old, *old.users])
        old._unwrap().replace_all_uses_with(new)
    editor._erase_dead([op for part in parts for op in part.ops])
    calls = editor.outline(copies, name.rpartition(".")[2])
    for call, place in zip(calls, places, strict=True):
        editor._raw(call).location = place
    pairs = zip(calls, parts, strict=True)
    return [_composite(editor, call, name, version, part.settings) for call, part in pairs]


def _composite(
    editor: Editor, call: Op, name: str, version: int, settings: Mapping[str, Any]
) -> Op:
    old = editor._raw(call)
    sealing.seal_decomposition(editor._raw(editor.callee(call)))
    attributes = {
        "name": ir.StringAttr.get(name),
        "version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), version),
        "composite_attributes": values.to_attribute(dict(settings)),
        "decomposition": ir.FlatSymbolRefAttr.get(raw.callee_name(old)),
    }
    new = ir.Operation.create(
        "stablehlo.composite", [result.type for result in old.results], list(old.operands),
        attributes, loc=old.location, ip=ir.InsertionPoint(old),
    ).operation  # fmt: skip
    composite = editor._handles.op(new)
    editor._replace(call, composite.results)
    return composite

"""Telling which values a rewrite has left as they were."""

from jax.extend.mlir import ir

from ..ir import raw


def hashes(main: ir.Operation) -> dict[ir.Value, int]:
    """Equal, in any module, for values that the same ops compute from `main`'s arguments.

    A value that comes through a region, such as a loop's, has none.
    """
    block = main.regions[0].blocks[0]
    found = {argument: hash(index) for index, argument in enumerate(block.arguments)}
    for op in raw.children(block):
        if not len(op.regions) and all(value in found for value in op.operands):
            attributes = tuple(str(raw.attribute(op, name))[:200] for name in op.attributes)
            whole = op.name, attributes, tuple(found[value] for value in op.operands)
            found |= {v: hash((whole, i, str(v.type))) for i, v in enumerate(op.results)}
    return found

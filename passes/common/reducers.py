"""What a reduction, a scatter or the like does with its terms."""

from hlopass import Op


def body_op(op: Op, region: int = -1) -> Op | None:
    """The op that a region of two arguments consists of, if it returns just that op's result."""
    *body, terminator = op.blocks[region]
    if len(body) != 1 or terminator.operands != body[0].results:
        return None
    arguments = body[0].operands
    is_binary = len(set(arguments)) == len(arguments) == 2
    return body[0] if is_binary and set(arguments) <= set(op.arguments) else None


def is_sum(reduce: Op) -> bool:
    """Whether a `stablehlo.reduce` adds numbers, in their own dtype and from zero."""
    inner = body_op(reduce) if len(reduce.results) == 1 else None
    if inner is None or inner.name != "stablehlo.add":
        return False
    terms, start = reduce.operands
    return reduce.result.dtype == terms.dtype != bool and start.constant == 0


def may_select(op: Op) -> bool:
    """Whether its results may be elements of its operands, as those of a sort or a gather are."""
    if op.name == "stablehlo.reduce":
        return all(inner.name != "stablehlo.add" for inner in op.blocks[0])
    if op.name == "stablehlo.while" and op.operands:  # unless it is just `hints.stored`
        flag = op.operands[0].owner
        return flag is None or flag.name != "stablehlo.optimization_barrier"
    return op.name not in ("stablehlo.dot_general", "stablehlo.convolution")

"""Puts a function in the place of some ops, and its own VJP in the place of their gradient."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ..errors import Declined
from ..idioms import gradients, probing
from ..ir import locations, raw
from ..ir.callbacks import is_callback
from ..ir.handles import Op, Value
from ..ops import Convolution, Dot, Reducing
from .rewriter import Rewriter

# The partitioner knows these custom calls. It gathers whole arrays for any other.
_PARTITIONED = "Sharding", "CustomSPMDPartitioning", "SPMD", "xla.sdy", "lapack_", "cu_", "mhlo."


@dataclasses.dataclass(frozen=True)
class Match:
    """`ops` compute `result` from `inputs`, and so does `function`."""

    inputs: Sequence[Value]
    result: Value
    ops: Sequence[Op]
    function: Callable[..., jax.Array]


def substitute(
    match: Match, rw: Rewriter, is_eager: bool = False
) -> tuple[Value, dict[Value, Value]]:
    """The new result, and what is to replace the terms of the gradient."""
    root = match.result.owner
    assert root is not None
    rw.move_to(root)
    backward = (
        gradients.find(match.inputs, match.result, match.ops, is_eager)
        if _is_differentiated(match)
        else None
    )
    why = "it has no gradient here that could be told apart"
    if backward is not None:
        wanted = tuple(map(match.inputs.index, backward.terms))
        try:
            new, pullback = rw.emit(_forward, *match.inputs, of_all=match.function, wanted=wanted)
            rw.move_to(backward.site)
            residuals, tree = jax.tree.flatten(pullback)
            dy = rw.emit(backward.to_result, backward.cotangent)
            found = rw.emit(_backward, dy, *residuals, tree=tree)
        except Declined:
            raise
        except Exception as error:
            why = f"the replacement has no VJP ({str(error).partition('.')[0][:80]})"
            rw.move_to(root)
        else:
            terms = backward.replacements(dict(zip(backward.terms, found, strict=True)), rw)
            _check({*match.ops, *backward.ops}, {match.result, *terms}, match, why, rw)
            return new, terms
    new = rw.emit(match.function, *match.inputs)
    _check({*match.ops}, {match.result}, match, why, rw)
    return new, {}


def _forward(*inputs: jax.Array, of_all: Callable[..., Any], wanted: Sequence[int]) -> Any:
    def of_wanted(*some: jax.Array) -> Any:
        own = dict(zip(wanted, some, strict=True))
        return of_all(*(own.get(index, x) for index, x in enumerate(inputs)))

    return jax.vjp(of_wanted, *(inputs[index] for index in wanted))


def _backward(dy: jax.Array, *residuals: jax.Array, tree: Any) -> Any:
    return tree.unflatten(residuals)(dy)


def _is_differentiated(match: Match) -> bool:
    """By the names that JAX gives its ops. A module without them may be."""
    names = [locations.split_name(op._unwrap().location)[0] for op in match.ops]
    return (
        not any(names)
        or any("jvp(" in name or "checkpoint" in name for name in names)
        or _is_in_a_body(match)
    )


def _is_in_a_body(match: Match) -> bool:
    holders = raw.ancestors(match.ops[-1]._unwrap()) if match.ops else ()
    return any("jvp(" in locations.split_name(op.location)[0] for op in holders)


def _check(ops: set[Op], replaced: set[Value], match: Match, why: str, rw: Rewriter) -> None:
    made = (
        op._unwrap()
        for op in (rw._site.created if rw._site else ())
        if op.name == "stablehlo.custom_call"
    )
    if any(
        not (is_callback(op) or op.attributes["call_target_name"].value.startswith(_PARTITIONED))
        for op in made
    ):
        rw.require_unsharded(match.ops[-1] if match.ops else rw._anchor())
    rw.weigh(functools.partial(_saves_nothing, ops, replaced, match, why))


def _saves_nothing(ops: set[Op], replaced: set[Value], match: Match, why: str) -> str | None:
    alive = gradients.survivors(ops, replaced)
    heavy = [op for op in match.ops if op in alive and isinstance(op, Dot | Convolution | Reducing)]
    readers = (
        user for op in alive for value in op.results for user in value.users if user not in alive
    )
    names = [locations.split_name(op._unwrap().location)[0] for op in (*match.ops, *readers)]
    if heavy and any("jvp(" in name for name in names):
        kept = probing.short_name(heavy[0])
        return f"only its forward half matches, and the gradient would keep the {kept}: {why}"
    return None

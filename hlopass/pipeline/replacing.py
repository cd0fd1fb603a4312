"""`hlopass.replace`: a rule from two JAX functions."""

import dataclasses
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import Error
from ..ir import kinds
from ..ir.handles import Op, Value
from . import matching, skeletons, syntax
from . import numerics as levels
from .patterns import Pattern, kind_of
from .rewriter import Rewriter
from .rules import Rule


def replace(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    numerics: str = levels.DEFAULT,
    *,
    condition: Callable[..., object] | None = None,
    example: Sequence[Any] | None = None,
    name: str | None = None,
    tolerance: float | None = None,
) -> Rule:
    """A rule that computes `replacement(*args)` wherever a program computes `pattern(*args)`.

    Args:
        numerics: the level that the rewrite needs.
        condition: given the matched arguments, each with a `shape`, `dtype`, `ndim`, `size` and
            `constant`, it says whether to replace.
        example: arguments for a pattern that is not for floats, or needs particular shapes.
        name: in pipelines and remarks. By default, that of the global variable that holds the rule.
        tolerance: at `lossy`, the relative error that it may cause in a program's results.
    """
    loss = levels.check_tolerance(tolerance, levels.check(numerics))
    if name is not None and not re.fullmatch(syntax.NAME, name if isinstance(name, str) else ""):
        raise Error(f"name={name!r} is not a word of letters, digits, '-' and '_'")
    functions = {"pattern": pattern, "replacement": replacement, "condition": condition}
    for role, function in functions.items():
        if not callable(function) and not (role == "condition" and function is None):
            raise Error(f"the {role} must be a function, not {type(function).__name__}")
    found = Pattern(pattern, example)
    for role, given in ("replacement", replacement), ("condition", condition):
        _check_arguments(role, given, len(found.example))

    def apply(op: Op, rw: Rewriter) -> Value | dict[Value, Value]:
        result = _only_result(op, rw)
        with rw.screening():
            matches = matching.bindings(found, result, op, rw)
            first = next(matches)
        admitted = (x for x in itertools.chain([first], matches) if not condition or condition(*x))
        if (arguments := next(admitted, None)) is None:
            types = ", ".join(value.type for value in first)
            rw.decline(f"it matches, but the condition is false for {types}")
        rw.require_numerics(numerics)
        new = rw.emit(fitted, *arguments, shape=result.shape, dtype=result.dtype)
        return new if len(op.results) == 1 else {result: new}

    def fitted(*arguments: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
        return _fitted(replacement, arguments, shape, dtype)

    def may_match(op: Op) -> bool:
        is_plain = op.parent is not None and op.parent.name in kinds.BLOCK_HOLDERS
        return is_plain and any(skeleton.may_end_at(op) for skeleton in found.skeletons)

    apply.__doc__ = f"{found.spelt(pattern)} -> {found.spelt(replacement)}"
    apply.__module__ = sys._getframe(1).f_globals.get("__name__", "")
    return _Replacement(
        apply, (), numerics, may_match, True, tolerance=loss, pattern=found, given_name=name
    )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _Replacement(Rule):
    pattern: Pattern
    given_name: str | None

    @functools.cached_property
    def roots(self) -> tuple[str, ...]:  # type: ignore[override]
        names = [name for skeleton in self.pattern.skeletons for name in _roots(skeleton)]
        return tuple(dict.fromkeys(filter(None, names)))

    @functools.cached_property
    def name(self) -> str:
        module = sys.modules.get(self.function.__module__)
        variables = list(vars(module).items()) if module else []
        own = (key for key, value in variables if value is self and key.strip("_0123456789"))
        usual = "replace-" + self.summary.partition("(")[0].strip("_")
        return (self.given_name or next(own, usual)).strip("_").replace("_", "-")


def _roots(skeleton: skeletons.Skeleton) -> list[str]:
    core = skeleton.root.name if skeleton.root else ""
    return [core, skeleton.last, "chlo.square" * (core == "stablehlo.multiply")]


def _check_arguments(role: str, function: Any, count: int) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*range(count))
    except TypeError as error:
        raise Error(f"the {role} must take the pattern's {count} argument(s): {error}") from None


def _only_result(op: Op, rw: Rewriter) -> Value:
    used = [value for value in op.results if value.users] or op.results[:1]
    if len(used) != 1:
        rw.decline(f"{len(used)} results of the {op.name} are used, and a pattern has one")
    return used[0]


def _fitted(
    replacement: Callable[..., Any],
    arguments: Sequence[jax.Array],
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> jax.Array:
    """A replacement that drops an argument may need a broadcast, and a float may have widened."""
    result = replacement(*arguments)
    if isinstance(result, int | float):
        return jnp.full(shape, result, dtype)
    if not isinstance(result, jax.Array | np.ndarray | np.generic):
        raise Error(f"the replacement returns {type(result).__name__}, and not one array")
    is_wider = {kind_of(result.dtype), kind_of(dtype)} == {"floats"} and (
        jnp.promote_types(result.dtype, dtype) == result.dtype
    )
    fits = result.shape == shape or (
        _broadcasts(result.shape, shape) and _is_pointwise(replacement, arguments, result.shape)
    )
    if not fits or not (result.dtype == dtype or is_wider):
        got, wanted = f"{result.dtype}{list(result.shape)}", f"{dtype}{list(shape)}"
        raise Error(f"the replacement gives {got} where the pattern gives {wanted}")
    return jnp.broadcast_to(jnp.asarray(result).astype(dtype), shape)


def _is_pointwise(
    function: Callable[..., Any], arguments: Sequence[jax.Array], shape: tuple[int, ...]
) -> bool:
    """Whether `shape` is what the arguments that it reads broadcast to."""
    traced = jax.make_jaxpr(function)(*arguments).jaxpr
    read = {id(x) for x in (*traced.outvars, *(x for eqn in traced.eqns for x in eqn.invars))}
    shapes = [x.shape for x, own in zip(arguments, traced.invars, strict=True) if id(own) in read]
    return all(_broadcasts(own, shape) for own in shapes) and np.broadcast_shapes(*shapes) == shape


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(n in (1, m) for n, m in pairs)

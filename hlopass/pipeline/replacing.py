"""`hlopass.replace`: a rule from two JAX functions."""

import dataclasses
import functools
import inspect
import itertools
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import Declined, Error
from ..idioms import probing
from ..ir import kinds
from ..ir.handles import Op, Value
from . import matching, skeletons, substituting, syntax
from . import numerics as levels
from .patterns import Pattern, kind_of
from .rewriter import Rewriter
from .rules import Rule
from .substituting import Match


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

    Under `grad`, the replacement's own VJP takes the place of the pattern's. The pattern may be one
    of `hlopass.patterns`, or return several arrays.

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
    module = sys._getframe(1).f_globals.get("__name__", "")
    if isinstance(pattern, Idiom):
        return pattern.rule(replacement, numerics, condition, name, loss, module)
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
        function = functools.partial(fitted, shape=result.shape, dtype=result.dtype)
        if found.results > 1:
            return _all_replaced(found, replacement, arguments, result, op, rw)
        try:
            ops = probing.between(arguments, [result])
        except Declined:  # it begins outside a loop
            ops = [op]
        new, terms = substituting.substitute(Match(arguments, result, ops, function), rw)
        _redirect(terms, rw)
        rw.move_to(op)
        return new if len(op.results) == 1 else {result: new}

    def fitted(*arguments: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
        return _fitted(replacement, arguments, shape, dtype)

    def may_match(op: Op) -> bool:
        is_plain = op.parent is not None and op.parent.name in kinds.BLOCK_HOLDERS
        return is_plain and any(skeleton.may_end_at(op) for skeleton in found.skeletons)

    apply.__doc__ = f"{found.spelt(pattern)} -> {found.spelt(replacement)}"
    apply.__module__ = module
    return _Replacement(
        apply, (), numerics, may_match, True, tolerance=loss, pattern=found, given_name=name
    )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _Replacement(Rule):
    pattern: Pattern | None
    given_name: str | None

    @functools.cached_property
    def roots(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.pattern is None:
            return self._roots
        names = [name for skeleton in self.pattern.skeletons for name in _roots(skeleton)]
        return tuple(dict.fromkeys(filter(None, names)))

    @functools.cached_property
    def name(self) -> str:
        module = sys.modules.get(self.function.__module__)
        variables = list(vars(module).items()) if module else []
        own = (key for key, value in variables if value is self and key.strip("_0123456789"))
        usual = "replace-" + self.summary.partition("(")[0].strip("_")
        return (self.given_name or next(own, usual)).strip("_").replace("_", "-")


def _redirect(changes: dict[Value, Value], rw: Rewriter) -> None:
    for old, new in changes.items():
        rw.redirect(old, functools.partial(lambda new, _: new, new))


def _all_replaced(
    pattern: Pattern,
    replacement: Callable[..., Any],
    arguments: Sequence[Value],
    result: Value,
    op: Op,
    rw: Rewriter,
) -> dict[Value, Value]:
    """For a pattern with several results, of which one has matched."""
    old = matching.all_results(pattern, arguments, result, op, rw)
    first = probing.in_order(value.owner for value in old if value.owner)[0]
    if not all(
        x.owner is None or not x.owner.is_beside(first) or x.owner.precedes(first)
        for x in arguments
    ):
        users = [user for value in old for user in value.users]
        if not all(op.precedes(user) for user in users if user.is_beside(op)) or not all(
            map(op.is_beside, users)
        ):
            rw.decline("one of its results is read before all of its arguments are there")
        first = op

    def function(*arrays: jax.Array) -> list[jax.Array]:
        returned = replacement(*arrays)
        made = jax.tree.leaves(returned, is_leaf=lambda x: not isinstance(x, tuple | list))
        if len(made) != len(old):
            is_listed = isinstance(returned, tuple | list)
            got = f"{len(made)} array(s)" if is_listed else f"one {type(returned).__name__}"
            raise Error(f"the replacement returns {got}, and the pattern a tuple of {len(old)}")
        pairs = zip(made, old, strict=True)
        return [_fitted(lambda x=x: x, (), like.shape, like.dtype) for x, like in pairs]

    rw.move_to(first)
    _redirect(dict(zip(old, rw.emit(function, *arguments), strict=True)), rw)
    return {}


@dataclasses.dataclass(frozen=True)
class Keywords:
    """A replacement for one of `hlopass.patterns`."""

    replacement: Callable[..., Any]
    usual: dict[str, Any]  # the pattern's own keywords, with their defaults
    condition: Callable[..., object] | None

    def takes(self, name: str) -> bool:
        try:
            parameters = inspect.signature(self.replacement).parameters.values()
        except (TypeError, ValueError):
            return False
        return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)

    def needing(self, **keywords: Any) -> dict[str, Any]:
        """Those that it takes. Declines if the program differs from the default of another."""
        for name, value in keywords.items():
            usual = self.usual[name]
            is_usual = usual is not None and math.isclose(value, usual, rel_tol=0.01)
            if not self.takes(name) and not is_usual:
                has = (
                    f"a {name}"
                    if value is ...
                    else f"{name}={value:.3g}"
                    if value is not False
                    else f"{name}=False"
                )
                raise Declined(f"it has {has}, and the replacement takes no `{name}`")
        return {name: value for name, value in keywords.items() if self.takes(name)}

    def __call__(self, arrays: Sequence[Any], shape: tuple[int, ...], **keywords: Any) -> jax.Array:
        if self.condition and not self.condition(*(_Argument(x.shape, x.dtype) for x in arrays)):
            types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
            raise Declined(f"it matches, but the condition is false for {types}")
        result = self.replacement(*arrays, **keywords)
        if getattr(result, "shape", None) != shape:
            got = list(result.shape) if hasattr(result, "shape") else type(result).__name__
            raise Error(f"the replacement gives {got} where the pattern gives {list(shape)}")
        return jnp.asarray(result)


class _Argument(jax.ShapeDtypeStruct):
    constant = None


class Idiom:
    """A function, and a way to find it in a program from one of its ops."""

    def __init__(
        self, function: Callable[..., Any], find: Callable[..., Match], roots: tuple[str, ...]
    ):
        functools.update_wrapper(self, function)
        self._function, self._find, self._roots = function, find, roots

    @staticmethod
    def of(find: Callable[..., Match], *roots: str) -> Callable[[Callable[..., Any]], "Idiom"]:
        return lambda function: Idiom(function, find, roots)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def rule(
        self,
        replacement: Callable[..., Any],
        numerics: str,
        condition: Callable[..., object] | None,
        name: str | None,
        tolerance: float,
        module: str,
    ) -> Rule:
        count = self._function.__code__.co_argcount
        for role, given in ("replacement", replacement), ("condition", condition):
            _check_arguments(role, given, count, is_partial=True)
        call = Keywords(replacement, self._function.__kwdefaults__ or {}, condition)

        def apply(op: Op, rw: Rewriter) -> dict[Value, Value]:
            match = self._find(op, rw, call)
            rw.require_numerics("rounding", "it matches however the program rounds")
            new, terms = substituting.substitute(match, rw, is_eager=True)
            _redirect({match.result: new, **terms}, rw)  # type: ignore[dict-item]
            rw.note(apply.__doc__ + ", with its own gradient" * bool(terms))  # type: ignore[operator]
            return {}

        spelt = getattr(replacement, "__name__", "<lambda>").replace("<lambda>", "a function")
        apply.__doc__, apply.__module__ = f"{self._function.__name__}(...) -> {spelt}", module
        return _Replacement(
            apply,
            self._roots,
            numerics,
            once=True,
            tolerance=tolerance,
            pattern=None,
            given_name=name,
        )


def _roots(skeleton: skeletons.Skeleton) -> list[str]:
    core = skeleton.root.name if skeleton.root else ""
    return [core, skeleton.last, "chlo.square" * (core == "stablehlo.multiply")]


def _check_arguments(role: str, function: Any, count: int, is_partial: bool = False) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    try:
        (signature.bind_partial if is_partial else signature.bind)(*range(count))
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

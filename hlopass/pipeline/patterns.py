"""A JAX function as a pattern: the types at which it can be traced, and its skeletons there."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..errors import Error, describe
from ..ir.handles import Handles
from ..transform import tracing
from .skeletons import Skeleton

Specs = tuple[jax.ShapeDtypeStruct, ...]

_RANKS = (2, 1, 3, 4, 0)
_LENGTH = 48  # which can be halved, cut in three and sliced
_MAX_TRIES, _MAX_MIXED = 700, 4
_MAX_SPELT = 60
_OTHER_DTYPES = {"floats": jnp.bfloat16, "integers": jnp.uint32}


def kind_of(dtype: Any) -> str:
    kinds = {"floats": jnp.floating, "integers": jnp.integer, "booleans": jnp.bool_}
    return next((name for name, kind in kinds.items() if jnp.issubdtype(dtype, kind)), "complex")


class Pattern:
    """Setting one up only traces, so it starts no backend. It is lowered when it is first used."""

    def __init__(self, function: Callable[..., Any], example: Sequence[Any] | None) -> None:
        self.function = self.whole = function
        self.results, self.chief = 1, 0  # which of several results the skeletons are of
        self._failure: Exception | None = None
        if example is None:
            self.names = _parameters(function)
            self._probes = self._workable(len(self.names))
        else:
            specs = _specs_of(example)
            self.names = (*_parameters(function, default=()), *map(str, range(len(specs))))
            self._probes = [specs] if self._traces(specs) else []
        if not self._probes:
            assert self._failure is not None
            hint = "; give it example=(x, ...)" * (example is None)
            cause = describe(self._failure).partition("\n")[0]
            raise Error(f"the pattern cannot be traced: {cause}{hint}") from self._failure
        self.example = self._probes[0]
        self._is_guessed = example is None
        self._check()

    def _check(self) -> None:
        traced, result = jax.make_jaxpr(self._call, return_shape=True)(*self.example)
        if isinstance(result, tuple | list) and len(result) > 1 and self.results == 1:
            self._choose(len(result))
            return self._check()
        if not isinstance(result, jax.ShapeDtypeStruct):
            kinds = "an array or a tuple of several"
            raise Error(f"a pattern returns {kinds}, and this returns {type(result).__name__}")
        if traced.effects:
            raise Error("a pattern cannot have side effects")
        if traced.jaxpr.outvars[0] not in [x for eqn in traced.eqns for x in eqn.outvars]:
            raise Error("the pattern computes nothing")

    def _choose(self, count: int) -> None:
        """The result that takes the most ops, which has to read every argument."""
        whole = self.whole

        def part(index: int) -> Callable[..., Any]:
            return lambda *args: whole(*args)[index]

        def size(index: int) -> tuple[int, int]:
            traced = jax.make_jaxpr(part(index))(*self.example).jaxpr
            needed, ops = {id(traced.outvars[0])}, 0
            for eqn in reversed(traced.eqns):
                if needed.intersection(map(id, eqn.outvars)):
                    needed, ops = needed | {*map(id, eqn.invars)}, ops + 1
            return len(needed.intersection(map(id, traced.invars))), ops

        self.results, self.chief = count, max(range(count), key=size)
        self.function = part(self.chief)

    def _call(self, *args: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return self.function(*args)

    def _traces(self, specs: Specs) -> bool:
        try:
            jax.eval_shape(lambda *args: self._call(*args), *specs)
        except Exception as error:
            self._failure = self._failure or error
            return False
        return True

    def _workable(self, count: int) -> list[Specs]:
        """Floats of one rank; failing that, of mixed ranks; failing that, with integers."""
        floats = (np.float32,) * count
        some = [_with(floats, index, np.int32) for index in range(count)]
        alike = [(rank,) * count for rank in _RANKS]
        for dtypes in dict.fromkeys((floats, *some, (np.int32,) * count)):
            if found := list(filter(self._traces, (_specs(ranks, dtypes) for ranks in alike))):
                return found
            mixed = itertools.islice(itertools.product(_RANKS, repeat=count), _MAX_TRIES)
            tried = filter(self._traces, (_specs(ranks, dtypes) for ranks in mixed))
            if found := list(itertools.islice(tried, _MAX_MIXED)):
                return found
        return []

    @functools.cached_property
    def skeletons(self) -> list[Skeleton]:
        """What JAX writes differs a little by rank and dtype. A mask is a float that needs less."""
        with mlir.make_ir_context(), ir.Location.unknown():
            first = self._skeleton(self.example)
            for index in first.unread:
                raise Error(
                    f"the pattern's argument '{self.names[index]}' is unused, "
                    "or is read only inside a loop or a branch"
                )
            recast = tuple(
                spec.update(dtype=_OTHER_DTYPES.get(kind_of(spec.dtype), spec.dtype))
                for spec in self.example
            )
            found = [first, *self._others([*self._probes[1:], recast, *self._uneven()])]
            masks = [
                _with(self.example, index, spec.update(dtype=bool))
                for index, spec in enumerate(self.example)
            ]
            for other in self._others(masks if self._is_guessed else ()):
                found += [other] * (other.text.count("compare") < first.text.count("compare"))
        return list(dict.fromkeys(found))

    def _uneven(self) -> list[Specs]:
        """A product of a matrix and a stack of them has ops of its own."""
        dtypes = [spec.dtype for spec in self.example]
        is_pair = self._is_guessed and len(dtypes) == 2
        return [_specs(ranks, dtypes) for ranks in ((2, 3), (3, 2)) if is_pair]

    def _others(self, probes: Sequence[Specs]) -> Iterator[Skeleton]:
        for specs in probes:
            try:
                skeleton = self._skeleton(specs)
            except Exception:  # the pattern is not for these types
                continue
            if not skeleton.unread and skeleton.last:
                yield skeleton

    def _skeleton(self, specs: Specs) -> Skeleton:
        is_wide = jax.config.jax_enable_x64 or any(spec.dtype.itemsize > 4 for spec in specs)
        module, _ = tracing.trace(self.function, specs, ["cpu"], is_wide)
        main = Handles(module).function("main")
        return Skeleton.of(main, tuple(kind_of(spec.dtype) for spec in specs))

    def spelt(self, function: Callable[..., Any]) -> str:
        """A function of the pattern's arguments, as a short expression."""
        names = self.names[: len(self.example)]
        name = getattr(function, "__name__", "<lambda>")
        if name != "<lambda>":
            return f"{name}({', '.join(names)})"
        try:
            traced = jax.make_jaxpr(function)(*self.example).jaxpr
        except Exception:  # a replacement may be for only those types that its condition admits
            return "a function"
        words = dict(zip(map(id, traced.invars), names, strict=True))
        for eqn in traced.eqns:
            operands = [words.get(id(x), _literal(x)) for x in eqn.invars]
            head = eqn.params.get("name") or eqn.params.get("target_name") or eqn.primitive.name
            is_glue = head in ("broadcast_in_dim", "convert_element_type")
            text = operands[0] if is_glue else f"{head}({', '.join(operands)})"
            words |= {
                id(x): text if len(text) <= _MAX_SPELT else f"{head}(...)" for x in eqn.outvars
            }
        return ", ".join(words.get(id(x), _literal(x)) for x in traced.outvars)


def _literal(atom: Any) -> str:
    value = getattr(atom, "val", None)
    return f"{np.asarray(value).item():g}" if value is not None and not np.ndim(value) else "c"


def _with(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


def _specs(ranks: Sequence[int], dtypes: Sequence[Any]) -> Specs:
    pairs = zip(ranks, dtypes, strict=True)
    return tuple(jax.ShapeDtypeStruct((_LENGTH,) * rank, dtype) for rank, dtype in pairs)


def _specs_of(example: Any) -> Specs:
    try:
        arrays = example if isinstance(example, list | tuple) else [example]
        return tuple(jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)) for x in arrays)
    except (TypeError, ValueError):
        raise Error("example= is a tuple of arrays, one for each argument of the pattern") from None


def _parameters(function: Any, default: tuple[str, ...] | None = None) -> tuple[str, ...]:
    """The names of the positional arguments that have no default."""
    if isinstance(function, jnp.ufunc):
        return ("x", "y")[: function.nin]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = tuple(p.name for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty)
    if not names and default is None:
        raise Error("the pattern names no arguments; name them, or give it example=(x, ...)")
    return names

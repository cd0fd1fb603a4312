"""The original program in float64, with rounding that can be played out in other ways.

The module gets one more argument, a seed. With 0 it computes the reference. With any other, each op
that would round in the original adds a random error of the size that rounding, or reordering its
terms, could. How far an output then moves is how far a correct rewrite may move it: hardly at all
for `exp(x)`, more after cancellation, and anywhere after a chaotic loop or a near tie.
"""

import enum
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from .. import deadlines
from ..ir import kinds, raw, values
from ..transform import inlining, tracing
from . import convolutions, expressions

# The random error is up to this many ε: more than real rounding, so that it crosses any threshold
# that real rounding can.
AMPLITUDE = 2

_NARROW = re.compile(r"(?<=[<x])(?:bf16|f16|f32|f8E\w+)(?=>)")
# These keep their own types, with conversions around them.
_ISLANDS = {"chlo.next_after", "sdy.constant"} | kinds.named(
    "stablehlo", "bitcast_convert constant custom_call rng_bit_generator"
)
_TARGET, _LAPACK = "call_target_name", re.compile("lapack_[sd](getrf|potrf|trsm|geqrf|orgqr)_ffi")
_ADDS = kinds.named("stablehlo", "add subtract")
_PRODUCTS = kinds.named("stablehlo", "convolution dot dot_general") | {"chlo.ragged_dot"}
_REDUCTIONS = kinds.named(
    "stablehlo", "all_reduce reduce reduce_scatter reduce_window scatter select_and_scatter"
)
_MIXING = kinds.named("stablehlo", "cholesky fft triangular_solve")
_MULTIPLIES = kinds.named("stablehlo", "divide multiply") | {"chlo.square"}
_APPROXIMATE = kinds.TRANSCENDENTAL | kinds.named("stablehlo", "composite rsqrt sqrt")
_ROUNDING = _APPROXIMATE | _MULTIPLIES | {"stablehlo.convert"}
_PASSING = kinds.named("stablehlo", "broadcast_in_dim negate reshape select slice transpose")


class Scope(enum.Enum):
    """Where errors are added."""

    NOWHERE = enum.auto()
    EVERYWHERE = enum.auto()
    FUSIONS = enum.auto()  # where XLA may or may not fuse a multiply into an add
    CHOICES = enum.auto()  # there, in reductions and in 16-bit floats: all that `exact` lets shift


def build(harnessed: ir.Module, scope: Scope, after: ir.Module | None = None) -> ir.Module:
    """`after`, a rewritten module, widens the scope to wherever it computes something else."""
    with harnessed.context, ir.Location.unknown():
        module = _inlined(harnessed)
        main = raw.symbols(module)["main"]
        block = raw.body(main)
        assert block is not None
        ops = set(map(raw.address, raw.walk(main)))
        kept = None if after is None else _kept(main, after)
        noise = _Noise(_widen(module), ops, scope, kept)
        noise.add_to(block, block.add_argument(values.tensor_type((), np.uint64), main.location))
        raw.update_signature(main)
        convolutions.expand(module)
        module.operation.verify()
    return module


def _kept(main: ir.Operation, after: ir.Module) -> set[ir.Value]:
    """Less the library functions, whose last bit depends on what XLA fuses them with."""
    with after.context, ir.Location.unknown():
        rewritten = _inlined(after)
        theirs = set(expressions.hashes(raw.symbols(rewritten)["main"]).values())
    same = (value for value, key in expressions.hashes(main).items() if key in theirs)
    return {v for v in same if (op := raw.defining_op(v)) is None or op.name not in _APPROXIMATE}


def _inlined(original: ir.Module) -> ir.Module:
    module = raw.clone_module(original)
    for op in raw.walk(module.operation, {"func.func", "func.call"}):
        for name in list(op.attributes):
            if name not in ("callee", "function_type", "sym_name", "sym_visibility"):
                del op.attributes[name]
    inlining.expose(module, max_shared_ops=float("inf"))
    return module


def _routine(op: ir.Operation) -> str | None:
    """Of those of LAPACK's that a kernel may hold."""
    is_call = op.name == "stablehlo.custom_call"
    found = _LAPACK.fullmatch(op.attributes[_TARGET].value) if is_call else None
    return found[1] if found else None


def _is_island(op: ir.Operation) -> bool:
    return op.name in _ISLANDS and not _routine(op)


def _widen(module: ir.Module) -> dict[ir.Value, np.dtype]:
    """Returns the dtype that each floating-point value had."""
    wide = functools.cache(lambda type: ir.Type.parse(_NARROW.sub("f64", str(type))))
    ops = raw.walk(module.operation)
    for op in filter(_routine, ops):
        op.attributes[_TARGET] = ir.StringAttr.get(f"lapack_d{_routine(op)}_ffi")
    islands = [(op, [value.type for value in op.operands]) for op in ops if _is_island(op)]
    dtypes = {}
    for op in ops:
        arguments = [arg for region in op.regions for block in region for arg in block.arguments]
        for value in (*arguments, *op.results):
            spec = values.spec_of(value.type)
            if spec is not None and jnp.issubdtype(spec.dtype, jnp.inexact):
                dtypes[value] = spec.dtype
            if not _is_island(op):
                value.set_type(wide(value.type))
        if op.name == "func.func":
            op.attributes["function_type"] = ir.TypeAttr.get(
                wide(op.attributes["function_type"].value)
            )
        elif op.name == "stablehlo.dot_general" and "algorithm" in op.attributes:
            del op.attributes["algorithm"]

    for op, _ in islands:
        for result in op.results:
            if wide(result.type) != result.type:
                after = ir.InsertionPoint.after(op)
                widened = stablehlo.convert(wide(result.type), result, ip=after)
                result.replace_all_uses_except(widened, widened.owner.operation)
                dtypes[widened] = dtypes.get(result, np.dtype(np.float32))
    for op, types in islands:
        for index, (value, type) in enumerate(zip(op.operands, types, strict=True)):
            if value.type != type:
                op.operands[index] = stablehlo.convert(type, value, ip=ir.InsertionPoint(op))
    return dtypes


class _Noise:
    def __init__(
        self,
        dtypes: dict[ir.Value, np.dtype],
        ops: set[int],
        scope: Scope,
        kept: set[ir.Value] | None,
    ) -> None:
        self.dtypes = dtypes
        self.original_ops = ops
        self.scope, self.kept = scope, kept
        self.sums: dict[ir.Value, ir.Value] = {}  # for a sum, that of its terms' absolute values
        self.products: set[ir.Value] = set()  # what XLA might fuse into an add
        self.templates: dict[Any, ir.Module] = {}

    def add_to(self, block: ir.Block, seed: ir.Value) -> None:
        ops = raw.children(block)
        for op, following in itertools.pairwise(ops):
            if op.name == "sdy.manual_computation":
                body = _with_operand(op, seed)
                self.add_to(body, body.arguments[len(body.arguments) - 1])
            elif op.name in kinds.CONTROL_FLOW:
                for region in op.regions:
                    self.add_to(region.blocks[0], seed)
            elif raw.address(op) in self.original_ops:
                for result in filter(self.dtypes.__contains__, op.results):
                    self.disturb(op, result, seed, following)

    def disturb(self, op: ir.Operation, y: ir.Value, seed: ir.Value, before: ir.Operation) -> None:
        deadlines.check()
        dtype, uses = self.dtypes[y], list(y.uses)
        has_product = not self.products.isdisjoint(op.operands)
        if op.name in _MULTIPLIES or (op.name in _PASSING and has_product):
            self.products.add(y)
        if op.name == "stablehlo.negate" and op.operands[0] in self.sums:
            self.sums[y] = self.sums[op.operands[0]]
        is_choice = op.name in _PRODUCTS | _REDUCTIONS or dtype.itemsize <= 2
        if self.scope is Scope.NOWHERE or not (
            self.scope is Scope.EVERYWHERE
            or (op.name in _ADDS and has_product)
            or (self.scope is Scope.CHOICES and is_choice)
            or (self.kept is not None and y not in self.kept)
        ):
            return
        if (routine := _routine(op)) and y == op.results[0]:  # its error is one in its matrix
            size = self.emit(op, _backward_error, op.operands[0], routine=routine)
            matrix = self.emit(op, _disturbed, op.operands[0], size, seed, dtype=dtype)
            op.operands[0] = self.emit(op, _unsettled, matrix, seed, routine=routine)
        if (size := self.size_of(op, y, before)) is None:
            return
        noisy = self.emit(before, _disturbed, y, size, seed, dtype=dtype)
        for use in uses:
            use.owner.operands[use.operand_number] = noisy
        self.dtypes[noisy] = dtype
        if op.name in _ADDS or op.name in _REDUCTIONS:
            self.sums[noisy] = size
        if y in self.products:
            self.products.add(noisy)

    def size_of(self, op: ir.Operation, y: ir.Value, before: ir.Operation) -> ir.Value | None:
        """What the op's rounding error is proportional to. None if it does not round."""
        reducer = {inner.name for inner in raw.walk(op)} if op.name in _REDUCTIONS else set()
        is_sum = "stablehlo.add" in reducer and reducer.isdisjoint(_ROUNDING)
        if op.name in _ADDS or op.name in _PRODUCTS or is_sum:
            twin = op.clone(ir.InsertionPoint(before)).operation
            for index, value in enumerate(op.operands):
                is_selector = op.name == "stablehlo.select_and_scatter" and index == 0
                if value in self.dtypes and not is_selector:
                    known = self.sums.get(value) if op.name not in _PRODUCTS else None
                    twin.operands[index] = known or self.emit(twin, _absolute, value)
            if op.name != "stablehlo.subtract":
                return twin.results[list(op.results).index(y)]
            return stablehlo.add(*twin.operands, ip=ir.InsertionPoint(before))
        if op.name in _MULTIPLIES and self.dtypes[y].kind != "c":
            settings = {"divides": op.name == "stablehlo.divide", "dtype": self.dtypes[y]}
            return self.emit(before, _product, y, *op.operands, **settings)
        if op.name in _MIXING:
            return self.emit(before, _largest, y)
        if op.name == "stablehlo.convert" and op.operands[0] in self.dtypes:
            was, now = (jnp.finfo(self.dtypes[value]) for value in (op.operands[0], y))
            return y if was.nmant > now.nmant or was.maxexp > now.maxexp else None
        if not reducer.isdisjoint(_ROUNDING):  # such as a product: each term adds an error
            terms = values.spec_of(op.operands[0].type)
            return self.emit(before, _compounded, y, terms=1 if terms is None else terms.size)
        if _routine(op) == "orgqr":
            return self.emit(before, _largest, y)
        return y if op.name in _ROUNDING or _routine(op) else None

    def emit(
        self, before: ir.Operation, function: Callable[..., Any], *operands: ir.Value, **static: Any
    ) -> ir.Value:
        key = function, *(value.type for value in operands), *static.items()
        if key not in self.templates:
            specs = [s for value in operands if (s := values.spec_of(value.type)) is not None]
            bound = functools.partial(function, **static)
            self.templates[key], _ = tracing.trace(bound, specs, ("cpu",), x64=True)
        main = raw.symbols(self.templates[key])["main"]
        return inlining.paste(main, operands, before, relocate=None)[1][0]


def _with_operand(op: ir.Operation, scalar: ir.Value) -> ir.Block:
    """Hands a scalar into a `shard_map`, which cannot see out. Returns its new body."""
    attributes = dict(op.attributes.items())
    shardings = str(attributes["in_shardings"]).removesuffix("]>")
    mesh = re.search(r"<(@[\w$.-]+|mesh<.*?>),", shardings + str(attributes["out_shardings"]))
    separator = ", " * bool(len(op.operands))
    attributes["in_shardings"] = ir.Attribute.parse(
        f"{shardings}{separator}<{mesh and mesh[1]}, []>]>"
    )
    new = ir.Operation.create(
        op.name, [r.type for r in op.results], [*op.operands, scalar], attributes,
        regions=1, ip=ir.InsertionPoint(op),
    ).operation  # fmt: skip
    op.regions[0].blocks[0].append_to(new.regions[0])
    for old, result in zip(op.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()
    body = new.regions[0].blocks[0]
    body.add_argument(scalar.type, new.location)
    return body


def _absolute(x: jax.Array) -> jax.Array:
    return jnp.abs(x).astype(x.dtype)


def _product(y: jax.Array, *factors: jax.Array, divides: bool, dtype: np.dtype) -> jax.Array:
    """`33 / 33` has few digits, and still rounds when XLA multiplies by the reciprocal."""
    last = 1 / factors[-1] if divides else factors[-1]
    return jnp.where(_is_short(factors[0], dtype) & _is_short(last, dtype), y, y * (1 + 2**-40))


def _is_short(x: jax.Array, dtype: np.dtype) -> jax.Array:
    return lax.reduce_precision(x, 11, jnp.finfo(dtype).nmant // 2) == x


def _largest(x: jax.Array) -> jax.Array:
    return jnp.full_like(x, jnp.abs(x).max(initial=0))


def _backward_error(a: jax.Array, routine: str) -> jax.Array:
    """It has many digits, since a division of short numbers rounds too."""
    size = jnp.abs(a)
    if routine == "potrf":
        roots = jnp.sqrt(jnp.diagonal(size, axis1=-2, axis2=-1))
        size = roots[..., None] * roots[..., None, :]
    elif routine in ("getrf", "geqrf"):
        size = jnp.broadcast_to(size.max(-2, keepdims=True, initial=0), a.shape)
    return size * (2 + 2**-40)


def _unsettled(a: jax.Array, seed: jax.Array, routine: str) -> jax.Array:
    """No two LAPACKs agree on the factors of a matrix that is not finite, nor on which infinities
    and NaNs a singular one gives."""
    noise = jnp.sin((lax.iota(np.uint64, a.size).reshape(a.shape) ** 2 + 1) * seed * 1.0)
    is_plain = (
        (a != 0) | ~jnp.eye(a.shape[-1], dtype=bool) if routine == "trsm" else jnp.isfinite(a)
    )
    is_settled = is_plain.all((-2, -1), keepdims=True) | (seed == 0)
    return jnp.where(is_settled, a, jnp.where(seed % 4 == 1, np.nan, noise)).astype(a.dtype)


def _compounded(x: jax.Array, terms: int) -> jax.Array:
    return x * (terms / max(x.size, 1)) ** 0.5 + x


def _disturbed(y: jax.Array, size: jax.Array, seed: jax.Array, dtype: np.dtype) -> jax.Array:
    size = jnp.abs(size)
    if jnp.iscomplexobj(y):
        parts = (_disturbed(part, size, seed, jnp.finfo(dtype).dtype) for part in (y.real, y.imag))
        return lax.complex(*parts)
    info = jnp.finfo(dtype)
    # A hash of the seed, the position and the value, so that a value computed twice stays equal.
    position = lax.iota(np.uint64, y.size).reshape(y.shape)
    bits = (lax.bitcast_convert_type(y, np.uint64) >> 12) + (seed << 52) + (position << 20)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        bits = (bits ^ (bits >> 31)) * np.uint64(multiplier)
    error = (bits.astype(np.int64) >> 32) * (AMPLITUDE * float(info.eps) / 2**31)

    # Numbers with few digits are computed exactly in any order, so their ties stay ties.
    noisy = jnp.where(_is_short(y, dtype) & _is_short(size, dtype), y, y + size * error)
    noisy = jnp.where(jnp.abs(noisy) < float(info.tiny), y * 0, noisy)
    noisy = jnp.where(size > float(info.max), jnp.copysign(np.inf, y), noisy)
    return jnp.where((seed != 0) & jnp.isfinite(y) & jnp.isfinite(size), noisy, y)

"""Runs a pipeline on a nested `jax.jit` while JAX lowers it.

A jit is picked out by its `name` parameter, which each of JAX's transformations hands on
untouched. So the pipeline survives `grad`, `vmap`, `checkify` and the rest with no rule of ours
for any of them, and sees the program that results. A primitive of our own would need all those
rules, and JAX 0.10 does not offer them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core.primitives import jit_p
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from .. import compat
from ..analysis import propagation
from ..gpu import streams
from ..ir import callbacks, compiler_options, locations, raw
from ..pipeline import numerics
from ..pipeline import target as targets
from ..pipeline.runner import Pipeline
from ..transform import inlining, sealing
from . import hooks, linking, outermost, reporting


@dataclasses.dataclass(eq=False)
class Request:
    pipeline: Pipeline
    target: targets.Target | None
    has_warned: bool = False


class Tag(str):
    """A function's name that carries a request. It equals no plain string, for JAX's caches."""

    request: Request

    def __new__(cls, name: str, request: Request) -> "Tag":
        tag = super().__new__(cls, name)
        tag.request = request
        return tag

    def __getnewargs__(self) -> tuple[str, Request]:  # type: ignore[override]
        return str(self), self.request

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tag) and str(self) == str(other) and self.request == other.request

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


_TRIAL = Tag("trial", Request(Pipeline((), numerics.DEFAULT), None))


def require_hook(name: str, platforms: tuple[str, ...] | None = None) -> None:
    """Starts no backend. Without one, the check waits until the outermost jit is lowered."""
    if compat.has_backend() and not hooks.is_lowering_hooked(_TRIAL, platforms):
        raise hooks.lowering_error(name)


def _check_lowering(jaxpr: Any, platforms: tuple[str, ...]) -> None:
    if not hooks.is_lowering_hooked(_TRIAL, platforms):
        for name in compat.jit_names(jaxpr):
            if isinstance(name, Tag):
                raise hooks.lowering_error(name)


def _target(ctx: mlir.LoweringRuleContext, request: Request) -> targets.Target:
    platforms = tuple(ctx.platforms or ctx.module_context.platforms)
    device = compat.lowering_device(ctx.module_context) if platforms == ("cuda",) else None
    target = targets.for_platforms(platforms, request.target, targets.architecture_of(device))
    return target if compat.is_for_export(ctx.module_context) else linking.staying(target)


def _splice(
    ctx: mlir.LoweringRuleContext, args: tuple[Any, ...], tag: Tag, lower: Callable[..., Any]
) -> Any:
    """Lowers into a module of its own, rewrites that, and calls it from the outer module."""
    outer = ctx.module_context
    effects = list(ctx.tokens_in.effects())
    inputs = (list(ctx.dim_var_values), [ctx.tokens_in.get(effect) for effect in effects], args)
    operands, in_tree = jax.tree.flatten(inputs)

    module = ir.Module.create()
    module.operation.attributes[raw.NUM_PARTITIONS] = mlir.i32_attr(compat.partitions(outer))
    table = ir.SymbolTable(module.operation)
    scratch = compat.scratch_context(
        outer, module, ip=ir.InsertionPoint(module.body), symbol_table=table
    )
    in_types = [operand.type for operand in operands]
    main = func.FuncOp("main", (in_types, []), ip=scratch.ip)
    table.insert(main)
    with ir.InsertionPoint(main.add_entry_block()):
        dims, tokens, inner_args = in_tree.unflatten(main.arguments)
        inner = ctx.replace(
            module_context=scratch,
            dim_var_values=dims,
            const_lowering={},
            tokens_in=mlir.TokenSet(dict(zip(effects, tokens, strict=True))),
            tokens_out=None,
        )
        outputs = list(lower(inner, *inner_args))
        tokens_out = inner.tokens_in if inner.tokens_out is None else inner.tokens_out
        results, out_tree = jax.tree.flatten(([tokens_out.get(e) for e in effects], outputs))
        func.return_(results)
    out_types = list(raw.update_signature(main.operation).results)
    _unwrap_call(module, main.operation)

    module.operation.attributes[propagation.BOUNDARY] = _boundary(operands, len(out_types))

    target = _target(ctx, tag.request)
    with callbacks.kept_in(None if compat.is_for_export(outer) else outer.host_callbacks):
        remarks = tag.request.pipeline.run(module, target)
    remarks += streams.unheeded(module, target)
    compiler_options.require(outer.module, compiler_options.needed(module))
    tag.request.has_warned |= any(remark.kind == "warning" for remark in remarks)
    reporting.report(remarks, str(tag))
    sealing.seal(module)

    symbol = mlir.merge_mlir_modules(outer.module, _symbol(tag), module, outer.symbol_table)
    # The enclosing jit has the same name already, and a profile should show it once.
    _, stack = locations.split_name(ir.Location.current)
    call = func.CallOp(
        out_types, symbol, operands, loc=locations.with_name(str(ctx.name_stack), stack)
    )
    tokens, outputs = out_tree.unflatten(call.results)
    if effects:
        ctx.set_tokens_out(mlir.TokenSet(dict(zip(effects, tokens, strict=True))))
    return outputs


def _boundary(operands: list[ir.Value], results: int) -> ir.Attribute:
    """The shardings of the whole program's arguments and results, if the jit is all of it."""
    function = ir.InsertionPoint.current.block.owner.operation
    is_main = function.name == "func.func" and raw.symbol_name(function) == "main"
    if not (outermost.is_ours() and is_main) or any(map(raw.defining_op, operands)):
        return ir.UnitAttr.get()
    found = {}
    if arguments := function.attributes.get("arg_attrs"):
        numbers = (ir.BlockArgument(operand).arg_number for operand in operands)
        found["arg_attrs"] = ir.ArrayAttr.get([arguments[number] for number in numbers])
    if len(function.attributes.get("res_attrs") or ()) == results > 0:
        found["res_attrs"] = function.attributes["res_attrs"]
    return ir.DictAttr.get(found)


def _unwrap_call(module: ir.Module, main: ir.Operation) -> None:
    """JAX lowers a jit to a call. Passes expect the program in `main` itself."""
    functions = raw.symbols(module)
    (call,) = raw.walk(main, {"func.call"})
    callee = functions[raw.callee_name(call)]
    if raw.FRONTEND_ATTRIBUTES not in call.attributes:
        _, results = inlining.paste(callee, list(call.operands), call, relocate=None)
        for old, new in zip(call.results, results, strict=True):
            old.replace_all_uses_with(new)
        call.erase()
        callee.erase()


def _symbol(name: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in name) + "_rewritten"


def _wrap_lowering(stock: Callable[..., Any]) -> Callable[..., Any]:
    def lowering(ctx: mlir.LoweringRuleContext, *args: Any, name: str, **params: Any) -> Any:
        if not isinstance(name, Tag):
            return stock(ctx, *args, name=name, **params)
        hooks.reached()
        return _splice(ctx, args, name, functools.partial(stock, name=_symbol(name), **params))

    return lowering


def _wrap_impl(stock: Callable[..., Any]) -> Callable[..., Any]:
    """An outermost jit is not lowered by the rule above. A tagged one can become outermost when
    something evaluates a jaxpr equation by equation, so it is nested again."""

    def impl(*args: Any, name: str, **params: Any) -> Any:
        if not isinstance(name, Tag):
            return stock(*args, name=name, **params)
        with jax.disable_jit(False):
            return jax.jit(lambda *xs: jit_p.bind(*xs, name=name, **params))(*args)

    return impl


@functools.cache
def install() -> None:
    """Hooks into JAX, once. A jit without a tag goes straight to JAX's own code."""
    compat.hide_from_tracebacks(__file__)
    compat.wrap_jit_lowering(_wrap_lowering)
    jit_p.def_impl(_wrap_impl(jit_p.impl))
    outermost.install(_check_lowering)

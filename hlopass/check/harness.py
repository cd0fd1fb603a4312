"""Gives a module a `main` that takes and returns plain arrays, and has no side effects."""

from collections.abc import Iterator

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo

from ..errors import Error
from ..formats import check_dialect
from ..ir import locations, raw
from ..ir.callbacks import is_callback
from ..transform import foreign

_FORBIDDEN = {
    "stablehlo.rng": "draws different numbers on each run",
    **{f"stablehlo.{n}": "has side effects" for n in ("infeed", "outfeed", "send", "recv")},
}


class Unrunnable(Error):
    """A module that cannot be run here, through no fault of its own."""


def _target(call: ir.Operation) -> str:
    return call.attributes["call_target_name"].value


def is_check(op: ir.Operation) -> bool:
    return op.name == "stablehlo.custom_call" and _target(op).startswith(check_dialect.PREFIX)


def _is_token(value: ir.Value) -> bool:
    return str(value.type) == "!stablehlo.token"


def mute(module: ir.Module) -> int:
    """Removes the callbacks that only have an effect, such as prints, and returns how many.

    Any other effect makes the module unrunnable, because running it would repeat that effect.
    """
    muted = 0
    for op in raw.walk(module.operation, {"stablehlo.custom_call", *_FORBIDDEN}):
        flag = op.attributes.get("has_side_effect")
        if op.name not in _FORBIDDEN and (flag is None or not flag.value or is_check(op)):
            continue
        if not is_callback(op) or not all(map(_is_token, op.results)):
            what = "a callback" if is_callback(op) else op.name
            where = f" at {place}" if (place := locations.source_line(op)) else ""
            raise Unrunnable(f"{what}{where} {_FORBIDDEN.get(op.name, 'has side effects')}")
        for token in op.results:
            token.replace_all_uses_with(stablehlo.create_token(ip=ir.InsertionPoint(op)))
        op.erase()
        muted += 1
    return muted


def entries(module: ir.Module) -> list[ir.Operation]:
    """Its `main`, or else the public functions that no other calls."""
    functions = {name: op for name, op in raw.symbols(module).items() if op.name == "func.func"}
    public = [op for op in functions.values() if raw.is_public(op)]
    called = {raw.callee_name(call) for call in raw.walk(module.operation, {"func.call"})}
    uncalled = [op for op in public if raw.symbol_name(op) not in called]
    found = [functions["main"]] if "main" in functions else uncalled or public
    if not found or not all(map(raw.body, found)):
        raise Unrunnable("the module has no public function to run")
    return found


def wrap(module: ir.Module) -> ir.Type:
    """Adds a `main` that calls each of the `entries`. Returns its type.

    Donation, layouts and shardings then stop at that call, and tokens and tuples inside it.
    """
    for op in foreign.ops(module):
        raise Unrunnable(f"nothing here can run {op.name}, which is of an unknown dialect")
    symbols, outermost = raw.symbols(module), entries(module)
    if "main" in symbols:
        name = "main" + "_" * max(map(len, symbols))
        ir.SymbolTable.replace_all_symbol_uses("main", name, module.operation)
        symbols["main"].attributes["sym_name"] = ir.StringAttr.get(name)

    main = func.FuncOp("main", ([], []), ip=ir.InsertionPoint(module.body))
    block = main.add_entry_block()
    results: list[ir.Value] = []
    with ir.InsertionPoint(block):
        for entry in outermost:
            entry.attributes["sym_visibility"] = ir.StringAttr.get("private")
            signature = entry.attributes["function_type"].value
            arguments = [_argument(block, type) for type in signature.inputs]
            call = func.CallOp(list(signature.results), raw.symbol_name(entry), arguments)
            results += (leaf for result in call.results for leaf in _leaves(result))
        func.return_(results)
    return raw.update_signature(main.operation)


def replicate(module: ir.Module) -> None:
    """Has every device take and return whole arrays, whatever the program does with them."""
    symbols = raw.symbols(module)
    mesh = next((op.attributes["sym_name"] for op in symbols.values() if _is_mesh(op)), None)

    def whole(type: ir.Type) -> ir.Attribute:
        if mesh is None:
            return ir.Attribute.parse('{mhlo.sharding = "{replicated}"}')
        axes = ", ".join(["{}"] * type.rank)
        return ir.Attribute.parse(f"{{sdy.sharding = #sdy.sharding<@{mesh}, [{axes}]>}}")

    attributes = symbols["main"].attributes
    signature = attributes["function_type"].value
    attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(whole, signature.inputs)))
    attributes["res_attrs"] = ir.ArrayAttr.get(list(map(whole, signature.results)))


def _is_mesh(op: ir.Operation) -> bool:
    return op.name == "sdy.mesh" and '"=' in str(op.attributes["mesh"])  # it has axes


def _argument(block: ir.Block, type: ir.Type) -> ir.Value:
    if isinstance(type, ir.TupleType):
        return stablehlo.tuple([_argument(block, type.get_type(i)) for i in range(type.num_types)])
    if str(type) == "!stablehlo.token":
        return stablehlo.create_token()
    return block.add_argument(type, ir.Location.unknown())


def _leaves(value: ir.Value) -> Iterator[ir.Value]:
    if isinstance(value.type, ir.TupleType):
        for index in range(value.type.num_types):
            yield from _leaves(stablehlo.get_tuple_element(value, index))
    elif not _is_token(value):
        yield value

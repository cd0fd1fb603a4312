"""The LLVM instructions for a node that only computes."""

from .builder import Builder, Register, constant, integers
from .scalars import Node, bits

_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_INTRINSICS = {"min": "minimum", "max": "maximum"}


def element(dtype: str) -> str:
    return {"f32": "float", "f64": "double"}.get(dtype, "i" + dtype[1:])


def apply(b: Builder, op: str, dtype: str, *xs: Register) -> Register:
    """`dtype` is that of the operands."""
    kind, x = dtype[0], xs[0]
    if kind == "f":
        if op in _COMPARISONS:
            return b.binary(f"fcmp {_COMPARISONS[op]}", *xs)
        if op == "min" and all(y.name.startswith("%") for y in xs):
            return _minimum(b, *xs)
        if op == "neg":
            return b.new(x.element, x.lanes, f"fneg {x}")
        is_plain = op in ("add", "sub", "mul", "div")
        return b.binary("f" + op, *xs) if is_plain else b.intrinsic(_INTRINSICS.get(op, op), *xs)
    sign = "s" if kind == "i" else "u"
    if op in _COMPARISONS:
        return b.binary(f"icmp {sign * (op[0] == 'l')}{op}", *xs)
    if op in ("min", "max"):
        return b.intrinsic(sign + op, *xs)
    if op in ("ctpop", "ctlz"):
        return b.intrinsic(op, x, *[constant(0, "i1")] * (op == "ctlz"))
    names = {"div": sign + "div", "rem": sign + "rem", "shr": "ashr" if kind == "i" else "lshr"}
    return b.binary(names.get(op, op), *xs)


def _minimum(b: Builder, x: Register, y: Register) -> Register:
    """Half as long as LLVM's on x86. Taken both ways round, a plain minimum differs only for NaN
    and zeros, and then the union of the bits is NaN or -0."""
    whole = "i32" if x.element == "float" else "i64"
    ways = (b.select(b.binary("fcmp olt", p, q), p, q) for p, q in ((x, y), (y, x)))
    return b.cast(
        "bitcast", b.binary("or", *(b.cast("bitcast", z, whole) for z in ways)), x.element
    )


def compute(b: Builder, node: Node, xs: list[Register]) -> Register:
    x, to = xs[0], element(node.dtype)
    match node.op:
        case "select":
            return b.select(*xs)
        case "convert":
            return _converted(b, x, node.args[0].dtype, node.dtype)
        case "bitcast":
            return b.cast("bitcast", x, to)
        case "from_half":
            return b.cast("fpext", b.cast("bitcast", x, "half"), to)
        case "to_half":
            return b.cast("bitcast", b.cast("fptrunc", x, "half"), to)
        case "lanes":
            return b.binary("add", b.cast("trunc", x, to), integers(range(x.lanes)))
        case "library":
            return _from_library(b, node.data + "f" * (to == "float"), *xs)
    return apply(b, node.op, node.args[0].dtype, *xs)


def _converted(b: Builder, x: Register, old: str, new: str) -> Register:
    signs = {"i": "si", "u": "ui", "f": "fp"}
    if (old[0] == "f") != (new[0] == "f"):
        return b.cast(f"{signs[old[0]]}to{signs[new[0]]}", x, element(new))
    if bits(old) == bits(new):
        return x
    widening = {"i": "sext", "u": "zext", "f": "fpext"}[old[0]]
    narrowing = "fptrunc" if old[0] == "f" else "trunc"
    return b.cast(widening if bits(old) < bits(new) else narrowing, x, element(new))


def _from_library(
    b: Builder, name: str, needed: Register, otherwise: Register, *xs: Register
) -> Register:
    result, lanes = b.variable(otherwise), otherwise.lanes
    is_any = needed
    if lanes:
        mask = b.new(f"i{lanes}", 0, f"bitcast {needed} to i{lanes}")
        is_any = b.binary("icmp ne", mask, 0)
    with b.when(is_any):
        result.set(b.select(needed, b.call(_in_each_lane(b, name, xs), *xs), otherwise))
    return result.get()


def _in_each_lane(caller: Builder, name: str, xs: tuple[Register, ...]) -> str:
    """A function of vectors, so that each use costs one call to compile."""
    model = xs[0]
    own = f"{name}.{model.lanes}" if model.lanes else name
    if model.lanes and own not in caller.declarations:
        b = Builder(caller.declarations)
        args = [model._replace(name=f"%x{k}") for k in range(len(xs))]
        slots = [b.variable(arg) for arg in args]
        with b.loop(constant(0), constant(model.lanes)) as lane:
            places = [b.offset(slot.slot, model.element, lane) for slot in slots]
            b.store(b.call(name, *(b.load(place, model.element) for place in places)), places[0])
        head = f"private {model.type} @{own}({', '.join(map(str, args))}) noinline"
        caller.declarations[own] = b.function(head, slots[0].get())
    return own

"""The `check` ops of a test file: what they compare becomes results, which are judged here."""

import dataclasses

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func

from ..errors import Error
from ..formats.check_dialect import PREFIX
from ..ir import locations, raw
from ..transform import inlining
from .contract import distance, identical
from .harness import Unrunnable, is_check

# Where a custom call gives none, those of StableHLO's interpreter.
_BOUNDS = {"tolerance": 1e-3, "min_ulp_difference": 0, "max_ulp_difference": 3}


@dataclasses.dataclass(frozen=True)
class Expectation:
    kind: str
    place: locations.SourceLine | None
    bounds: dict[str, float]

    def complaint(self, actual: np.ndarray, expected: np.ndarray) -> str | None:
        if actual.shape != expected.shape or actual.dtype != expected.dtype:
            return f"{self.place}: {self.kind}: the two types differ"
        with np.errstate(all="ignore"):
            holds = identical(actual, expected, with_signs=False)
            if self.kind == "expect_almost_eq":
                gaps = np.maximum(*map(distance, _parts(actual), _parts(expected)))
                slack = 1 + 1e-9  # for a bound that is met exactly in decimal
                holds |= np.isfinite(actual) & (gaps <= self.bounds["tolerance"] * slack)
            elif self.kind == "expect_close":
                ulps = np.maximum(*map(_ulps, _parts(actual), _parts(expected)))
                least, most = self.bounds["min_ulp_difference"], self.bounds["max_ulp_difference"]
                holds = (least <= ulps) & (ulps <= most)
        if np.all(holds):
            return None
        at = np.unravel_index(np.argmin(holds), actual.shape)
        where = f" at [{', '.join(map(str, at))}]" * bool(at)
        return f"{self.place}: {self.kind}: got {actual[at]!s}{where}, expected {expected[at]!s}"


def _parts(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x, x)


def _ulps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    first, second = (np.abs(x).view(f"u{x.itemsize}").astype(np.uint64) for x in (a, b))
    apart = np.maximum(first, second) - np.minimum(first, second)
    ulps = np.where(np.signbit(a) == np.signbit(b), apart, first + second)
    is_finite = np.isfinite(a) & np.isfinite(b)
    return np.where(identical(a, b, with_signs=False), 0, np.where(is_finite, ulps, np.inf))


def expose(module: ir.Module) -> list[Expectation]:
    """Each check's two arrays are added to the results of a harnessed module's `main`."""
    if not any(map(is_check, raw.walk(module.operation, {"stablehlo.custom_call"}))):
        return []
    for function in raw.symbols(module).values():
        for name in {"arg_attrs", "res_attrs"}.intersection(function.attributes):
            del function.attributes[name]
    inlining.expose(module, max_shared_ops=float("inf"))
    main = raw.symbols(module)["main"]
    (end,) = raw.walk(main, {"func.return"})
    results, found = list(end.operands), []
    for op in filter(is_check, raw.walk(module.operation, {"stablehlo.custom_call"})):
        kind = op.attributes["call_target_name"].value.removeprefix(PREFIX)
        place = locations.source_line(op)
        if op.parent != main:
            raise Unrunnable(f"the check at {place} is in a loop or a branch, or is never reached")
        if kind not in ("expect_eq", "expect_almost_eq", "expect_close") or len(op.operands) != 2:
            raise Unrunnable(f"the check at {place} is of an unknown kind, {kind}")
        try:
            own = {
                name: float(op.attributes[name].value) for name in _BOUNDS if name in op.attributes
            }
        except (AttributeError, TypeError, ValueError):
            raise Error(f"a bound of the check at {place} is no number") from None
        found.append(Expectation(kind, place, _BOUNDS | own))
        results += op.operands
        op.erase()
    func.ReturnOp(results, ip=ir.InsertionPoint(end))
    end.erase()
    return found

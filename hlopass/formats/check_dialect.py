"""The `check` ops of StableHLO's test files, which jaxlib cannot parse.

Each is spelt as the custom call that StableHLO's interpreter takes for the same check, on the same
lines. The op's own bounds, which differ from the call's, go along as attributes.
"""

import itertools
import re

from . import text

PREFIX = "check."

_VALUE = r"%[\w$.-]+(?:#\d+)?"
_TYPE = r"tensor<(?:[^<>]|<(?:[^<>]|<[^<>]*+>)*+>)*+>"
_OP = re.compile(
    rf"(?<![\w@.$-])check\.(?:expect_)?(?P<kind>eq|almost_eq|close)(?:_const)?\s*+"
    rf"(?P<actual>{_VALUE})\s*+,\s*+"
    rf"(?:(?P<expected>{_VALUE})|dense<(?P<dense>[^<>]*+)>|(?P<bare>[^:{{}}<>=%]*+))"
    rf"(?P<settings>(?:[^:{{}}]|\{{[^{{}}]*+\}})*+):\s*+(?P<type>{_TYPE})(?:\s*+,\s*+{_TYPE})?"
    r"(?P<more>(?:\s*+,\s*+tolerance\s*+=\s*+[\w.+-]++)?(?:[ \t]*+\{[^{}]*+\})?)"
)
_SETTING = re.compile(r"(tolerance|m(?:in|ax)_ulp_difference)\s*=\s*([\d.]+(?:[eE][+-]?\d+)?)")
_BOUNDS = {"eq": {}, "almost_eq": {"tolerance": "0.0001"}, "close": {"max_ulp_difference": "1"}}


def as_custom_calls(source: str) -> str:
    if PREFIX not in source:
        return source
    # With the strings and comments blanked, but for the hex strings that hold constants.
    code = text.STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0].startswith('"0x') else " " * len(found[0]), source
    )
    numbers, pieces, end = itertools.count(), list[str](), 0
    for op in _OP.finditer(code):
        spelt, type, expected = "", op["type"], op["expected"]
        if expected is None:
            expected, value = f"%check_expected_{next(numbers)}", op["dense"] or op["bare"] or ""
            spelt = f"{expected} = stablehlo.constant dense<{value}> : {type} "
        bounds = _BOUNDS[op["kind"]] | dict(_SETTING.findall(op["settings"] + op["more"]))
        attributes = "".join(f', {name} = "{bound}"' for name, bound in bounds.items())
        spelt += f"stablehlo.custom_call @{PREFIX}expect_{op['kind']}({op['actual']}, {expected}) "
        spelt += f"{{has_side_effect = true{attributes}}} : ({type}, {type}) -> ()"
        pieces += source[end : op.start()], " ".join(spelt.split()), "\n" * op[0].count("\n")
        end = op.end()
    return "".join([*pieces, source[end:]])

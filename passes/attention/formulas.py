"""The ops by which a kernel works out a mask or a bias, so that no array of them need be stored."""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

LEAF, NUMBER = "leaf", "number"
FLOATS = "bfloat16", "float16", "float32"
DTYPES = "bool", "int32", "int64", *FLOATS

# In cuTile, and in JAX.
TABLE: dict[str, tuple[str, Callable[..., Any]]] = {
    "EQ": ("{} == {}", operator.eq),
    "NE": ("~({} == {})", operator.ne),
    "LT": ("{} < {}", operator.lt),
    "LE": ("{} <= {}", operator.le),
    "GT": ("{} > {}", operator.gt),
    "GE": ("{} >= {}", operator.ge),
    "and": ("{} & {}", operator.and_),
    "or": ("{} | {}", operator.or_),
    "not": ("~{}", operator.invert),
    "select": ("ct.where({}, {}, {})", jnp.where),
    "convert": ("{}", lambda x: x),
    "abs": ("ct.abs({})", abs),
    "negate": ("-{}", operator.neg),
    "add": ("{} + {}", operator.add),
    "subtract": ("{} - {}", operator.sub),
    "multiply": ("{} * {}", operator.mul),
}
ARITHMETIC = "add", "subtract", "multiply"
WRAPPING = {
    "add": "ct.wrapping_add({}, {})",
    "subtract": "ct.wrapping_sub({}, {})",
    "multiply": "ct.wrapping_mul({}, {})",
}

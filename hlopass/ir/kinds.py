"""Ops by kind."""


def named(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


TRANSCENDENTAL = named(
    "stablehlo",
    "atan2 cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one logistic power "
    "sine tan tanh",
) | named(
    "chlo",
    "acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma polygamma "
    "sinh tan zeta",
)
ELEMENTWISE = (
    TRANSCENDENTAL
    | {"hlopass.rounded"}
    | named("chlo", "conj is_inf is_neg_inf is_pos_inf next_after square")
    | named(
        "stablehlo",
        "abs add and ceil clamp compare complex convert count_leading_zeros divide floor fma "
        "imag is_finite maximum minimum multiply negate not or popcnt real reduce_precision "
        "remainder round_nearest_afz round_nearest_even rsqrt select shift_left "
        "shift_right_arithmetic shift_right_logical sign sqrt subtract xor",
    )
)
CONTROL_FLOW = named("stablehlo", "case if while")
# Other ops' regions, such as a reduction's, hold scalar code.
BLOCK_HOLDERS = CONTROL_FLOW | {"func.func", "sdy.manual_computation", "sdy.named_computation"}
BROADCAST = "stablehlo.broadcast_in_dim"
BARRIER = "stablehlo.optimization_barrier"
COMMUTATIVE = named("stablehlo", "add and maximum minimum multiply or xor")

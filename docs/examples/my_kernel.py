"""Replaces each RMS norm with a launch of our own cuTile kernel. Exporting needs no GPU."""

import cuda.tile as ct
import jax
import jax.numpy as jnp

import hlopass
from hlopass import Op, Rewriter, Value, rule
from hlopass.gpu import cutile


@ct.kernel
def rms_norm(x, out, eps: float, width: ct.Constant[int]):
    row = ct.load(x, (ct.bid(0), 0), (1, width), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (ct.bid(0), 0), row * ct.rsqrt(ct.sum(row * row) / x.shape[1] + eps))


@rule("stablehlo.multiply", numerics="rounding")
def rows_to_kernel(op: Op, rw: Rewriter) -> tuple[Value, ...]:
    """x * rsqrt(mean(x * x) + eps) -> cutile_launch"""

    def operands(value: Value, name: str) -> tuple[Value, ...]:
        return rw.expect(value, f"stablehlo.{name}").operands

    x, scale = op.operands
    (scale,) = operands(scale, "broadcast_in_dim")
    mean, eps = operands(*operands(scale, "rsqrt"), "add")
    total, count = operands(mean, "divide")
    reduce = rw.expect(*operands(total, "broadcast_in_dim"), "stablehlo.reduce")
    squares, start = reduce.operands
    if x.ndim != 2 or x.dtype != jnp.float32 or scale.shape != (x.shape[0], 1):
        rw.decline("it does not scale the rows of a float32 matrix")
    is_sum = [inner.name for inner in reduce.blocks[0]] == ["stablehlo.add", "stablehlo.return"]
    is_mean = (reduce.attr("dimensions"), start.constant, count.constant) == ((1,), 0, x.shape[1])
    if not (is_sum and is_mean and operands(squares, "multiply") == (x, x)) or eps.constant is None:
        rw.decline("the scale is not that of an RMS norm")

    width = 1 << (x.shape[1] - 1).bit_length()
    arguments = x, cutile.Output(x.shape, x.dtype), eps.constant, width
    return cutile.launch(rw, (x.shape[0],), rms_norm, arguments)


def model(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


if __name__ == "__main__":
    x = jax.ShapeDtypeStruct((4096, 1000), jnp.float32)
    print(hlopass.explain(model, x, pipeline=rows_to_kernel, target="sm_90"))
    exported = hlopass.export(model, pipeline=rows_to_kernel, target="sm_90")(x)
    print(len(exported.serialize()), "bytes")

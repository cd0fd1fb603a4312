"""A `stablehlo.reduce` that the rules understand.

On floats they all need `rounding`, even for a min or a max: its producer may move between YNNPACK
and XLA's own code, whose `exp` and the like differ in the last bit.
"""

import dataclasses
from collections.abc import Callable

import jax

from hlopass import Op, Rewriter, Value
from hlopass.analysis.producers import ProducerGraph
from hlopass.ir.kinds import ELEMENTWISE, named
from hlopass.ops import Boundary, Reduce
from hlopass.transform.slicing import View

from . import combiners
from .combiners import Combiner

_PASSING = (
    ELEMENTWISE
    | Boundary.names
    | named("stablehlo", "broadcast_in_dim optimization_barrier reshape transpose")
)


@dataclasses.dataclass(frozen=True)
class Reduction:
    op: Reduce
    operand: Value
    axes: tuple[int, ...]
    length: int  # how many terms each result has
    combiner: Combiner

    @property
    def is_full(self) -> bool:
        return self.op.result.size == 1

    def producers(self, recompute: Callable[[Op], bool] = lambda op: False) -> ProducerGraph:
        return ProducerGraph([self.operand], [self.op], recompute)

    def repeated(self, terms: Value, view: View, rw: Rewriter) -> Value:
        """The same reduction of a view of its terms, in which the kept axes keep their order."""
        axes, shape = view.places(self.axes), self.op.result.shape
        return rw.emit(_reduced, terms, combiner=self.combiner, axes=axes, shape=shape)


def _reduced(
    x: jax.Array, combiner: Combiner, axes: tuple[int, ...], shape: tuple[int, ...]
) -> jax.Array:
    return combiner.reduce_as_written(x, axes).reshape(shape)


def is_spread(value: Value, steps: int = 8) -> bool:
    """Whether a few elementwise ops lead from it to a broadcast that repeats it."""
    users = (op for op in value.users if len(op.results) == 1 and op.name in _PASSING)
    return steps > 0 and any(
        op.result.size > value.size or is_spread(op.result, steps - 1) for op in users
    )


def is_of_one_array(op: Op) -> bool:
    return len(op.results) == 1


def match(op: Reduce, rw: Rewriter) -> Reduction:
    """Declines unless the op may be regrouped in any way."""
    operand, init = op.inputs[0], op.inits[0]
    return Reduction(op, operand, op.axes, op.length, combiners.of(op, operand, init, rw))

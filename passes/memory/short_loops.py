"""Unrolls the short, exact loops in which JAX makes random bits and searches, so that they tile."""

from hlopass import Rewriter
from hlopass.analysis.memory import size_of
from hlopass.cpu import kernels
from hlopass.ops import Loop
from hlopass.transform.vectorizing import Vectorizer, can_vectorize


def unroll(limit: int, rw: Rewriter) -> None:
    """Only those whose carries, before and after a step, would take half of the limit. XLA runs
    them slower unrolled."""
    for loop in (loop for loop in rw.ops(Loop) if loop.is_alive and can_vectorize(loop)):
        carries = loop.carries
        held = sum(size_of(carry.start) for carry in carries if not carry.is_invariant)
        if 4 * held > limit and kernels.is_unrolled(loop):
            with rw.at(loop):
                state = [carry.start for carry in carries]
                for _ in range(loop.trip_count or 0):
                    step = Vectorizer(
                        rw, 0, {}, dict(zip((c.before for c in carries), state, strict=True))
                    )
                    for op in loop.body[:-1]:
                        step.add(op)
                    state = [step.get(carry.after) for carry in carries]
                rw.replace(loop, state)

"""Looking at the ops of a lowered function."""

import jax

import hlopass

from . import lowered


def inspect(function, *args, look):
    """What `look(rw)` returns, with the function's calls inlined. No handle may be a part of it."""
    found = []

    class Look(hlopass.Pass):
        sees_through_calls = True

        def run(self, rw):
            found.append(look(rw))

    with hlopass.frontend.reporting.collecting():
        hlopass.rewrite(lowered(jax.jit(function), *args), Look())
    return found[0]

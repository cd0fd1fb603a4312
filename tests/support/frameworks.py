"""Flax NNX reads JAX's private names, so it cannot always be imported beside the newest JAX."""

import pytest


def load_nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)

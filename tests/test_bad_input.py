"""Whatever is given as a pipeline or a program, only `hlopass.Error` comes out."""

import contextlib

import hypothesis
import jax
import jax.numpy as jnp
import pytest
from hypothesis import strategies as st

import hlopass
from hlopass.ir import raw
from support import spec

pytestmark = pytest.mark.filterwarnings("ignore::hlopass.PassWarning")
seeded = hypothesis.settings(max_examples=400, derandomize=True, deadline=None, database=None)

JITTED = jax.jit(lambda x: jnp.where(x > 0, jnp.cos(x), 0).sum())
LOWERED, EXPORTED = JITTED.lower(spec(40)), jax.export.export(JITTED)(spec(40))
FORMS = {
    "text": LOWERED.as_text().encode(),
    "utf-16": LOWERED.as_text().encode("utf-16"),
    "hlo": LOWERED.as_text("hlo").encode(),
    "bytecode": raw.to_bytecode(LOWERED.compiler_ir()),
    "portable": EXPORTED.mlir_module_serialized,
    "exported": bytes(EXPORTED.serialize()),
}

NAMES = ["default", "inline", "restructure-reductions", "cse", "canonicalize", "cpu", "func.func"]
KEYS = ["force", "disable", "top-down", "max-iterations", "disable-patterns", "cores", "jax"]
NOISE = st.sampled_from([*"{}(),=\"'\\ \n\0é\ud800", "true", "fold", "-1", "9" * 5000]) | st.text()
OPTION = st.tuples(st.sampled_from(KEYS), st.lists(NOISE, max_size=3).map("".join)).flatmap(
    lambda pair: st.sampled_from(["{%s=%s}" % pair, '{%s="%s"}' % pair])  # noqa: UP031
)
SPELLINGS = st.one_of(
    st.tuples(st.sampled_from(NAMES), OPTION).map("".join),
    st.lists(st.sampled_from(NAMES + KEYS) | OPTION | NOISE, max_size=8).map("".join),
)


def rewrites_or_refuses(program, **options):
    with contextlib.suppress(hlopass.Error):
        assert type(hlopass.rewrite(program, **options)) is type(program)


@seeded
@hypothesis.given(SPELLINGS)
def test_pipelines_and_targets(spelling):
    rewrites_or_refuses(FORMS["text"], pipeline=spelling)
    rewrites_or_refuses(FORMS["text"], pipeline="", target=spelling)


@seeded
@hypothesis.given(st.binary() | st.text(st.characters()))
def test_anything_as_a_program(program):
    rewrites_or_refuses(program)


@pytest.mark.parametrize("form", FORMS)
@hypothesis.settings(seeded, max_examples=40)
@hypothesis.given(st.randoms(use_true_random=False), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_programs(form, random, inserted, removed):
    data = FORMS[form]
    at = random.randrange(len(data))
    rewrites_or_refuses(data[:at] + inserted + data[at + removed :])

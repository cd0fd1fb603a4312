"""Running one built-in rule at a time."""

import dataclasses

import jax
import numpy as np

import hlopass
from hlopass.pipeline import building

FORCED = "restructure-reductions{force=true}"
RULES = "default{disable=outline-kernels}"


def alone(*names):
    """The pass that has these rules, with no others, applied wherever they are legal."""
    for step in building.build("default"):
        own = {rule.name for rule in step.options.rules}
        if own >= {*names}:
            return type(step.options)(force=True, disable=",".join(sorted(own - {*names})))
    raise LookupError(names)


def reasons(rule, function, *args, force=False, **options):
    """Why a rule does not fire."""
    pipeline = dataclasses.replace(alone(rule), force=force)
    report = hlopass.explain(function, *args, pipeline=pipeline, **options)
    assert not report.fired, report
    return str(report)


def rewritten(rule, function, *args, **options):
    """The function's result under a rule, which must fire."""
    fast = hlopass.jit(function, pipeline=alone(rule), **options)
    report = hlopass.explain(fast, *args)
    assert rule in {remark.rule for remark in report.fired}, report
    return fast(*args)


def run_both(rule, function, *args, **options):
    return rewritten(rule, function, *args, **options), jax.jit(function)(*args)


def fired(function, *args, **options):
    """By default, with no kernels to go ahead of the rules."""
    report = hlopass.explain(function, *args, **{"pipeline": RULES} | options)
    return {remark.rule or remark.pass_name for remark in report.fired}


def assert_same_bits(actual, expected):
    """Any NaN counts as any other."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        a, b = np.asarray(a, float), np.asarray(b, float)
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


def assert_as_accurate(after, before, truth):
    """The contract of `rounding`, on the largest error."""
    errors = [np.abs(np.asarray(y, truth.dtype) - truth).max() for y in (after, before)]
    ulp = float(jax.numpy.finfo(after.dtype).eps) * np.abs(truth).max()
    assert errors[0] <= max(2 * errors[1], 2 * ulp)


def distances(p, q):
    return ((p[:, None] - q[None]) ** 2).sum(-1)

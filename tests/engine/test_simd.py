"""The vector functions, against NumPy."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from wonham.engine.simd import LANES, Floats, Kernel, exp, exp_parts, load, log, pick, store

FEW_ULPS = 8 * np.finfo(float).eps
COUNT = 100_000


@Kernel
def _evaluate(x: Floats, exps: Floats, logs: Floats, mantissas: Floats, twos: Floats) -> None:
    for first in range(0, len(x), LANES):
        vector = load(x, first)
        mantissa, exponent = exp_parts(vector)
        store(exps, first, exp(vector))
        store(logs, first, log(vector))
        store(mantissas, first, mantissa)
        store(twos, first, exponent)


def evaluate(x):
    whole = np.resize(np.asarray(x, float), len(x) + -len(x) % LANES)
    results = np.empty((4, len(whole)))
    _evaluate.run(whole, *results)
    return dict(zip(["exp", "log", "mantissa", "twos"], results[:, : len(x)], strict=True))


def test_exp():
    x = np.concatenate([np.linspace(-708, 709, COUNT), np.linspace(-1, 1, COUNT), [1e-300, -1e-17]])
    found = evaluate(x)
    assert_allclose(found["exp"], np.exp(x), rtol=FEW_ULPS)
    assert_allclose(np.ldexp(found["mantissa"], found["twos"].astype(int)), np.exp(x), rtol=FEW_ULPS)


def test_exp_parts_beyond_the_range_of_doubles():
    x = np.concatenate([sign * np.geomspace(1e3, 1e300, COUNT) for sign in (-1, 1)])
    found = evaluate(x)
    assert_allclose(np.log(found["mantissa"]) + found["twos"] * np.log(2), x, rtol=FEW_ULPS)


def test_log():
    x = np.concatenate([np.geomspace(1e-307, 1e307, COUNT), np.linspace(0.5, 2, COUNT), 1 + np.arange(-9, 9) * 1e-15])
    assert_allclose(evaluate(x)["log"], np.log(x), rtol=FEW_ULPS)


@Kernel
def _pick(entries: Floats, indices: Floats, picked: Floats) -> None:
    for first in range(0, len(indices), LANES):
        store(picked, first, pick(load(entries, 0), load(indices, first)))


def test_pick():
    random = np.random.default_rng(0)
    entries, indices = random.normal(size=LANES), random.integers(LANES, size=100 * LANES)
    _pick.run(entries, indices.astype(float), picked := np.empty(len(indices)))
    assert_array_equal(picked, entries[indices])


def test_certainty_and_impossibility_are_exact():
    assert_array_equal(evaluate([0, 1])["log"], [-np.inf, 0])
    assert evaluate([0])["exp"] == 1
    nothing = evaluate([-np.inf])
    assert nothing["twos"] == -np.inf
    assert np.isfinite(nothing["mantissa"])

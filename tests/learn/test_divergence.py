"""Slopes that run off to infinity are reported, and steep ones that the data supports are not."""

import numpy as np
import pytest

import wonham as wh

X, NOISE = np.random.default_rng(0).normal(size=(2, 60))
SEPARATED = wh.Data(9 * (X > 0) + NOISE, inputs=X, labels=1 * (X > 0))
COIN = wh.Regression.of(response="bernoulli")


@pytest.mark.parametrize(
    ("data", "keywords", "path"),
    [
        (SEPARATED, {"transition": wh.Logit}, "transition"),
        (wh.Data(9 * (X > 0) + NOISE, inputs=X, times=range(60)), {"states": 2, "transition": wh.Rates}, "transition"),
        (wh.Data(1 * (X > 0), inputs=X), {"states": 1, "emission": COIN}, "emission"),
    ],
)
def test_perfect_separation_is_reported(data, keywords, path):
    fit = wh.fit(data, effort=0.1, **keywords)
    entries = {"transition": ["[0, 1, 0]", "[1, 0, 0]"], "emission": ["[0, 0]"]}[path]
    assert fit.diverged_parameters == tuple(f"{path}.coefficients{entry}" for entry in entries)
    assert not fit.converged and fit.reason.startswith(f"slopes diverged: '{path}.coefficients[0, ")
    assert "diverged_parameters" in repr(fit)
    assert f"Diverged parameters: '{path}.coefficients[0, " in fit.summary()


def test_steep_slopes_with_a_maximum_are_not():
    fits = [
        wh.fit(wh.Data(X + 1e-3 * NOISE, inputs=X), 1, wh.Regression),
        wh.fit(wh.Data(1 * (X > NOISE / 2), inputs=X), 1, COIN),
        wh.fit(SEPARATED, transition=wh.Logit, priors={"transition.coefficients": lambda slope: -(slope**2) / 8}),
    ]
    assert [fit.diverged_parameters for fit in fits] == [()] * 3


def test_arrays_in_the_wrong_place_are_named():
    assert len(wh.fit(X, np.array(1)).model.states) == 1
    for keywords in ({"priors": np.ones((2, 2))}, {"shared": np.array(1)}):
        with pytest.raises(wh.ModelError, match=r"mapping from paths|no parameter"):
            wh.fit(X, 1, **keywords)

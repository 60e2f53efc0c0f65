"""Whole searches with formulas, beside the times quoted for hmmTMB, and a fit of a million rows."""

import json
import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

import wonham as wh
from benchmarks.places import CASES
from benchmarks.timing import best_times, duration, speed_up, table, timed

_MOVEMENT = {"step": wh.Gamma, "angle": wh.VonMises}
_OF_STEPS = {"emission.step.mean": "temp", "emission.step.std": "temp", "emission.angle.concentration": "slope"}
# The case, its emission and formulas, and hmmTMB's seconds.
_PUBLISHED = {
    "covariates on three parameters": ("haggis_emission_covariates", _MOVEMENT, _OF_STEPS, 3.0),
    "random intercepts": ("random_effects_transitions", wh.Gaussian, {"transition": "(1 | ID)"}, 10.0),
    "cyclic spline": ("cyclic_spline_transitions", wh.Gaussian, {"transition": "s(hour, period=24)"}, 30.0),
}


def _published() -> Iterator[list[str]]:
    for name, (case, emission, formulas, seconds) in _PUBLISHED.items() if CASES.is_dir() else ():
        data = wh.Data.from_frame(pl.read_csv(CASES / case / "data.csv"), by="ID")
        theirs = json.loads((CASES / case / "expected.json").read_text())["reference"]["loglik"]
        search = partial(wh.fit, data, 2, emission, formulas=formulas, initial="stationary")
        ours = search().log_likelihood
        assert ours > theirs - 1e-3
        time = best_times({name: search}, 0.5)[name]
        yield [name, duration(time), duration(seconds), speed_up(seconds / time), f"{ours:.3f} against {theirs:.3f}"]


def _large(rows: int, states: int = 3, covariates: int = 10) -> list[str]:
    random = np.random.default_rng(0)
    inputs, moves = {f"x{at}": random.normal(size=rows) for at in range(covariates)}, 1 - np.eye(states)
    chain = wh.Logit(-3 * moves, random.normal(0, 0.2, (states, states, covariates)) * moves[..., None])
    truth = wh.HMM(chain, wh.Regression(3 * np.arange(states), random.normal(0, 0.3, (states, covariates)), 1))
    data, terms = truth.simulate(rows, inputs=inputs, seed=0).data, " + ".join(inputs)
    tracemalloc.start()
    time, fit = timed(partial(wh.fit, data, states, formulas={"emission.mean": terms, "transition": terms}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and fit.log_likelihood > truth.log_likelihood(data)
    return [f"{rows:,}", duration(time), f"{peak / 1e6:,.0f} MB", f"{peak / data.inputs.nbytes:.1f}"]


def run(rows: int = 1_000_000) -> str:
    searches = table(["case", "whole search", "hmmTMB, quoted", "ratio", "log-likelihood"], _published())
    large = table(
        ["rows", "whole search", "peak memory", "in copies of the inputs"], [_large(rows // 10), _large(rows)]
    )
    return f"{searches}\n\n{large}"

"""One iteration of variational Bayes beside hmmlearn, from equal priors and an equal first posterior."""

from functools import partial
from typing import Any

import numpy as np
from hmmlearn import vhmm

import wonham as wh
from benchmarks.iteration import CHECKED, Cell, make_model, one_iteration
from benchmarks.learners import Learner
from benchmarks.timing import duration, speed_up, summary, table

CELLS = [
    Cell("Gaussian", 3, 1_000, False),
    Cell("Gaussian", 2, 200_000, False),
    Cell("Gaussian", 4, 100_000, True),
    Cell("Gaussian", 16, 50_000, False),
    Cell("categorical", 3, 200_000, False, 8),
    Cell("categorical", 8, 100_000, True, 8),
    Cell("categorical", 32, 20_000, True, 32),
    Cell("categorical", 16, 40_000, True, 5_000),
    Cell("full covariance", 4, 100_000, False, 2),
    Cell("full covariance", 4, 40_000, True, 10),
]


def _fit(data: wh.Data, start: wh.HMM, iterations: int) -> Any:
    fit = wh.variational(data, start=start, prune=False, max_iterations=iterations, tolerance=0)
    assert len(fit.history) == iterations + 1, fit.reason
    return fit


def _in_their_terms(belief: Any) -> dict[str, np.ndarray]:
    own = belief.emission
    chain = {"startprob": belief.initial.concentration, "transmat": belief.transition.concentration}
    if hasattr(own, "concentration"):
        return chain | {"emissionprob": own.concentration}
    mean = own.mean.reshape(len(own.mean), -1)
    return chain | {"means": mean, "beta": own.weight, "dof": own.dof, "scale": own.scale.reshape(*mean.shape, -1)}


def _hmmlearn(first: Any, y: np.ndarray, lengths: np.ndarray, mode: str) -> Learner:
    prior, posterior = _in_their_terms(first.prior), _in_their_terms(first.posterior)
    is_categorical = "emissionprob" in prior

    def learn(iterations: int) -> np.ndarray:
        kind = vhmm.VariationalCategoricalHMM if is_categorical else vhmm.VariationalGaussianHMM
        rival = kind(len(prior["transmat"]), n_iter=iterations, tol=-np.inf, init_params="", implementation=mode)
        rival._init = lambda *_: None  # it runs k-means even when it is given a start
        rival.n_features = prior["emissionprob" if is_categorical else "means"].shape[1]
        for role, fields in {"prior": prior, "posterior": posterior}.items():
            vars(rival).update({f"{name}_{role}_": own.copy() for name, own in fields.items()})
        return rival.fit(y.reshape(len(y), -1), lengths).transmat_

    return learn


def race(cell: Cell) -> dict[str, float]:
    """Seconds for wonham and for each mode of hmmlearn. The data comes from another model than the start."""
    y = np.array(make_model(cell, 1).simulate(cell.rows, seed=2).observations)
    data = wh.Data(y, lengths=np.full(cell.sequences, cell.rows // cell.sequences))
    mine = partial(_fit, data, make_model(cell, 0))
    times, expected = {"wonham": one_iteration(mine, 10, 0.5)}, mine(CHECKED).model.transition
    for mode in ["scaling", "log"][: 1 + (cell.states <= 4)]:  # log mode takes an exponential for every pair of states
        rival = _hmmlearn(mine(0), y, data.lengths, mode)
        np.testing.assert_allclose(rival(CHECKED), expected, atol=1e-8)
        times[mode] = one_iteration(rival, 2, 0.3)
    return times


def run(cells: list[Cell] = CELLS) -> str:
    ratios, rows = {}, []
    for cell in cells:
        times = race(cell)
        own, mode = times.pop("wonham"), min(times, key=times.__getitem__)
        ratio = ratios[f"{cell}, {cell.states} states, {cell.rows:,} rows"] = times[mode] / own
        speed = duration(own), f"{duration(times[mode])}, {mode}", speed_up(ratio)
        rows.append([cell, cell.states, cell.shape, *speed])
        print(*rows[-1], sep=" | ", flush=True)
    return f"{summary(ratios)}\n\n{table(['emission', 'states', 'rows', 'wonham', 'hmmlearn', 'speed-up'], rows)}"

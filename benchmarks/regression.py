"""Switching regressions against statsmodels: a climb from one start, and a search from none."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from statsmodels.tsa.api import MarkovAutoregression, MarkovRegression

import wonham as wh
from benchmarks.places import CASES
from benchmarks.timing import best_times, duration, speed_up, table

_STARTS = 20  # of statsmodels' search, as in its manual


class Case(NamedTuple):
    name: str
    y: np.ndarray
    x: np.ndarray | None = None  # the regressors
    states: int = 2
    order: int = 0  # of Hamilton's form
    shared_lags: bool = False
    driver: np.ndarray | None = None  # of the transitions

    def theirs(self) -> Any:
        if not self.order:
            return MarkovRegression(self.y, self.states, exog=self.x)
        drivers = None if self.driver is None else np.column_stack([np.ones(len(self.y)), self.driver])
        return MarkovAutoregression(self.y, 2, self.order, switching_ar=not self.shared_lags, exog_tvtp=drivers)

    def data(self) -> wh.Data:
        return wh.Data(self.y, inputs=self.driver if self.order else self.x)

    def shared(self) -> list[str]:
        return ["emission.std", *["emission.lags"] * self.shared_lags]

    def model(self, parameters: np.ndarray) -> wh.HMM:
        """Ours, at a vector of statsmodels' parameters."""
        peer = self.theirs()

        def each(kind: str) -> np.ndarray:
            return np.array([parameters[peer.parameters[state, kind]] for state in range(self.states)])

        weights, std = each("exog"), np.sqrt(each("variance")[:, 0])
        if self.order:
            emission = wh.Autoregressive(each("autoregressive"), mean=weights[:, 0], std=std)
        else:
            emission = wh.Regression(weights[:, 0], weights[:, 1:], std)
        if self.driver is None:
            return wh.HMM(peer.regime_transition_matrix(parameters)[..., 0].T, emission)
        to_first = each("regime_transition").T
        return wh.HMM(wh.Logit(*(to_first[..., None] * [[1, 0], [1, 0]])), emission)


def _cases(rows: int) -> Iterator[Case]:
    if CASES.is_dir():
        funds = pl.read_csv(CASES / "fedfunds" / "fedfunds.csv").with_columns(lag=pl.col("fedfunds").shift())
        yield Case("fedfunds, one lag", funds["fedfunds"][1:].to_numpy(), funds[1:].select("lag").to_numpy())
        rule = funds["fedfunds"][4:].to_numpy(), funds[4:].select("lag", "ogap", "inf").to_numpy()
        yield Case("fedfunds, Taylor rule", *rule)
        yield Case("fedfunds, Taylor rule, 3 states", *rule, states=3)
        growth = pl.read_csv(CASES / "hamilton_gnp" / "gnp.csv")["growth"].to_numpy()
        yield Case("Hamilton, AR(4)", growth, order=4, shared_lags=True)
        yield Case("Hamilton, switching AR(2)", growth, order=2)
        _, output, leading = pl.read_csv(CASES / "filardo" / "filardo.csv").to_numpy().T
        yield Case("Filardo", output, order=4, shared_lags=True, driver=leading)
    x = np.random.default_rng(0).normal(size=(rows, 3))
    truth = wh.HMM([[0.95, 0.05], [0.1, 0.9]], wh.Regression([0, 1], [[1, 0.5, 0], [0.2, -0.5, 1]], 1.0))
    yield Case(f"simulated, {rows:,} rows", np.array(truth.simulate(rows, inputs=x, seed=0).observations), x)


def calls(case: Case, search: bool) -> dict[str, Callable[[], Any]]:
    start = case.theirs().start_params
    model = case.model(start)
    np.testing.assert_allclose(model.log_likelihood(case.data()), case.theirs().loglike(start), rtol=1e-9)
    family = wh.Autoregressive.of(case.order, mean_adjusted=True, inputs=[]) if case.order else wh.Regression
    options = {"transition": None if case.driver is None else wh.Logit, "initial": "stationary"}

    def ours() -> wh.HMM:
        if search:
            return wh.fit(case.data(), case.states, family, shared=case.shared(), **options).model
        return model.fit(case.data(), shared=case.shared()).model

    def theirs() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return case.theirs().fit(search_reps=_STARTS * search, rng=0, return_params=True)

    return {"wonham": ours, "statsmodels": theirs}


def _cells(case: Case, search: bool) -> list[str]:
    both, found = calls(case, search), {}
    both["wonham"]()
    keeping = {name: lambda name=name: found.update({name: both[name]()}) for name in both}
    times = best_times(keeping, 0.5, rounds=1 if search else 2)
    ours, theirs = found["wonham"].log_likelihood(case.data()), case.theirs().loglike(found["statsmodels"])
    speed = f"{speed_up(times['statsmodels'] / times['wonham'])} {duration(times['wonham'])}"
    return [speed, f"{ours:.3f}" + (f" against {theirs:.3f}" if abs(ours - theirs) > 1e-3 else "")]


def run(rows: int = 10_000) -> str:
    lines = [[case.name, *_cells(case, False), *_cells(case, True)] for case in _cases(rows)]
    return table(["case", "from one start", "log-likelihood", "search", "log-likelihood"], lines)

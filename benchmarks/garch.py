"""GARCH against the `arch` package: the time of a fit, and the log score of forecasts out of sample."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from arch import arch_model
from scipy import stats

import wonham as wh
from benchmarks.places import CASES
from benchmarks.timing import best_times, duration, speed_up, table

_FIRST, _EVERY = 1000, 250  # the rows of the first fit, and between refits


def _theirs(y: np.ndarray, noise: str) -> Any:
    return arch_model(y, dist=noise, rescale=False).fit(disp="off")


def _as_ours(fitted: Any) -> wh.GARCH:
    given = fitted.params
    return wh.GARCH(given["omega"], given["alpha[1]"], given["beta[1]"], mean=given["mu"], df=given.get("nu"))


def _one_regime(series: dict[str, np.ndarray]) -> Iterator[list[str]]:
    for name, y in series.items():
        for noise in ("normal", "t"):
            calls = {"arch": partial(_theirs, y, noise), "ours": partial(wh.fit, y, 1, wh.GARCH.of(noise, mean=True))}
            gain = calls["ours"]().log_likelihood - wh.HMM([[1]], _as_ours(calls["arch"]())).log_likelihood(y)
            assert -1e-4 < gain < 5, (name, noise, gain)
            theirs, ours = best_times(calls).values()
            yield [name, f"{len(y):,}", noise, duration(theirs), duration(ours), speed_up(theirs / ours), f"{gain:.3f}"]


def _two_regimes(y: np.ndarray) -> str:
    published = json.loads((CASES / "smi_garch" / "expected.json").read_text())["reference"]["loglik"]
    found, (seconds,) = wh.fit(y, 2, wh.GARCH), best_times({"": partial(wh.fit, y, 2, wh.GARCH)}).values()
    return (
        f"The default search for two regimes on the Swiss index takes {duration(seconds)}, and reaches a "
        f"log-likelihood of {found.log_likelihood:,.2f}. MSGARCH's published estimates have {published:,.2f}."
    )


def _log_scores(y: np.ndarray) -> Iterator[list[str]]:
    """Each row is scored by a model that was fitted to earlier rows alone."""
    firsts = range(_FIRST, len(y), _EVERY)

    def theirs(first: int) -> np.ndarray:
        given = _theirs(y[:first], "t").params
        spreads = arch_model(y, dist="t", rescale=False).fix(given).conditional_volatility
        return stats.t.logpdf(y, given["nu"], given["mu"], spreads * np.sqrt(1 - 2 / given["nu"]))

    def ours(states: int, emission: Any, first: int) -> np.ndarray:
        return wh.fit(y[:first], states, emission).model.log_likelihood(y, per="step")

    models = {
        "GARCH, t noise, by `arch`": theirs,
        "GARCH, t noise": partial(ours, 1, wh.GARCH.of("t", mean=True)),
        "2 regimes of GARCH, t noise": partial(ours, 2, wh.GARCH.of("t", mean=True)),
        "2 regimes of GARCH, normal noise": partial(ours, 2, wh.GARCH.of(mean=True)),
        "2 states of `StudentT`": partial(ours, 2, wh.StudentT),
        "2 states of `Gaussian`": partial(ours, 2, wh.Gaussian),
    }
    scores = [np.concatenate([model(first)[first : first + _EVERY] for first in firsts]) for model in models.values()]
    for name, own in zip(models, scores, strict=True):
        lead = own - scores[0]
        yield [name, f"{own.mean():.4f}", f"{lead.mean():+.4f} ± {stats.sem(lead):.4f}" if lead.any() else ""]


def run() -> str:
    simulated = wh.HMM([[1]], wh.GARCH(0.02, 0.08, 0.9, mean=0.05, df=7)).simulate(50_000, seed=0).observations
    files = {"S&P 500": CASES / "sp500" / "sp500.csv", "Swiss index": CASES / "smi_garch" / "data.csv"}
    real = {name: pl.read_csv(path)["return_pct"].to_numpy() for name, path in files.items() if path.exists()}
    header = ["series", "rows", "noise", "`arch`", "wonham", "speed-up", "gain in nats"]
    parts = [table(header, _one_regime(real | {"simulated": np.array(simulated)}))]
    if real:
        scores = table(["model of the S&P 500", "mean log score", "against the first"], _log_scores(real["S&P 500"]))
        parts += [_two_regimes(real["Swiss index"]), scores]
    return "\n\n".join(parts)

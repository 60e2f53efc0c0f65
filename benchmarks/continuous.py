"""Chains in continuous time: panel studies against R's msm, the Wonham filter, and ten million distinct gaps."""

import copy
import shutil
import subprocess
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import wonham as wh
from benchmarks.places import CASES
from benchmarks.timing import best_times, duration, speed_up, table

START = [[-0.5, 0.25, 0, 0.25], [0.166, -0.498, 0.166, 0.166], [0, 0.25, -0.5, 0.25], [0, 0, 0, 0]]
ERRORS = [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]]
PROGRESSIVE = [[-0.1651, 0.148, 0, 0.0171], [0, -0.283, 0.202, 0.081], [0, 0, -0.126, 0.126], [0, 0, 0, 0]]
STAGES = [[-0.1, 0.1, 0, 0], [0, -0.1, 0.1, 0], [0, 0, -0.1, 0.1], [0, 0, 0, 0]]
LUNGS = [[-0.0026, 0.0025, 0.0001], [0, -0.0025, 0.0025], [0, 0, 0]]
TIES = [
    [f"transition.coefficients[{state}, {state + 1}, {name}]" for state in states]
    for name, states in (("ollwsdrt", [1, 2]), ("hieffusn", [1, 2, 3]))
]


class Study(NamedTuple):
    """One model of one data set, from the same start in both libraries."""

    file: str
    ours: Callable[[Any], Any]  # from a frame to a fit
    theirs: str  # the arguments of msm
    has_scoring: bool = False  # whether msm's Fisher scoring applies
    our_extras: Callable[[Any], Any] = lambda fit: None
    their_extras: str = ""


def _in_r(matrix: list[list[float]]) -> str:
    return f"rbind({', '.join(f'c{tuple(row)}' for row in matrix)})"


def _cav(
    file: str, theirs: str, generator: Any = START, emission: Any = wh.Observed, *extras: Any, **options: Any
) -> Study:
    def ours(frame: Any) -> Any:
        model = wh.HMM(wh.Rates(generator, **options), emission, states=[1, 2, 3, 4], initial=1)
        roles = {"columns": "state", "by": "PTNUM", "time": "years", "inputs": options.get("inputs")}
        return model.fit(wh.Data.from_frame(frame, **roles))

    arguments = f"state ~ years, subject=PTNUM, qmatrix={_in_r(generator)}" + ", deathexact=4" * ("exact" in options)
    return Study(file, ours, ", ".join(filter(None, [arguments, theirs])), "exact" not in options, *extras)


def _psor(frame: Any) -> Any:
    inputs = ["ollwsdrt", "hieffusn"]
    frame = frame.drop_nulls().filter(pl.len().over("ptnum") > 1)
    data = wh.Data.from_frame(frame, by="ptnum", time="months", inputs=inputs).shift_inputs()
    rates = wh.Rates(STAGES, coefficients=np.zeros((4, 4, 2)), inputs=inputs)
    return wh.HMM(rates, wh.Observed, states=[1, 2, 3, 4], initial=1).fit(data, initial="observed", shared=TIES)


def _fev(frame: Any) -> Any:
    is_alive = pl.col("fev") != 999
    frame = frame.with_columns(fev=pl.when(is_alive).then("fev"), state=pl.when(is_alive).then([0, 1]).otherwise([2]))
    data = wh.Data.from_frame(frame, columns="fev", by="ptnum", time="days", label="state", inputs="acute")
    emission = wh.Regression(intercept=[100, 54, 0], coefficients=np.full((3, 1), -8), std=[16, 18, 1])
    return wh.HMM(wh.Rates(LUNGS, exact=True), emission, initial=0).fit(data, shared="emission.coefficients")


def _reported(fit: Any) -> Any:
    return fit.derive(
        lambda model: np.r_[
            model.transition.matrix(10).ravel(), model.expected_durations()[:3], model.transition.time_in_states(10)[0]
        ]
    )


STUDIES = {
    "cav": _cav("cav/cav.csv", ""),
    "cav, exact deaths": _cav("cav/cav.csv", "", exact=True),
    "cav, misclassified": _cav(
        "cav/cav.csv", f"ematrix={_in_r(ERRORS)}", PROGRESSIVE, wh.Categorical(ERRORS, [1, 2, 3, 4]), exact=True
    ),
    "cav, sex as a covariate": _cav(
        "cav/cav.csv", "covariates=~sex", exact=True, coefficients=np.zeros((4, 4)), inputs="sex"
    ),
    "cav, states in sets": _cav(
        "cav_censored/data.csv",
        "censor=c(99, 98), censor.states=list(1:3, 2:3)",
        emission=wh.Observed({99: [1, 2, 3], 98: [2, 3]}),
        exact=True,
    ),
    "cav, rates change at 5 years": _cav("cav_piecewise/data.csv", "pci=5", exact=True, changes=[5]),
    "cav, intervals for P(10) and stays": _cav(
        "cav_derived/data.csv",
        "",
        START,
        wh.Observed,
        _reported,
        "pmatrix.msm(fit, 10, ci='normal'); sojourn.msm(fit); totlos.msm(fit, tot=10, ci='normal')",
        exact=True,
    ),
    "psor, tied effects": Study(
        "psor_tied_effects/data.csv",
        _psor,
        f"state ~ months, subject=ptnum, qmatrix={_in_r(STAGES)}, covariates=~ollwsdrt + hieffusn, "
        "constraint=list(hieffusn=c(1, 1, 1), ollwsdrt=c(1, 1, 2))",
        has_scoring=True,
    ),
    "fev, hidden, with a marker": Study(
        "fev_state_families/data.csv",
        _fev,
        f"fev ~ days, subject=ptnum, qmatrix={_in_r(LUNGS)}, deathexact=3, "
        "hmodel=list(hmmNorm(100, 16), hmmNorm(54, 18), hmmIdent(999)), hcovariates=list(~acute, ~acute, NULL), "
        "hcovinits=list(-8, -8, NULL), hconstraint=list(acute=c(1, 1))",
    ),
}


def _msm(study: Study, method: str, repeats: int) -> tuple[float, float]:
    """The least seconds that a fit took, and its log-likelihood. One that takes over a second is not repeated."""
    script = f"""suppressMessages(library(msm)); visits <- read.csv(commandArgs(TRUE)[1]); best <- Inf
        for (turn in 1:{repeats}) if (turn == 1 || best < 1) best <- min(best, system.time({{
            fit <- msm({study.theirs}, data=visits, opt.method='{method}'); {study.their_extras} }})[["elapsed"]])
        cat(best, format(-fit$minus2loglik / 2, digits=12))"""
    command = ["Rscript", "-", str(CASES / study.file)]
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
    seconds, log_likelihood = map(float, done.stdout.split()[-2:])
    return seconds, log_likelihood


def _has_msm() -> bool:
    probe = ["Rscript", "-e", "library(msm)"]
    return bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode


def _study(name: str, repeats: int) -> list[str]:
    study = STUDIES[name]
    frame = pl.read_csv(CASES / study.file, infer_schema_length=None)

    def ours() -> float:
        fit = study.ours(frame)
        fit.standard_errors(), study.our_extras(fit)
        return fit.log_likelihood

    theirs, log_likelihood = min(_msm(study, method, repeats) for method in ["optim", *["fisher"] * study.has_scoring])
    assert -1e-5 < ours() - log_likelihood < 0.05, (name, ours(), log_likelihood)
    seconds = best_times({"wonham": ours}, 0.1 * repeats)["wonham"]
    return [name, duration(seconds), duration(theirs), speed_up(theirs / seconds)]


def _wonham(states: int) -> wh.HMM:
    generator = np.ones((states, states)) / states - np.eye(states)
    return wh.HMM(wh.Rates(generator), wh.Diffusion(np.arange(states), 0.1))


def _filters(states: int, rows: int) -> list[object]:
    model, gap = _wonham(states), 0.001
    grid = model.simulate(rows, times=np.arange(rows) * gap, seed=0).data
    uneven = model.simulate(rows, times=np.random.default_rng(0).exponential(gap, rows).cumsum(), seed=0).data
    increments = wh.Gaussian(model.emission.drift * gap, model.emission.noise * gap**0.5)
    plain = wh.HMM(model.transition.matrix(gap), increments)
    rises = np.diff(grid.values[:, 0], prepend=np.nan)
    np.testing.assert_allclose(model.filter(grid).probabilities, plain.filter(rises).probabilities, atol=1e-9)
    # A shallow copy, so that each call checks the times afresh.
    calls = {
        "plain": lambda: plain.filter(rises),
        "grid": lambda: model.filter(copy.copy(grid)),
        "uneven": lambda: model.filter(copy.copy(uneven)),
    }
    times = best_times(calls, 0.6, 3)
    each = {name: duration(seconds / rows) for name, seconds in times.items()}
    return [states, each["plain"], each["grid"], f"**{times['grid'] / times['plain']:.2f}**", each["uneven"]]


def _memory(rows: int) -> list[str]:
    random = np.random.default_rng(0)
    model = wh.HMM(_wonham(4).transition, wh.Gaussian(np.arange(4), 1))
    data = wh.Data(random.normal(1.5, 1.5, rows), times=random.exponential(size=rows).cumsum())
    tracemalloc.start()
    model.log_likelihood(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = best_times({"wonham": lambda: model.log_likelihood(data)}, 0.1)["wonham"]
    return [f"{rows:,}", f"{peak / 2**20:,.0f} MiB", f"{rows * 16 * 8 / 2**20:,.0f} MiB", duration(seconds / rows)]


def run(rows: int = 2_000_000, repeats: int = 3) -> str:
    studies = "The panel studies are left out: they need R with msm, and the data sets in `../shared`."
    if CASES.exists() and _has_msm():
        studies = table(["study", "wonham", "msm", "faster by"], [_study(name, repeats) for name in STUDIES])
    header = ["states", "Gaussian filter", "Wonham filter, regular grid", "ratio", "every gap distinct"]
    filters = table(header, [_filters(states, rows) for states in (2, 4, 8)])
    memory = table(["distinct gaps", "peak memory", "all their matrices", "a row"], map(_memory, (rows, 5 * rows)))
    return f"{studies}\n\n{filters}\n\n{memory}"

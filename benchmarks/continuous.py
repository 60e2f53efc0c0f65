"""Chains in continuous time: a panel study against R's msm, the Wonham filter, and ten million distinct gaps."""

import copy
import shutil
import subprocess
import tracemalloc

import numpy as np

import wonham as wh
from benchmarks.places import CASES
from benchmarks.timing import best_times, duration, speed_up, table

CAV = CASES / "cav" / "cav.csv"
START = [[-0.5, 0.25, 0, 0.25], [0.166, -0.498, 0.166, 0.166], [0, 0.25, -0.5, 0.25], [0, 0, 0, 0]]
ERRORS = [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]]
PROGRESSIVE = [[-0.1651, 0.148, 0, 0.0171], [0, -0.283, 0.202, 0.081], [0, 0, -0.126, 0.126], [0, 0, 0, 0]]
# The generator, the misclassification, whether death is exact, and the optimisers of msm that apply.
STUDIES = {
    "panel": (START, None, False, ["optim", "fisher"]),
    "exact deaths": (START, None, True, ["optim"]),
    "exact deaths, misclassified": (PROGRESSIVE, ERRORS, True, ["optim"]),
}


def _in_r(matrix: list[list[float]]) -> str:
    return f"rbind({', '.join(f'c{tuple(row)}' for row in matrix)})"


def _msm(generator: list, errors: list | None, exact: bool, method: str, repeats: int) -> tuple[float, float]:
    """The least seconds that a fit took, and its log-likelihood."""
    options = f"qmatrix={_in_r(generator)}, opt.method='{method}'" + ", deathexact=4" * exact
    options += f", ematrix={_in_r(errors)}" if errors else ""
    script = f"""suppressMessages(library(msm)); visits <- read.csv(commandArgs(TRUE)[1]); best <- Inf
        for (turn in 1:{repeats}) best <- min(best,
            system.time(fit <- msm(state ~ years, subject=PTNUM, data=visits, {options}))[["elapsed"]])
        cat(best, format(-fit$minus2loglik / 2, digits=12))"""
    done = subprocess.run(["Rscript", "-", str(CAV)], input=script, capture_output=True, text=True, check=True)
    seconds, log_likelihood = map(float, done.stdout.split())
    return seconds, log_likelihood


def _has_msm() -> bool:
    probe = ["Rscript", "-e", "library(msm)"]
    return bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode


def _study(name: str, repeats: int) -> list[str]:
    import polars as pl

    (generator, errors, exact, methods), frame = STUDIES[name], pl.read_csv(CAV)
    emission = wh.Categorical(errors or np.eye(4), symbols=[1, 2, 3, 4])
    model = wh.HMM(wh.Rates(generator, exact=exact), emission, initial=0)

    def ours() -> float:
        fit = model.fit(wh.Data.from_frame(frame, columns="state", by="PTNUM", time="years"))
        fit.standard_errors()
        return fit.log_likelihood

    theirs, log_likelihood = min(_msm(generator, errors, exact, method, repeats) for method in methods)
    assert -1e-6 < ours() - log_likelihood < 0.05
    seconds = best_times({"wonham": ours}, 0.3 * repeats)["wonham"]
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
    studies = "The fits of cav are left out: they need R with msm, and the data sets in `../shared`."
    if CAV.exists() and _has_msm():
        studies = table(["cav", "wonham", "msm", "faster by"], [_study(name, repeats) for name in STUDIES])
    header = ["states", "Gaussian filter", "Wonham filter, regular grid", "ratio", "every gap distinct"]
    filters = table(header, [_filters(states, rows) for states in (2, 4, 8)])
    memory = table(["distinct gaps", "peak memory", "all their matrices", "a row"], map(_memory, (rows, 5 * rows)))
    return f"{studies}\n\n{filters}\n\n{memory}"

"""Objects of every kind that can be pickled, and what each answers, through the public names alone.

Run under a release, this writes that release's fixtures: `python tests/support/pickled.py tests/saved/pickles/X.zip`.
"""

import json
import pickle
import sys
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats

import wonham as wh
from wonham.sklearn import HMMEstimator

SAVED = Path(__file__).parents[1] / "saved"
CASES = {case["file"]: case for case in map(json.loads, (SAVED / "answers.jsonl").read_text("utf-8").splitlines())}
TWO = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 3], [1, 0.7]), states=["low", "high"], initial=[0.5, 0.5])
Y = np.array([(at // 9 % 2) * 3 + np.sin(at * at) for at in range(60)])
WITH_RESULTS = "gaussian.json", "autoregressive.toml", "semi_markov.toml", "rates.toml", "diffusion.toml", "sparse.toml"
CONJUGATE = "gaussian.json", "multivariate_gaussian.toml", "poisson.toml", "exponential.toml", "binomial.toml"
TABLE = "table.parquet"  # a scan reads it from the working folder


def data_of(file):
    data = wh.Data(**CASES[file]["data"])
    return data.shift_inputs(CASES[file]["shift"]) if "shift" in CASES[file] else data


def write_table():
    pl.DataFrame({"unit": ["a"] * 25 + ["b"] * 35, "at": range(60), "y": Y}).write_parquet(TABLE)


def feed_of(file):
    """Rows for a live model, or None if it needs times or inputs too."""
    given = CASES[file]["data"]
    return given["observations"] if given.keys() <= {"observations", "lengths", "weights", "labels"} else None


def ahead_of(file):
    """What the next two rows need."""
    given = CASES[file]["data"]
    times = {"times": [given["times"][-1] + 1, given["times"][-1] + 2]} if "times" in given else {}
    return times | ({"inputs": given["inputs"][-2:]} if "inputs" in given else {})


def _of_saved_model(file):
    model, data = wh.load(SAVED / file), data_of(file)
    yield "model", model
    if file.startswith("stream"):
        yield "stream", wh.load_stream(SAVED / file)
        return
    with suppress(wh.ModelError, wh.DataError):
        yield "fit", model.fit(data, max_iterations=1)
    with suppress(wh.ModelError, wh.DataError):
        if feed_of(file):
            live = model.online(half_life=500, batch=40, lookahead=3)
            live.update(model.simulate(130, seed=0).observations)
            yield "online", live
    if file in WITH_RESULTS:
        one = data[0]
        for verb in ("filter", "smooth", "viterbi"):
            yield verb, getattr(model, verb)(data)
        yield "best_paths", model.best_paths(one, 3)
        yield "sample_paths", model.sample_paths(one, 3, seed=0)
        yield "forecast", model.forecast(data[-1], steps=2, **ahead_of(file))
        yield "simulation", model.simulate(2, seed=0, **ahead_of(file))
    if file in (*CONJUGATE, "categorical.toml"):
        start = wh.HMM(np.full([len(model.states)] * 2, 1 / len(model.states)), model.emission)
        yield "variational", wh.variational(start.simulate(40, seed=0).data, start=start, prune=False, max_iterations=3)


def objects():
    """By name. One that is made from a saved model has that file's name before a space."""
    found = {f"{file} {what}": made for file in CASES for what, made in _of_saved_model(file)}
    days = pd.date_range("2024-01-01", periods=60)
    frames = {
        "pandas": wh.Data.from_frame(pd.DataFrame({"unit": [1, 2] * 30, "y": Y}, index=days), by="unit"),
        "polars": wh.Data.from_frame(
            pl.DataFrame({"unit": [1, 2] * 30, "at": range(60), "y": Y}), by="unit", time="at"
        ),
        "weighted": wh.Data(Y, lengths=[20, 40], weights=[2, 1], labels=["low", *[None] * 59]),
    }
    for name, data in frames.items():
        found |= {f"data-{name}": data, f"filter-{name}": TWO.filter(data), f"fit-{name}": TWO.fit(data)}
    numbered = wh.HMM(TWO.transition, TWO.emission, states=[1, 2], initial=[0.5, 0.5])
    live = TWO.stream(lag=2)
    live.extend(Y[:7])
    write_table()
    scan = wh.scan(TABLE, by="unit", time="at", rows=16)
    return found | {
        "part": TWO.smooth(frames["polars"])[1],
        "segments": TWO.viterbi(Y).segments(),
        "fit-search": wh.fit(Y, 2, shared="emission.std", priors={"emission.mean": stats.norm(0, 9)}, pseudocount=1),
        "fit-numbered": numbered.fit(Y, fixed="emission.mean[1]"),
        "fit-array": TWO.fit(wh.scan(Y, rows=16)),
        "fit-scan": TWO.fit(scan),
        "filter-scan": TWO.filter(scan),
        "intervals": wh.fit(Y, 1).intervals(),
        "summary": wh.fit(Y, 1).summary(),
        "selection": wh.select(Y, [1, 2], criterion="held-out"),
        "online-new": TWO.online(),
        "stream-lagged": live,
        "forecast-stream": live.forecast(steps=2),
        "gibbs": wh.gibbs(Y, 2, chains=2, warmup=2, draws=5),
        "estimator": HMMEstimator(2, wh.Gaussian.of(spherical=True), random_state=0).fit(Y[:, None]),
        "estimator-new": HMMEstimator(2, {0: wh.StudentT}, transition=wh.LeftToRight),
        "explanation": TWO.explain(Y[:2], "viterbi"),
        "diagram": TWO.diagram(),
        "emission": TWO.emission,
    }


def _tried(question):
    """Not every object of a class can answer every question."""
    with suppress(wh.ModelError, wh.DataError):
        return question()


def answers(name, one):
    """What a user could ask of it, as plain values."""
    kind, file = type(one).__name__, name.partition(" ")[0]
    data = data_of(file) if file in CASES else Y
    ask = {
        "HMM": lambda: [one.states, one.log_likelihood(data)],
        "Data": lambda: [one.lengths, one.keys, one.weights, one.labels, TWO.viterbi(one).to_frame()],
        "Fit": lambda: [
            *(one.log_likelihood, one.history, one.reason, one.model.log_likelihood(data), one.converged),
            None if file in CASES else [one.standard_errors(), one.bic, "stopped" in one.summary()],
        ],
        "Selection": lambda: [one.to_frame().drop("note"), one.best.log_likelihood, one.criterion],
        "OnlineFit": lambda: _carried_on(one, data, file),
        "Stream": lambda: [one.steps, one.log_likelihood, one.lagged, _tried(lambda: one.update(1.0))],
        "Filtered": lambda: [one.to_frame(), one.predicted, one.log_alpha, one.log_likelihood],
        "Smoothed": lambda: [one.to_frame(), one.transition_counts, one.log_beta, one.pairwise()],
        "Path": lambda: [one.to_frame(), one.log_probability, one.segments()],
        "Paths": lambda: [one.indices, one.log_probability],
        "Forecast": lambda: [one.probabilities, _tried(lambda: one.mean), _tried(lambda: one.quantile(0.9))],
        "Simulation": lambda: [one.to_frame(), one.data.times, one.jumps and one.jumps.to_frame()],
        "FilteredPartitions": lambda: [one.to_frame(), one.log_likelihood],
        "VariationalFit": lambda: [one.lower_bound, one.sample(2, seed=0), one.prior.transition.concentration],
        "GibbsFit": lambda: [one.draws, one.probabilities, one.model.transition, one.prior.emission.mean],
        "HMMEstimator": lambda: [
            one.states,
            one.score(Y[:, None]) if hasattr(one, "fit_") else one.transition.__name__,
        ],
        "Explanation": lambda: [one.to_text(), one.to_latex()],
        "Diagram": lambda: one.to_dot(),
        "Gaussian": lambda: [one.mean, one.std],
    }
    return plain(ask.get(kind, lambda: one)())


def _carried_on(live, data, file):
    before = [live.n_rows, live.log_likelihood, live.model.log_likelihood(data)]
    live.update((feed_of(file) if file in CASES else list(Y)) * 30)
    return [*before, live.n_rows, live.model.transition, live.probabilities]


def plain(value):
    if isinstance(value, pd.DataFrame):
        return [plain(value.index.astype(str).tolist()), plain(value.to_dict("list"))]
    if isinstance(value, pl.DataFrame):
        return plain(value.to_dict(as_series=False))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "toarray"):
        return plain(value.toarray())
    if hasattr(value, "__array__"):
        return plain(np.asarray(value).tolist())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value if isinstance(value, int | float | None) else str(value)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path.resolve = lambda path, strict=False: path  # so that a scan's pickle names no folder
    with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
        pickles = {name: pickle.dumps(one) for name, one in objects().items()}
        for name, content in pickles.items():
            archive.writestr(f"{name}.pickle", content)
        archive.writestr(
            "answers.json", json.dumps({name: answers(name, pickle.loads(pickles[name])) for name in pickles})
        )

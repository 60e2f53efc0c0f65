"""Calls off the most trodden path, each as a multiple of the nearest tuned call."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import wonham as wh
from benchmarks.catalogue import CHAINS, FAMILIES
from benchmarks.places import CASES
from benchmarks.timing import best_times, duration, table, timed

Call = Callable[[], object]
_CHANNELS, _ROWS, _UPDATES = 23, 20_000, 300
_CHROMATIN, _CHROM_HMM = CASES / "chromatin", -114_166


def _sticky(states: int) -> np.ndarray:
    return 0.95 * np.eye(states) + 0.05 / states


def _simulated(model: wh.HMM, rows: int) -> np.ndarray:
    return np.array(model.simulate(rows, seed=0).observations)


def _rows(calls: dict[str, Call], against: str, tuned: Call, count: int = 1) -> Iterator[list[str]]:
    for call in (tuned, *calls.values()):
        call()
    times = best_times(calls | {"": tuned}, 0.1)
    for name in calls:
        yield [name, duration(times[name] / count), against, f"**{times[name] / times['']:.1f}**"]


def _counts(states: int = 5) -> Iterator[list[str]]:
    shares = np.random.default_rng(0).uniform(0.1, 0.9, (states, _CHANNELS))
    emissions = {
        "Gaussian": wh.Gaussian(3 * shares, 1),
        "Bernoulli": wh.Bernoulli(shares),
        "Poisson": wh.Poisson(10 * shares),
        "Binomial": wh.Binomial(shares, 20),
        "NegativeBinomial": wh.NegativeBinomial(10 * shares, 3),
        "ZeroInflated Poisson": wh.ZeroInflated(wh.Poisson(10 * shares), 0.2),
    }
    models = {name: wh.HMM(_sticky(states), emission, initial=0) for name, emission in emissions.items()}
    data = {name: _simulated(model, _ROWS) for name, model in models.items()}
    for verb, options in (("log_likelihood", {}), ("fit", {"method": "em", "max_iterations": 10, "tolerance": 0})):
        gaussian, *others = (partial(getattr(models[name], verb), data[name], **options) for name in models)
        names = [f"`{verb}`, {name} on {_CHANNELS} channels" for name in list(models)[1:]]
        yield from _rows(dict(zip(names, others, strict=True)), "Gaussian", gaussian)


def _stationary_start() -> Iterator[list[str]]:
    for states, channels, sequences, length in ((3, 1, 1, 1000), (8, 10, 1, _ROWS), (4, 2, 2000, 5)):
        means = np.random.default_rng(0).normal(0, 2 * states ** (1 / channels), (states, channels))
        truth = wh.HMM(_sticky(states), wh.Gaussian(means, 1))
        data = wh.Data(_simulated(truth, sequences * length), lengths=[length] * sequences)
        rough = 0.7 * np.eye(states) + 0.3 / states, wh.Gaussian(means + 0.3, 1.2)
        name = f"`fit` with a stationary start, {states} states, {sequences:,} of {length:,} rows"
        given = wh.HMM(*rough, initial=truth.initial)
        yield from _rows({name: partial(wh.HMM(*rough).fit, data)}, "a given start", partial(given.fit, data))


def _switched(states: int = 1000, rows: int = 2000) -> Iterator[list[str]]:
    chains = wh.Banded(states), wh.Switched({0: wh.Banded(states), 1: wh.Banded(states, [0.1, 0.6, 0.3])})
    fixed, switched = (wh.HMM(chain, wh.Gaussian(np.arange(states), 2), initial=states // 2) for chain in chains)
    y = _simulated(fixed, rows)
    data = wh.Data(y, inputs=np.random.default_rng(0).integers(2, size=rows))
    for verb in ("log_likelihood", "smooth", "viterbi"):
        calls = {f"`{verb}`, `Switched` of banded matrices, {states:,} states": partial(getattr(switched, verb), data)}
        yield from _rows(calls, "one banded matrix", partial(getattr(fixed, verb), y))


def _updates(name: str) -> Call:
    entry = (FAMILIES | CHAINS)[name]
    update, y = entry.model(_UPDATES).stream().update, entry.data(_UPDATES).values[:, 0].tolist()
    extras, clock = entry.extras(_UPDATES), 0.0
    inputs = extras["inputs"].tolist() if "inputs" in extras else [None] * _UPDATES
    gaps = np.diff(extras["times"], prepend=-1).tolist() if "times" in extras else [None] * _UPDATES

    def call() -> None:
        nonlocal clock
        for value, row, gap in zip(y, inputs, gaps, strict=True):
            update(value, inputs=row, time=gap and (clock := clock + gap))

    return call


def _streams() -> Iterator[list[str]]:
    names = "Regression, 2 inputs", "Switched", "Logit, 2 inputs", "Rates, every gap its own", "Diffusion", "Events"
    calls = {f"`stream.update`, {name}": _updates(name) for name in names}
    return _rows(calls, "a plain Gaussian", _updates("Gaussian"), _UPDATES)


def _semi_markov(rows: int = 100_000) -> Iterator[list[str]]:
    for states in (2, 3, 5):
        jumps, emission = (1 - np.eye(states)) / (states - 1), wh.Gaussian(1.5 * np.arange(states), 1)
        model = wh.HMM(wh.SemiMarkov(jumps, wh.Poisson([11] * states)), emission)
        y, plain = _simulated(model, rows), wh.HMM((11 * np.eye(states) + jumps) / 12, emission)
        calls = {f"`smooth`, semi-Markov with visits of about 12 rows, {states} states": partial(model.smooth, y)}
        yield from _rows(calls, "a Markov chain", partial(plain.smooth, y))


def _chromatin() -> str:
    cells = [np.loadtxt(path, np.int64, skiprows=2) for path in sorted(_CHROMATIN.glob("*.txt.gz"))]
    wh.fit(cells[0][:2000], 2, wh.Bernoulli)
    seconds, fit = timed(wh.fit, wh.Data.from_sequences(cells), 15, wh.Bernoulli)
    return (
        f"The default search for 15 states in ten histone marks over 100,000 bins takes **{duration(seconds)}**, and "
        f"reaches a log-likelihood of {fit.log_likelihood:,.0f}. ChromHMM reaches {_CHROM_HMM:,}."
    )


def run() -> str:
    rows = [*_counts(), *_stationary_start(), *_switched(), *_streams(), *_semi_markov()]
    text = table(["call", "time", "against", "multiple"], rows)
    return f"{text}\n\n{_chromatin()}" if _CHROMATIN.exists() else text

"""How often the default fit finds the best model, and how long it takes beside hmmlearn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import wonham as wh
from benchmarks.places import CASES
from benchmarks.timing import duration, figure, speed_up, summary, table, timed

HIT = 0.1  # nats
MOST_STARTS, MOST_SECONDS = 50, 5  # after either, hmmlearn is given no further start on a series
# Rows, states and the number of series.
_SHORT = [(100, 2, 9), (100, 3, 9), (300, 2, 9), (300, 3, 9), (1000, 3, 9), (1000, 4, 9), (3000, 3, 5), (3000, 6, 5)]
_LONG = [(30_000, 4, 3), (10**6, 3, 1)]

# The search was tuned on other series, and on simulations 0 to 999.
HELD_OUT = [
    ("hamilton_gnp/gnp.csv", "growth", wh.Gaussian),
    ("fedfunds/fedfunds.csv", "ogap", wh.Gaussian),
    ("fedfunds/fedfunds.csv", "inf", wh.Gaussian),
    ("filardo/filardo.csv", "leading_lag1", wh.Gaussian),
    ("elk/elk.csv", "dist_water", wh.Gaussian),
    ("elk/elk.csv", "step_km", wh.Gaussian),
    ("ice_cream/ice_cream.csv", "ice_creams", wh.Poisson),
]


def real_problems(series: list) -> Iterator[tuple[str, wh.Data, int, type]]:
    for file, column, family in series:
        data = wh.read(CASES / file, columns=column)
        for states in (2, 3, 4):
            yield column, data, states, family


def simulated(seed: int, states: int, rows: int, kind: str) -> tuple[wh.HMM, np.ndarray]:
    """Sticky or brisk chains, with states that overlap."""
    random = np.random.default_rng(seed)
    stay = random.uniform(*[(0.85, 0.98), (0.5, 0.9)][seed % 2], (states, 1))
    matrix = stay * np.eye(states) + (1 - stay) * random.dirichlet(np.full(states, 0.7), states)
    gaps = random.uniform(0.7, 3, states).cumsum()
    if kind == "gaussian":
        emission = wh.Gaussian(gaps, random.uniform(0.5, 1.5, states))
    elif kind == "two channels":
        emission = wh.Gaussian(random.normal(0, 2, (states, 2)), random.uniform(0.5, 1.5, (states, 2)))
    elif kind == "poisson":
        emission = wh.Poisson((gaps / 2) ** 2)
    else:
        emission = wh.Categorical(random.dirichlet(np.full(12, 0.5), states))
    model = wh.HMM(matrix, emission, initial=np.full(states, 1 / states))
    return model, np.array(model.simulate(rows, seed=seed).observations)


KINDS = ("gaussian", "two channels", "poisson", "categorical")


def simulations(seeds: range) -> Iterator[tuple[str, wh.HMM, np.ndarray]]:
    for seed in seeds:
        kind = KINDS[seed // 2 % len(KINDS)]
        yield kind, *simulated(seed, 6 + seed % 3, 3000, kind)


def _real_rates() -> list:
    hits = {states: [] for states in (2, 3, 4)}
    for _, data, states, family in real_problems(HELD_OUT):
        found = [wh.fit(data, states, family, seed=seed) for seed in range(10)]
        best = max(fit.log_likelihood for fit in [*found, wh.fit(data, states, family, effort=15)])
        hits[states] += [fit.log_likelihood > best - HIT for fit in found]
    rows = [
        [f"{len(HELD_OUT)} real series, {states} states", len(own), f"{np.mean(own):.0%}"]
        for states, own in hits.items()
    ]
    every = np.concatenate(list(hits.values()))
    return [*rows, ["all those", len(every), f"**{every.mean():.0%}**"]]


def _simulated_rates() -> list:
    hits = {kind: [] for kind in KINDS}
    for kind, truth, y in simulations(range(1000, 1048)):
        fit = wh.fit(y, len(truth.states), type(truth.emission))
        hits[kind].append(fit.log_likelihood > truth.fit(y).log_likelihood - HIT)
    every = np.concatenate(list(hits.values()))
    rows = [[f"simulations, 6 to 8 states, {kind}", len(own), f"{np.mean(own):.0%}"] for kind, own in hits.items()]
    return [*rows, ["all those", len(every), f"**{every.mean():.0%}**"]]


class _Race(NamedTuple):
    """Seconds, and how far wonham's log-likelihood is above that of hmmlearn's first start."""

    ours: float
    one_start: float
    nats_gained: float
    restarts: float
    starts: int
    caught_up: bool


def _race(seed: int, states: int, rows: int) -> _Race:
    from hmmlearn.hmm import GaussianHMM

    y = simulated(seed, states, rows, "gaussian")[1][:, None]
    for warm_up in y[:300], y[:20_000]:  # both engines, and every kernel of the search
        wh.fit(warm_up, states, effort=0.1 if rows > 3000 else 1)
    ours, fit = timed(wh.fit, y, states)
    # hmmlearn's start is free, so likelihoods are compared with wonham's freed too.
    reached = fit.model.fit(y, initial="free").log_likelihood
    seconds, behind = [], []
    for start in range(MOST_STARTS):
        peer = GaussianHMM(states, n_iter=1000, tol=1e-4, implementation="scaling", random_state=seed + 10_000 * start)
        seconds.append(timed(peer.fit, y)[0])
        behind.append(reached - peer.score(y))
        if behind[-1] < HIT or sum(seconds) > MOST_SECONDS:
            break
    return _Race(ours, seconds[0], behind[0], sum(seconds), len(seconds), behind[-1] < HIT)


def _times(rows: int, states: int, repeats: int, ratios: dict[str, float]) -> list:
    races = [_race(seed, states, rows) for seed in range(2000, 2000 + repeats)]
    mean = _Race(*np.mean(races, axis=0))
    ratios[f"{rows:,} rows, {states} states"] = mean.one_start / mean.ours
    capped = sum(not race.caught_up for race in races)
    at_least, note = ("over ", f", {capped} of {repeats} capped") if capped else ("", "")
    return [
        f"{rows:,}",
        states,
        duration(mean.ours),
        duration(mean.one_start),
        speed_up(mean.one_start / mean.ours),
        f"{mean.nats_gained:z.1f}",
        f"{at_least}{duration(mean.restarts)}",
        f"{figure(mean.starts)}{note}",
        f"**{at_least}{figure(mean.restarts / mean.ours)}x**",
    ]


def run() -> str:
    rates = table(["problems", "fits", "hit rate"], [*(_real_rates() if CASES.exists() else []), *_simulated_rates()])
    one_start, restarts = ["one hmmlearn start", "speed", "nats gained"], ["hmmlearn to a hit", "starts", "speed"]
    ratios: dict[str, float] = {}
    rows = [_times(*race, ratios) for race in _SHORT] + [_times(*race, {}) for race in _LONG]
    times = table(["rows", "states", "`wh.fit`", *one_start, *restarts], rows)
    return f"{rates}\n\n{times}\n\nUp to 3,000 rows, against one start: {summary(ratios)}"

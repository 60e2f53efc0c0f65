"""How often the default fit finds the best model, and how long it takes beside one start of hmmlearn."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import wonham as wh
from benchmarks.timing import duration, figure, table

CASES = Path(__file__).parents[2] / "shared" / "cases"
HIT = 0.1  # nats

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
        best = max(
            fit.log_likelihood for fit in [*found, wh.fit(data, states, family, effort=15)] if not fit.collapsed_states
        )
        hits[states] += [fit.log_likelihood > best - HIT and not fit.collapsed_states for fit in found]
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


def _timed(call, *arguments) -> tuple[float, object]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def _times() -> Iterator[list]:
    from hmmlearn.hmm import GaussianHMM

    for rows, states, repeats in [(300, 2, 9), (300, 3, 9), (3000, 3, 5), (3000, 6, 5), (30_000, 4, 3), (10**6, 3, 1)]:
        ours, theirs, ahead = [], [], []
        for seed in range(2000, 2000 + repeats):
            y = simulated(seed, states, rows, "gaussian")[1]
            wh.fit(y[:5000], states, effort=0.1)
            peer = GaussianHMM(states, n_iter=1000, tol=1e-4, implementation="scaling", random_state=seed)
            (seconds, fit), (peer_seconds, _) = _timed(wh.fit, y, states), _timed(peer.fit, y[:, None])
            ours.append(seconds)
            theirs.append(peer_seconds)
            ahead.append(fit.log_likelihood - peer.score(y[:, None]))
        ratio = sum(theirs) / sum(ours)
        yield [
            f"{rows:,}",
            states,
            duration(np.mean(ours)),
            duration(np.mean(theirs)),
            f"**{figure(ratio)}x**",
            f"{np.mean(ahead):.1f}",
        ]


def run() -> str:
    rates = table(["problems", "fits", "hit rate"], [*(_real_rates() if CASES.exists() else []), *_simulated_rates()])
    header = ["rows", "states", "`wh.fit`", "one hmmlearn start", "speed", "nats gained"]
    return f"{rates}\n\n{table(header, _times())}"

"""One iteration of Baum-Welch, E-step and M-step, beside the peers."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import wonham as wh
from benchmarks import learners
from benchmarks.timing import best_times, duration, speed_up, summary, table, timed

_BATCHED_LENGTH = 200
CHECKED = 3  # iterations, after which the answers are compared


class Cell(NamedTuple):
    family: str
    states: int
    rows: int
    batched: bool
    size: int = 1  # of the alphabet, or the number of channels
    components: int = 1

    def __str__(self) -> str:
        detail = f", {self.size:,} {'symbols' if self.family == 'categorical' else 'channels'}" * (self.size > 1)
        return self.family + f", mixture of {self.components}" * (self.components > 1) + detail

    @property
    def sequences(self) -> int:
        return self.rows // _BATCHED_LENGTH if self.batched else 1

    @property
    def shape(self) -> str:
        return f"{self.rows:,}, {'batched' if self.batched else 'long'}"


CELLS = [
    Cell("Gaussian", 2, 400_000, False),
    Cell("Gaussian", 4, 200_000, True),
    Cell("Gaussian", 16, 100_000, False),
    Cell("categorical", 3, 400_000, False, 8),
    Cell("categorical", 8, 200_000, True, 8),
    Cell("categorical", 32, 40_000, True, 32),
    Cell("categorical", 16, 200_000, True, 50_000),
    Cell("Poisson", 3, 200_000, False),
    Cell("Poisson", 8, 100_000, True),
    Cell("full covariance", 4, 200_000, False, 2),
    Cell("full covariance", 4, 100_000, True, 10),
    Cell("full covariance", 4, 40_000, False, 40),
    Cell("Gaussian", 4, 100_000, True, components=3),
    Cell("full covariance", 4, 40_000, True, 10, components=3),
]


def _emission(cell: Cell, random: np.random.Generator) -> Any:
    states, size = cell.states, cell.size
    if cell.components > 1:
        components = [_emission(cell._replace(components=1), random) for _ in range(cell.components)]
        return wh.Mixture(random.dirichlet(np.full(cell.components, 10), states), components)
    if cell.family == "categorical":
        return wh.Categorical(random.dirichlet(np.ones(size), states))
    if cell.family == "Poisson":
        return wh.Poisson((1 + np.arange(states) + random.random(states)) ** 2)
    if cell.family == "Gaussian":
        return wh.Gaussian(1.5 * np.arange(states) + random.normal(size=states), random.uniform(0.8, 1.2, states))
    roots = np.eye(size) + random.normal(size=(states, size, size)) / (2 * size)
    return wh.MultivariateGaussian(random.normal(size=(states, size)) / size**0.5, roots @ roots.mT)


def make_model(cell: Cell, seed: int) -> wh.HMM:
    random = np.random.default_rng(seed)
    matrix = 0.9 * np.eye(cell.states) + 0.1 * random.dirichlet(np.ones(cell.states), cell.states)
    return wh.HMM(matrix, _emission(cell, random), initial=np.ones(cell.states) / cell.states)


def one_iteration(learner: learners.Learner, further: int, budget: float) -> float:
    """The difference between two numbers of iterations, so that checking and converting the data count for no one."""
    times = best_times({str(count): partial(learner, count) for count in (1, 1 + further)}, budget)
    few, many = times.values()
    return (many - few) / further if many > few else many / (1 + further)


def race(cell: Cell) -> dict[str, float]:
    """Seconds for wonham and for each peer that gets its answer. The data comes from another model than the start."""
    model, y = make_model(cell, 0), np.array(make_model(cell, 1).simulate(cell.rows, seed=2).observations)
    problem = model, y, np.full(cell.sequences, cell.rows // cell.sequences)
    mine = learners.ours(*problem)
    rivals = {"hmmlearn": learners.hmmlearn(*problem, "scaling"), "dynamax": learners.dynamax(*problem)}
    if cell.states <= 4:  # log mode takes an exponential for every pair of states
        rivals["hmmlearn log"] = learners.hmmlearn(*problem, "log")
    if cell.batched and cell.size < 1000:  # it loops in Python over a sequence's rows, and over the symbols
        rivals["pomegranate"] = learners.pomegranate(*problem)

    expected, times = mine(CHECKED), {}
    for name, rival in rivals.items():
        seconds, matrix = timed(rival, CHECKED)
        error = np.abs(matrix - expected).max()
        if error < 1e-6:
            times[name] = seconds / CHECKED
        else:
            print(f"  {name} gets another answer, by {error:.2g}")
    quickest = min(times.values())
    close = {name: one_iteration(rivals[name], 2, 0.3) for name, rough in times.items() if rough < 3 * quickest}
    return {"wonham": one_iteration(mine, 10, 0.5)} | close


def _peak() -> float:
    """Floating-point operations a second, in a large matrix product on every core."""
    matrix = np.random.default_rng(0).random((1500, 1500))
    other = matrix.copy()
    return 2 * len(matrix) ** 3 / best_times({"product": lambda: matrix @ other}, 1.0)["product"]


def _operations(cell: Cell) -> int:
    """The least that full covariances take: a triangular product to score a row, and a triangle of sums to learn."""
    return 2 * cell.rows * cell.states * cell.components * cell.size * (cell.size + 1)


def run(cells: list[Cell] = CELLS) -> str:
    peak, ratios, rows = _peak(), {}, []
    for cell in cells:
        times = race(cell)
        own, peer = times.pop("wonham"), min(times, key=times.__getitem__)
        ratio = ratios[f"{cell}, {cell.states} states"] = times[peer] / own
        bounded = cell.family == "full covariance" and cell.size >= 10
        share = f"{_operations(cell) / own / peak:.0%}" if bounded else ""
        speed = duration(own), f"{peer.split()[0]} {duration(times[peer])}", speed_up(ratio)
        rows.append([cell, cell.states, cell.shape, *speed, share])
        print(*rows[-1], sep=" | ", flush=True)
    header = ["emission", "states", "rows", "wonham", "fastest peer", "speed-up", "share of BLAS peak"]
    return f"{summary(ratios)} BLAS peaks at {peak / 1e9:.0f} GFLOP/s.\n\n{table(header, rows)}"

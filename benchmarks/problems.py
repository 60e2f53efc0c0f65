"""Problems drawn at random: a family, its channels, a chain, a start, gaps, states, lengths, a way in and a verb."""

import math
from typing import Any, NamedTuple

import numpy as np

import wonham as wh
from benchmarks.catalogue import FIELDS

# The families that a peer has, each with the range of its channels or symbols.
FAMILIES = {
    "categorical": (2, 1000),
    "Gaussian": (1, 32),
    "full covariance": (2, 16),
    "Poisson": (1, 16),
    "Bernoulli": (1, 32),
    "Gaussian mixture": (1, 8),
}
CHAINS = ("sticky", "dense", "banded", "left to right")
WAYS = ("array", "list", "pandas", "Polars")
_STATES, _ROWS, _LENGTHS = (2, 128), (10_000, 300_000), (10, 1000)
_MOST_SEQUENCES, _MOST_WORK = 2000, 1e8  # so that hmmlearn's share of the section stays short
_COMPONENTS, _MISSING = 3, 0.1


class Problem(NamedTuple):
    """`length` is the sequences' mean length, or None for one sequence."""

    seed: tuple[int, int]
    family: str
    size: int
    chain: str
    is_stationary: bool
    has_gaps: bool
    states: int
    rows: int
    length: int | None
    is_ragged: bool
    way: str
    verb: str

    @property
    def emission_label(self) -> str:
        detail = f", {self.size} {'symbols' if self.family == 'categorical' else 'channels'}" * (self.size > 1)
        return self.family + detail + ", gaps" * self.has_gaps

    @property
    def chain_label(self) -> str:
        return f"{self.states} {self.chain}" + ", stationary" * self.is_stationary

    @property
    def rows_label(self) -> str:
        if self.length is None:
            return f"{self.rows:,}"
        return f"{self.rows // self.length:,} of {'about ' * self.is_ragged}{self.length}"

    def __str__(self) -> str:
        return f"{self.emission_label}; {self.chain_label}; {self.rows_label}"

    def made(self) -> tuple[wh.HMM, np.ndarray, np.ndarray]:
        """The model, rows simulated from it, and the sequences' lengths."""
        random, length = np.random.default_rng(self.seed), self.length or self.rows
        lengths = np.full(self.rows // length, length)
        if self.is_ragged:
            lengths = random.integers(length // 5, 9 * length // 5, len(lengths), endpoint=True)
        start = 0 if self.chain == "left to right" else np.full(self.states, 1 / self.states)
        emission = _emission(self.family, self.states, self.size, random)
        model = wh.HMM(self._transition(length, random), emission, initial=None if self.is_stationary else start)
        y = np.concatenate([model.simulate(int(rows), seed=random).observations for rows in lengths])
        if self.has_gaps:
            y = y.astype(np.float64)
            y[random.random(len(y)) < _MISSING] = np.nan
        return model, y, lengths

    def _transition(self, length: int, random: np.random.Generator) -> Any:
        moves, ones = random.dirichlet(np.ones(self.states), self.states), np.eye(self.states)
        if self.chain == "banded":
            moves = np.triu(np.tril(moves + 0.5 / self.states, 1), -1)
            return 0.7 * ones + 0.3 * moves / moves.sum(axis=1, keepdims=True)
        if self.chain == "left to right":  # a sequence has time to reach the last state, or else gets as far as it can
            onward = np.append(np.full(self.states - 1, min(0.5, self.states / length)), 0.0)
            return np.diag(1 - onward) + np.diag(onward[:-1], 1)
        return moves if self.chain == "dense" else 0.9 * ones + 0.1 * moves


def _emission(family: str, states: int, size: int, random: np.random.Generator) -> Any:
    shape = (states, size) if size > 1 else (states,)
    if family == "categorical":
        return wh.Categorical(random.dirichlet(np.ones(size), states))
    if family == "Poisson":
        return wh.Poisson(random.gamma(2, 4, shape))
    if family == "Bernoulli":
        return wh.Bernoulli(random.uniform(0.05, 0.95, shape))
    means = random.normal(size=shape) * states ** (1 / size)  # neighbouring states overlap a little
    if family == "Gaussian":
        return wh.Gaussian(means, random.uniform(0.8, 1.2, shape))
    if family == "full covariance":
        roots = np.eye(size) + random.normal(size=(states, size, size)) / (2 * size)
        return wh.MultivariateGaussian(means, roots @ roots.mT)
    parts = [
        wh.Gaussian(means + random.normal(size=shape), random.uniform(0.8, 1.2, shape)) for _ in range(_COMPONENTS)
    ]
    return wh.Mixture(random.dirichlet(np.full(_COMPONENTS, 10), states), parts)


def draw(seed: int, count: int) -> list[Problem]:
    """Each choice is spread evenly over the problems, and sizes evenly over their logarithms, in independent orders."""
    random = np.random.default_rng(seed)

    def choices(options: Any) -> list[Any]:
        return [options[at % len(options)] for at in random.permutation(count)]

    def sizes(ranges: Any) -> list[int]:
        shares = (random.permutation(count) + random.random(count)) / count
        return [int(low * ((high + 1) / low) ** share) for (low, high), share in zip(ranges, shares, strict=True)]

    families, problems = choices(list(FAMILIES)), []
    numbers = [sizes(map(FAMILIES.get, families)), *(sizes([limits] * count) for limits in (_STATES, _ROWS, _LENGTHS))]
    options = CHAINS, (True, False), (True, False, False, False), ("one", "equal", "ragged"), WAYS, list(FIELDS)
    for number, drawn in enumerate(zip(families, *numbers, *map(choices, options), strict=True)):
        family, size, states, rows, length, chain, is_stationary, has_gaps, shape, way, verb = drawn
        scoring = {"categorical": 1, "full covariance": size + size**2 / 4, "Gaussian mixture": 6 * size}.get(
            family, size
        )
        rows = min(rows, math.ceil(_MOST_WORK / (states * (states + 10 * scoring))))
        if shape != "one":
            rows = length * min(_MOST_SEQUENCES, max(2, rows // length))
        kinds = family, size, chain, is_stationary and chain != "left to right", has_gaps, states
        lengths = rows, None if shape == "one" else length, shape == "ragged"
        problems.append(Problem((seed, number), *kinds, *lengths, way, verb))
    return problems

"""Mixtures, in which each state emits from one of several components."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import minimize

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.data import Data
from wonham.emissions.base import Emission, initial_emission
from wonham.emissions.combinators.composite import Composite, CompositeStatistics
from wonham.emissions.description import Description
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.predictive import Distribution, Summed
from wonham.emissions.training import Accumulator, Training, standardised
from wonham.engine import MOST_TERMS, Scorer, ScorerPart, choose, logarithm, mixture_scorer, row_scores, row_statistics
from wonham.errors import ModelError
from wonham.parameters import COUNT, LAW, Block, Parameter, Recipe, Update, laws, whole_number

# A start gives a row these weights in its state's other components and in the other states, so that none is empty.
_NEARBY, _ELSEWHERE = 0.02, 1e-4
_BY_DISTANCE = 0.25  # the share of starts whose components differ in spread, not in place
_NUMERICAL_STEPS = 12


class Mixture(Composite):
    """A mixture in each state: the density in state k is the sum over m of weights[k, m] * that of components[m].

    Parameters
    ----------
    weights : array_like of shape (states, components)
        The chance that each state uses each component. Each row sums to 1.
    components : sequence of Emission
        Each has parameters for every state. They may be of different families, but must observe the same channels.

    Notes
    -----
    For `wonham.fit`, `Mixture.of(family=Gaussian, components=2)` gives that many components of one family, and
    `Mixture.of([Gaussian, Poisson])` gives one of each.

    Examples
    --------
    >>> low, high = wh.Gaussian([0, 4], 1), wh.Gaussian([2, 8], 1)
    >>> wh.Mixture(weights=[[0.5, 0.5], [0.25, 0.75]], components=[low, high]).means()
    array([1., 7.])
    """

    weights: FloatArray
    _public = (*Emission._public, "means")

    def __init__(self, weights: ArrayLike, components: Iterable[Emission]) -> None:
        table = laws(weights, "weights", [2], "a row for each state with a column for each component")
        if isinstance(components, str | Mapping) or not np.iterable(components):
            raise ModelError(f"components must be a list of emissions, not {components!r:.60}.")
        if len(children := list(components)) != table.shape[1]:
            raise ModelError(f"weights has {table.shape[1]} columns for {len(children)} components; each needs one.")
        if table.size > MOST_TERMS:
            raise ModelError(f"weights has {table.size:,} entries; a Mixture takes at most {MOST_TERMS:,}.")
        self._adopt({f"components.{number}": child for number, child in enumerate(children)}, len(table))
        self._reserve(len(children) + 2)
        channels = [child.channels for child in self.components]
        if len(set(channels)) > 1:
            raise ModelError(f"The components observe {channels} values a step; they must all observe the same.")
        vars(self).update(weights=table, channels=channels[0])

    @property
    def components(self) -> tuple[Any, ...]:
        """The emissions that are mixed.

        Examples
        --------
        >>> wh.Mixture([[0.5, 0.5]], [wh.Poisson([1]), wh.Poisson([6])]).components[1].rate
        array([6.])
        """
        return tuple(self.children.values())

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The columns that its components read by name, if they are `Joint`s."""
        return getattr(self.components[0], "columns", None)

    def arguments(self) -> dict[str, Any]:
        return {"weights": self.weights, "components": list(self.components)}

    def document(self) -> dict[str, Any]:
        return super().document() | {"components": [child.document() for child in self.components]}

    def _shares(self, data: Data) -> list[Data]:
        return self._with_carries([data] * len(self.children), data)

    def _combined(self, parts: Sequence[ScorerPart]) -> Scorer:
        return mixture_scorer(parts, logarithm(self.weights.T))

    def reads_in_place(self, data: Data) -> bool:
        return all(child.reads_in_place(data) for child in self.components)

    def live(self) -> tuple[Scorer, None] | None:
        # A table of counts scores those past its end as impossible, which another component would hide.
        continuous = all(child.support not in (None, COUNT) for child in self.components)
        scorers = self._live_scorers() if continuous else []
        return (
            (self._combined([ScorerPart(scorer, 0, self.channels, 0) for scorer in scorers]), None) if scorers else None
        )

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        chosen = choose(self.weights, states, random)
        draws = [child.draw(states[chosen == number], random) for number, child in enumerate(self.components)]
        return np.concatenate(draws)[chosen.argsort(kind="stable").argsort()]

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        if self.lookback:
            raise ModelError("A Mixture of components that depend on earlier rows cannot be simulated.")
        draws = np.array([child.simulate(states, random, rows) for child in self.components])
        return draws[choose(self.weights, states, random), np.arange(len(states))]

    def _mixed(self, terms: Sequence[FloatArray], channel_axes: int) -> FloatArray:
        """Return the weighted sum of the components' arrays, whose last axes are the states and then the channels."""
        weights = self.weights.T.reshape(len(terms), -1, *[1] * channel_axes)
        return np.sum([weight * term for weight, term in zip(weights, terms, strict=True)], axis=0)

    def means(self) -> FloatArray:
        means = [child.means() for child in self.components]
        return self._mixed([mean.reshape(means[0].shape) for mean in means], means[0].ndim - 1)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        parts = zip(self.components, self.weights.T, strict=True)
        return Summed([child.predictive(probabilities * weights, data) for child, weights in parts])

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        if self.lookback:
            raise ModelError("A Mixture of components that depend on earlier rows forecasts only its states.")
        return super().scenarios(paths, whole, random)

    def weighted_sum(self, weights: FloatArray) -> Mixture | None:
        sums = [child.weighted_sum(weights) for child in self.components]
        return None if None in sums else Mixture(self.weights, sums)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        below, upto = zip(*(child.cumulative(data) for child in self.components), strict=True)
        return self._mixed(below, 1), self._mixed(upto, 1)

    def describe(self) -> Description:
        first = self.components[0].describe()
        return Description(first.channels, first.columns)

    @classmethod
    def initialise(cls, data: Data, states: int, family: Any = Gaussian, components: int | None = None) -> Mixture:
        """Start every component alike. `family` is that of all the `components`, or a list with one for each."""
        most = MOST_TERMS // states
        if isinstance(family, list | tuple) and not isinstance(family, Recipe):
            if not family or components not in (None, len(family)):
                raise ModelError(f"The list has {len(family)} families; it needs one for each component.")
            children = [initial_emission(kind, data, states) for kind in family]
        else:
            count = whole_number(2 if components is None else components, "components", 1, most)
            children = [initial_emission(family, data, states)] * count
        return cls(np.full((states, len(children)), 1 / len(children)), children)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {"weights": Parameter(self.weights, LAW)} | super().parameters(training)

    def accumulator(self, training: Training) -> Accumulator:
        accumulator = super().accumulator(training)
        return accumulator._replace(size=accumulator.size + self.weights.size)

    def _posteriors_of_children(
        self, accumulators: Sequence[Accumulator], posterior: FloatArray
    ) -> Sequence[FloatArray]:
        """Split the posterior among the components, in place since each share is as large as the whole."""
        shares = [row_scores(accumulator.scorer, accumulator.values, self.n_states) for accumulator in accumulators]
        tops = np.full(posterior.shape, -1e308)
        for share, log_weights in zip(shares, logarithm(self.weights.T), strict=True):
            share += log_weights
            np.maximum(tops, share, out=tops)
        for share in shares:
            np.exp(np.subtract(share, tops, out=share), out=share)
        scales = np.divide(posterior, np.maximum(sum(shares), 1.0, out=tops), out=tops)
        return [np.multiply(share, scales, out=share) for share in shares]

    def _counts(self, statistics: CompositeStatistics) -> FloatArray:
        """Return the expected number of rows of each state and component."""
        return statistics.sums.reshape(-1, self.n_states).T

    def q_function(self, statistics: CompositeStatistics) -> FloatArray:
        of_weights = self._counts(statistics) * np.log(above_zero(self.weights))
        return of_weights.sum(axis=1) + super().q_function(statistics)

    def m_step(self, statistics: CompositeStatistics, update: Update) -> dict[str, FloatArray] | None:
        values = super().m_step(statistics, update)
        return None if values is None else values | {"weights": update.law("weights", self._counts(statistics))}

    def gradient(self, statistics: CompositeStatistics, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        of_weights = self._counts(statistics) / above_zero(self.weights)
        return {"weights": of_weights} | super().gradient(statistics, parameters)

    def features(self, training: Training) -> FloatArray:
        return self.components[0].features(training.extra[0])

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        """Fit each component to a slice of each state's rows."""
        count = len(self.children)
        slices = _slices_by_state(self.features(training), states, count, random)
        if len({child.family for child in self.components}) > 1:
            slices = random.permutation(count)[slices]
        within = states[:, None] == np.arange(self.n_states)
        children = []
        for number, (_, child, prepared) in enumerate(self._children_with(training.extra)):
            weights = np.where(within, np.where(slices == number, 1.0, _NEARBY)[:, None], _ELSEWHERE)
            children.append(_fitted(child.started(prepared, states, random), prepared, weights))
        return self._with_children(children)

    def ranks(self) -> FloatArray:
        return self._mixed([child.ranks() for child in self.components], 0)


def _slices(points: FloatArray, count: int, random: np.random.Generator) -> IntArray:
    """Cut points into groups of random sizes, along their longest axis or by their distance from the centre."""
    centred = points - points.mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    line = (centred**2).sum(axis=1) if random.random() < _BY_DISTANCE else centred @ (axis * np.copysign(1, axis[0]))
    cuts = random.dirichlet(np.full(count, 5.0)).cumsum()[:-1] * len(points)
    return np.searchsorted(cuts, line.argsort(kind="stable").argsort() + 0.5)


def _slices_by_state(features: FloatArray, states: IntArray, count: int, random: np.random.Generator) -> IntArray:
    """Cut each state's rows into `count` slices, and return each row's slice."""
    points, slices = standardised(features), np.zeros(len(states), np.int64)
    for state in np.unique(states):
        rows = np.flatnonzero(states == state)
        slices[rows] = _slices(points[rows], count, random)
    return slices


def _fitted(emission: Emission, training: Training, weights: FloatArray) -> Emission:
    """Return the emission after one unconstrained M-step on rows with these (rows, states) weights."""
    scorer, values, size, *_ = emission.accumulator(training)
    statistics = emission.statistics(training, row_statistics(scorer, values, weights, size), weights)
    parameters = emission.parameters(training)
    blocks = {
        name: Block(item, np.arange(item.values.size).reshape(item.values.shape)) for name, item in parameters.items()
    }
    current = {name: item.values for name, item in parameters.items()}
    found = emission.m_step(statistics, Update(blocks, current))
    return emission.with_parameters(
        _numerical_m_step(emission, statistics, blocks, len(weights)) if found is None else found
    )


def _numerical_m_step(
    emission: Emission, statistics: Any, blocks: dict[str, Block], rows: int
) -> dict[str, FloatArray]:
    """Take a few steps of L-BFGS on the Q function, for a family whose M-step has no closed form."""
    parameters = {name: block.parameter for name, block in blocks.items()}
    starts = [block.encode(block.start) for block in blocks.values()]
    bounds = np.cumsum([len(start) for start in starts])[:-1]

    def decoded(vector: FloatArray) -> dict[str, FloatArray]:
        return {name: blocks[name].decode(part) for name, part in zip(blocks, np.split(vector, bounds), strict=True)}

    def loss(vector: FloatArray) -> tuple[float, FloatArray]:
        trial = emission.with_parameters(tried := decoded(vector))
        gradient = trial.gradient(statistics, parameters)
        split = zip(blocks, np.split(vector, bounds), strict=True)
        slopes = np.concatenate([blocks[name].pull(part, tried[name], gradient[name]) for name, part in split])
        return np.nan_to_num(-trial.q_function(statistics).sum() / rows, nan=np.inf), np.nan_to_num(-slopes / rows)

    with np.errstate(all="ignore"):
        best = minimize(loss, np.concatenate(starts), jac=True, method="L-BFGS-B", options={"maxfun": _NUMERICAL_STEPS})
    return decoded(best.x)

"""A mixture of chains: each sequence belongs to one cluster, and stays among that cluster's states."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.fixed import Fixed
from wonham.chains.sizes import check_states
from wonham.common.arrays import FloatArray, IntArray, above_zero, frozen
from wonham.common.names import Names
from wonham.data import Data
from wonham.engine import Expectations
from wonham.errors import ModelError
from wonham.parameters import LAW, Parameter, Update, Values, as_shown, laws

_STARTS = "starts"  # the key of the parameter that users know as "initial", since that key is a whole model's start


class Clusters(Fixed):
    """A mixture of hidden Markov models, in which each sequence follows one of several chains from start to end.

    The model's states are those of all the clusters, in order, and the emission has a row for each. The start is part
    of this chain, so the model takes no `initial` or `before`.

    Parameters
    ----------
    weights : array of shape (clusters,)
        The probability that a sequence belongs to each cluster.
    initial : list of arrays
        For each cluster, the distribution of the first state among its own states.
    transitions : list of square arrays
        Each cluster's transition matrix. They may differ in size.

    Attributes
    ----------
    matrix : ndarray of shape (states, states)
        The block-diagonal matrix of all the clusters.
    cluster_of : ndarray of shape (states,)
        The cluster that each state belongs to.

    Notes
    -----
    To learn one, give `wonham.fit` the number of `clusters`. The paths of its parameters are "clusters" for the
    weights, "initial" with a row for each cluster and a column for each state, and "transition" for `matrix`.

    Examples
    --------
    >>> chain = wh.Clusters([0.5, 0.5], [[1], [0.5, 0.5]], [[[1]], [[0.9, 0.1], [0.1, 0.9]]])
    >>> model = wh.HMM(chain, wh.Poisson([3, 1, 9]))
    >>> model.memberships(wh.Data.from_sequences([[3, 4, 2, 3], [0, 1, 9, 11]])).round(1).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    _public = ("matrix", "cluster_of")
    is_dense_matrix = False
    has_default_start = has_own_start = True
    weights: FloatArray
    cluster_of: IntArray
    _starts: FloatArray  # (clusters, states), with zeros outside each cluster

    def __init__(self, weights: ArrayLike, initial: Iterable[ArrayLike], transitions: Iterable[ArrayLike]) -> None:
        shares = laws(weights, "weights", [1], "one probability for each cluster")
        firsts = _for_each(initial, len(shares), "initial", 1, "a vector")
        matrices = _for_each(transitions, len(shares), "transitions", 2, "a square matrix")
        for cluster, (first, matrix) in enumerate(zip(firsts, matrices, strict=True)):
            if matrix.shape != (len(first), len(first)):
                raise ModelError(
                    f"initial[{cluster}] has {len(first)} entries, but transitions[{cluster}] has the shape "
                    f"{matrix.shape}. It needs a row and a column for each."
                )
        cluster_of = np.repeat(np.arange(len(shares)), list(map(len, firsts)))
        check_states(len(cluster_of), "The mixture")
        whole, starts = np.zeros((len(cluster_of),) * 2), np.zeros((len(shares), len(cluster_of)))
        whole[cluster_of == cluster_of[:, None]] = np.concatenate([matrix.ravel() for matrix in matrices])
        starts[cluster_of, np.arange(len(cluster_of))] = np.concatenate(firsts)
        super().__init__(whole)
        vars(self).update(weights=shares, cluster_of=frozen(cluster_of), _starts=frozen(starts))

    @classmethod
    def initialise(cls, data: Data, states: int) -> Dynamics:
        raise ModelError("To learn a mixture, give the number of clusters, as in clusters=3 (--clusters 3).")

    @classmethod
    def joining(cls, chains: Sequence[Dynamics], is_start_free: bool) -> Clusters:
        """Return the even mixture that a search starts from. Unless `is_start_free`, default starts are kept."""
        firsts, matrices = [], []
        for chain in chains:
            if not isinstance(chain, Fixed) or chain.end is not None or chain.has_own_start:
                raise ModelError("With clusters=, each cluster's chain is one fixed matrix, without end probabilities.")
            is_known = chain.has_default_start and not is_start_free
            firsts.append(chain.initial_probabilities(Start()) if is_known else _even(chain.n_states))
            matrices.append(chain._pattern.dense(chain._weights))
        return cls(_even(len(chains)), firsts, matrices)

    @property
    def _blocks(self) -> list[slice]:
        ends = np.bincount(self.cluster_of).cumsum().tolist()
        return list(map(slice, [0, *ends], ends))

    @property
    def initial(self) -> tuple[FloatArray, ...]:
        """For each cluster, the distribution of the first state among its own states."""
        return tuple(first[block] for first, block in zip(self._starts, self._blocks, strict=True))

    @property
    def transitions(self) -> tuple[FloatArray, ...]:
        """Each cluster's transition matrix."""
        return tuple(self.matrix[block, block] for block in self._blocks)

    @property
    def public(self) -> Any:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self.matrix, dtype)

    def with_end(self, end: ArrayLike) -> Any:
        return Dynamics.with_end(self, end)

    def document(self) -> Any:
        return Dynamics.document(self)

    def __repr__(self) -> str:
        sizes = np.bincount(self.cluster_of).tolist()
        return f"Clusters(weights={as_shown(self.weights).round(4).tolist()}, with {sizes} states)"

    def initial_probabilities(self, start: Start, states: Names | None = None) -> FloatArray:
        if start.initial is not None or start.before is not None:
            raise ModelError(
                "A mixture starts as its weights and its clusters say, so it takes no initial= or before=, and cannot "
                "learn from a single live feed."
            )
        return self.weights @ self._starts

    def stationary(self, states: Names | None = None) -> FloatArray:
        """Return each cluster's stationary distribution times its weight."""
        parts = zip(self.weights, self.transitions, strict=True)
        return np.concatenate([weight * Fixed(matrix).stationary() for weight, matrix in parts])

    # Learning.

    def _start_follows(self, start: Start) -> bool:
        return False

    def parameters(self, schedule: None) -> dict[str, Parameter]:
        starts = Parameter(self._starts, LAW, between_states=True, parts={"initial": ...})
        return {"clusters": Parameter(self.weights, LAW), _STARTS: starts} | super().parameters(schedule)

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return super().with_parameters(values)._twin({"weights": values["clusters"], "_starts": values[_STARTS]})

    def _start_counts(self, expectations: Expectations) -> Values:
        """Return the expected number of sequences in each cluster, and of those that begin in each of its states."""
        counts = expectations.first * (self.cluster_of == np.arange(len(self.weights))[:, None])
        return {"clusters": counts.sum(axis=1), _STARTS: counts}

    def m_step(
        self, expectations: Expectations, start: Start, schedule: None, update: Update, roughly: bool
    ) -> Values | None:
        moves = super().m_step(expectations, start, schedule, update, roughly)
        return moves and moves | {key: update.law(key, at) for key, at in self._start_counts(expectations).items()}

    def gradient(self, expectations: Expectations, start: Start, schedule: None) -> Values:
        counts, values = self._start_counts(expectations), {"clusters": self.weights, _STARTS: self._starts}
        of_start = {key: counts[key] / above_zero(values[key]) for key in counts}
        return super().gradient(expectations, start, schedule) | of_start

    def states_of(self, path: str, values: FloatArray) -> IntArray:
        if path == "clusters":
            return np.array([block.start for block in self._blocks])
        return np.arange(self.n_states) if path == _STARTS else super().states_of(path, values)

    def state_order(self, ranks: FloatArray) -> IntArray:
        """Sort the states within each cluster, and the clusters of each size by their weights, largest first."""
        blocks, sizes, clusters = self._blocks, np.bincount(self.cluster_of), np.arange(len(self.weights))
        for size in set(sizes):
            alike = np.flatnonzero(sizes == size)
            clusters[alike] = alike[np.argsort(-self.weights[alike], kind="stable")]
        return np.concatenate([blocks[at].start + np.argsort(ranks[blocks[at]], kind="stable") for at in clusters])

    def reordered(self, key: str, order: IntArray) -> Any:
        clusters = self.cluster_of[order[[block.start for block in self._blocks]]]
        return {"clusters": clusters, _STARTS: np.ix_(clusters, order)}.get(key)


def _even(count: int) -> FloatArray:
    return np.full(count, 1 / count)


def _for_each(given: Any, clusters: int, name: str, dimensions: int, shape: str) -> list[FloatArray]:
    """Check a list that has probabilities for each cluster."""
    items = list(given) if np.iterable(given) and not isinstance(given, str | Mapping) else None
    if items is None or len(items) != clusters:
        raise ModelError(f"{name} must be a list with {shape} for each of the {clusters} clusters that have weights.")
    return [laws(item, f"{name}[{cluster}]", [dimensions], shape) for cluster, item in enumerate(items)]

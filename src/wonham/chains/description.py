"""What a chain says about itself, so that it can be drawn and tabulated."""

from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.parameters import LAW, Domain, as_shown


class ChainDescription(NamedTuple):
    """A chain as plain data: the moves that it can make, and the numbers to label them with."""

    title: str  # what the weights are
    sources: Array  # (moves,)
    targets: Array  # (moves,)
    weights: FloatArray  # (moves, matrices), with no matrices if the model alone does not determine them
    actions: tuple[Any, ...] | None = None  # a name for each matrix; without names, two matrices are a range
    may_stay: bool = False  # a state can last for several rows, though no move says so
    durations: Any = None  # the distribution or table of a visit's length
    coefficients: FloatArray | None = None  # (from, to, inputs): the effects of inputs on the moves
    inputs: Any = None  # the names of those inputs
    silent: tuple[Any, ...] = ()  # the names of nodes that emit nothing, which are numbered after the states
    terminals: tuple[Any, Any] | None = None  # the weights to start and to end at each node, if not the model's

    @staticmethod
    def of_matrices(title: str, matrices: Array, domain: Domain = LAW, **fields: Any) -> ChainDescription:
        """Describe the moves that are not negligible in some matrix of a (matrices, from, to) array."""
        matrices = as_shown(matrices, domain)
        sources, targets = np.nonzero((matrices > 0).any(axis=0))
        return ChainDescription(title, sources, targets, matrices[:, sources, targets].T, **fields)

    @staticmethod
    def of_range(matrices: Array, what: str) -> ChainDescription:
        """Describe each move by its least and greatest probability in many matrices."""
        bounds = np.array([matrices.min(axis=0), matrices.max(axis=0)])
        return ChainDescription.of_matrices(f"transition probabilities over {len(matrices):,} {what}", bounds)

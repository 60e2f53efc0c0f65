"""Slopes on a log or logit scale that have run off towards infinity, as under perfect separation."""

from collections.abc import Callable

import numpy as np

from wonham.learn.problem import Problem
from wonham.parameters import Values

# In a slope's natural unit: one worth a second look, and one that no data supports.
_STEEP, _ABSURD = 0.5, 6.0
_FLAT = 3.0  # how many times its size a slope's standard error is, where the likelihood has levelled off


def diverged_entries(problem: Problem, values: Values, errors: Callable[[], Values] | None) -> list[str]:
    """The paths of slopes that are steep where the likelihood is flat. Without `errors`, their size must tell."""
    # A slope that has a spread beside it is a least-squares one, which is always finite.
    with_spread = {key.rpartition(".")[0] for key, block in problem.blocks.items() if block.parameter.collapses}
    found = []
    for key, block in problem.blocks.items():
        if block.parameter.pivot is None or key.rpartition(".")[0] in with_spread:
            continue
        sizes = block.free * np.abs(values[key]) / block.parameter.scale
        suspect = sizes > (_STEEP if errors else _ABSURD)
        if errors and suspect.any():
            suspect &= ~(errors()[key] / block.parameter.scale < _FLAT * np.maximum(sizes, 1.0))
        found += [problem.paths.label(key, index) for index in np.argwhere(suspect).tolist()]
    return found

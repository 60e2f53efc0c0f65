"""How many subjects of a panel are in each state over time, as observed and as the model expects."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.data import Data, Partitioned, clock_of, time_between, times_after
from wonham.errors import DataError, ModelError
from wonham.learn.derived import Derived
from wonham.parameters import NON_NEGATIVE, numbers

_MOST_CELLS = 2**25  # sequences times times times states


def prevalence(
    model: Any, data: Data | Partitioned, times: Any, points: int, derive: Callable[[Callable[[Any], Any]], Derived]
) -> dict[str, Any]:
    """Return the columns of `Fit.prevalence`. Without `times`, so many `points` span the data."""
    dynamics = model._process.dynamics
    if not dynamics.is_continuous:
        raise ModelError("Prevalence over time is for a chain in continuous time, such as transition=Rates.")
    if not isinstance(data, Data):
        raise DataError("Prevalence needs the data in memory, not in partitions.")
    data = data if data.lengths.all() else data.take(np.flatnonzero(data.lengths))
    unit, firsts, lasts = dynamics.unit, data.offsets[:-1], data.offsets[1:] - 1
    stamps, states = clock_of(data, unit).times, len(model.states)
    elapsed = time_between(stamps[firsts].repeat(data.lengths), stamps, unit)
    grid = np.linspace(0, elapsed.max(), points) if times is None else _checked(times)
    if len(grid) * data.n_sequences * states > _MOST_CELLS:
        raise DataError(f"The times, the sequences and the states make over {_MOST_CELLS:,} cells. Give fewer times.")

    # Each sequence's last row at or before each time, as (sequences, times).
    latest = firsts[:, None] - 1 + np.column_stack([np.add.reduceat(elapsed <= time, firsts) for time in grid])
    smoothed = data.in_stored_order(model.smooth(data).probabilities, "probabilities").round(12)  # so counts are whole
    is_absorbed = smoothed[lasts] @ ~dynamics.possible_moves().any(axis=1) > 0.5
    weights = np.ones(data.n_sequences) if data.weights is None else data.weights
    followed = weights[:, None] * ((grid <= elapsed[lasts, None]) | is_absorbed[:, None])
    observed, at_risk = np.einsum("st,stk->tk", followed, smoothed[latest]), followed.sum(axis=0)

    # Subjects differ only by their inputs and their times of entry.
    chosen, shares = np.arange(data.n_sequences), weights / weights.sum()
    if data.inputs is None and (stamps[firsts] == stamps[0]).all():
        chosen, shares = chosen[:1], np.ones(1)
    # Each begins with its first row. A later one has the inputs of the gap that its time falls in.
    following = np.minimum(latest + (elapsed[latest] < grid), lasts[:, None])
    rows, spans = np.column_stack([firsts, following])[chosen], np.append(0.0, grid)
    blank = data.without_labels().subset(rows.ravel(), chosen.tolist(), np.full(len(chosen), len(spans)))
    blank = blank.replaced(
        values=np.full(blank.values.shape, np.nan),
        levels=(None,) * len(blank.levels),
        times=times_after(stamps[firsts[chosen], None], spans, unit).ravel(),
    )

    def expected_shares(nearby: Any) -> FloatArray:
        probabilities = nearby.filter(blank).probabilities.reshape(len(chosen), len(spans), states)
        return np.tensordot(shares, probabilities[:, 1:], 1).clip(0, 1)

    expected, counts = derive(expected_shares), at_risk[:, None]
    return {
        "time": grid.repeat(states),
        "state": np.tile(model._process.states.array, len(grid)),
        "at_risk": at_risk.repeat(states),
        "observed": observed.ravel(),
        "expected": (counts * expected.estimate).ravel(),
        "lower": (counts * expected.lower).ravel(),
        "upper": (counts * expected.upper).ravel(),
    }


def _checked(times: Any) -> FloatArray:
    return np.unique(numbers(times, "times", NON_NEGATIVE, [0, 1], "a list of times since each sequence's first row"))

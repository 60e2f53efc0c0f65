"""The computation behind a model's main verbs, for data in memory or in partitions and for any kind of chain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray
from wonham.data import DataLike, Partitioned, as_partitions
from wonham.inference import Output, Process, by_state, log_likelihoods, owned, refined, solve_refined, weighted_total
from wonham.parameters import one_of
from wonham.results import partitioned
from wonham.results.base import RowResult, copy_in_background, in_callers_order
from wonham.results.paths import Path
from wonham.results.probabilities import Filtered, Smoothed

# For each kind of result: its output, the recursion that gives it, and the kind that stands in for it on partitions.
_VERBS: dict[type[RowResult], tuple[Output, Callable[..., Any], Callable[..., Any]]] = {
    Filtered: ("filtered", engine.filtered, partitioned.FilteredPartitions),
    Smoothed: ("smoothed", engine.smoothed, partitioned.SmoothedPartitions),
    Path: ("path", engine.best_path, partitioned.PathPartitions),
}


def log_likelihood(process: Process, data: DataLike, per: str | None) -> float | FloatArray:
    """The data's weighted log-likelihood, or the unweighted one `per` "sequence" or "step"."""
    one_of(per, "per", ("sequence", "step", None))
    partitions = as_partitions(data, True, process.is_memoryless and process.transform is None)
    if partitions is not None and (partitions is data or not process.dynamics.is_per_step):
        return partitioned.log_likelihood(process, partitions, per)
    data = process.observed(data)
    if process.dynamics.is_approximate:
        process = refined(process, data, "step_log_likelihoods" if per == "step" else "totals", needs_paths=False)
    if per is None:
        total = weighted_total(data, log_likelihoods(process, data))
        if total == -np.inf or data.weights is not None:  # a value outside the support is an error, even at weight 0
            process.emission.check(data)
        return total
    if per == "sequence":
        terms = log_likelihoods(process, data)
    else:
        terms = in_callers_order(data, engine.step_log_likelihoods(process.trellis(data)))
    if terms.min(initial=0.0) == -np.inf:
        process.emission.check(data)
    return terms


def infer[R: RowResult](kind: type[R], process: Process, data: DataLike) -> R:
    """Filter, smooth or decode the data, according to the kind of result: `Filtered`, `Smoothed` or `Path`."""
    output, recursion, on_partitions = _VERBS[kind]
    if isinstance(data, Partitioned):
        return on_partitions(process, data)
    kept, is_path = copy_in_background(data := process.observed(data)), output == "path"
    if process.dynamics.is_approximate:
        process, (rows, totals) = solve_refined(process, data, output)
        chain = process.chain
    else:
        rows, totals = recursion(trellis := process.trellis(data, is_path))
        chain = trellis.chain
    process.require_possible(data, totals)
    return kind(process, kept(), (owned if is_path else by_state)(chain, rows), totals)

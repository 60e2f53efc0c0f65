"""What is believed of the parameters before the data: pseudocounts, and priors of any other form."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.errors import ModelError
from wonham.parameters.blocks import Block
from wonham.parameters.checks import numbers
from wonham.parameters.domains import ANGLE, COVARIANCE, LAW, MULTIPLE, NON_NEGATIVE, PROBABILITY, REAL, Parameter
from wonham.parameters.paths import Paths, shaped


def _takes_counts(parameter: Parameter) -> bool:
    is_rate = parameter.domain in (NON_NEGATIVE, MULTIPLE) and not parameter.collapses
    return is_rate or parameter.domain in (LAW, PROBABILITY)


def _pseudocounts(given: Any, paths: Paths) -> dict[str, FloatArray]:
    parameters = paths.parameters
    countable = [key for key, parameter in parameters.items() if _takes_counts(parameter)]
    if not isinstance(given, Mapping):
        amount = numbers(given, "pseudocount", NON_NEGATIVE, [0], "a number, or a mapping from paths")
        return dict.fromkeys(countable if amount else [], amount)
    counts: dict[str, FloatArray] = {}
    for path, own in given.items():
        amounts = numbers(own, f"The pseudocount of {path}", NON_NEGATIVE, range(4), "a number or an array")
        if not (found := [one for one in paths.select(path) if one.key in countable]):
            raise ModelError(f"{path!r} is not a probability or a rate, so it takes no pseudocount; give it a prior.")
        for selection in found:
            key, positions = selection[:2]
            spread = selection.taken(shaped(amounts, selection.shape, f"The pseudocount of {path}"))
            counts.setdefault(key, np.zeros(parameters[key].values.shape)).flat[positions] = spread
    return counts


class Priors:
    def __init__(self, paths: Paths, pseudocount: float | Mapping[str, Any], priors: Mapping[str, Any]) -> None:
        self.pseudocounts = _pseudocounts(pseudocount, paths)
        if not isinstance(priors, Mapping):
            raise ModelError("priors must be a mapping from paths, such as {'emission.mean': scipy.stats.norm(0, 10)}.")
        self.tell_states_apart = bool(priors) or any(np.ptp(counts) for counts in self.pseudocounts.values())
        self.densities: list[tuple[str, IntArray, Callable[[FloatArray], FloatArray]]] = []
        for path, prior in priors.items():
            if not callable(density := getattr(prior, "logpdf", prior)):
                raise ModelError(f"The prior of {path} must be a scipy.stats distribution or a log-density function.")
            for key, positions, *_ in paths.select(path):
                if paths.parameters[key].domain is COVARIANCE:
                    raise ModelError(f"A prior applies entry by entry, which {path}, a covariance, does not allow.")
                self.densities.append((key, positions, density))

    def log_density(self, values: Mapping[str, FloatArray], blocks: Mapping[str, Block]) -> float:
        """The log-density of the pseudocounts' priors and of the user's, up to a constant."""
        total = 0.0
        for key in self.pseudocounts:
            if blocks[key].pseudocounts is not None:
                total += float(blocks[key].log_prior(values[key]).sum())
        for key, positions, density in self.densities:
            # A value that states share has its prior once.
            total += float((density(values[key].take(positions)) / blocks[key].sharers.take(positions)).sum())
        return total

    def with_gradient(
        self, gradient: dict[str, FloatArray], values: Mapping[str, FloatArray], blocks: Mapping[str, Block]
    ) -> dict[str, FloatArray]:
        for key in gradient.keys() & self.pseudocounts:
            if (counts := blocks[key].pseudocounts) is not None:
                gradient[key] = gradient[key] + counts / above_zero(values[key])
                if blocks[key].domain is PROBABILITY:
                    gradient[key] -= counts / above_zero(1 - values[key])
                elif blocks[key].is_rate:
                    gradient[key] -= counts / blocks[key].parameter.scale
        for key, positions, density in (own for own in self.densities if own[0] in gradient):
            block, at = blocks[key], values[key].take(positions)
            room = np.minimum(at, 1 - at) if block.domain in (LAW, PROBABILITY) else at
            if block.domain in (REAL, ANGLE):
                room = np.broadcast_to(block.parameter.scale, block.start.shape).take(positions)
            above, below = at + 1e-5 * room, at - 1e-5 * room
            with np.errstate(invalid="ignore"):
                slope = np.where(above > below, (density(above) - density(below)) / (above - below), 0.0)
            gradient[key] = np.array(gradient[key], order="C")
            gradient[key].flat[positions] += slope / block.sharers.take(positions)
        return gradient

"""Probabilities and rates that are shown as 0. A fit approaches 0 without reaching it, and leaves such as 3e-25."""

from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.parameters.domains import LAW, MULTIPLE, NON_NEGATIVE, PROBABILITY, Domain

_NEGLIGIBLE = 1e-10  # no data set has the rows to tell this from 0
_FLOOR = 1e-24  # a fit holds a rate at 1e-30 of the data's own pace, and no choice of units gives one this small

# Of the arguments of the built-in components that, unlike a `Family`, declare no domains.
_DOMAINS = dict.fromkeys(["probabilities", "weights", "zero", "matrix", "matrices", "jumps", "end"], LAW)
_DOMAINS |= dict.fromkeys(["rate", "generator"], MULTIPLE)


def as_shown(values: Any, domain: Domain = LAW) -> FloatArray:
    """The values for a person to read: with 0 for a negligible probability or rate, and 1 for its complement.

    A rate in time (`MULTIPLE`) has any units, so it is measured against the largest of the `values`. So is a mean count
    (`NON_NEGATIVE`), but never against more than 1. Other domains are left as they are.
    """
    sizes = np.abs(values)
    if domain in (LAW, PROBABILITY):
        return np.where(sizes < _NEGLIGIBLE, 0.0, np.where(np.abs(1 - sizes) < _NEGLIGIBLE, 1.0, values))
    if domain in (NON_NEGATIVE, MULTIPLE):
        largest = np.max(sizes, initial=0.0, where=np.isfinite(sizes))
        unit = largest if domain == MULTIPLE else min(largest, 1.0)
        return np.where(sizes < max(_NEGLIGIBLE * unit, _FLOOR), 0.0, values)
    return values


def shown_durations(durations: FloatArray, is_continuous: bool) -> FloatArray:
    """Mean stays, which are infinite where the way out is shown as 0."""
    with np.errstate(divide="ignore"):
        return np.where(as_shown(1 / durations, MULTIPLE if is_continuous else LAW) == 0, np.inf, durations)


def shown_arguments(component: Any) -> dict[str, Any]:
    """A component's `arguments()`, with each array of probabilities or rates `as_shown`."""

    def shown(value: Any, domain: Domain | None) -> Any:
        if isinstance(value, dict):
            return {key: shown(item, domain) for key, item in value.items()}
        return as_shown(value, domain) if domain and isinstance(value, np.ndarray) else value

    is_built_in = type(component).__module__.startswith("wonham.")
    domains = getattr(component, "domains", None) or (_DOMAINS if is_built_in else {})
    return {name: shown(value, domains.get(name)) for name, value in component.arguments().items()}

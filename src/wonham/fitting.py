"""`fit`: from data alone to the best model."""

import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from wonham.chains import count_states, initial_dynamics
from wonham.common.names import Name, listed
from wonham.data import Data, count_inputs, label_names, to_observe, with_numeric_times
from wonham.emissions import default_family, initial_emission
from wonham.errors import ModelError
from wonham.inference import Process, nothing_reads, unread_inputs
from wonham.learn import Choices, Fit, Settings, search_from, to_learn_from
from wonham.model import HMM
from wonham.parameters import MAX_ITERATIONS, TOLERANCE, Held, Seed, Tied, generator, require_one_order, whole_number

MOST_STATES = 1000


def fit(
    data: Any,
    states: int | Iterable[Name] | None = None,
    emission: Any = None,
    *,
    transition: Any = None,
    initial: Any = "auto",
    shared: Tied = (),
    fixed: Held = (),
    order_by: str | None = None,
    pseudocount: float | Mapping[str, Any] = 0.0,
    priors: Mapping[str, Any] | None = None,
    effort: float = 1,
    seed: Seed = 0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Fit:
    """Search for the model of highest likelihood.

    `states` is a number or a list of names, and may be left out when the data has labels. `emission` is a family such
    as `Gaussian`, a family with options such as `Binomial.of(trials=10)`, or a mapping from columns to those; without
    it, numbers are Gaussian and text is categorical. `transition` is a kind of chain, or a matrix whose zeros stay
    zero. `initial` is "auto", "free", "stationary", "observed", or a known law or state. `fixed` maps paths to the
    values that they keep. `effort` scales the number of starts and moves.

    Unless labels or restrictions tell them apart, the states come out in order of `order_by`, a path. By default that
    is their mean, or their spread where the means overlap.
    """
    data, shown = to_learn_from(data, getattr(transition, "ndim", 0) < 3)
    process = initial_process(shown, states, emission, transition)
    settings = Settings.of(fixed, shared, pseudocount, priors)
    if 0 < len(unread := unread_inputs(process, shown)) == count_inputs(shown):
        warnings.warn(nothing_reads(unread), stacklevel=2)  # it may be meant, as the null model of a comparison
    choices = Choices(initial, order_by, has_transition=count_states(transition) is not None)
    climb = search_from(process, data, settings, effort, generator(seed), max_iterations, tolerance, choices)
    return Fit(climb, HMM._of)


def initial_process(data: Data, states: Any, emission: Any, transition: Any = None) -> Process:
    """The form of model that these arguments of `fit` ask for, with every state alike."""
    data = to_observe(data, emission)
    names = _state_names(data, states, transition)
    dynamics = initial_dynamics(transition, data, len(names))
    family = default_family(data) if emission is None else emission
    neutral = initial_emission(family, with_numeric_times(data, getattr(dynamics, "unit", None)), len(names))
    process = Process(dynamics, neutral, names, np.full(len(names), 1 / len(names)), None)
    require_one_order(process.states.names, transition=transition)
    if (suited := dynamics.initial_emission(neutral, data, process.states)) is not neutral:
        process = process.with_parts(dynamics, suited, process.start.initial)
    return process.remembering(data)


def _state_names(data: Data, states: Any, transition: Any) -> list[Name]:
    if np.iterable(states) and not isinstance(states, str):
        names = list(islice(states, MOST_STATES + 1))
        whole_number(len(names), "The number of states", 1, MOST_STATES)
        return names
    labels = label_names(data)
    if states is None:
        states = len(labels) or count_states(transition)
    if states is None:
        raise ModelError(
            "Say how many states there are with states= (--states 3), or let select() choose (--states 1-5)."
        )
    count = whole_number(states, "states", 1, MOST_STATES)
    if len(labels) > count:
        raise ModelError(f"states is {count}, but the labels name {len(labels)}: {listed(labels)}.")
    if all(isinstance(label, Integral) and not isinstance(label, bool) and 0 <= label < count for label in labels):
        return list(range(count))
    spare = (f"state {number}" for number in range(len(labels), 3 * count) if f"state {number}" not in labels)
    return [*labels, *spare][:count]

"""A model's parts put together, and joined with data into a trellis."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wonham.arrays import FloatArray, frozen
from wonham.data import Data
from wonham.data.excerpt import Excerpt
from wonham.emissions import Emission
from wonham.engine import inference
from wonham.engine.chain import Chain
from wonham.engine.evidence import evidence_of
from wonham.engine.seams import solve_unfinished
from wonham.engine.trellis import Trellis
from wonham.errors import DataError, ModelError
from wonham.names import Name, Names
from wonham.parameters import laws
from wonham.transitions.fixed import Fixed, going_on

_CONVERTED_AT_ONCE = 2**21  # numbers


class Process:
    def __init__(
        self, dynamics: Fixed, emission: Emission, states: Iterable[Name] | None, initial: Any, before: Any
    ) -> None:
        if not isinstance(emission, Emission):
            raise ModelError(
                f"emission must be an emission with its parameters, such as Gaussian(mean, std), not {emission!r:.60}."
            )
        if initial is not None and before is not None:
            raise ModelError("Give initial= or before=, not both: one follows from the other.")
        self.dynamics = dynamics
        self.states = Names(states, dynamics.n_states, "state")
        self.emission = emission.for_states(dynamics.n_states)
        self.before = None if before is None else self._law(before, "before")
        self.is_stationary = initial is None and before is None
        self.initial = frozen(self._initial() if initial is None else self._law(initial, "initial"))

    def _law(self, given: Any, name: str) -> FloatArray:
        if isinstance(given, Name | np.generic):
            given = {given: 1.0}
        if isinstance(given, Mapping):
            shares: list[Any] = [0.0] * len(self.states)
            for state, share in given.items():
                if (position := self.states.find(state)) is None:
                    raise ModelError(f"{name} names the state {state!r}, but the states are {self.states.describe()}.")
                shares[position] = share
            given = shares
        law = laws(given, name, [1], "a state's name, a mapping from names to probabilities, or a vector")
        if len(law) != len(self.states):
            raise ModelError(f"{name} has {len(law)} entries but the model has {len(self.states)} states.")
        return law

    def _initial(self) -> FloatArray:
        if self.before is None:
            try:
                return self.dynamics.stationary(self.states)
            except ModelError as error:
                raise ModelError(f"{error} Say where the chain starts with initial= or before=.") from None
        if not (initial := self.dynamics.advance(self.before)).any():
            raise ModelError("before= names only states that always end the sequence, so nothing could be observed.")
        return initial

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.initial, self.dynamics.matrix, self.dynamics.end)

    def __reduce__(self) -> tuple[Any, ...]:
        initial = None if self.is_stationary or self.before is not None else self.initial
        return Process, (self.dynamics, self.emission, self.states.names, initial, self.before)

    def trellis(self, data: Data, logs: bool = False) -> Trellis:
        scorer, values = self.emission.evidence(data, logs)
        evidence = evidence_of(scorer, values, data.label_codes(self.states))
        return Trellis(self.chain, evidence, len(values), None if data.n_sequences == 1 else data.offsets)

    def log_likelihoods(self, data: Data) -> FloatArray:
        """Of each sequence. Data that has to be converted is taken a stretch at a time, so memory stays bounded."""
        rows = _CONVERTED_AT_ONCE // max(self.chain.states, self.emission.channels)
        if len(data.values) <= rows or (self.emission.reads_in_place(data) and not data.has_labels):
            return inference.log_likelihoods(self.trellis(data))
        totals, offsets, first = np.zeros(data.n_sequences), data.offsets, 0
        while first < data.n_sequences:
            stop = max(first + 1, int(np.searchsorted(offsets, offsets[first] + rows, "right")) - 1)
            start, carried = int(offsets[first]), None
            while offsets[stop] - start > rows:
                total, (carried,) = solve_unfinished(self._stretch(data, start, start + rows, carried))
                totals[first], start = totals[first] + total[0], start + rows
            bounds = np.maximum(offsets[first : stop + 1] - start, 0)
            last = self._stretch(data, start, int(offsets[stop]), carried)._replace(offsets=bounds)
            totals[first:stop] += inference.log_likelihoods(last)
            first = stop
        return totals

    def _stretch(self, data: Data, start: int, stop: int, log_initial: FloatArray | None) -> Trellis:
        return self.trellis(Excerpt(data, start, stop))._replace(log_initial=log_initial)

    def next_laws(self, data: Data) -> FloatArray:
        """For each sequence, the law of the state at the row after its last."""
        totals, logs = solve_unfinished(self.trellis(data))
        self.require_possible(data, totals)
        return self.law_from(logs)

    def law_from(self, logs: FloatArray) -> FloatArray:
        """Padded log weights as laws."""
        logs = logs[..., : len(self.states)]
        return going_on(np.exp(logs - logs.max(axis=-1, keepdims=True, initial=-1e308)))

    def require_possible(self, data: Data, totals: FloatArray) -> None:
        if (totals.item() if len(totals) == 1 else totals.min(initial=0.0)) > -np.inf:
            return
        self.emission.check(data)
        trellis = self.trellis(data)
        impossible = np.flatnonzero(inference.step_log_likelihoods(trellis) == -np.inf)
        row = impossible[0 if data.order is None else data.order[impossible].argmin()]
        if inference.step_log_likelihoods(trellis._replace(ends=False))[row] > -np.inf:
            reason = "the sequence stops there, and no state that the chain can be in may end it"
        else:
            reason = "no state that the chain can be in by then" + (", and that its label allows," * data.has_labels)
            reason += " emits it"
        raise DataError(f"The observation at {data.place(row)} has probability zero under the model: {reason}.")


def weighted_total(data: Data, totals: FloatArray) -> float:
    if data.weights is None:
        return totals.item() if len(totals) == 1 else float(totals.sum())
    counted = data.weights > 0
    return float((totals[counted] * data.weights[counted]).sum())

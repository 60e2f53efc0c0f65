"""A chain in continuous time."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.continuous_time.entries import check_entries, present, with_own_symbols
from wonham.chains.continuous_time.generator import allowed_jumps, checked_effects, exact_states, jump_rates
from wonham.chains.continuous_time.matrix_exponential import reachable
from wonham.chains.continuous_time.passage import Flow, Passage, Passages, Totals
from wonham.chains.continuous_time.schedule import Schedule, Spans, covariates_of
from wonham.chains.description import ChainDescription
from wonham.chains.stationary import stationary_gradient, stationary_law
from wonham.common.arrays import Array, FloatArray, above_zero, frozen
from wonham.common.names import Names
from wonham.data import (
    Data,
    Inputs,
    centre_and_spread,
    check_independent,
    checked_inputs,
    checked_unit,
    clock_of,
    first_rows,
    inputs_to_learn,
)
from wonham.emissions import Emission
from wonham.engine import Chain, Expectations, Pattern, Varying
from wonham.errors import DataError, ModelError
from wonham.parameters import MULTIPLE, NON_NEGATIVE, REAL, Parameter, Pivot, Update, most_rows, numbers, whole_number

_COEFFICIENTS = "transition.coefficients"
_UNIT = 3.0  # of a rate's logarithm, about what one row can tell of it


class Rates(Dynamics):
    """`generator[i, j]` is the rate of jumping from state i to state j, and each row sums to 0.

    `unit` is what the rates are per, such as "day", and is needed when the times are dates. `exact` lists the absorbing
    states whose time of entry is that of the row that shows them; True means all. With `coefficients`, of shape (from,
    to, covariates), a row's inputs x multiply the rates in the gap before it by exp(coefficients @ (x - centre)).
    `inputs` picks the columns of x, by name or number.
    """

    reads_data = is_continuous = True
    unit: str | None
    inputs: Inputs | None
    flow: Flow

    def __init__(
        self,
        generator: ArrayLike,
        *,
        unit: str | None = None,
        exact: Any = None,
        coefficients: ArrayLike | None = None,
        centre: ArrayLike | None = None,
        inputs: Any = None,
    ) -> None:
        rates = jump_rates(generator)
        flow = Flow(
            rates, reachable(rates), *checked_effects(coefficients, centre, rates), exact_states(exact, rates), None
        )
        vars(self).update(flow=flow, n_states=len(rates), unit=checked_unit(unit), is_symmetric=not len(flow.exact))
        names = checked_inputs(inputs, self.n_covariates)
        vars(self).update(inputs=names if self.n_covariates else ())

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"inputs": self.inputs or None}

    @property
    def generator(self) -> FloatArray:
        return frozen(_with_diagonal(self.flow.rates))

    @property
    def exact(self) -> tuple[int, ...] | None:
        return tuple(self.flow.exact.tolist()) or None

    @property
    def coefficients(self) -> FloatArray | None:
        return self.flow.coefficients

    @property
    def centre(self) -> FloatArray | None:
        return self.flow.centre

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.generator, dtype)

    def given(self, inputs: ArrayLike) -> "Rates":
        """The chain of someone whose covariates stay at these values."""
        values = numbers(inputs, "inputs", REAL, [0, 1], "a number for each covariate").reshape(-1)
        if len(values) != (count := self.n_covariates):
            raise ModelError(f"The rates depend on {count} covariate(s), not {len(values)}.")
        return Rates(_with_diagonal(self.flow.rates_at(values)), unit=self.unit, exact=self.exact)

    def matrix(self, gap: ArrayLike) -> FloatArray:
        """P(state j after `gap` | state i now), or a stack of them for a list of gaps. Covariates are at `centre`."""
        gaps = numbers(gap, "gap", NON_NEGATIVE, [0, 1], "a length of time, or a list of them")
        whole_number(gaps.size, "The number of gaps", 1, most_rows(self.n_states**2))
        matrices = Passage(self.flow, Spans(gaps.reshape(-1))).matrices()
        return matrices.plain.reshape(*gaps.shape, self.n_states, self.n_states)

    @property
    def n_covariates(self) -> int:
        return 0 if self.flow.coefficients is None else self.flow.coefficients.shape[2]

    @property
    def is_homogeneous(self) -> bool:  # type: ignore[override]
        """Events and exact entries make a row's matrix depend on whether it is missing."""
        return self.flow.events is None and not len(self.flow.exact)

    def _with(self, **changes: Any) -> Self:
        return self._twin({"flow": self.flow._replace(**changes)})

    def with_events(self, rate: FloatArray) -> Self:
        """The chain whose matrices include the chance that no event came between two rows."""
        return self._with(events=rate)

    @property
    def public(self) -> Self:
        return self if self.flow.events is None else self._with(events=None)

    def possible_moves(self) -> FloatArray:
        return self.flow.rates

    def describe(self) -> ChainDescription:
        title = "transition rates" + f" per {self.unit}" * bool(self.unit)
        title += ", with the inputs at their centre" * bool(self.n_covariates)
        return ChainDescription.of_matrices(
            title, self.generator[None], MULTIPLE, may_stay=True, coefficients=self.coefficients, inputs=self.inputs
        )

    def stationary(self, states: Names) -> FloatArray:
        return stationary_law(self.flow.rates, states)

    def expected_durations(self) -> FloatArray:
        return _sojourns(self.flow.rates)

    def first_law(self, start: Start, states: Names) -> FloatArray:
        if start.before is not None:
            raise ModelError("In continuous time no step leads into the first row, so give initial=, not before=.")
        if start.initial is None and self.n_covariates:
            raise ModelError("The rates depend on covariates, so there is no one stationary law.")
        return self.stationary(states) if start.initial is None else start.initial

    def prepare(self, data: Data, start: Start) -> Schedule:
        clock, flow = clock_of(data, self.unit), self.flow
        inputs = covariates_of(data, self.inputs, self.n_covariates) if self.n_covariates else None
        watched = None
        if flow.events is not None or len(flow.exact):
            watched = present(data, with_labels=flow.events is None)
        return Schedule(clock, inputs, watched, self.n_states)

    def check_evidence(self, data: Data, emission: Emission, states: Names) -> None:
        if len(self.flow.exact):
            check_entries(self.flow.exact, data, emission, states)

    @cached_property
    def _stationary(self) -> FloatArray:
        return frozen(stationary_law(self.flow.rates))

    def _initial(self, start: Start) -> FloatArray:
        return self._stationary if start.initial is None else start.initial

    def _one_gap(self, schedule: Schedule) -> Passage:
        return Passage(self.flow, Spans(np.array([schedule.clock.mean_gap])))

    @cached_property
    def _latest(self) -> list[tuple[float, Chain | None]]:
        """The last regular grid's gap and chain, since the next call mostly has the same."""
        return [(0.0, None)]

    def build(self, start: Start, schedule: Schedule) -> Chain:
        initial, pattern = self._initial(start), Pattern.full(self.n_states)
        if not schedule.is_uniform:
            passages = Passages(self.flow, schedule)
            varying = Varying(schedule.rows, passages.matrices, Totals.size(self.flow), passages.accumulate)
            return Chain(initial, pattern, varying)
        gap, chain = self._latest[0]
        if chain is None or gap != schedule.clock.mean_gap or chain.initial is not initial:
            entries, is_log = self._one_gap(schedule).matrices()
            chain = Chain(initial, pattern, entries.ravel(), is_log=is_log)
            self._latest[0] = schedule.clock.mean_gap, chain
        return chain

    # Learning.

    @classmethod
    def initialise(
        cls,
        data: Data,
        states: int,
        allowed: Any = None,
        unit: str | None = None,
        exact: Any = None,
        inputs: Any = None,
    ) -> "Rates":
        """`allowed[i, j]` is 0 for a jump that cannot happen. The inputs, all the data's by default, are covariates
        centred on their means.
        """
        jumps = allowed_jumps(allowed, states)
        if not (gap := clock_of(data, checked_unit(unit)).mean_gap):
            raise DataError("No time passes within any sequence, so there are no rates to learn.")
        generator = _with_diagonal(jumps / (10 * gap * states))
        names, count = inputs_to_learn(data, inputs)
        if not count:
            return cls(generator, unit=unit, exact=exact)
        rows = np.delete(covariates_of(data, names, count), first_rows(data), axis=0)
        check_independent(rows, names or range(count))
        slopes = np.zeros((states, states, count))
        return cls(generator, unit=unit, exact=exact, coefficients=slopes, centre=rows.mean(axis=0), inputs=names)

    def initial_emission(self, emission: Emission, data: Data, states: Names) -> Emission:
        """Rows without labels must show the entries to exact states, so those states get symbols of their own."""
        exact, labels = self.flow.exact, data.label_codes(states)
        if not len(exact) or (labels is not None and (labels[present(data)] < len(states)).all()):
            return emission
        return with_own_symbols(exact, data, emission, states, self.flow.rates[:, exact] > 0)

    def parameters(self, schedule: Schedule) -> dict[str, Parameter]:
        # In this unit each row adds about 1 to the information, as it does for other parameters.
        rates, unit = self.flow.rates, 0.25 / (schedule.clock.mean_gap or 1.0)
        if self.coefficients is None or schedule.inputs is None:
            return {"transition": Parameter(rates, NON_NEGATIVE, unit, between_states=True)}
        centre, spread = centre_and_spread(np.delete(self.flow.centred(schedule.inputs), schedule.clock.firsts, axis=0))
        slopes = Parameter(self.coefficients, REAL, _UNIT / spread, between_states=True, held=rates[..., None] == 0)
        return {
            "transition": Parameter(rates, MULTIPLE, unit, between_states=True),
            _COEFFICIENTS: slopes._replace(pivot=Pivot("", centre, (2,)), labels=self.inputs),
        }

    def derived(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        return {"transition": _with_diagonal(values["transition"]), "sojourn": _sojourns(values["transition"])}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._with(rates=values["transition"], coefficients=values.get(_COEFFICIENTS))

    def _totals(self, expectations: Expectations, schedule: Schedule) -> Totals:
        sums = expectations.own
        if schedule.is_uniform:
            sums = np.zeros(Totals.size(self.flow))
            self._one_gap(schedule).accumulate(slice(None), expectations.pattern.dense(expectations.counts)[None], sums)
        return Totals.of(sums, self.n_states)

    def watched_time(self, expectations: Expectations) -> FloatArray:
        """The expected time in each state during which events were looked for; zeros for a pass with another chain."""
        own = expectations.own
        return Totals.of(own, self.n_states).watched if len(own) else np.zeros(self.n_states)

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Schedule, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        if self.n_covariates or (start.initial is None and not roughly and update.block("transition").size):
            return None
        totals = self._totals(expectations, schedule)
        return {"transition": _ratio(update, totals.jumps, totals.exposure, schedule)}

    def gradient(self, expectations: Expectations, start: Start, schedule: Schedule) -> dict[str, FloatArray]:
        totals = self._totals(expectations, schedule)
        gradient = totals.jumps / above_zero(self.flow.rates) - totals.exposure
        if start.initial is None:
            law = self._initial(start)
            through_start = stationary_gradient(self.generator, law, expectations.first / above_zero(law))
            gradient += through_start - through_start.diagonal()[:, None]
        return {"transition": gradient} | ({_COEFFICIENTS: totals.slopes} if self.n_covariates else {})

    def started(self, counts: FloatArray, update: Update, schedule: Schedule) -> dict[str, FloatArray]:
        exposure = counts.sum(axis=1, keepdims=True) * schedule.clock.mean_gap * np.ones(counts.shape)
        return {"transition": _ratio(update, counts, exposure, schedule)}


def _ratio(update: Update, jumps: FloatArray, exposure: FloatArray, schedule: Schedule) -> FloatArray:
    """`Update` takes a denominator that counts rows."""
    gap = schedule.clock.mean_gap or 1.0
    return update.ratio("transition", jumps, exposure / gap, lambda jumps_a_row: jumps_a_row / gap)


def _with_diagonal(rates: FloatArray) -> FloatArray:
    return rates - np.diag(rates.sum(axis=1))


def _sojourns(rates: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return 1 / rates.sum(axis=1)

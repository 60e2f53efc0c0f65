"""A chain in continuous time."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start, Trajectory
from wonham.chains.continuous_time import hidden_path
from wonham.chains.continuous_time.gap_matrices import (
    JumpProcess,
    JumpStatistics,
    RowMatrices,
    gap_matrices,
    row_matrices,
)
from wonham.chains.continuous_time.matrix_exponential import reachable
from wonham.chains.continuous_time.periods import Periods
from wonham.chains.continuous_time.schedule import Gaps, Schedule
from wonham.chains.covariates import covariates_to_learn, moves_parameter
from wonham.chains.description import ChainDescription
from wonham.chains.passage import Passage
from wonham.chains.sizes import check_matrices, check_states
from wonham.chains.stationary import stationary_distribution, stationary_gradient
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero, frozen
from wonham.common.names import Name, Names, listed
from wonham.data import (
    Data,
    Inputs,
    Row,
    centre_and_spread,
    checked_unit,
    clock_of,
    time_between,
)
from wonham.emissions import Emission, shape_of
from wonham.engine import Chain, Expectations, MatrixTable, Pattern, Trellis, Varying, logarithm, row_scores
from wonham.errors import DataError, ModelError
from wonham.formulas import Covariates, Design, Formulas
from wonham.parameters import (
    MULTIPLE,
    NON_NEGATIVE,
    REAL,
    ROUNDING,
    Parameter,
    Update,
    most_rows,
    numbers,
    whole_number,
)

_MOST_STATES = 256  # each gap costs the cube
_LARGEST_LOG = 300.0  # of a hazard ratio, so that its square is finite
_DECISIVE = 14.0  # nats, or a million to one: a fit leaves a probability near 0, never at it


class Rates(Dynamics):
    """A chain in continuous time. Over a gap t between two rows, its transition matrix is exp(generator * t).

    Parameters
    ----------
    generator : array of shape (states, states) or (periods, states, states)
        `generator[i, j]` is the rate of jumping from state i to state j. Each row sums to 0. With `changes`, each
        period has one, and a single matrix stands for them all.
    unit : str, optional
        What the rates are per, from "nanosecond" to "year". It is needed when the times are dates or durations.
    exact : bool, "all" or list of states, optional
        The absorbing states whose time of entry is that of the row that shows them, by name or by position from 0.
        True means every absorbing state. "all" means that every jump of any kind has a row at its very time.
    coefficients : array of shape (states, states, covariates), optional
        A row's inputs x multiply the rates in the gap before it by `exp(coefficients @ (x - centre))`.
    centre : array of shape (covariates,), optional
        The covariates at which `generator` holds. By default, zeros.
    inputs : list of str or int, optional
        The names or numbers of the data's inputs that make up x. By default, all of them.
    changes : list of numbers or dates, optional
        The times at which the rates change, on the data's own clock. They may fall between two rows.
    design : Design or str, optional
        A formula whose columns make up x, in place of `inputs`. A fit with `formulas=` sets it.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `Rates.of(allowed, unit=, exact=, inputs=, changes=)`, all of which
    are optional. `allowed` is a (states, states) matrix with 0 for each jump that cannot happen. The inputs are
    covariates, centred on their means, and `inputs=[]` means none.

    Examples
    --------
    >>> model = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Poisson([1, 5]))
    >>> model.filter(wh.Data([0, 3, 3], times=[0, 0.01, 4])).probabilities.round(2)
    array([[0.99, 0.01],
           [0.96, 0.04],
           [0.47, 0.53]])
    """

    _public = ("matrix", "given", "during", "time_in_states")
    reads_data = is_continuous = True
    unit: str | None
    inputs: Inputs | None
    design: Design | None
    _process: JumpProcess
    _terms: Covariates
    _exact_names: tuple[Name, ...] = ()  # until a model says which states they are

    def __init__(
        self,
        generator: ArrayLike,
        *,
        unit: str | None = None,
        exact: Name | Sequence[Name] | None = None,
        coefficients: ArrayLike | None = None,
        centre: ArrayLike | None = None,
        inputs: str | int | Sequence[str | int] | None = None,
        changes: Any = None,
        design: Design | str | None = None,
    ) -> None:
        unit = checked_unit(unit)
        periods = (
            None if changes is None or (isinstance(changes, Sized) and not len(changes)) else Periods(changes, unit)
        )
        first, *later = ((rates, reachable(rates)) for rates in _rates_by_period(generator, periods))
        moves = sum((rates for rates, _ in later), first[0])
        effects, (entered, named) = _checked_effects(coefficients, centre, moves), _exact_states(exact, moves)
        times_all = isinstance(exact, str) and exact == "all"
        process = JumpProcess(*first, *effects, entered, unit, None, times_all, periods, tuple(later))
        vars(self).update(_process=process, n_states=len(moves), unit=unit, _exact_names=named)
        vars(self).update(is_symmetric=not len(entered) and not named)
        terms = Covariates.of("transition", inputs, design, (*moves.shape, self.n_covariates))
        vars(self).update(inputs=terms.inputs if self.n_covariates else (), design=terms.design, _terms=terms)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self._terms.arguments()

    @property
    def generator(self) -> FloatArray:
        """The (states, states) rates at the covariates' centre, or with `changes` a stack that has one for each period.

        `np.asarray(rates)` gives the same.

        Examples
        --------
        >>> wh.Rates([[-1, 1], [2, -2]]).generator
        array([[-1.,  1.],
               [ 2., -2.]])
        """
        return self._generator_at(None)

    def _generator_at(self, inputs: FloatArray | None) -> FloatArray:
        stack = np.array([_with_diagonal(period.rates_at(inputs)) for period in self._process.by_period()])
        return frozen(stack if self._process.later else stack[0])

    @property
    def changes(self) -> tuple[Any, ...] | None:
        """The times at which the rates change, or None. Dates are given as text.

        Examples
        --------
        >>> wh.Rates([[-1, 1], [0, 0]], changes=[5]).changes
        (5.0,)
        """
        return None if self._process.periods is None else self._process.periods.changes

    @property
    def exact(self) -> tuple[Name, ...] | str | None:
        """The states whose time of entry is on record, "all" or None. In a model, they are given by their positions.

        Examples
        --------
        >>> wh.Rates([[-1, 1], [0, 0]], exact=True).exact
        (1,)
        """
        if self._process.times_every_jump:
            return "all"
        return self._exact_names or tuple(self._process.exact.tolist()) or None

    def with_state_names(self, states: Names) -> Self:
        if not self._exact_names:
            return self
        if None in (found := [states.find(name, loosely=True, any_case=False) for name in self._exact_names]):
            name = self._exact_names[found.index(None)]
            raise ModelError(f"exact names the state {name!r:.60}, but the states are {states.describe()}.")
        entered, _ = _exact_states(found, self.possible_moves())
        return self._twin({"_process": self._process._replace(exact=entered), "_exact_names": ()})

    @property
    def coefficients(self) -> FloatArray | None:
        """The (states, states, covariates) effects of the covariates on the rates' logarithms, or None.

        Examples
        --------
        >>> wh.Rates([[-1, 1], [0, 0]], coefficients=[[0, 0.5], [0, 0]]).coefficients.shape
        (2, 2, 1)
        """
        return self._process.coefficients

    @property
    def centre(self) -> FloatArray | None:
        """The covariates at which `generator` holds, or None if they are zeros.

        Examples
        --------
        >>> wh.Rates([[-1, 1], [0, 0]], coefficients=[[0, 0.5], [0, 0]], centre=40).centre
        array([40.])
        """
        return self._process.centre

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.generator, dtype)

    def given(self, inputs: ArrayLike) -> Rates:
        """Return the chain of someone whose covariates stay at these values.

        Parameters
        ----------
        inputs : array of shape (covariates,)
            A value for each covariate.

        Returns
        -------
        Rates
            A chain without covariates.

        Examples
        --------
        >>> rates = wh.Rates([[-1, 1], [0, 0]], coefficients=[[0, 0.5], [0, 0]], centre=40)
        >>> rates.given([42]).generator.round(2)
        array([[-2.72,  2.72],
               [ 0.  ,  0.  ]])
        """
        if self.design is not None:
            raise ModelError("The rates have a formula, so name its inputs: model.at({...}).transition.")
        values = numbers(inputs, "inputs", REAL, [0, 1], "a number for each covariate").reshape(-1)
        if len(values) != (count := self.n_covariates):
            raise ModelError(f"The rates depend on {count} covariate(s), not {len(values)}.")
        return self._plain(values)

    def at_inputs(self, row: Data, start: Start) -> tuple[Dynamics, Start]:
        if not self.n_covariates:
            return self, start
        return self._plain(self._terms.matrix(row, np.ones(1, bool), "Rates").whole()[0]), start

    def _plain(self, values: FloatArray) -> Rates:
        return Rates(self._generator_at(values), unit=self.unit, exact=self.exact, changes=self.changes)

    def during(self, time: Any) -> Rates:
        """Return the chain whose rates stay as they are just after a time.

        Parameters
        ----------
        time : number or date
            Of the same kind as the `changes`.

        Returns
        -------
        Rates
            A chain without changes.

        Examples
        --------
        >>> rates = wh.Rates([[[-1, 1], [0, 0]], [[-3, 3], [0, 0]]], changes=[5])
        >>> rates.during(5).generator
        array([[-3.,  3.],
               [ 0.,  0.]])
        """
        if (periods := self._process.periods) is None:
            return self
        period = periods.offsets.searchsorted(periods.offset_of(time), "right")
        return self._twin({"_process": self._process.by_period()[period]})

    def _gaps_from(self, start: Any, gap: ArrayLike) -> tuple[Gaps, tuple[int, ...]]:
        """Check a user's gap, or list of them. Return them with their shape."""
        given = numbers(gap, "gap", NON_NEGATIVE, [0, 1], "a length of time, or a list of them")
        whole_number(given.size, "The number of gaps", 1, most_rows(self.n_states**2))
        lengths, periods = given.reshape(-1), self._process.periods
        return Gaps(lengths, ends=None if periods is None else periods.offset_of(start) + lengths), given.shape

    def matrix(self, gap: ArrayLike, start: Any = 0) -> FloatArray:
        """Return the transition matrix over a gap, with any covariates at their centre.

        Parameters
        ----------
        gap : float or array of shape (gaps,)
            The length of time, in the chain's `unit`.
        start : number or date
            When the gap begins, which matters only if the rates change.

        Returns
        -------
        array of shape (states, states) or (gaps, states, states)
            Entry [i, j] is the probability of being in state j after the gap, from state i.

        Examples
        --------
        >>> wh.Rates([[-1, 1], [2, -2]]).matrix(0.5).round(2)
        array([[0.74, 0.26],
               [0.52, 0.48]])
        """
        gaps, shape = self._gaps_from(start, gap)
        return gap_matrices(self._process, gaps).matrices().plain.reshape(*shape, self.n_states, self.n_states)

    def time_in_states(self, gap: float = math.inf, start: Any = 0) -> FloatArray:
        """Return the expected total length of stay in each state, with any covariates at their centre.

        Parameters
        ----------
        gap : float
            How long the chain is followed, in its `unit`. By default for ever, so that the time in a state that it can
            reach and always comes back to is infinite.
        start : number or date
            When that begins, which matters only if the rates change.

        Returns
        -------
        array of shape (states, states)
            Entry [i, j] is the expected time in state j, over all visits, from state i.

        Examples
        --------
        >>> wh.Rates([[-1, 1, 0], [1, -2, 1], [0, 0, 0]]).time_in_states()[0]
        array([ 2.,  1., inf])
        """
        if np.ndim(gap):
            raise ModelError(f"gap is {gap!r:.60}; it must be one length of time.")
        if gap != math.inf:
            return hidden_path.time_in_states(self._process, self._gaps_from(start, gap)[0])
        if (periods := self._process.periods) is None:
            return hidden_path.total_time_in_states(self._process)
        until = max(0.0, periods.offsets[-1] - periods.offset_of(start))  # the last change
        matrix, after = self.matrix(until, start), hidden_path.total_time_in_states(self._process.by_period()[-1])
        is_endless = matrix @ np.isinf(after) > 0
        return self.time_in_states(until, start) + np.where(is_endless, np.inf, matrix @ np.nan_to_num(after, posinf=0))

    @property
    def n_covariates(self) -> int:
        return 0 if self._process.coefficients is None else self._process.coefficients.shape[2]

    @property
    def is_homogeneous(self) -> bool:  # type: ignore[override]
        return not self._is_watched and self._process.periods is None

    @property
    def _is_watched(self) -> bool:
        """Events and exact times make a row's matrix depend on whether it is missing."""
        return self._process.events is not None or self._process.times_every_jump or len(self._process.exact) > 0

    def _with(self, **changes: Any) -> Self:
        return self._twin({"_process": self._process._replace(**changes)})

    def with_events(self, rate: FloatArray) -> Self:
        """Return the chain whose matrices include the probability that no event came between two rows."""
        if self._process.times_every_jump:
            raise ModelError("Events hide the state, so its jumps cannot all be timed. Leave out exact='all'.")
        return self._with(events=rate)

    @property
    def public(self) -> Self:
        return self if self._process.events is None else self._with(events=None)

    def possible_moves(self) -> FloatArray:
        return sum((rates for rates, _ in self._process.later), self._process.rates)

    def describe(self) -> ChainDescription:
        title = "transition rates" + f" per {self.unit}" * bool(self.unit)
        title += ", with the inputs at their centre" * bool(self.n_covariates)
        fields: dict[str, Any] = {"may_stay": True} | self._terms.described(self.coefficients)
        if (periods := self._process.periods) is not None:
            fields["actions"] = f"until {periods.names[0]}", *(f"after {name}" for name in periods.names)
        stack = self.generator.reshape(-1, self.n_states, self.n_states)
        return ChainDescription.of_matrices(title, stack, MULTIPLE, **fields)

    def _steady_rates(self, what: str) -> FloatArray:
        if self._process.periods is not None:
            raise ModelError(f"The rates change over time, so there is no one {what}.")
        return self._process.rates

    def stationary(self, states: Names) -> FloatArray:
        return stationary_distribution(self._steady_rates("stationary distribution"), states)

    def expected_durations(self) -> FloatArray:
        return _sojourns(self._steady_rates("mean sojourn in a state"))

    def first_passage(self, start: Start, chain: Chain | None, starts: FloatArray, is_target: Array) -> Passage:
        if self.n_covariates:
            raise ModelError(
                "The rates depend on covariates, so a wait does too. Fix them first, with model.at or Rates.given."
            )
        return Passage.of_rates(self._steady_rates("distribution of a wait"), starts, is_target)

    def initial_probabilities(self, start: Start, states: Names) -> FloatArray:
        if start.before is not None:
            raise ModelError("In continuous time no step leads into the first row, so give initial=, not before=.")
        if start.initial is None and self.n_covariates:
            raise ModelError("The rates depend on covariates, so there is no one stationary distribution.")
        return self.stationary(states) if start.initial is None else start.initial

    def _covariates(self, data: Data) -> FloatArray | None:
        """Read each row's covariates. A first row has no gap for them to act on, so it may lack them."""
        if not self.n_covariates:
            return None
        return np.nan_to_num(self._terms.matrix(data, data.later_rows(), "Rates").whole(), copy=False)

    def prepare(self, data: Data, start: Start) -> Schedule:
        if self._exact_names:
            raise ModelError(f"Give exact= as positions from 0 here, not as {listed(self._exact_names)}.")
        clock, inputs = clock_of(data, self.unit), self._covariates(data)
        watched = _is_present(data, with_labels=self._process.events is None) if self._is_watched else None
        return Schedule(clock, inputs, watched, self.n_states, self._process.periods)

    def check_evidence(self, data: Data, emission: Emission, states: Names) -> None:
        if len(self._process.exact) or self._process.times_every_jump:
            _check_timed_jumps(self._process, data, emission, states)

    @cached_property
    def _stationary(self) -> FloatArray:
        return frozen(stationary_distribution(self._process.rates))

    def _initial(self, start: Start) -> FloatArray:
        return self._stationary if start.initial is None else start.initial

    def _one_gap(self, schedule: Schedule) -> Any:
        return gap_matrices(self._process, Gaps(np.array([schedule.clock.mean_gap])))

    @cached_property
    def _latest(self) -> list[tuple[float, Chain | None]]:
        """A cache of the last regular grid's gap and chain, since the next call mostly has the same."""
        return [(0.0, None)]

    def build(self, start: Start, schedule: Schedule) -> Chain:
        initial, pattern = self._initial(start), Pattern.full(self.n_states)
        if not schedule.is_uniform:
            rows = RowMatrices(self._process, schedule)
            varying = Varying(schedule.rows, rows.matrices, JumpStatistics.size(self._process), rows.accumulate)
            return Chain(initial, pattern, varying)
        gap, chain = self._latest[0]
        if chain is None or gap != schedule.clock.mean_gap or chain.initial is not initial:
            entries, is_log = self._one_gap(schedule).matrices()
            chain = Chain(initial, pattern, entries.ravel(), is_log=is_log)
            self._latest[0] = schedule.clock.mean_gap, chain
        return chain

    def row_matrices(self, window: Data) -> Callable[[Row, Row], MatrixTable | None] | None:
        return row_matrices(self._process)

    def predict(self, filtered: FloatArray, data: Data, start: Start) -> FloatArray | None:
        """A prediction leaves out what the row says of events and exact entries, which the chain's matrices include."""
        if not self._is_watched:
            return None
        schedule, predicted = self.prepare(data, start), np.empty_like(filtered)
        for part in hidden_path.blocks(data.n_rows, self.n_states):
            rows = np.arange(part.start, part.stop)
            matrices = gap_matrices(self._process, schedule.gaps(rows)._replace(watched=None)).matrices()
            predicted[part] = np.einsum("ri,rij->rj", filtered[rows - 1], matrices.plain)
        return predicted

    # Between the rows.

    def interpolate(self, data: Data, start: Start, trellis: Trellis, times: Any, smoothed: bool) -> FloatArray:
        if data.n_sequences != 1:
            raise DataError(f"There are {data.n_sequences} sequences; choose one, as in result[0].at(times).")
        if trellis.chain.states != self.n_states:
            raise ModelError("The emission depends on the states of earlier rows, so at() has no answer between them.")
        return hidden_path.interpolate(self._process, self.prepare(data, start), trellis, times, smoothed)

    def simulate_jumps(
        self, initial: FloatArray | None, emission: Emission, rows: Data, random: np.random.Generator
    ) -> Trajectory | None:
        events = math.inf
        if self._process.events is not None and rows.times is None and not self.n_covariates:
            rows, events = Data([0], times=[0.0]), rows.n_rows - 1  # every row but the first is an event
        schedule, state = self.prepare(rows, Start(initial)), int(random.choice(self.n_states, p=initial))
        return hidden_path.simulate(self._process, schedule, state, events, emission, rows, random)

    def forecast_gaps(self, past: Data | None, future: Data, opening: FloatArray) -> hidden_path.ForecastGaps:
        clock, (sequences, steps, states) = clock_of(future, self.unit), opening.shape
        lengths = clock.all_gaps().reshape(sequences, steps)
        if past is not None and len(begun := np.flatnonzero(past.lengths)):
            latest = clock_of(past, self.unit).times[past.offsets[1:][begun] - 1]
            lengths[begun, 0] = time_between(latest, clock.times[begun * steps], self.unit)
        gaps, reach = Gaps(lengths.ravel(), self._covariates(future)), self._process.reach
        if (periods := self._process.periods) is not None:
            ends = periods.offsets_of(clock.times)
            if periods.spans_a_change(ends, gaps.lengths).any():
                raise DataError("The rates change within a gap of this forecast. Add the time of the change to times=.")
            # A state that can be reached in any period has its probability worked out, however small that is.
            gaps, reach = gaps._replace(ends=ends), reachable(self.possible_moves())
        rates = np.broadcast_to(self._process.rates_in(gaps), (sequences * steps, states, states))
        return hidden_path.ForecastGaps(opening, lengths, rates.reshape(*opening.shape, states), reach, past)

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
        changes: Any = None,
    ) -> Rates:
        jumps = _allowed_jumps(allowed, states)
        if not (gap := clock_of(data, checked_unit(unit)).mean_gap):
            raise DataError("No time passes within any sequence, so there are no rates to learn.")
        generator = _with_diagonal(jumps / (10 * gap * states))
        names, rows = covariates_to_learn(data, inputs, "Rates")
        options: dict[str, Any] = {"unit": unit, "exact": exact, "changes": changes}
        if not rows.shape[1]:
            return cls(generator, **options)
        slopes = np.zeros((states, states, rows.shape[1]))
        return cls(generator, coefficients=slopes, centre=rows.mean(axis=0), inputs=names, **options)

    def with_formulas(self, formulas: Formulas) -> Dynamics:
        if self.n_covariates:
            raise ModelError("The rates have covariates already. With a formula, name them all in it.")
        moves = moves_parameter(self._process.rates, self.possible_moves() == 0)
        if (design := formulas.design("transition", moves, formulas.data.later_rows())) is None:
            return self
        slopes = design.first_coefficients(moves.values.shape)
        # The rates and sojourns that are reported are then a typical subject's, and not those at an age of 0.
        means = design.matrix(formulas.data, formulas.data.later_rows()).centre_and_spread[0][: design.n_ordinary]
        centre = np.pad(means, (0, len(design.names) - len(means)))
        return self.restore(self.arguments() | {"coefficients": slopes, "centre": centre, "design": design})

    def initial_emission(self, emission: Emission, data: Data, states: Names) -> Emission:
        """Rows without labels must show the entries to exact states, so those states get symbols of their own."""
        exact, labels = self._process.exact, data.label_codes(states)
        if not len(exact) or (labels is not None and (labels[_is_present(data)] < len(states)).all()):
            return emission
        return emission.with_final_symbols(data, states, exact, self._process.rates[:, exact] > 0)

    @property
    def _paths(self) -> list[str]:
        """The path of each period's rates."""
        names = () if self._process.periods is None else self._process.periods.names
        return ["transition", *(f"transition.after_{name}" for name in names)]

    def parameters(self, schedule: Schedule) -> dict[str, Parameter]:
        # In this unit each row adds about 1 to the information, as it does for other parameters.
        unit, domain = 0.25 / (schedule.clock.mean_gap or 1.0), MULTIPLE if self.n_covariates else NON_NEGATIVE
        periods = zip(self._paths, self._process.by_period(), strict=True)
        parameters = {path: Parameter(period.rates, domain, unit, between_states=True) for path, period in periods}
        if self.coefficients is None or schedule.inputs is None:
            return parameters
        scaling = centre_and_spread(np.delete(self._process.centred(schedule.inputs), schedule.clock.firsts, axis=0))
        base = moves_parameter(self._process.rates, self.possible_moves() == 0)
        return parameters | self._terms.parameters(self.coefficients, scaling, base, "")

    def derived(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        generators = {path: _with_diagonal(values[path]) for path in self._paths}
        sojourns = {} if self._process.later else {"sojourn": _sojourns(values["transition"])}
        if (slopes := values.get("transition.coefficients")) is None:
            return generators | sojourns
        return generators | sojourns | {"hazard_ratio": np.exp(np.minimum(slopes, _LARGEST_LOG))}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        first, *others = (values[path] for path in self._paths)
        later = tuple((rates, reach) for rates, (_, reach) in zip(others, self._process.later, strict=True))
        return self._with(
            rates=first, later=later, coefficients=self._terms.joined(values) if self.n_covariates else None
        )

    def _statistics(self, expectations: Expectations, schedule: Schedule) -> dict[str, JumpStatistics]:
        """Return each period's statistics, by the path of its rates."""
        sums = expectations.varying_sums
        if schedule.is_uniform:
            sums = np.zeros(JumpStatistics.size(self._process))
            self._one_gap(schedule).accumulate(slice(None), expectations.pattern.dense(expectations.counts)[None], sums)
        return self._by_period(sums)

    def _by_period(self, sums: FloatArray) -> dict[str, JumpStatistics]:
        paths = self._paths
        return {
            path: JumpStatistics.of(own, self.n_states)
            for path, own in zip(paths, sums.reshape(len(paths), -1), strict=True)
        }

    def watched_time(self, expectations: Expectations) -> FloatArray:
        """Return the expected time in each state while events were looked for; zeros after another chain's pass."""
        periods = self._by_period(sums).values() if len(sums := expectations.varying_sums) else ()
        return sum((period.watched for period in periods), np.zeros(self.n_states))

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Schedule, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        if self.n_covariates or (start.initial is None and not roughly and update.block("transition").size):
            return None
        periods = self._statistics(expectations, schedule).items()
        return {path: _ratio(update, path, period.jumps, period.exposure, schedule) for path, period in periods}

    def gradient(self, expectations: Expectations, start: Start, schedule: Schedule) -> dict[str, FloatArray]:
        periods = self._statistics(expectations, schedule)
        gradient = {
            path: period.jumps / above_zero(process.rates) - period.exposure
            for (path, period), process in zip(periods.items(), self._process.by_period(), strict=True)
        }
        if start.initial is None:
            initial = self._initial(start)
            through_start = stationary_gradient(self.generator, initial, expectations.first / above_zero(initial))
            gradient["transition"] += through_start - through_start.diagonal()[:, None]
        if self.n_covariates:
            gradient |= self._terms.split(np.sum([period.slopes for period in periods.values()], axis=0))
        return gradient

    def started(self, counts: FloatArray, update: Update, schedule: Schedule) -> dict[str, FloatArray]:
        exposure = counts.sum(axis=1, keepdims=True) * schedule.clock.mean_gap * np.ones(counts.shape)
        return {path: _ratio(update, path, counts, exposure, schedule) for path in self._paths}


def _ratio(update: Update, path: str, jumps: FloatArray, exposure: FloatArray, schedule: Schedule) -> FloatArray:
    """Divide jumps by exposure under the fit's constraints. `Update` takes a denominator that counts rows."""
    gap = schedule.clock.mean_gap or 1.0
    return update.ratio(path, jumps, exposure / gap, lambda jumps_a_row: jumps_a_row / gap)


def _with_diagonal(rates: FloatArray) -> FloatArray:
    return rates - np.diag(rates.sum(axis=1))


def _sojourns(rates: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return 1 / rates.sum(axis=1)


# Checks of the arguments and of the data.


def _allowed_jumps(allowed: Any, states: int) -> FloatArray:
    """Return a matrix with 1 for each jump that a search may use."""
    check_states(states, "A chain in continuous time", _MOST_STATES)
    check_matrices(allowed, "allowed", _MOST_STATES)
    flags = np.ones((states, states)) if allowed is None else numbers(allowed, "allowed", REAL, [2], "a square matrix")
    if flags.shape != (states, states):
        raise ModelError(f"allowed has the shape {flags.shape}; for {states} states it must be {(states, states)}.")
    return (flags != 0) * (1 - np.eye(states))


def _rates_by_period(generator: Any, periods: Periods | None) -> list[FloatArray]:
    count, shape = 1 if periods is None else len(periods.offsets) + 1, shape_of(generator)
    if len(shape) != 3:
        return [_jump_rates(generator)] * count
    if shape[0] != count:
        raise ModelError(f"generator has {shape[0]} matrices, but changes= makes {count} period(s). Give one for each.")
    stack = [_jump_rates(matrix) for matrix in generator]
    if len({rates.shape for rates in stack}) > 1:
        raise ModelError("The generators of all the periods must have the same number of states.")
    return stack


def _jump_rates(generator: Any) -> FloatArray:
    """Check a generator and return its entries off the diagonal, from which the diagonal follows."""
    check_matrices(generator, "generator", _MOST_STATES)
    if hasattr(generator, "toarray"):
        generator = generator.toarray()
    matrix = numbers(generator, "generator", REAL, [2], "a square matrix of rates")
    if matrix.shape[1] != (states := len(matrix)):
        raise ModelError(f"generator must be a square matrix of rates, but its shape is {matrix.shape}.")
    rates = np.where(np.eye(states, dtype=bool), 0.0, matrix)
    if len(negative := np.argwhere(rates < 0)):
        i, j = negative[0]
        raise ModelError(f"generator[{i}, {j}] is {rates[i, j]:.12g}; a rate of jumping must be at least 0.")
    with np.errstate(over="ignore"):
        sums, leaving = matrix.sum(axis=1), rates.sum(axis=1)
        if (off := (np.abs(sums) > ROUNDING * leaving) | (leaving == np.inf)).any():
            row, hint = off.argmax(), ""
            if (np.abs(matrix.sum(axis=0)) <= ROUNDING * rates.sum(axis=0)).all():
                hint = " Its columns do sum to 0, so transpose it: each state has a row."
            elif (np.abs(sums - 1) <= ROUNDING).all():
                hint = " These are probabilities: give them to HMM as they are, without Rates."
            raise ModelError(
                f"Row {row} of the generator sums to {sums[row]:.6g}; it must sum to 0, "
                f"with {0 - leaving[row]:.6g} on the diagonal.{hint}"
            )
    return frozen(rates)


def _checked_effects(coefficients: Any, centre: Any, rates: FloatArray) -> tuple[FloatArray | None, FloatArray | None]:
    if coefficients is None:
        if centre is not None:
            raise ModelError("centre= is for rates that have coefficients=.")
        return None, None
    check_matrices(coefficients, "coefficients", _MOST_STATES, slice(2))
    shape = f"of shape {(*rates.shape, 'covariates')}".replace("'", "")
    slopes = numbers(coefficients, "coefficients", REAL, [2, 3], shape)
    if slopes.shape[:2] != rates.shape:
        raise ModelError(f"coefficients must be {shape}, but its shape is {slopes.shape}.")
    slopes = frozen(slopes.reshape(*rates.shape, -1) * (rates > 0)[..., None] + 0.0)
    if centre is None:
        return slopes, None
    middle = numbers(centre, "centre", REAL, [0, 1], "a number for each covariate").reshape(-1)
    if len(middle) != slopes.shape[2]:
        raise ModelError(f"centre has {len(middle)} entries, but there are {slopes.shape[2]} covariate(s).")
    return slopes, middle


def _exact_states(exact: Any, rates: FloatArray) -> tuple[IntArray, tuple[Name, ...]]:
    """Return the positions of the states whose entry is timed, or else names for a model to look up."""
    absorbing = np.flatnonzero(~rates.any(axis=1))
    if exact is None or exact is False:
        return absorbing[:0], ()
    if exact is True and not len(absorbing):
        raise ModelError("exact= is for absorbing states, and no row of the generator is all zeros.")
    if exact is True or (isinstance(exact, str) and exact == "all"):
        return absorbing, ()
    given = exact if isinstance(exact, list | tuple | set | np.ndarray) else [exact]
    given = [state.item() if isinstance(state, np.generic) else state for state in given]
    are_names = all(type(state) in (str, int) for state in given)
    if are_names and any(type(state) is str or state >= len(rates) for state in given):
        return absorbing[:0], tuple(given)
    states = [whole_number(state, "A state's position in exact", 0, len(rates) - 1) for state in given]
    if odd := [state for state in states if state not in absorbing]:
        raise ModelError(
            f"exact= is for absorbing states, and row {odd[0]} of the generator is not all zeros. For a fit, say which "
            "jumps can happen, as in Rates.of([[0, 1, 1], [1, 0, 1], [0, 0, 0]], exact=...)."
        )
    return np.unique(np.array(states, np.int64)), ()


def _is_present(data: Data, with_labels: bool = True) -> Array:
    """Mark the rows that have an observation or a label."""
    found, tables = np.zeros(data.n_rows, bool), [(data.values, data.levels)]
    if with_labels and data._labels:
        tables.append(data._labels)
    for values, levels in tables:
        for channel, symbols in enumerate(levels):
            column = values[:, channel]
            found |= column == column if symbols is None else column != len(symbols)
    return found


def _check_timed_jumps(process: JumpProcess, data: Data, emission: Emission, states: Names) -> None:
    """Refuse a row that leaves open whether a timed jump happened then.

    Such a jump's weight is a density, which cannot be set against the probability of anything else.
    """
    logs, exact = row_scores(*emission.evidence(data, True), len(states)), process.exact
    if (labels := data.known_states(states)) is not None:
        logs += logarithm(labels.factors(len(states)))
    if process.times_every_jump:
        is_open = (logs > logs.max(axis=1, keepdims=True) - _DECISIVE).sum(axis=1) > 1
    else:
        entered, otherwise = logs[:, exact].max(axis=1), np.delete(logs, exact, axis=1).max(axis=1, initial=-np.inf)
        is_open = (entered > otherwise - _DECISIVE) & (otherwise > entered - _DECISIVE)
    is_open &= _is_present(data)
    is_open[data.first_rows()] = False
    if not is_open.any():
        return
    row = is_open.argmax()
    if process.times_every_jump:
        raise DataError(
            f"The observation at {data.place(row)} does not tell the state, as exact='all' needs. If the observations "
            "are the states, use the emission Observed. Otherwise give the rows labels."
        )
    name = states.names[exact[logs[row, exact].argmax()]]
    raise DataError(
        f"The observation at {data.place(row)} does not tell whether state {name!r} has been "
        "entered, as exact= needs. Give that state a symbol of its own, or give the rows labels: that state on the "
        "rows that show it, and the set of all the other states on the rest."
    )

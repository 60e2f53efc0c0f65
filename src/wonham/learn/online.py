"""Online EM: a model that learns from a live feed, and may forget."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.data import Data, Margins, Part, form_of, joined, rows_of
from wonham.emissions import pooled
from wonham.engine import FORWARD, Outputs
from wonham.errors import DataError, ModelError
from wonham.inference import (
    Given,
    Process,
    added,
    by_state,
    not_adding_up,
    prepared,
    refuse_impossible,
    solve_within,
    tallied,
)
from wonham.learn.numerical import numerical_emission_step
from wonham.learn.problem import Point, Problem, Settings
from wonham.parameters import LAW, POSITIVE, Held, Tied, Values, held_values, numbers, whole_number

_FADING = 3  # row t counts in proportion to this power of t, since early rows were judged by a poorer model
_FEW_ROWS = 10  # besides one for each channel; a state with fewer keeps its parameters
_MOST_ROWS = 2**24


class OnlineFit:
    """Each batch of rows gets an E-step, its statistics join the faded ones of the past, and an M-step follows.

    What it has learnt depends on the rows alone, not on how they were split among the calls to `update`.
    """

    _latest: Array | None = None  # the time of the last row

    def __init__(
        self,
        process: Process,
        as_model: Callable[[Process], Any],
        half_life: float | None,
        batch: int,
        lookahead: int,
        fixed: Held,
        shared: Tied,
    ) -> None:
        self._batch = whole_number(batch, "batch", 1, _MOST_ROWS)
        self._lookahead = whole_number(lookahead, "lookahead", 1, _MOST_ROWS)
        self._kept = 1.0
        if half_life is not None:
            self._kept = 0.5 ** (
                self._batch / float(numbers(half_life, "half_life", POSITIVE, [0], "a number of rows"))
            )
        self._process, self._as_model = _learnable(process), as_model
        self._settings = Settings.of({"initial": None} | held_values(fixed), shared)
        self._problem: Problem | None = None
        self._point: Point | None = None  # the current parameters, with all the statistics so far
        self._held: list[Data] = []
        self._count = self._margin = 0  # of the rows held, and of the first of them that were learnt from already
        self._form: str | None = None
        self._given = Given()
        self.n_rows = 0  # that it has learnt from
        self.log_likelihood = 0.0  # of those, each under the model as it stood before its batch

    @property
    def model(self) -> Any:
        """The `HMM` as it stands."""
        return self._as_model(self._current())

    @property
    def probabilities(self) -> FloatArray:
        """The filtered law of the state at the latest row."""
        if not self._count:
            raise DataError("There are no rows yet.")
        process, part = self._current(), self._part(joined(self._held), self._count - self._margin, 0)
        trellis = process.trellis(part)
        laws = np.empty((trellis.rows, trellis.evidence.reported))
        if solve_within(FORWARD, trellis, part, self._given, Outputs(False, laws)).totals[0] == -np.inf:
            refuse_impossible(process, self._given, part)
        return frozen(by_state(trellis.chain, laws[-1].copy()))

    def update(self, rows: Any) -> None:
        """Take one number or symbol, or the next rows as a list, an array, a frame or a `Data`."""
        data = self._checked([rows] if rows is None or np.isscalar(rows) else rows)
        if not data.n_rows:
            return
        self._held.append(rows_of(data, np.arange(data.n_rows)))
        self._count += data.n_rows
        while self._count >= (needed := self._margin + self._batch + self._lookahead):
            held = joined(self._held)
            self._learn(self._part(rows_of(held, slice(needed)), self._batch, self._lookahead))
            margin = min(self._margin + self._batch, self._process.emission.lookback + 1)
            self._held = [rows_of(held, slice(self._margin + self._batch - margin, None))]
            self._count, self._margin = self._held[0].n_rows, margin

    def _checked(self, rows: Any) -> Data:
        process = self._process
        data = process.observed(rows)
        if data.n_sequences > 1 or data.weights is not None:
            raise DataError("A live feed is one sequence, without weights. Give each feed a model.online() of its own.")
        if data.n_rows:
            process.emission.check_channels(data)
            process.emission.check(data)
            data.label_codes(process.states)
            if self._form is None:
                self._process = process.remembering(data)
            data = self._without_times(data)
            if (form := form_of(data)) != (first := self._form or form):
                raise DataError(f"These rows have {form}, but the earlier ones had {first}.")
            self._form = form
        return data

    def _without_times(self, data: Data) -> Data:
        """They must run forwards from call to call, and no model that learns online reads them."""
        if data.times is None or data.times.dtype.kind not in "iufMm":
            return data
        if self._latest is not None and self._latest.dtype.kind == data.times.dtype.kind:
            data.require_times_in_order((np.zeros(1, np.int64), self._latest), "Give a feed its rows in time order.")
        self._latest = data.times[-1:]
        return data.replaced(times=None)

    def _part(self, rows: Data, length: int, after: int) -> Part:
        amounts = self.n_rows, length, self.n_rows, after + 1, self._margin, after
        return Part(rows, Margins(*np.array(amounts)[:, None]))

    def _current(self) -> Process:
        return self._process if self._problem is None or self._point is None else self._problem.process_at(self._point)

    def _learn(self, part: Part) -> None:
        process = self._process
        try:
            own = prepared(process, part)
            problem = self._problem = self._problem or _problem(process, own.part, self._settings)
            values = problem.start() if self._point is None else self._point.values
            dynamics, emission = problem.parts_at(values)
            crossings, expectations, statistics = tallied(own, dynamics, emission, process.start, self._given, True)
            if expectations is None:
                refuse_impossible(self._current(), self._given, self._part(part, self._batch + self._lookahead, 0))
        except DataError as error:
            self._held, self._count, self._margin, self._given = [], 0, 0, Given()
            raise DataError(f"{error} The rows not yet learnt from were dropped.") from None
        if (past := self._point) is not None:
            shares = self._kept * (self.n_rows / (self.n_rows + self._batch)) ** _FADING, 1.0
            expectations = added([past.expectations, expectations], shares)
            statistics = pooled(emission, [past.statistics, statistics], shares, rows=True)
        else:
            statistics = pooled(emission, [statistics], [1.0], rows=True)
        values = _m_step(problem, Point(values, 0.0, 0.0, dynamics, emission, expectations, statistics))
        dynamics, emission = problem.parts_at(values)
        self._point = Point(values, 0.0, 0.0, dynamics, emission, expectations, statistics)
        self._given = Given(crossings.seams.delivered_prediction)
        self.n_rows += self._batch
        self.log_likelihood += float(crossings.totals[0])

    def __getstate__(self) -> dict[str, Any]:
        """The model's parts are rebuilt from the values, since a checked copy of them would be rounded afresh."""
        point = self._point and self._point._replace(dynamics=None, emission=None)  # type: ignore[arg-type]
        return vars(self) | {"_point": point}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (problem := self._problem) is not None:
            _lean_on_start(problem)
            if (point := self._point) is not None:
                dynamics, emission = problem.parts_at(point.values)
                self._point = point._replace(dynamics=dynamics, emission=emission)

    def __repr__(self) -> str:
        return f"OnlineFit(rows={self.n_rows}, log_likelihood={self.log_likelihood:.10g})"


def _learnable(process: Process) -> Process:
    """With the law at the first row held, which one feed says next to nothing about."""
    if process.dynamics.end is not None:
        raise ModelError("A live feed has no end, so a model with end= cannot learn from one.")
    if process.dynamics.is_approximate:
        raise ModelError(
            f"A {type(process.dynamics).__name__} chain changes size as it learns, so it cannot learn online."
        )
    if process.initial is None:
        raise ModelError("To learn from a live feed, this chain needs initial=.")
    twin = process.starting_from(process.initial)
    if lacking := not_adding_up(twin, rows=True):
        raise ModelError(
            f"{lacking[0]} has no statistics that carry over from batch to batch, so it cannot learn online."
        )
    return twin


def _problem(process: Process, first: Part, settings: Settings) -> Problem:
    """The first batch gives the units of the limits on a spread."""
    spread = np.ma.masked_invalid(first.values.astype(np.float64)).std(axis=0).filled(0.0)
    moments = np.array([np.zeros(len(spread)), np.where(spread > 0, spread, 1.0)])
    problem = Problem(process, first.replaced(moments=moments), settings)
    if problem.vector.ties_parameters:
        raise ModelError("Online EM cannot tie entries of different parameters. Tie entries within one, or use fit.")
    return _lean_on_start(problem)


def _lean_on_start(problem: Problem) -> Problem:
    """Each law's starting value counts as one observation, so what has not happened yet stays possible."""
    for key, block in problem.blocks.items():
        if block.domain is LAW and block.size:
            block.pseudocounts = problem.priors.pseudocounts[key] = np.where(block.free, block.start, 0.0)
    return problem


def _m_step(problem: Problem, point: Point) -> Values:
    values = point.values | (problem.chain_step(point, roughly=True) or {})
    stepped = problem.emission_step(point)
    values |= numerical_emission_step(problem, point, 8) if stepped is None else stepped
    # A state that has hardly been seen would be drawn onto the few rows nearest it, and never be seen again.
    is_seen = point.expectations.occupancy >= _FEW_ROWS + point.emission.channels
    for key, block in problem.blocks.items():
        if len(block.start) == len(is_seen) and not block.is_shared and not block.parameter.between_states:
            values[key] = np.where(is_seen.reshape(-1, *[1] * (block.start.ndim - 1)), values[key], point.values[key])
    return problem.vector.conformed(values) if problem.vector.is_restricted else values

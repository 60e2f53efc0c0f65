"""Online EM: a model that learns from a live feed, and may forget."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.pickling import Pickled
from wonham.data import Data, DataLike, Margins, PaddedPartition, concatenate_rows, form_of, latest_raw
from wonham.engine import Neighbours, solve_block
from wonham.errors import DataError, ModelError
from wonham.inference import Process, by_state, refuse_impossible
from wonham.learn.e_step import (
    EStep,
    chain_sums,
    e_step,
    expectations_from,
    prepare_block,
    unmergeable_parts,
    weighted_sum,
)
from wonham.learn.objective import Objective, Point, Settings
from wonham.learn.optimiser import numerical_m_step
from wonham.parameters import LAW, POSITIVE, Held, Tied, Values, held_values, numbers, whole_number

if TYPE_CHECKING:
    from wonham.model import HMM

_FADING = 3  # row t counts in proportion to this power of t, since early rows were judged by a poorer model
_FEW_ROWS = 10  # besides one for each channel; a state with fewer keeps its parameters
_MOST_ROWS = 2**24


class OnlineFit(Pickled):
    """A model that learns from a live feed by online EM. `HMM.online` makes one.

    Each batch of rows gets an E-step, its statistics join the faded ones of the past, and an M-step follows. What it
    has learnt depends on the rows alone, and not on how they were split among the calls to `update`.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson([2, 8]))
    >>> live = model.online(batch=100, lookahead=10)
    >>> live.update(([1] * 25 + [10] * 25) * 5)
    >>> live.n_rows, bool(live.log_likelihood < 0)
    (200, True)
    """

    _kind = "OnlineFit"

    n_rows: int
    """The number of rows that it has learnt from. Later ones are waiting for their batch to fill."""
    log_likelihood: float
    """The log-likelihood of those rows, each under the model as it stood before its batch."""

    def __init__(
        self,
        process: Process,
        as_model: Callable[[Process], "HMM"],
        half_life: float | None,
        batch: int,
        lookahead: int,
        fixed: Held,
        shared: Tied,
    ) -> None:
        self._batch = whole_number(batch, "batch", 1, _MOST_ROWS)
        self._lookahead = whole_number(lookahead, "lookahead", 1, _MOST_ROWS)
        self._retention = 1.0  # the share of its weight that the past keeps at each batch
        if half_life is not None:
            rows = float(numbers(half_life, "half_life", POSITIVE, [0], "a number of rows"))
            self._retention = 0.5 ** (self._batch / rows)
        self._process, self._as_model = _learnable(process), as_model
        self._settings = Settings.of({"initial": None} | held_values(fixed), shared)
        self._objective: Objective | None = None
        self._point: Point | None = None  # the current parameters, with all the statistics so far
        self._pending: list[Data] = []
        self._count = self._margin = 0  # of the rows pending, and of the first of them that were learnt from already
        self._row_form: str | None = None
        self._neighbours = Neighbours()
        self._latest_time: Array | None = None
        self._latest_raw: FloatArray | None = None  # the rows that a transform looks back on
        self.n_rows, self.log_likelihood = 0, 0.0

    @property
    def model(self) -> "HMM":
        """The model as it stands.

        Examples
        --------
        >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson([2, 8])).online().model.emission.rate
        array([2., 8.])
        """
        return self._as_model(self._current())

    @property
    def probabilities(self) -> FloatArray:
        """The filtered probability of each state at the latest row, of shape (states,).

        Examples
        --------
        >>> live = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson([2, 8])).online()
        >>> live.update([9, 10])
        >>> live.probabilities.round(2)
        array([0., 1.])
        """
        if not self._count:
            raise DataError("There are no rows yet.")
        process, part = self._current(), self._part(concatenate_rows(self._pending), self._count - self._margin, 0)
        trellis = process.trellis(part)
        block = solve_block(trellis, part.margins, self._neighbours, "filtered")
        if block.totals[0] == -np.inf:
            refuse_impossible(process, self._neighbours, part)
        return frozen(by_state(trellis.chain, block.rows[-1].copy()))

    def update(self, rows: DataLike | None) -> None:
        """Take the next rows of the feed, and learn from each batch that they complete.

        Parameters
        ----------
        rows : number, symbol, None, list, array, frame or Data
            One observation, None for a missing one, or the next rows of the one sequence.

        Examples
        --------
        >>> live = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson([2, 8])).online(batch=100, lookahead=10)
        >>> live.update(([1] * 25 + [10] * 25) * 5)
        >>> live.model.emission.rate.round()
        array([ 1., 10.])
        """
        data = self._checked([rows] if rows is None or np.isscalar(rows) else rows)
        if not data.n_rows:
            return
        self._pending.append(data.bare_rows(np.arange(data.n_rows)))
        self._count += data.n_rows
        while self._count >= (needed := self._margin + self._batch + self._lookahead):
            pending = concatenate_rows(self._pending)
            self._learn(self._part(pending.bare_rows(slice(needed)), self._batch, self._lookahead))
            margin = min(self._margin + self._batch, self._process.emission.lookback + 1)
            self._pending = [pending.bare_rows(slice(self._margin + self._batch - margin, None))]
            self._count, self._margin = self._pending[0].n_rows, margin

    def _checked(self, rows: Any) -> Data:
        process = self._process
        data = process.transformed(process.selected(rows), self._latest_raw)
        if data.n_sequences > 1 or data.weights is not None:
            raise DataError("A live feed is one sequence, without weights. Give each feed a model.online() of its own.")
        if data.n_rows:
            process.emission.check_channels(data)
            process.emission.check(data)
            data.label_codes(process.states)
            if self._row_form is None:
                self._process = process.remembering(data)
            data = self._without_times(data)
            if (form := form_of(data)) != (first := self._row_form or form):
                raise DataError(f"These rows have {form}, but the earlier ones had {first}.")
            self._row_form, self._latest_raw = form, latest_raw(self._latest_raw, data)
        return data

    def _without_times(self, data: Data) -> Data:
        """Check that the times run forwards from call to call, and drop them: no online model reads them."""
        if data.times is None or data.times.dtype.kind not in "iufMm":
            return data
        if self._latest_time is not None and self._latest_time.dtype.kind == data.times.dtype.kind:
            data.require_times_in_order(
                (np.zeros(1, np.int64), self._latest_time), "Give a feed its rows in time order."
            )
        self._latest_time = data.times[-1:]
        return data.replaced(times=None)

    def _part(self, rows: Data, length: int, after: int) -> PaddedPartition:
        amounts = self.n_rows, length, self.n_rows, after + 1, self._margin, after
        return PaddedPartition(rows, Margins(*np.array(amounts)[:, None]))

    def _current(self) -> Process:
        return (
            self._process if self._objective is None or self._point is None else self._objective.process_at(self._point)
        )

    def _learn(self, part: PaddedPartition) -> None:
        process = self._process
        try:
            block = prepare_block(process, part)
            objective = self._objective = self._objective or _first_objective(process, block.data, self._settings)
            values = objective.start() if self._point is None else self._point.values
            dynamics, emission = objective.parts_at(values)
            chain = dynamics.build(process.start, block.schedule)
            step = e_step(block, chain, emission, neighbours=self._neighbours)
            if step.log_likelihood == -np.inf:
                whole = self._part(part, self._batch + self._lookahead, 0)
                refuse_impossible(self._current(), self._neighbours, whole)
        except DataError as error:
            self._pending, self._count, self._margin, self._neighbours = [], 0, 0, Neighbours()
            raise DataError(f"{error} The rows not yet learnt from were dropped.") from None
        parts: list[Point | EStep] = [step]
        shares = [1.0]
        if self._point is not None:
            parts.insert(0, self._point)
            shares.insert(0, self._retention * (self.n_rows / (self.n_rows + self._batch)) ** _FADING)
        sums = weighted_sum([chain_sums(part.expectations) for part in parts], shares)
        statistics = emission.merge([part.statistics for part in parts], shares, keep_rows=True)
        point = Point(values, 0.0, 0.0, dynamics, emission, expectations_from(sums, chain, emission), statistics)
        values = _m_step(objective, point)
        self._point = Point(values, 0.0, 0.0, *objective.parts_at(values), point.expectations, statistics)
        self._neighbours = Neighbours(step.block.seams.delivered_prediction)
        self.n_rows += self._batch
        self.log_likelihood += step.log_likelihood

    def _document(self) -> dict[str, Any]:
        learnt, objective = None, self._objective
        if (point := self._point) is not None:
            statistics = point.emission.statistics_to_arrays(point.statistics)
            learnt = {"values": point.values, "chain_sums": chain_sums(point.expectations), "statistics": statistics}
        return {
            "start": self._as_model(self._process),
            "batch": self._batch,
            "lookahead": self._lookahead,
            "retention": self._retention,
            "fixed": self._settings.fixed,
            "shared": self._settings.shared,
            "first_batch": None if objective is None else objective.data.bare_rows(slice(None)),
            "learnt": learnt,
            "pending": self._pending,
            "margin": self._margin,
            "row_form": self._row_form,
            "prediction": self._neighbours.predictions,
            "latest_time": self._latest_time,
            "latest_raw": self._latest_raw,
            "n_rows": self.n_rows,
            "log_likelihood": self.log_likelihood,
        }

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        model, arguments = document["start"], (document[key] for key in ("batch", "lookahead", "fixed", "shared"))
        live = cls(model._process, model._of, None, *arguments)
        process = live._process = model._process  # a checked copy of it would be rounded afresh
        if (rows := document["first_batch"]) is not None:
            first = prepare_block(process, live._part(rows, live._batch, live._lookahead))
            objective = live._objective = _first_objective(process, first.data, live._settings)
            if (learnt := document["learnt"]) is not None:
                dynamics, emission = objective.parts_at(learnt["values"])
                sums = expectations_from(learnt["chain_sums"], dynamics.build(process.start, first.schedule), emission)
                statistics = emission.statistics_from_arrays(learnt["statistics"])
                live._point = Point(learnt["values"], 0.0, 0.0, dynamics, emission, sums, statistics)
        live._retention, live._pending, live._margin = document["retention"], [*document["pending"]], document["margin"]
        live._count, live._row_form = sum(rows.n_rows for rows in live._pending), document["row_form"]
        live._neighbours, live._latest_time = Neighbours(document["prediction"]), document["latest_time"]
        live._latest_raw = document.get("latest_raw")
        live.n_rows, live.log_likelihood = document["n_rows"], document["log_likelihood"]
        return live

    def __repr__(self) -> str:
        return f"OnlineFit(rows={self.n_rows}, log_likelihood={self.log_likelihood:.10g})"


def _learnable(process: Process) -> Process:
    """Refuse a model that cannot learn online, and make its start explicit so that it can be held."""
    if process.dynamics.end is not None:
        raise ModelError("A live feed has no end, so a model with end= cannot learn from one.")
    if process.dynamics.is_approximate:
        raise ModelError(
            f"A {type(process.dynamics).__name__} chain changes size as it learns, so it cannot learn online."
        )
    # Any start will do to ask whether the parts can learn, and to advise giving one is useless if they cannot.
    count = len(process.states)
    start = np.full(count, 1 / count) if process.initial is None else process.initial
    twin = process if process.dynamics.has_own_start else process.starting_from(start)
    if lacking := unmergeable_parts(twin, keep_rows=True):
        raise ModelError(
            f"{lacking[0]} has no statistics that carry over from batch to batch, so it cannot learn online."
        )
    if process.initial is None:
        raise ModelError("To learn from a live feed, this chain needs initial=.")
    return twin


def _first_objective(process: Process, first: Data, settings: Settings) -> Objective:
    """Return the objective for all the batches. The first gives the units of the limits on a spread."""
    spread = np.ma.masked_invalid(first.values.astype(np.float64)).std(axis=0).filled(0.0)
    moments = np.array([np.zeros(len(spread)), np.where(spread > 0, spread, 1.0)])
    objective = Objective(process, first.replaced(moments=moments), settings)
    if objective.vector.ties_parameters:
        raise ModelError("Online EM cannot tie entries of different parameters. Tie entries within one, or use fit.")
    # Each starting row of probabilities counts as one observation, so what has not happened yet stays possible.
    for key, block in objective.blocks.items():
        if block.domain is LAW and block.size:
            block.pseudocounts = objective.priors.pseudocounts[key] = np.where(block.free, block.start, 0.0)
    return objective


def _m_step(objective: Objective, point: Point) -> Values:
    values = point.values | (objective.chain_m_step(point, roughly=True) or {})
    stepped = objective.emission_m_step(point)
    values |= numerical_m_step(objective, point, 8) if stepped is None else stepped
    # A state that has hardly been seen would be drawn onto the few rows nearest it, and never be seen again.
    is_seen = point.expectations.occupancy >= _FEW_ROWS + point.emission.channels
    for key, block in objective.blocks.items():
        is_by_state = len(block.start) == len(is_seen) and block.parameter.is_by_state
        if is_by_state and not block.is_shared and not block.parameter.between_states:
            values[key] = np.where(is_seen.reshape(-1, *[1] * (block.start.ndim - 1)), values[key], point.values[key])
    return objective.vector.conformed(values) if objective.vector.is_restricted else values

"""A model's parts put together: where it starts, which columns it reads, and the trellis that it makes of data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from wonham import engine
from wonham.chains import Dynamics, Start, normalise_rows, source_states
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import Name, Names, listed
from wonham.common.pickling import Pickled
from wonham.data import (
    STEP_COLUMNS,
    Data,
    LabelWeights,
    Partitioned,
    RememberedRoles,
    Transform,
    as_data,
    checked_transform,
    coordinates,
    input_positions,
    inputs_of_all,
    is_index_name,
    require_shifts,
    takes_positions,
    taking_inputs,
    with_inputs_as,
    with_named_inputs,
)
from wonham.emissions import Emission
from wonham.engine import Chain, Trellis, evidence_of
from wonham.errors import DataError, ModelError
from wonham.inference.labels import with_label_weights
from wonham.parameters import laws

# What a process remembers of the data that it was fitted to, so as to find the same columns in other tables.
REMEMBERED = "columns", "id_columns", "time_column", "input_columns", "input_shifts", "transform", "step_interval"
_MOST_KEPT, _MOST_STATES_KEPT = 8, 4096  # of the processes that `along` keeps


class Process(Pickled):
    """A chain, an emission and a start, checked against each other. It is not changed once it is in use."""

    _kind = "Process"
    columns: tuple[Any, ...] | None = None
    id_columns: tuple[str, ...] | None = None
    time_column: str | None = None
    input_columns: tuple[Any, ...] | None = None
    input_shifts: tuple[int, ...] | None = None  # None unless some input was shifted
    transform: str | None = None  # with one, `columns` are the raw ones
    step_interval: float | None = None  # the time that a step takes, in seconds if times are dates
    _schedule: Any = None  # of an approximate chain, once it has been refined

    def __init__(
        self, dynamics: Dynamics, emission: Emission, states: Iterable[Name] | None, initial: Any, before: Any
    ) -> None:
        if isinstance(emission, type) and issubclass(emission, Emission) and vars(emission).get("n_states", 0) is None:
            emission = emission()  # it has no parameters
        if not isinstance(emission, Emission):
            raise ModelError(
                f"emission must be an emission with its parameters, such as Gaussian(mean, std), not {emission!r:.60}."
            )
        if initial is not None and before is not None:
            raise ModelError("Give initial= or before=, not both: one follows from the other.")
        self.states = Names(dynamics.state_names if states is None else states, dynamics.n_states, "state")
        emission = dynamics.suited(emission).with_state_names(self.states)
        self.dynamics, self.emission = emission.coupled(dynamics.with_state_names(self.states))
        self.start = Start(self._probabilities(initial, "initial"), self._probabilities(before, "before"))
        self.initial = self._initial()
        of_chain = getattr(dynamics, "inputs", None if dynamics.reads_data else ())
        self.named_inputs: Any = inputs_of_all([of_chain, self.emission.inputs]) or ()  # which a table is searched for
        self.input_columns = self.named_inputs or None
        # Without memory, the prediction is all that one row passes on to the next.
        self.is_memoryless = not dynamics.reads_data and not self.emission.lookback
        self.row_size = max(dynamics.n_states, self.emission.channels)  # the most numbers that a row turns into
        self._kept: dict[Any, Process] = {}

    def _probabilities(self, start: Any, name: str) -> FloatArray | None:
        """The user's `initial` or `before` as a vector."""
        if start is None:
            return None
        if isinstance(start, Name | np.generic):
            start = {start: 1.0}
        if isinstance(start := self.states.by_label(start), Mapping):
            shares: list[Any] = [0.0] * len(self.states)
            for state, share in start.items():
                if (position := self.states.find(state, loosely=True, any_case=False)) is None:
                    raise ModelError(
                        f"{name} names the state {state!r:.60}, but the states are {self.states.describe()}."
                    )
                shares[position] = share
            start = shares
        vector = laws(start, name, [1], "a state's name, a mapping from names to probabilities, or a vector")
        if len(vector) != len(self.states):
            raise ModelError(f"{name} has {len(vector)} entries but the model has {len(self.states)} states.")
        return vector

    def _initial(self) -> FloatArray | None:
        try:
            initial = self.dynamics.initial_probabilities(self.start, self.states)
        except ModelError as error:
            if self.start.before is not None or self.dynamics.has_own_start:
                raise
            raise ModelError(f"{error} Say where the chain starts with initial= or before=.") from None
        if initial is not None and not initial.any():
            raise ModelError("before= names only states that always end the sequence, so nothing could be observed.")
        return initial if initial is None else frozen(initial)

    @property
    def remembered(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in REMEMBERED}

    def _document(self) -> dict[str, Any]:
        parts = {"transition": self.dynamics, "emission": self.emission, "states": self.states.names}
        return parts | self.start._asdict() | self.remembered | {"schedule": self._schedule and tuple(self._schedule)}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        process = cls(*(document[key] for key in ("transition", "emission", "states", "initial", "before")))
        vars(process).update({name: document.get(name) for name in REMEMBERED}, _schedule=document["schedule"])
        return process

    # Copies. New parts are checked afresh, and anything else is just replaced.

    def _rebuilt(self, dynamics: Dynamics, emission: Emission, initial: Any, before: Any) -> Process:
        process = Process(dynamics, emission, self.states.names, initial, before)
        vars(process).update(self.remembered)
        return process

    def _replaced(self, **attributes: Any) -> Process:
        process = object.__new__(Process)
        vars(process).update(vars(self), _kept={}, **attributes)
        vars(process).pop("expected", None)
        return process

    def with_parts(self, dynamics: Dynamics, emission: Emission, initial: FloatArray | None) -> Process:
        return self._rebuilt(dynamics, emission, initial, self.start.before)

    def starting_from(self, initial: Any) -> Process:
        return self._rebuilt(self.dynamics, self.emission, initial, None)

    def along(self, schedule: Any) -> Process:
        """The process with the chain of this schedule. A few are kept, since a chain costs as much as 1,000 rows."""
        if (process := self._kept.get(schedule)) is None:
            process = self._replaced(_schedule=schedule, _fixed=self._lifted(schedule))
            if process.chain.states <= _MOST_STATES_KEPT:
                if len(self._kept) >= _MOST_KEPT:
                    self._kept.clear()
                self._kept[schedule] = process
        return process

    def without_shifts(self) -> Process:
        return self._replaced(input_shifts=None)

    def without_inputs(self) -> Process:
        """The process for choosing the observed columns of data that is to keep all its inputs."""
        return self._replaced(input_columns=None, input_shifts=None)

    def with_transform(self, transform: Any) -> Process:
        """The process that reads raw values through this transform, if one is given."""
        if (name := checked_transform(transform)) in (None, self.transform):
            return self
        if self.transform is not None:
            raise ModelError(f"The model has transform={self.transform!r}, so it cannot take {name!r} too.")
        if not takes_positions(name):
            return self._replaced(transform=name)
        named = getattr(self.emission, "columns", None) or ()
        if not set(named) <= set(STEP_COLUMNS) and self.emission.channels != len(STEP_COLUMNS):
            raise ModelError(f"transform={name!r} gives the columns {listed(STEP_COLUMNS)}, not {listed(named)}.")
        return self._replaced(transform=name, columns=None)

    def remembering(self, data: Data) -> Process:
        """The process with the data's column names, where it has none yet, and with its transform and shifts."""
        columns = data.raw_columns if data.transform else data.columns
        has_names = columns and all(isinstance(name, str) for name in columns)
        times = data.roles.time if data.roles else ()
        has_time = len(times) == 1 and isinstance(times[0], str) and not is_index_name(times[0])
        inputs, present = self.input_columns or data.input_columns, data.input_columns or ()
        inputs = tuple(sorted(inputs, key=present.index)) if inputs and set(inputs) <= set(present) else inputs
        shifts = with_inputs_as(data, inputs).input_shifts
        reads_shifted = shifts and any(shifts) and (self.dynamics.reads_data or self.emission.inputs != ())
        return self._replaced(
            columns=self.columns or (columns if has_names else None),
            transform=data.transform or self.transform,
            step_interval=data.step_interval or self.step_interval,
            id_columns=tuple(name for name in data.origin.ids if isinstance(name, str)) or None,
            time_column=times[0] if has_time else self.time_column,
            input_columns=inputs,
            input_shifts=shifts if reads_shifted else self.input_shifts,
        )

    # Reading data.

    def channel_names(self, data: Data | None = None) -> Sequence[Any]:
        """The names of the emission's channels, from the emission, the model or the data; otherwise their numbers."""
        count = self.emission.channels
        columns = STEP_COLUMNS if takes_positions(self.transform) else self.columns
        known = getattr(self.emission, "columns", None), columns, data and data.columns
        return next((names for names in known if names and len(names) == count), range(count))

    def with_inputs(self, data: Data) -> Data:
        """The data with its inputs under the model's names and in its order, if they are shifted as it expects."""
        if self.named_inputs and data.input_columns != self.input_columns:
            data = with_named_inputs(data, self.named_inputs, self.time_column)
        if data.inputs is None:
            return data
        names = self.input_columns
        if names and data.input_columns is None and data.n_rows and data.n_inputs != len(names):
            raise DataError(
                f"The model reads the inputs {listed(names)}, but the data has {data.n_inputs} a row. "
                "Give those alone and in that order, or name them with a frame or a mapping."
            )
        data = with_inputs_as(data, names)
        if self.input_shifts:
            require_shifts(data, self.input_shifts)
        return data

    @cached_property
    def expected(self) -> RememberedRoles:
        """What the model knows of a table's columns."""
        if takes_positions(self.transform):
            return RememberedRoles(self.columns, self.time_column, 2, self.id_columns)
        named = getattr(self.emission, "columns", None) or ()
        columns = self.columns or (tuple(named) if all(isinstance(name, str) for name in named) else None)
        return RememberedRoles(columns or None, self.time_column, self.emission.channels, self.id_columns)

    def observed(self, table: Any) -> Data:
        """Whatever the user passed, as a `Data` of the values that the emission observes."""
        data = self.selected(table)
        return data if self.transform is None else self.transformed(data)

    def transformed(self, data: Data, before: FloatArray | None = None) -> Data:
        """Apply the transform to what `selected` gave, unless that has been done. `before` is as for `Transform`."""
        if self.transform is None or data.transform == self.transform:
            return data
        if data.transform is not None:
            raise DataError(f"The model has transform={self.transform!r}, but the data has had {data.transform!r}.")
        data = coordinates(data) if takes_positions(self.transform) else data
        return Transform(self.transform, self.columns or data.columns, self.step_interval)(data, before)

    def selected(self, table: Any) -> Data:
        """Whatever the user passed, as a `Data` with its raw columns and its inputs in the model's order."""
        if self.named_inputs:
            table = taking_inputs(table, self.named_inputs, self.expected)
        data = table if type(table) is Data else as_data(table, self.expected)
        if data.transform is not None:  # its columns were chosen before it was transformed
            return self.with_inputs(data)
        if data is table and data.roles is not None:
            data = data.as_expected(self.expected)
        if data.inputs is not None:
            data = self.with_inputs(data)
        if data.columns is not None and (wanted := self.columns) and data.columns != wanted:
            known = {str(name).casefold(): name for name in data.columns} if data.origin.file else {}
            present = set(data.columns)
            found = [name if name in present else known.get(name.casefold()) for name in wanted]
            if None not in found:
                return data.select(found)
            if len(wanted) > 1 and any(isinstance(name, str) for name in data.columns):
                raise DataError(
                    f"The model reads the columns {listed(wanted)}, but the data has {listed(data.columns)}."
                )
        return data

    # The trellis.

    def _lifted(self, schedule: Any) -> tuple[Chain, int]:
        return self.emission.lifted(self.dynamics.build(self.start, schedule))

    @cached_property
    def _fixed(self) -> tuple[Chain, int]:
        return self._lifted(self._schedule)

    @property
    def chain(self) -> Chain:
        """The chain that the engine runs, if it does not depend on the data."""
        return self._fixed[0]

    def moves_over(self, data: Data) -> Chain:
        """The chain before the emission lifts it, for its moves alone: the rows need not be a sequence's first."""
        if not self.dynamics.reads_data:
            return self.dynamics.build(self.start, self._schedule).direct()  # both may shape the chain's states
        start = Start(np.full(len(self.states), 1 / len(self.states)))
        return self.dynamics.build(start, self.dynamics.prepare(data, start))

    def prepare(self, data: Data) -> Any:
        """Check the data against the chain, and return the chain's schedule for it."""
        schedule = self.dynamics.prepare(data, self.start)
        self.dynamics.check_evidence(data, self.emission, self.states)
        return schedule

    def known_states(self, data: Data) -> tuple[Array | None, LabelWeights | None]:
        """Each row's state where a label or the observation itself gives it, and the weights of any other labels."""
        (labels, weights), shown = data.known_states(self.states) or (None, None), self.emission.known_states(data)
        if labels is None or shown is None:
            return shown if labels is None else labels, weights
        return np.where(labels < len(self.states), labels, shown), weights

    def trellis(self, data: Data, logs: bool = False) -> Trellis:
        """The model joined with data. Viterbi needs the evidence as `logs`."""
        scorer, values = self.emission.evidence(data, logs)
        chain, scored = self._lifted(self.prepare(data)) if self.dynamics.reads_data else self._fixed
        labels, weights = data.known_states(self.states) or (None, None)
        if weights is not None:
            scorer, values = with_label_weights(scorer, values, 0, weights, chain, scored)
        evidence = evidence_of(scorer, values, scored, labels, chain.owners)
        return Trellis(chain, evidence, len(values), None if data.n_sequences == 1 else data.offsets, None, data.ends)

    def log_likelihoods(self, data: Data) -> FloatArray:
        """Each sequence's log-likelihood, from one trellis of all the rows."""
        return engine.log_likelihoods(self.trellis(data))

    def log_predictions(self, data: Data) -> FloatArray:
        """For each sequence of a memoryless process, the padded log prediction for the row after its last."""
        totals, logs = engine.advance(self.trellis(data))
        self.require_possible(data, totals)
        return logs

    def require_possible(self, data: Data, totals: FloatArray) -> None:
        """Refuse the data if any of its sequences' log-likelihoods is minus infinity."""
        if (totals.item() if len(totals) == 1 else totals.min(initial=0.0)) > -np.inf:
            return
        self.refuse_impossible(data, engine.step_log_likelihoods)

    def refuse_impossible(self, data: Data, step_log_likelihoods: Callable[[Trellis], FloatArray]) -> NoReturn:
        """Raise the error for the first row that is invalid or has probability zero."""
        self.emission.check(data)
        trellis = self.trellis(data)
        row = first_given(data, np.flatnonzero(step_log_likelihoods(trellis) == -np.inf))
        ending = step_log_likelihoods(trellis._replace(ends=False))[row] > -np.inf
        raise impossible(data, row, ending=ending, fewest=self.dynamics.fewest_rows)


def skips_transient_states(process: Process) -> bool:
    """Whether the chain starts from its stationary distribution, and so can never visit some of its states."""
    if process.start.initial is not None or process.start.before is not None or process.dynamics.has_default_start:
        return False
    if process.initial is not None and process.initial.all():
        return False
    return (moves := process.dynamics.possible_moves()) is not None and not source_states(moves).all()


def with_default_start(process: Process) -> Process:
    """Start a chain with transient states in the one from which all others are reached, if there is just one.

    Its stationary distribution is no place to start, since that lies wholly in the states that absorb it.
    """
    if not skips_transient_states(process):
        return process
    sources = source_states(process.dynamics.possible_moves())
    if sources.sum() > 1:
        names = listed([process.states.names[state] for state in np.flatnonzero(sources)])
        raise ModelError(
            f"The chain leaves the states {names} for good, so its stationary distribution is no place to start. "
            "Say where it starts with initial=."
        )
    return process.starting_from(1.0 * sources)


def unread_inputs(process: Process, data: Data) -> list[str | int]:
    """The data's inputs that no part of the model reads: their names, or their numbers if they have none."""
    count, read = data.n_inputs, set[int]()
    for names in (getattr(process.dynamics, "inputs", ()), process.emission.inputs) if count else ():
        if names is None:  # it reads them all, or those that the model was fitted to
            names = process.input_columns or tuple(range(count))
        read.update(input_positions(data, names, len(names), "model") if names else ())
    return [data.input_columns[at] if data.input_columns else at for at in range(count) if at not in read]


def nothing_reads(inputs: list[str | int]) -> str:
    """The message about unread inputs."""
    return (
        f"Nothing in the model reads the input{'s' * (len(inputs) > 1)} {listed(inputs)}. An input acts through "
        "emission=Regression (-e regression), or transition=Logit, Switched or Rates (--transition)."
    )


def first_given(data: Data, rows: IntArray) -> int:
    """Of some stored rows, the one that comes first in the caller's order."""
    return int(rows[0 if data.order is None else data.order[rows].argmin()])


def impossible(data: Data, row: int, shown: str = "", ending: bool = False, fewest: int = 0) -> DataError:
    """The error for a row of probability zero. With `ending`, the row is possible but its sequence cannot end there."""
    reason = f"no state that the chain can be in by then{', and that its label allows,' * data.has_labels} emits it"
    if ending:
        reason = "the sequence stops there, and no state that the chain can be in may end it"
        reason += ". If it is still running, say so with ended=False (--still-running)"
        if data.lengths[data.offsets.searchsorted(row, "right") - 1] < fewest:
            reason = f"the sequence stops there, and a path needs at least {fewest:,} rows to reach the end"
    return DataError(f"The observation {shown}at {data.place(row)} has probability zero under the model: {reason}.")


def weighted_total(data: Data | Partitioned, totals: FloatArray) -> float:
    """The sum of the sequences' log-likelihoods, each times its weight. One of weight 0 may be impossible."""
    if data.weights is None:
        return totals.item() if len(totals) == 1 else float(totals.sum())
    counted = data.weights > 0
    return float((totals[counted] * data.weights[counted]).sum())


def by_state(chain: Chain, amounts: Array, add: np.ufunc = np.add) -> Array:
    """Add up amounts for the chain's states, along the last axis, into amounts for the user's states."""
    if chain.owners is None or amounts.shape[-1] != chain.states:
        return amounts
    return add.reduceat(amounts, np.flatnonzero(np.diff(chain.owners, prepend=-1)), axis=-1)


def owned(chain: Chain, path: Array) -> Array:
    """Translate a path through the chain's states into the user's states."""
    return path if chain.owners is None else chain.owners[path]


def probabilities_from_logs(chain: Chain, logs: FloatArray) -> FloatArray:
    """Turn log weights of the chain's states, perhaps padded, into probabilities of the user's states."""
    logs = logs[..., : chain.states]
    return normalise_rows(by_state(chain, np.exp(logs - logs.max(axis=-1, keepdims=True, initial=-1e308))))

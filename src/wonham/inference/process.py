"""A model's parts put together, and joined with data into a trellis."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from wonham import engine
from wonham.chains import Dynamics, Start, going_on
from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.names import Name, Names, listed
from wonham.common.pickling import Pickled
from wonham.data import (
    Data,
    Expected,
    Partitioned,
    as_data,
    as_expected,
    count_inputs,
    inputs_of_all,
    is_index,
    require_shifts,
    with_inputs_as,
)
from wonham.emissions import Emission
from wonham.engine import Chain, Trellis, evidence_of, solve_unfinished
from wonham.errors import DataError, ModelError
from wonham.inference.stretches import log_likelihoods_in_stretches
from wonham.parameters import laws

_CONVERTED_AT_ONCE = 2**21  # numbers


class Process(Pickled):
    _kind = "Process"
    # The names of the columns that the model was fitted to, by which it finds them in a frame.
    columns: tuple[Any, ...] | None = None
    input_columns: tuple[Any, ...] | None = None
    id_columns: tuple[str, ...] | None = None
    time_column: str | None = None
    input_shifts: tuple[int, ...] | None = None  # as in that data, if any input was shifted
    _schedule: Any = None  # of a chain that does not read the rows

    def __init__(
        self, dynamics: Dynamics, emission: Emission, states: Iterable[Name] | None, initial: Any, before: Any
    ) -> None:
        if not isinstance(emission, Emission):
            raise ModelError(
                f"emission must be an emission with its parameters, such as Gaussian(mean, std), not {emission!r:.60}."
            )
        if initial is not None and before is not None:
            raise ModelError("Give initial= or before=, not both: one follows from the other.")
        self.states = Names(states, dynamics.n_states, "state")
        self.dynamics, self.emission = emission.for_states(dynamics.n_states).coupled(dynamics)
        self.start = Start(self._law(initial, "initial"), self._law(before, "before"))
        self.initial = self._initial()
        of_chain = getattr(dynamics, "inputs", None if dynamics.reads_data else ())
        self.input_columns = inputs_of_all([of_chain, self.emission.inputs]) or None
        # The prediction is then all that one row passes on to the next.
        self.is_memoryless = not dynamics.reads_data and not self.emission.lookback
        self._rows_at_once = max(1, _CONVERTED_AT_ONCE // max(dynamics.n_states, self.emission.channels))

    def _law(self, given: Any, name: str) -> FloatArray | None:
        if given is None:
            return None
        if isinstance(given, Name | np.generic):
            given = {given: 1.0}
        if isinstance(given := self.states.by_label(given), Mapping):
            shares: list[Any] = [0.0] * len(self.states)
            for state, share in given.items():
                if (position := self.states.find(state, loosely=True, any_case=False)) is None:
                    raise ModelError(
                        f"{name} names the state {state!r:.60}, but the states are {self.states.describe()}."
                    )
                shares[position] = share
            given = shares
        law = laws(given, name, [1], "a state's name, a mapping from names to probabilities, or a vector")
        if len(law) != len(self.states):
            raise ModelError(f"{name} has {len(law)} entries but the model has {len(self.states)} states.")
        return law

    def _initial(self) -> FloatArray | None:
        try:
            initial = self.dynamics.first_law(self.start, self.states)
        except ModelError as error:
            if self.start.before is not None:
                raise
            raise ModelError(f"{error} Say where the chain starts with initial= or before=.") from None
        if initial is not None and not initial.any():
            raise ModelError("before= names only states that always end the sequence, so nothing could be observed.")
        return initial if initial is None else frozen(initial)

    def _lifted(self, schedule: Any) -> tuple[Chain, int]:
        return self.emission.lifted(self.dynamics.build(self.start, schedule))

    @cached_property
    def _fixed(self) -> tuple[Chain, int]:
        return self._lifted(self._schedule)

    @property
    def chain(self) -> Chain:
        """Where it does not depend on the data."""
        return self._fixed[0]

    def moves_over(self, data: Data) -> Chain:
        """The chain before the emission lifts it, for its moves alone: the rows need not be a sequence's first."""
        if not self.dynamics.reads_data:
            return self.dynamics.build(self.start, self._schedule)  # both shape the states of a semi-Markov chain
        start = Start(np.full(len(self.states), 1 / len(self.states)))
        return self.dynamics.build(start, self.dynamics.prepare(data, start))

    def along(self, schedule: Any) -> "Process":
        """The same, with the chain of a given schedule for all data."""
        twin = object.__new__(Process)
        vars(twin).update(vars(self), _schedule=schedule, _fixed=self._lifted(schedule))
        return twin

    @property
    def _remembered(self) -> dict[str, Any]:
        names = "columns", "id_columns", "time_column", "input_columns", "input_shifts"
        return {name: getattr(self, name) for name in names}

    def _document(self) -> dict[str, Any]:
        parts = {"transition": self.dynamics, "emission": self.emission, "states": self.states.names}
        schedule = self._schedule and tuple(self._schedule)
        return parts | self.start._asdict() | self._remembered | {"schedule": schedule}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        process = cls(*(document[key] for key in ("transition", "emission", "states", "initial", "before")))
        vars(process).update({name: document[name] for name in process._remembered}, _schedule=document["schedule"])
        return process

    def _rebuilt(self, dynamics: Dynamics, emission: Emission, start: Start) -> "Process":
        twin = Process(dynamics, emission, self.states.names, *start)
        vars(twin).update(self._remembered)
        return twin

    def with_parts(self, dynamics: Dynamics, emission: Emission, initial: FloatArray | None) -> "Process":
        return self._rebuilt(dynamics, emission, Start(initial, self.start.before))

    def starting_from(self, initial: FloatArray) -> "Process":
        return self._rebuilt(self.dynamics, self.emission, Start(initial))

    def remembering(self, data: Data) -> "Process":
        """The same, with the names of the data's columns unless it has names already, and its inputs' shifts."""
        twin = self.with_parts(self.dynamics, self.emission, self.start.initial)
        named = data.columns and all(isinstance(name, str) for name in data.columns)
        twin.columns = self.columns or (data.columns if named else None)
        twin.id_columns = tuple(name for name in data.origin.ids if isinstance(name, str)) or None
        times = data.roles.time if data.roles else ()
        is_named = len(times) == 1 and isinstance(times[0], str) and not is_index(times[0])
        twin.time_column = times[0] if is_named else self.time_column
        own, given = self.input_columns or data.input_columns, data.input_columns or ()
        twin.input_columns = tuple(sorted(own, key=given.index)) if own and set(own) <= set(given) else own
        shifts = with_inputs_as(data, twin.input_columns).input_shifts
        if shifts and any(shifts) and (self.dynamics.reads_data or self.emission.inputs != ()):
            twin.input_shifts = shifts
        return twin

    def without_shifts(self) -> "Process":
        twin = object.__new__(Process)
        vars(twin).update(vars(self), input_shifts=None)
        return twin

    def with_inputs(self, data: Data) -> Data:
        """The data with its inputs under the model's names and in its order, if they are shifted as it expects."""
        if data.inputs is None:
            return data
        names = self.input_columns
        if names and data.input_columns is None and data.n_rows and count_inputs(data) != len(names):
            raise DataError(
                f"The model reads the inputs {listed(names)}, but the data has {count_inputs(data)} a row. "
                "Give those alone and in that order, or name them with a frame or a mapping."
            )
        data = with_inputs_as(data, names)
        if self.input_shifts:
            require_shifts(data, self.input_shifts)
        return data

    @cached_property
    def expected(self) -> Expected:
        """What the model knows of a table's columns."""
        own = getattr(self.emission, "columns", None) or ()
        columns = self.columns or (tuple(own) if all(isinstance(name, str) for name in own) else None)
        return Expected(columns or None, self.time_column, self.emission.channels, self.id_columns)

    def observed(self, given: Any) -> Data:
        """The data with its columns in the model's order."""
        data = given if type(given) is Data else as_data(given, self.expected)
        if data is given and data.roles is not None:
            data = as_expected(data, self.expected)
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

    def prepare(self, data: Data) -> Any:
        schedule = self.dynamics.prepare(data, self.start)
        self.dynamics.check_evidence(data, self.emission, self.states)
        return schedule

    def trellis(self, data: Data, logs: bool = False) -> Trellis:
        scorer, values = self.emission.evidence(data, logs)
        chain, scored = self._lifted(self.prepare(data)) if self.dynamics.reads_data else self._fixed
        evidence = evidence_of(scorer, values, scored, data.label_codes(self.states), chain.owners)
        return Trellis(chain, evidence, len(values), None if data.n_sequences == 1 else data.offsets)

    def log_likelihoods(self, data: Data) -> FloatArray:
        """Of each sequence. Data that has to be converted is taken a stretch at a time, so memory stays bounded."""
        rows = self._rows_at_once
        if (
            len(data.values) <= rows
            or not self.is_memoryless
            or (self.emission.reads_in_place(data) and not data.has_labels)
        ):
            return engine.log_likelihoods(self.trellis(data))
        return log_likelihoods_in_stretches(self.trellis, data, rows)

    def log_predictions(self, data: Data) -> FloatArray:
        """For each sequence of a memoryless process, the padded log prediction for the row after its last."""
        totals, logs = solve_unfinished(self.trellis(data))
        self.require_possible(data, totals)
        return logs

    def require_possible(self, data: Data, totals: FloatArray) -> None:
        if (totals.item() if len(totals) == 1 else totals.min(initial=0.0)) > -np.inf:
            return
        self.refuse_impossible(data, engine.step_log_likelihoods)

    def refuse_impossible(self, data: Data, step_log_likelihoods: Callable[[Trellis], FloatArray]) -> NoReturn:
        self.emission.check(data)
        trellis = self.trellis(data)
        rows = np.flatnonzero(step_log_likelihoods(trellis) == -np.inf)
        row = rows[0 if data.order is None else data.order[rows].argmin()]
        raise impossible(data, row, ending=step_log_likelihoods(trellis._replace(ends=False))[row] > -np.inf)


def impossible(data: Data, row: int, shown: str = "", ending: bool = False) -> DataError:
    reason = f"no state that the chain can be in by then{', and that its label allows,' * data.has_labels} emits it"
    if ending:
        reason = "the sequence stops there, and no state that the chain can be in may end it"
    return DataError(f"The observation {shown}at {data.place(row)} has probability zero under the model: {reason}.")


def weighted_total(data: Data | Partitioned, totals: FloatArray) -> float:
    if data.weights is None:
        return totals.item() if len(totals) == 1 else float(totals.sum())
    counted = data.weights > 0
    return float((totals[counted] * data.weights[counted]).sum())


def by_state(chain: Chain, amounts: Array, add: np.ufunc = np.add) -> Array:
    """Amounts for the chain's states, along the last axis, added up into the user's."""
    if chain.owners is None or amounts.shape[-1] != chain.states:
        return amounts
    return add.reduceat(amounts, np.flatnonzero(np.diff(chain.owners, prepend=-1)), axis=-1)


def owned(chain: Chain, path: Array) -> Array:
    """A path through the chain's states, in the user's."""
    return path if chain.owners is None else chain.owners[path]


def law_from(chain: Chain, logs: FloatArray) -> FloatArray:
    """Log weights of the chain's states, perhaps padded, as laws of the user's."""
    logs = logs[..., : chain.states]
    return going_on(by_state(chain, np.exp(logs - logs.max(axis=-1, keepdims=True, initial=-1e308))))

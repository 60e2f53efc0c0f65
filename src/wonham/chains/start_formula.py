"""Any chain, with a start that depends on the inputs of each sequence's first row."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.chains.base import Dynamics, Start, Trajectory
from wonham.chains.choice import dynamics_of
from wonham.chains.description import ChainDescription
from wonham.chains.passage import Passage
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.common.names import Names
from wonham.data import Data, inputs_of_all
from wonham.emissions import Emission
from wonham.engine import Chain, Expectations, Pattern, Trellis
from wonham.errors import ModelError
from wonham.formulas import Formulas, ModelMatrix, Predictor
from wonham.parameters import LAW, Parameter, Values

_ALL = slice(None)


class _Schedule(NamedTuple):
    of_chain: Any
    firsts: ModelMatrix | None  # a row for each sequence; None for rows that go on from others


class StartFormula(Dynamics):
    """A chain whose first state, or in a mixture whose cluster, is a multinomial logit in a sequence's first inputs.

    `predictor` has the log-odds against the first state or cluster. A start that is given in its place marks rows that
    go on from earlier ones, whose own start goes unused.
    """

    reads_data = has_default_start = True
    is_symmetric = False
    chain: Any
    predictor: Predictor
    _path: str
    _groups: IntArray  # the outcome of the logit that each state belongs to
    _even: Start  # what the chain is built from, before its start is rescaled

    def __init__(self, chain: Any, predictor: Any) -> None:
        chain = dynamics_of(Dynamics.from_document(chain) if isinstance(chain, dict) else chain)
        path, groups = _outcomes(chain)
        is_mixture, count = path == "clusters", chain.n_states
        if chain.is_approximate or chain.end is not None or (chain.has_own_start and not is_mixture):
            kind = "chain with end probabilities" if chain.end is not None else f"{type(chain).__name__} chain"
            raise ModelError(f"The start of a {kind} cannot have a formula.")
        predictor = Predictor.checked(predictor, LAW, (int(groups.max()) + 1,))
        of_chain = getattr(chain, "inputs", None if chain.reads_data else ())
        vars(self).update(
            {name: getattr(chain, name) for name in ("n_states", "is_per_step", "is_continuous", "cluster_of")}
        )
        vars(self).update(
            chain=chain,
            predictor=predictor,
            inputs=inputs_of_all([of_chain, predictor.design.inputs]),
            is_homogeneous=chain.is_homogeneous or not chain.reads_data,
            _path=path,
            _groups=groups,
            _even=Start() if is_mixture else Start(np.full(count, 1 / count)),
        )

    @classmethod
    def around(cls, chain: Dynamics, initial: FloatArray | None, formulas: Formulas) -> Dynamics:
        """Give the start the formula that names it, if any does. It begins near `initial`, with no effects yet."""
        if isinstance(chain, cls):
            raise ModelError("The start has a formula already. To change it, fit a plain model with all the formulas.")
        path, groups = _outcomes(chain)
        shares = np.bincount(groups, initial) / (len(groups) if initial is None else 1)
        parameter = Parameter(shares, LAW, held=np.arange(len(shares)) == 0)
        if (design := formulas.design(path, parameter, ~formulas.data.later_rows())) is None:
            return chain
        return cls(chain, Predictor.starting_at(shares, LAW, design))

    def arguments(self) -> dict[str, Any]:
        return {"chain": self.chain, "predictor": self.predictor.document()}

    def document(self) -> Any:
        return super().document() | {"chain": self.chain.document()}

    def _firsts(self, data: Data) -> ModelMatrix:
        matrix = self.predictor.design.matrix(data, ~data.later_rows())
        return matrix.take(np.minimum(data.offsets[:-1], data.n_rows - 1) if data.n_rows else slice(0))

    def _chances(self, firsts: ModelMatrix) -> FloatArray:
        return self.predictor.value(self.predictor.linear(firsts, _ALL))

    def _initials(self, initial: FloatArray, firsts: ModelMatrix) -> FloatArray:
        """Rescale the chain's own start, so that each sequence's states or clusters have their chances."""
        within = initial / above_zero(np.bincount(self._groups, initial))[self._groups]
        return within * self._chances(firsts)[:, self._groups]

    def prepare(self, data: Data, start: Start) -> _Schedule:
        has_firsts = start.initial is None and data.n_rows
        return _Schedule(self.chain.prepare(data, self._even), self._firsts(data) if has_firsts else None)

    def build(self, start: Start, schedule: _Schedule) -> Chain:
        chain = self.chain.build(self._even, schedule.of_chain)
        initial = chain.initial if start.initial is None else start.initial
        if schedule.firsts is not None:
            initial = self._initials(initial, schedule.firsts)
        return Chain(initial, chain.pattern, chain.weights, is_log=chain.is_log)

    def initial_probabilities(self, start: Start, states: Names) -> FloatArray | None:
        if start.before is not None:
            raise ModelError("The start has a formula, so the model takes no before=.")
        return start.initial

    def at_inputs(self, row: Data, start: Start) -> tuple[Dynamics, Start]:
        (chances,) = self._chances(self._firsts(row))
        if self._path == "initial":
            return self.chain.at_inputs(row, Start(chances))
        values = {key: parameter.values for key, parameter in self.chain.parameters(None).items()}
        return self.chain.with_parameters(values | {self._path: chances}).finished(), Start()

    # Learning.

    def parameters(self, schedule: _Schedule) -> dict[str, Parameter]:
        if schedule.firsts is None:
            raise ModelError("The start has a formula, so it cannot be given or fitted in another way.")
        of_chain = {key: at for key, at in self.chain.parameters(schedule.of_chain).items() if key != self._path}
        return self.predictor.parameters(self._path, schedule.firsts, Parameter(np.zeros(0), LAW)) | of_chain

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        predictor = self.predictor.with_parameters(self._path, values)
        chain = self.chain.with_parameters({**values, self._path: predictor.value(predictor.intercept)})
        return self._twin({"chain": chain, "predictor": predictor})

    def gradient(self, expectations: Expectations, start: Start, schedule: _Schedule) -> Values:
        assert schedule.firsts is not None
        gradient = self.chain.gradient(expectations, self._even, schedule.of_chain)
        gradient.pop(self._path, None)
        counts = expectations.firsts.reshape(-1, self.n_states) @ np.eye(len(self.predictor.intercept))[self._groups]
        linear = self.predictor.linear(schedule.firsts, _ALL)
        slopes = counts / self.predictor.value(linear)
        return gradient | self.predictor.pull(self._path, schedule.firsts, _ALL, linear, slopes)

    def states_of(self, path: str, values: FloatArray) -> IntArray:
        return np.zeros(1, np.int64) if path.startswith(f"{self._path}.") else self.chain.states_of(path, values)

    def finished(self) -> StartFormula:
        return StartFormula(self.chain.finished(), self.predictor)

    def derived(self, values: Mapping[str, FloatArray]) -> Values:
        return self.chain.derived(values)

    def shown(self, arrays: Mapping[str, FloatArray]) -> dict[str, Any]:
        return self.chain.shown(arrays)

    # The rest is the chain's own.

    @property
    def public(self) -> Any:
        return self.chain.public

    @property
    def unit(self) -> str | None:
        return getattr(self.chain, "unit", None)

    def _around(self, chain: Dynamics) -> Self:
        return self if chain is self.chain else self._twin({"chain": chain, "is_homogeneous": chain.is_homogeneous})

    def with_state_names(self, states: Names) -> Self:
        return self._around(self.chain.with_state_names(states))

    def with_events(self, rate: FloatArray) -> Self:
        return self._around(self.chain.with_events(rate))

    def watched_time(self, expectations: Expectations) -> FloatArray:
        return self.chain.watched_time(expectations)

    def with_formulas(self, formulas: Formulas) -> Dynamics:
        return StartFormula(self.chain.with_formulas(formulas), self.predictor)

    def first_passage(self, start: Start, chain: Chain | None, starts: FloatArray, is_target: Array) -> Passage:
        chain = None if self.chain.reads_data else self.chain.build(self._even, None)
        return self.chain.first_passage(self._even, chain, starts, is_target)

    def describe(self) -> ChainDescription:
        return self.chain.describe()

    def possible_moves(self) -> Any:
        return self.chain.possible_moves()

    def stationary(self, states: Names) -> FloatArray:
        if self._path == "clusters":
            raise ModelError("The clusters' weights depend on the inputs. Use model.at(inputs).stationary().")
        return self.chain.stationary(states)

    def expected_durations(self) -> FloatArray:
        return self.chain.expected_durations()

    def check_evidence(self, data: Data, emission: Emission, states: Names) -> None:
        self.chain.check_evidence(data, emission, states)

    def predict(self, filtered: FloatArray, data: Data, start: Start) -> FloatArray | None:
        return self.chain.predict(filtered, data, self._even)

    def as_matrix(self, pattern: Pattern, amounts: FloatArray) -> Any:
        return self.chain.as_matrix(pattern, amounts)

    def interpolate(self, data: Data, start: Start, trellis: Trellis, times: Any, smoothed: bool) -> FloatArray:
        return self.chain.interpolate(data, self._even, trellis, times, smoothed)

    def simulate_jumps(
        self, initial: FloatArray | None, emission: Emission, rows: Data, random: np.random.Generator
    ) -> Trajectory | None:
        return self.chain.simulate_jumps(self._chances(self._firsts(rows))[0], emission, rows, random)

    def forecast_gaps(self, past: Data | None, future: Data, opening: FloatArray) -> Any:
        return self.chain.forecast_gaps(past, future, opening)


def _outcomes(chain: Dynamics) -> tuple[str, IntArray]:
    """Return the path of the probabilities that a formula can drive, and the one that each state has."""
    return ("initial", np.arange(chain.n_states)) if chain.cluster_of is None else ("clusters", chain.cluster_of)

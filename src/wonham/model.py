"""The hidden Markov model and its verbs. Those that learn or draw import their code when first called."""

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from wonham import engine
from wonham.chains import dynamics_of
from wonham.common.arrays import FloatArray, Immutable
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.names import Name, listed
from wonham.common.pickling import Pickled
from wonham.common.schema import naming
from wonham.common.tensors import untraced
from wonham.data import Partitioned, streamed
from wonham.emissions import Emission
from wonham.inference import (
    Process,
    by_state,
    exactness,
    from_document,
    owned,
    skips_transient_states,
    to_document,
    weighted_total,
    with_default_start,
)
from wonham.parameters import MAX_ITERATIONS, TOLERANCE, Seed, generator, one_of, require_one_order
from wonham.results import (
    Filtered,
    Forecast,
    Path,
    Paths,
    Simulation,
    Smoothed,
    Stream,
    best_paths,
    forecast,
    keeping,
    log_likelihoods_per,
    partitioned,
    residuals,
    sample_paths,
    simulate,
)

if TYPE_CHECKING:
    from wonham.learn import Fit, OnlineFit
    from wonham.parameters import Held, Tied
    from wonham.show import Diagram, Explanation, Picture, Report

Law: TypeAlias = ArrayLike | Name | Mapping[Any, float]


class HMM(Immutable, Pickled):
    """A chain of hidden states, each of which emits an observation.

    `transition[i, j]` is the chance of moving from state i to state j. `initial` is the law of the state at the first
    observation, and `before` the law one transition earlier; with neither, the chain starts from its stationary law
    or, if it has transient states, from the one that leads to all the others.
    `end[i]` is the chance that the sequence stops after state i, and shares a total of 1 with row i.

    The verbs take a list, an array, a series or a frame as one sequence, and a `Data` for anything more.
    """

    _kind = "HMM"
    _process: Process

    def __init__(
        self,
        transition: Any,
        emission: Emission,
        *,
        initial: Law | None = None,
        before: Law | None = None,
        end: ArrayLike | None = None,
        states: Iterable[Name] | None = None,
    ) -> None:
        process = Process(dynamics_of(transition, end), emission, states, initial, before)
        vars(self).update(_process=with_default_start(process))
        require_one_order(self.states, transition=transition, end=end, emission=emission)

    @classmethod
    def _of(cls, process: Process) -> "HMM":
        model = cls.__new__(cls)
        vars(model).update(_process=process)
        return model

    @property
    def transition(self) -> Any:
        """The matrix or matrices, or the kind of chain that was given."""
        return self._process.dynamics.public

    @property
    def emission(self) -> Any:
        return self._process.emission

    @property
    def initial(self) -> Any:
        """The law of the state at the first observation, however it was given; None if it depends on the inputs."""
        return self._process.initial

    @property
    def end(self) -> FloatArray | None:
        """Each state's chance of stopping the sequence, or None."""
        return self._process.dynamics.end

    @property
    def states(self) -> tuple[Name, ...]:
        """The states' names, in the order of every result's columns."""
        return self._process.states.names

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that the model was fitted to. It picks them from a frame or a file by name."""
        return self._process.columns

    @property
    def input_columns(self) -> tuple[str, ...] | None:
        """The names of the inputs that the model reads, if they have names."""
        return self._process.input_columns

    @property
    def time_column(self) -> str | None:
        """The column that was the time in the data that the model was fitted to. It is the time wherever it occurs."""
        return self._process.time_column

    def without_shifts(self) -> "HMM":
        """The same model, for inputs that are already in the rows they act on. See `Data.shift_inputs`."""
        return HMM._of(self._process.without_shifts())

    @overload
    def log_likelihood(self, data: Any, per: None = None) -> float: ...
    @overload
    def log_likelihood(self, data: Any, per: Literal["sequence", "step"]) -> FloatArray: ...
    @untraced
    def log_likelihood(self, data: Any, per: str | None = None) -> float | FloatArray:
        """log P(data), which is minus infinity for impossible data. Only the total takes the sequences' weights."""
        one_of(per, "per", ("sequence", "step", None))
        partitions = streamed(data, True, self._process.is_memoryless)
        if partitions is not None and (partitions is data or not self._process.dynamics.is_per_step):
            return partitioned.log_likelihood(self._process, partitions, per)
        data, visits = self._process.observed(data), exactness.of_filter if per == "step" else exactness.of_posterior
        process = exactness.suited(self._process, data, visits, may_sum=True)
        if per is not None:
            return log_likelihoods_per(per, process, data)
        total = weighted_total(data, process.log_likelihoods(data))
        if total == -np.inf or data.weights is not None:  # a value outside the support is an error, even at weight 0
            process.emission.check(data)
        return total

    def filter(self, data: Any) -> Filtered:
        """The law of the state at each row, given the rows up to it: the discrete Wonham filter."""
        return self._by_row(Filtered, engine.filtered, data)

    def smooth(self, data: Any) -> Smoothed:
        """The law of the state at each row, given the whole sequence."""
        return self._by_row(Smoothed, engine.smoothed, data)

    def viterbi(self, data: Any) -> Path:
        """The likeliest path. Of paths that tie, the one whose state is lowest at the last row where they differ."""
        return self._by_row(Path, engine.best_path, data)

    @untraced
    def _by_row(self, result: type[Any], verb: exactness.Verb, data: Any) -> Any:
        process, is_path = self._process, result is Path
        if isinstance(data, Partitioned):
            return partitioned.result(result, process, data)
        kept = keeping(data := process.observed(data))
        if process.dynamics.is_approximate:
            process, trellis, rows, totals = exactness.solved(process, data, verb)
        else:
            rows, totals = verb(trellis := process.trellis(data, is_path))
        process.require_possible(data, totals)
        return result(process, kept(), (owned if is_path else by_state)(trellis.chain, rows), totals)

    @untraced
    def best_paths(self, data: Any, k: int) -> Paths | tuple[Paths, ...]:
        """The k likeliest paths in order, or all the possible ones if they are fewer.

        Several sequences give a tuple with the paths of each.
        """
        return best_paths(self._process, self._process.observed(data).copy(), k)

    @untraced
    def sample_paths(self, data: Any, n: int, *, seed: Seed = None) -> Paths:
        """n independent draws of the whole path, given the data."""
        data = self._process.observed(data).copy()
        return sample_paths(exactness.suited(self._process, data), data, n, generator(seed))

    @untraced
    def forecast(self, data: Any = None, *, steps: int, times: Any = None, inputs: Any = None) -> Forecast:
        """The next `steps` rows after the data. With no data, row 0 is at the time of the first observation.

        A model that reads times or inputs needs those of the rows to come.
        """
        return forecast(self._process, None if data is None else self._process.observed(data), steps, times, inputs)

    @untraced
    def residuals(self, data: Any, *, given: str = "past") -> FloatArray:
        """Normal pseudo-residuals, (rows,) or (rows, channels), given the "past" rows or all the "others"."""
        one_of(given, "given", ("past", "others"))
        data = self._process.observed(data)
        laws = self.filter(data).predicted
        return residuals(self._process, data, laws, None if given == "past" else self.smooth(data).log_beta)

    def simulate(self, length: int, *, seed: Seed = None, times: Any = None, inputs: Any = None) -> Simulation:
        """A sequence of states and observations. With end probabilities it may stop before `length`."""
        return simulate(self._process, length, generator(seed), times, inputs)

    def explain(
        self, data: Any, of: str = "filter", *, steps: int | Iterable[int] | None = None, digits: int = 5
    ) -> "Explanation":
        """The "filter", "forward", "backward", "smooth", "viterbi" or "baum-welch", with the numbers in its formulas.

        `steps` chooses those to write out, counting from 1.
        """
        from wonham.show import explanation_of

        return explanation_of(self._process, self._process.observed(data), of, steps, digits)

    def stream(self, lag: int = 0) -> Stream:
        """A live filter, which also smooths the state `lag` steps back."""
        return Stream(self._process, lag)

    def stationary(self) -> FloatArray:
        """The law that a transition leaves unchanged. With end probabilities, that of the rows scaled to sum to 1."""
        return self._process.dynamics.stationary(self._process.states)

    def expected_durations(self) -> FloatArray:
        """The mean number of steps that a visit to each state lasts."""
        return self._process.dynamics.expected_durations()

    def fit(
        self,
        data: Any,
        *,
        initial: Law = "auto",
        fixed: "Held" = (),
        shared: "Tied" = (),
        pseudocount: float | Mapping[str, Any] = 0.0,
        priors: Mapping[str, Any] | None = None,
        method: str = "auto",
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
    ) -> "Fit":
        """Climb from this model to the nearest optimum. The states keep their identities, and zeros stay zero.

        `initial` is as in `wonham.fit`; under "auto" a start that follows from the chain goes on doing so. `fixed` and
        `shared` name parameters by path: "initial", "transition[0, 1]", "emission.std". The method "auto" is
        accelerated Baum-Welch where that has a closed form and "quasi-newton" elsewhere; "em" is plain Baum-Welch.
        """
        from wonham.learn import fit_from

        return fit_from(
            self._process,
            HMM._of,
            data,
            initial=initial,
            fixed=fixed,
            shared=shared,
            pseudocount=pseudocount,
            priors=priors,
            method=method,
            max_iterations=max_iterations,
            tolerance=tolerance,
        )

    def online(
        self,
        half_life: float | None = None,
        *,
        batch: int = 200,
        lookahead: int = 50,
        fixed: "Held" = (),
        shared: "Tied" = (),
    ) -> "OnlineFit":
        """Learn from a live feed by online EM, from this model on. A row's weight halves every `half_life` rows.

        The model changes after each `batch` of rows, whose states are judged with `lookahead` more rows in view.
        """
        from wonham.learn import OnlineFit

        return OnlineFit(self._process, HMM._of, half_life, batch, lookahead, fixed, shared)

    def plot(
        self, data: Any = None, kind: str | None = None, *, rows: slice | None = None, channels: Any = None
    ) -> "Picture":
        """The "series" (the default), "trellis", "densities" or "residuals"; with no data, the "diagram"."""
        from wonham.show import view

        return view(self, data, kind, rows, channels)

    def diagram(self) -> "Diagram":
        """The state diagram, as a picture, DOT or Mermaid."""
        from wonham.show import Diagram

        return Diagram(self._process)

    def report(self, data: Any, *, title: str = "Hidden Markov model") -> "Report":
        """One HTML page with the model, the pictures, the segments and the diagnostics."""
        from wonham.show import Report

        return Report(self, self._process.observed(data), title)

    def save(self, path: PathLike) -> None:
        """Write a .toml or .json file, whole or not at all."""
        process = self._process
        if process.initial is not None and skips_transient_states(process):  # it was asked for, so the file says so
            process = process.starting_from(process.initial)
        write_document(path, to_document(process))

    def _document(self) -> dict[str, Any]:
        return {"process": self._process}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> "HMM":
        return cls._of(document["process"])

    def _repr_html_(self) -> str:
        from wonham.show import model_card

        return model_card(self._process)

    def __repr__(self) -> str:
        return f"HMM(states=[{listed(self.states)}], emission={self.emission!r})"


def load(path: PathLike) -> HMM:
    """The model in a .toml or .json file."""
    document = read_document(path)
    document.pop("stream", None)
    with naming(path):
        process = from_document(document)
        if not {"version", "states"} <= document.keys():  # written by hand, since `save` writes both
            return HMM._of(with_default_start(process))
    if skips_transient_states(process):
        warnings.warn(
            f"{path} has no start, so its chain begins in states that it can never leave. Add initial to the file.",
            stacklevel=2,
        )
    return HMM._of(process)

"""The outcome of fitting."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, Immutable, frozen
from wonham.common.names import Name, listed
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.learn.climbing import Climb, Reason
from wonham.learn.criteria import Basis, basis_of_criteria
from wonham.learn.divergence import diverged_entries
from wonham.learn.problem import Problem
from wonham.learn.soundness import collapsed_states, unused_states
from wonham.learn.summary import Summary, errors_are_cheap, summarise
from wonham.learn.uncertainty import Uncertainty
from wonham.parameters import Values
from wonham.show import markup

if TYPE_CHECKING:
    from wonham.show import Picture

_PROFILE_BUDGET = 3e10  # about half a minute


class Interval(NamedTuple):
    """The lower and the upper limits, each of the parameter's shape."""

    lower: FloatArray
    upper: FloatArray


class Fit(Immutable):
    """A fitted model, with its criteria and its uncertainty. It holds a copy of the data."""

    model: Any
    """The fitted `HMM`."""
    log_likelihood: float
    """Of `model`, without any prior."""
    history: FloatArray
    """The log-likelihood at the start, and after each iteration."""
    unused_states: tuple[Name, ...]
    """No row is expected in them, so their parameters say nothing."""
    collapsed_states: tuple[Name, ...]
    """They repeat one value in some channel, so their spread rests on the floor that the data's resolution sets."""
    notes: tuple[str, ...] = ()
    """What was decided for you, in sentences. The summary ends with them."""
    _stop: Reason
    _problem: Problem
    _values: Values
    _occupancy: FloatArray

    def __init__(self, climb: Climb, as_model: Callable[[Process], Any]) -> None:
        problem, point = climb.problem, climb.point

        def named(flags: Array) -> tuple[Name, ...]:
            return tuple(problem.process.states.names[state] for state in np.flatnonzero(flags))

        vars(self).update(
            model=as_model(problem.process_at(point)),
            log_likelihood=point.log_likelihood,
            history=frozen(np.array(climb.history)),
            _stop=climb.reason,
            unused_states=named(unused_states(point)),
            collapsed_states=named(collapsed_states(problem, point)),
            notes=tuple(climb.notes),
            _problem=problem,
            _values=point.values,
            _occupancy=point.expectations.occupancy,
        )
        if not isinstance(problem.data, Data) and climb.reason is not Reason.INTERRUPTED:
            _ = self.n_parameters, self._basis  # while the partitions are still within reach

    @cached_property
    def reason(self) -> str:
        """Why it stopped."""
        if self._stop is Reason.CONVERGED and self.diverged_parameters:
            return f"slopes diverged: {listed(self.diverged_parameters, 3)}"
        return str(self._stop)

    @property
    def converged(self) -> bool:
        return self.reason == Reason.CONVERGED

    @cached_property
    def n_parameters(self) -> int:
        """The free ones that some row bears on: not those that are fixed, zero, or set by a row's summing to 1."""
        return self._problem.count_informed(self._values)

    @property
    def n_observations(self) -> float:
        """The rows that have an observation or a label, by their weights."""
        return self._problem.n_observations

    @property
    def aic(self) -> float:
        """Of all the observed rows, including those on which an autoregression's `log_likelihood` is conditional."""
        return 2 * self.n_parameters - 2 * self._basis.log_likelihood

    @property
    def bic(self) -> float:
        """Of the same rows as `aic`."""
        return math.log(self._basis.rows) * self.n_parameters - 2 * self._basis.log_likelihood

    @cached_property
    def _basis(self) -> Basis:
        return basis_of_criteria(self._problem, self._values, self.log_likelihood)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self._problem, self._values)

    @cached_property
    def diverged_parameters(self) -> tuple[str, ...]:
        """The entries that have run off towards infinity, as slopes do when an input separates the outcomes."""
        problem = self._problem
        if not any(block.parameter.pivot for block in problem.blocks.values()):
            return ()
        at_top = self._stop in (Reason.CONVERGED, Reason.STALLED)
        has_errors = at_top and isinstance(problem.data, Data) and errors_are_cheap(problem)
        errors = (lambda: self._uncertainty.errors_by_block()) if has_errors else None
        return tuple(diverged_entries(problem, self._values, errors))

    def standard_errors(self) -> dict[str, FloatArray]:
        """For each parameter's path, an array of its shape, from the observed information.

        Fixed entries have 0. Those on a boundary, and those that the data does not determine, have NaN.
        """
        return self._problem.process.dynamics.shown(self._uncertainty.standard_errors())

    def intervals(self, level: float = 0.95) -> dict[str, Interval]:
        """For each parameter's path, the lower and the upper confidence limits, each of its shape.

        They stay within the parameter's domain. On a boundary they are one-sided, from the profile likelihood.
        """
        lower, upper = map(self._problem.process.dynamics.shown, self._uncertainty.intervals(level, _PROFILE_BUDGET))
        return {path: Interval(lower[path], upper[path]) for path in lower}

    def summary(self) -> Summary:
        """The fit as text. It leaves out what would take long or fill pages, and says so."""
        return summarise(self, self._problem, self._values, self._occupancy, lambda: self._uncertainty)

    def plot(self, kind: str = "history", *, rows: slice | None = None, channels: Any = None) -> "Picture":
        """The "history" of the log-likelihood, or any picture of `HMM.plot` with the data that was fitted."""
        from wonham.show.plot import learning, views

        if kind == "history":
            return learning.history(self.history, self.reason)
        if kind not in views.KINDS:
            raise ModelError(f"kind is {kind!r:.60}; it must be one of {listed(['history', *views.KINDS])}.")
        return views.view(self.model, self._problem.data, kind, rows, channels)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_stop": state.get("reason")} | state)  # a released pickle has only the reason

    def _repr_html_(self) -> str:
        facts = {
            "log-likelihood": f"{self.log_likelihood:,.3f}",
            "free parameters": f"{self.n_parameters:,}",
            "observations": f"{self.n_observations:,.10g}",
            "AIC": f"{self.aic:,.3f}",
            "BIC": f"{self.bic:,.3f}",
            "stopped": self.reason,
            "unused states": listed(self.unused_states),
            "collapsed states": listed(self.collapsed_states),
            "diverged parameters": listed(self.diverged_parameters),
        }
        return markup.facts_card("Fit", facts) + self.model._repr_html_()

    def __repr__(self) -> str:
        kinds = "unused_states", "collapsed_states", "diverged_parameters"
        flaws = "".join(f", {kind}={names}" for kind in kinds if (names := getattr(self, kind)))
        return f"Fit(log_likelihood={self.log_likelihood:.10g}, reason={self.reason!r}{flaws})"

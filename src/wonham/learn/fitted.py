"""`Fit`, the result of maximum likelihood, and the file that it is saved in."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
lazy import msgspec

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.documents import PathLike, write_document
from wonham.common.names import Name, listed
from wonham.common.schema import check_keys
from wonham.data import Data, Partitioned, make_frame
from wonham.errors import ModelError
from wonham.inference import Process, from_document, to_document
from wonham.learn.collapse import Rating, collapsed_states, rating, unused_states
from wonham.learn.covariance import KINDS, MANY_SEQUENCES
from wonham.learn.fit_result import FILE_VERSION, FitResult, Interval, check_version, spelt
from wonham.learn.initial import count_sequences
from wonham.learn.marginal import n_integrated, random_terms
from wonham.learn.objective import Objective, Settings
from wonham.learn.optimiser import OptimiserRun, Reason
from wonham.learn.partitioned import objective_for
from wonham.learn.summary import Summary, report_contents, reported_entries, reported_estimates, summarise
from wonham.learn.uncertainty import (
    MOST_PARAMETERS,
    SUMMARY_BUDGET,
    Uncertainty,
    by_path,
    diverged_entries,
    errors_are_cheap,
)
from wonham.parameters import Seed, Values, confidence, one_of
lazy from wonham import show
lazy from wonham.learn.bootstrap import Bootstrap, bootstrap
lazy from wonham.learn.derived import Covariance, Derived, derive
lazy from wonham.learn.effects import effect
lazy from wonham.learn.prevalence import prevalence

if TYPE_CHECKING:
    from wonham.model import HMM

_PROFILE_BUDGET = 3e10  # about half a minute
_OUTCOME = "log_likelihood", "history", "unused_states", "collapsed_states", "notes"
_FIGURES = "n_parameters", "n_observations", "aic", "bic", "diverged_parameters"  # they take passes over the data
_UNCERTAINTY = "standard_errors", "lower", "upper"
_RANDOM = "random_effects", "random_std"  # a file has them only if they are not empty


class Fit(FitResult):
    """A fitted model, with its information criteria and its uncertainty.

    `wonham.fit` and `HMM.fit` return one. It holds a copy of the data, from which it works out standard errors.

    Examples
    --------
    >>> fit = wh.fit([1, 0, 2, 1, 9, 11, 10, 12], 2, wh.Poisson)
    >>> fit.model.emission.rate.round(1)
    array([ 1. , 10.5])
    >>> bool(fit.history[-1] == fit.log_likelihood)
    True
    >>> fit.unused_states, fit.collapsed_states, fit.notes[0]
    ((), (), 'The states are in order of their mean.')
    """

    _kind = "Fit"
    _attributes = "model", *_OUTCOME, "_form", "_data", "_values", "_occupancy"

    model: "HMM"
    """The fitted model."""
    log_likelihood: float
    """The log-likelihood of the data under `model`, without any prior, and with random effects integrated out."""
    history: FloatArray
    """The log-likelihood at the start of the winning run, and after each of its iterations."""
    unused_states: tuple[Name, ...]
    """The states in which no row is expected. Their parameters say nothing."""
    collapsed_states: tuple[Name, ...]
    """The states that repeat one value in some channel. Their spread is the floor that the data's resolution sets."""
    notes: tuple[str, ...]
    """What was decided for you, in sentences. The summary ends with them."""
    _stop: Reason
    _form: Process
    _data: Data | Partitioned
    _settings: Settings
    _values: Values
    _occupancy: FloatArray

    def __init__(self, run: OptimiserRun, as_model: Callable[[Process], "HMM"]) -> None:
        objective, point = run.objective, run.point

        def named(flags: Array) -> tuple[Name, ...]:
            return tuple(objective.process.states.names[state] for state in np.flatnonzero(flags))

        vars(self).update(
            model=as_model(objective.process_at(point)),
            log_likelihood=point.log_likelihood,
            history=frozen(np.array(run.history)),
            unused_states=named(unused_states(point)),
            collapsed_states=named(collapsed_states(objective, point)),
            notes=tuple(run.notes),
            _stop=run.reason,
            _form=objective.process,
            _data=objective.data,
            _settings=objective.settings,
            _values=point.values,
            _occupancy=point.expectations.occupancy,
            _objective=objective,
        )
        if not isinstance(objective.data, Data) and run.reason is not Reason.INTERRUPTED:
            for name in _FIGURES:  # while the partitions are still within reach
                getattr(self, name)

    @cached_property
    def _objective(self) -> Objective:
        return objective_for(self._form, self._data, self._settings)

    @cached_property
    def reason(self) -> str:
        """Why the optimiser stopped.

        It is "converged", "reached max_iterations" or "interrupted", or says that slopes diverged, that a step lowered
        the likelihood or that none could raise it.

        Examples
        --------
        >>> wh.fit([1, 0, 2, 9, 11, 10], 2, wh.Poisson).reason
        'converged'
        """
        if self._stop is Reason.CONVERGED and self.diverged_parameters:
            return f"slopes diverged: {listed(self.diverged_parameters, 3)}"
        return str(self._stop)

    @property
    def converged(self) -> bool:
        """Whether the optimiser reached a local optimum.

        Examples
        --------
        >>> wh.fit([1, 0, 2, 9, 11, 10], 2, wh.Poisson).converged
        True
        """
        return self.reason == Reason.CONVERGED

    @cached_property
    def n_parameters(self) -> int:
        """The number of free parameters that some row bears on.

        It leaves out those that are fixed, those that are structurally zero, and those set by a row's summing to 1.

        Examples
        --------
        >>> wh.fit([1, 0, 2, 9, 11, 10], 2, wh.Poisson).n_parameters
        4
        """
        return self._objective.count_informed(self._values) - n_integrated(self._objective)

    @cached_property
    def random_effects(self) -> dict[str, FloatArray]:
        """The predicted random intercepts, and the coefficients of smooths, on the scale of their parameter's link.

        A parameter's path has its random intercepts, or else its smooth. Any further term is under the path, a space
        and the term, as in "transition s(hour, period=24)". Each array has the parameter's shape, and then an axis
        for the ids in sorted order.

        Examples
        --------
        >>> import polars as pl
        >>> frame = pl.DataFrame({"site": [*"aaabbbccc"], "count": [1, 0, 2, 9, 11, 10, 4, 5, 3]})
        >>> fit = wh.fit(frame, 1, wh.Poisson, formulas={"emission.rate": "(1 | site)"})
        >>> fit.random_effects["emission.rate"].round(1)
        array([[-0.9,  1. ,  0.1]])
        """
        return random_terms(self._objective, self._values)[0]

    @cached_property
    def random_std(self) -> dict[str, FloatArray]:
        """The standard deviation of each of `random_effects`, in the parameter's shape, with 0 where there are none.

        Examples
        --------
        >>> import polars as pl
        >>> frame = pl.DataFrame({"site": [*"aaabbbccc"], "count": [1, 0, 2, 9, 11, 10, 4, 5, 3]})
        >>> wh.fit(frame, 1, wh.Poisson, formulas={"emission.rate": "(1 | site)"}).random_std["emission.rate"].round(1)
        array([0.9])
        """
        return random_terms(self._objective, self._values)[1]

    @cached_property
    def n_observations(self) -> float:
        """The number of rows that have an observation or a label, counted by their weights.

        Examples
        --------
        >>> wh.fit([1, None, 2], 1, wh.Poisson).n_observations
        2.0
        """
        return self._objective.n_observations

    @cached_property
    def aic(self) -> float:
        """Akaike's information criterion, 2 `n_parameters` - 2 `log_likelihood`. Lower is better.

        For an autoregression it also scores the first rows, so that different orders can be compared.

        Examples
        --------
        >>> round(wh.fit([1, 0, 2], 1, wh.Poisson).aic, 2)
        9.39
        """
        return 2 * self.n_parameters - 2 * self._of_all_rows[0]

    @cached_property
    def bic(self) -> float:
        """The Bayesian information criterion, log(`n_observations`) `n_parameters` - 2 `log_likelihood`.

        Lower is better. It is of the same rows as `aic`.

        Examples
        --------
        >>> round(wh.fit([1, 0, 2], 1, wh.Poisson).bic, 2)
        8.48
        """
        log_likelihood, rows = self._of_all_rows
        return math.log(rows) * self.n_parameters - 2 * log_likelihood

    @cached_property
    def sequence_bic(self) -> float:
        """The Bayesian information criterion with the number of sequences in place of that of the observations.

        Studies of panels report this one. Sequences count by their weights.

        Examples
        --------
        >>> round(wh.fit(wh.Data([1, 0, 2], lengths=[2, 1]), 1, wh.Poisson).sequence_bic, 2)
        8.08
        """
        if (sequences := count_sequences(self._rows("sequence_bic"))) < 2:
            raise ModelError("sequence_bic needs several sequences. For a single one, use bic.")
        return math.log(sequences) * self.n_parameters - 2 * self._of_all_rows[0]

    @cached_property
    def _of_all_rows(self) -> tuple[float, float]:
        """The log-likelihood and the number of all the observed rows, including those that an autoregression skips.

        Otherwise two orders would be compared on different rows, and the choice would depend on the data's units.
        """
        if not self._form.emission.is_autoregressive:
            return self.log_likelihood, self.n_observations
        fitted = self._objective.process_at(point := self._objective.evaluate(self._values))
        process = fitted.with_parts(
            fitted.dynamics, fitted.emission.unconditional(point.statistics), fitted.start.initial
        )
        whole = objective_for(process, self._data, Settings(is_conditional=self._settings.is_conditional))
        return whole.evaluate(whole.start()).log_likelihood, whole.n_observations

    @cached_property
    def diverged_parameters(self) -> tuple[str, ...]:
        """The paths of slopes that have run off towards infinity, as when an input separates the outcomes.

        Examples
        --------
        >>> wh.fit([1, 0, 2], 1, wh.Poisson).diverged_parameters
        ()
        """
        objective = self._objective
        if not any(block.parameter.pivot for block in objective.blocks.values()):
            return ()
        at_optimum = self._stop in (Reason.CONVERGED, Reason.STALLED)
        has_errors = at_optimum and isinstance(self._data, Data) and errors_are_cheap(objective)
        errors = (lambda: self._uncertainty.errors_by_block()) if has_errors else None
        return tuple(diverged_entries(objective, self._values, errors))

    def _rating(self) -> tuple[float, Rating]:
        """Return the objective's value, and what a search makes of it."""
        point = self._objective.evaluate(self._values)
        return point.objective, rating(self._objective, point)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self._objective, self._values)

    @cached_property
    def _sandwiches(self) -> dict[bool, Uncertainty]:
        return {}

    def _uncertainty_of(self, kind: str) -> Uncertainty:
        one_of(kind, "kind", KINDS)
        if kind == "observed":
            return self._uncertainty
        if self.random_std:
            raise ModelError("A fit with random effects or smooths has no sandwich estimate. Leave out kind=.")
        sequences = count_sequences(self._objective.data)
        if kind == "clustered" and sequences < 2:
            raise ModelError("kind='clustered' needs several sequences. For a single one, use kind='robust'.")
        if (by_sequence := kind == "clustered" or sequences >= MANY_SEQUENCES) not in self._sandwiches:
            normal = self._uncertainty.normal.sandwich(by_sequence)
            self._sandwiches[by_sequence] = Uncertainty(self._objective, self._values, normal)
        return self._sandwiches[by_sequence]

    def _unpacked(self, arrays: Values) -> dict[str, Any]:
        """Give arrays for the parameters the shapes that users know, which differ for a sparse chain."""
        return self._form.dynamics.shown(arrays)

    def _errors(self, kind: str = "observed") -> Values:
        return self._uncertainty_of(kind).standard_errors()

    def _limits(self, level: float, kind: str = "observed") -> Sequence[Values]:
        return self._uncertainty_of(kind).intervals(level, _PROFILE_BUDGET)

    @cached_property
    def _cheap_uncertainty(self) -> Sequence[Values]:
        """The standard errors and the lower and upper 95% limits, or nothing if a summary cannot afford them."""
        if not errors_are_cheap(self._objective):
            return ()
        return self._errors(), *self._uncertainty.intervals(0.95, SUMMARY_BUDGET)

    def standard_errors(self, kind: str = "observed") -> dict[str, FloatArray]:
        """Return the standard errors of the parameters.

        Parameters
        ----------
        kind : {"observed", "robust", "clustered"}
            "observed" is from the observed information, and assumes that the model is right. The others are sandwich
            estimates. "clustered" assumes only that sequences are independent. "robust" is the same from 20 sequences
            on, and otherwise takes the score of each row given the rows before it.

        Returns
        -------
        dict of str to ndarray
            For each parameter's path, an array of its shape. Fixed entries have 0. Those on a boundary, and those that
            the data does not determine, have NaN.

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).standard_errors()["emission.rate"].round(2)
        array([1.])
        """
        return self._unpacked(self._errors(kind))

    def intervals(self, level: float = 0.95, kind: str = "observed") -> dict[str, Interval]:
        """Return confidence intervals for the parameters.

        They stay within each parameter's domain. On a boundary they are one-sided, from the profile likelihood.

        Parameters
        ----------
        level : float
            The confidence level, between 0 and 1.
        kind : {"observed", "robust", "clustered"}
            As for `standard_errors`.

        Returns
        -------
        dict of str to Interval
            For each parameter's path, the lower and the upper limits, each of its shape.

        Examples
        --------
        >>> lower, upper = wh.fit([3, 5, 4, 4], 1, wh.Poisson).intervals(0.9)["emission.rate"]
        >>> lower.round(1), upper.round(1)
        (array([2.7]), array([6.]))
        """
        lower, upper = map(self._unpacked, self._limits(level, kind))
        return {path: Interval(lower[path], upper[path]) for path in lower}

    def covariance(self, kind: str = "observed") -> Covariance:
        """Return the covariance of the estimates, on the parameters' own scales.

        Parameters
        ----------
        kind : {"observed", "robust", "clustered"}
            As for `standard_errors`.

        Returns
        -------
        Covariance
            With the `matrix`, and the path of each of its rows in `labels`.

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).covariance().matrix.round(2)
        array([[1.]])
        """
        labels, matrix = self._uncertainty_of(kind).covariance()
        return Covariance(labels=tuple(labels), matrix=matrix)

    def derive(
        self,
        function: Callable[["HMM"], Any],
        level: float = 0.95,
        *,
        kind: str = "observed",
        scale: str = "auto",
        draws: int | None = None,
    ) -> Derived:
        """Return any function of the model with its standard error and its confidence interval, by the delta method.

        Parameters
        ----------
        function : callable
            It takes an `HMM` and returns a number or an array. It must be smooth, and draw no random numbers. It is
            called about twice for each free parameter, and 25 times more.
        level : float
            The confidence level, between 0 and 1.
        kind : {"observed", "robust", "clustered"}
            As for `standard_errors`.
        scale : {"auto", "identity", "log", "logit"}
            The scale on which the interval is symmetric. By default each entry takes the one on which it is most nearly
            linear in the parameters, so that a rate stays above 0 and a probability below 1.
        draws : int, optional
            Take the limits instead as quantiles over so many draws of the parameters, up to 100,000. They are normal on
            the logarithm of what is positive and the logit of a probability, and are the same on every call.

        Returns
        -------
        Derived
            With `estimate`, `standard_error`, `lower` and `upper`.

        Examples
        --------
        >>> fit = wh.fit([1, 0, 2, 1, 9, 11, 10, 12], 2, wh.Poisson)
        >>> ratio = fit.derive(lambda model: model.emission.rate[1] / model.emission.rate[0])
        >>> round(ratio.estimate, 1), round(ratio.lower, 1), round(ratio.upper, 1)
        (10.5, 3.8, 29.3)
        """
        if not callable(function):
            raise ModelError(
                f"derive takes a function of the model, such as wonham.HMM.stationary, not {function!r:.60}."
            )
        as_model, uncertainty = self.model._of, self._uncertainty_of(kind)
        return derive(
            uncertainty, lambda process: function(as_model(process)), self.model._process, level, scale, draws
        )

    def prevalence(self, times: Any = None, *, level: float = 0.95, backend: str | None = None) -> Any:
        """Compare the number of subjects in each state with what a chain in continuous time expects.

        A subject counts as in the state of their latest row, by its smoothed probabilities if that is hidden. They are
        at risk until their last row, or for ever once they are absorbed.

        Parameters
        ----------
        times : array of shape (times,), optional
            Times since each sequence's first row, in the chain's unit. By default, 11 that span the data.
        level : float
            The confidence level of the expected numbers' limits.
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. The default is Polars.

        Returns
        -------
        DataFrame
            A row for each `time` and `state` has `at_risk`, `observed`, `expected`, `lower` and `upper`.

        Examples
        --------
        >>> data = wh.Data([0, 0, 1, 0, 1, 0, 0], times=[0, 1, 2, 0, 1, 0, 2], lengths=[3, 2, 2])
        >>> fit = wh.fit(data, 2, wh.Observed, transition=wh.Rates.of([[0, 1], [0, 0]]), initial="observed")
        >>> fit.prevalence([1, 2])["observed"].to_list()
        [2.0, 1.0, 1.0, 2.0]
        """
        return make_frame(self._prevalence(times, level), backend)

    def _prevalence(self, times: Any, level: float = 0.95, points: int = 11) -> dict[str, Any]:
        derive = partial(self.derive, level=level, scale="logit")
        return prevalence(self.model, self._rows("Prevalence"), times, points, derive)

    def bootstrap(self, n: int = 200, kind: str = "parametric", *, seed: Seed = 0) -> Bootstrap:
        """Fit the model again to `n` data sets like this one, to see how much the estimates vary.

        Each refit sets out from these estimates, under the same restrictions and priors.

        Parameters
        ----------
        n : int
            The number of replicates, from 2 to 100,000.
        kind : {"parametric", "sequences"}
            "parametric" simulates from the model, with the data's lengths, times, inputs and gaps. "sequences" draws
            whole sequences of the data with replacement, and so does not assume that the model is right.
        seed : int, Generator or None
            The same seed gives the same replicates.

        Returns
        -------
        Bootstrap
            With `models`, `standard_errors()` and `intervals()`. Ctrl-C returns the replicates that are done.

        Examples
        --------
        >>> sample = wh.fit([3, 5, 4, 4], 1, wh.Poisson).bootstrap(50, seed=0)
        >>> sample.standard_errors()["emission.rate"].round()
        array([1.])
        """
        return bootstrap(self, n, kind, seed)

    def summary(self, kind: str = "observed") -> Summary:
        """Return the fit as text: its criteria, its states, its estimates with their intervals, and its notes.

        It leaves out what would take long or fill pages, and says so.

        Parameters
        ----------
        kind : {"observed", "robust", "clustered"}
            As for `standard_errors`.

        Returns
        -------
        str

        Examples
        --------
        >>> print(wh.fit([3, 5, 4, 4], 1, wh.Poisson).summary())
        1 state, Poisson emission, 4 observations in 1 sequence
        log-likelihood -6.755, 1 free parameter, AIC 15.509, BIC 14.896
        ...
        """
        estimates = reported_estimates(self._objective, self._values)
        if kind == "observed":
            return summarise(self, self._objective, estimates, self._occupancy, self._cheap_uncertainty)
        uncertainty = self._errors(kind), *self._uncertainty_of(kind).intervals(0.95, SUMMARY_BUDGET)
        text = summarise(self, self._objective, estimates, self._occupancy, uncertainty)
        return Summary(f"{text}\nThe standard errors are {kind}, by the sandwich estimate.")

    def to_frame(self, backend: str | None = None, *, kind: str = "observed") -> Any:
        """Return the estimates as a table, with a row for each entry of each parameter.

        Entries that are structurally zero have no row.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. The default is Polars.
        kind : {"observed", "robust", "clustered"}
            As for `standard_errors`.

        Returns
        -------
        DataFrame
            The columns are `parameter`, `estimate`, `std_error`, and the 95% limits `lower` and `upper`. The last three
            are NaN for a model of more than 2,000 free parameters.

        Examples
        --------
        >>> table = wh.fit([3, 5, 4, 4], 1, wh.Poisson).to_frame()
        >>> table.columns
        ['parameter', 'estimate', 'std_error', 'lower', 'upper']
        >>> table["parameter"][-1], round(table["estimate"][-1], 2)
        ('emission.rate[0]', 4.0)
        """
        return make_frame(self._frame_columns(kind), backend)

    def _frame_columns(self, kind: str = "observed") -> dict[str, Any]:
        one_of(kind, "kind", KINDS)
        has_errors = self._objective.n_parameters <= MOST_PARAMETERS
        return self._table((self._errors(kind), *self._limits(0.95, kind)) if has_errors else ())

    def _table(self, uncertainty: Sequence[Values]) -> dict[str, Any]:
        objective = self._objective
        estimates = by_path(objective, self._values, self._form.dynamics.derived(self._values))
        entries = reported_entries(objective, estimates)
        labels = [objective.paths.label(path, at) for path in entries for at in np.argwhere(entries[path]).tolist()]
        numbers = np.full((4, len(labels)), np.nan)
        for column, arrays in zip(numbers, [estimates, *uncertainty], strict=False):
            column[:] = np.concatenate([arrays[path][flags] for path, flags in entries.items()])
        return {"parameter": labels} | dict(zip(("estimate", "std_error", "lower", "upper"), numbers, strict=True))

    def plot(
        self,
        kind: str | Callable[["HMM"], Any] = "history",
        *,
        rows: slice | None = None,
        channels: Name | Sequence[Name] | None = None,
        against: str | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> show.Picture:
        """Draw the history of the log-likelihood, the model with its data, or an estimate against an input.

        Parameters
        ----------
        kind : str or callable
            "history", "prevalence", or any kind of picture that `HMM.plot` draws. With `against` it is what to draw,
            with its 95% band: "transition", "stationary", "sojourn", "initial", the path of a parameter of the
            emission, or a function of the model that `HMM.at` gives.
        rows : slice, optional
            The rows of the data to show.
        channels : name or list of names, optional
            The channels to show, by name or position.
        against : str, optional
            The input that varies, over its range in the data.
        at : mapping, optional
            Values for the other inputs. By default a measurement is at its mean, and any other at its commonest value.

        Returns
        -------
        Picture

        Examples
        --------
        >>> picture = wh.fit([1, 0, 2, 9, 11, 10], 2, wh.Poisson).plot("series")
        """
        process, kinds = self.model._process, ["history", "prevalence", *show.PLOT_KINDS]
        if against is None and (kind not in kinds or at is not None):
            raise ModelError(
                f"kind is {kind!r:.60}; it must be one of {listed(kinds)}. To draw an estimate against an input, with "
                "the others as in at=, name that input with against=."
            )
        if against is None and kind in show.PLOT_KINDS:
            return show.plot_model(self.model, self._rows("Any plot but the 'history'"), kind, rows, channels)
        if kind != "history" and (rows is not None or channels is not None):
            raise ModelError("rows= and channels= are for pictures of the data.")
        if against is not None:
            data = self._rows("A picture against an input")
            sample = data if isinstance(data, Data) else data.survey.sample
            return show.plot_effect(effect(self.model, sample, kind, against, at, self.derive), process.states)
        if kind == "prevalence":
            return show.plot_prevalence(self._prevalence(None, points=41), process.states, process.dynamics.unit)
        return show.plot_history(self.history, self.reason)

    def _rows(self, purpose: str) -> Data | Partitioned:
        return self._data

    def save(self, path: PathLike) -> None:
        """Write the fit to a file, whole or not at all, without its data. `wonham.load_fit` reads it.

        The file holds the model, the figures, the history, the notes and the summary. It also holds the standard errors
        and the 95% intervals if the summary has them.

        Parameters
        ----------
        path : str or path
            Its name ends in .json or .toml.

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).save("fit.json")
        >>> wh.load_fit("fit.json").n_parameters
        1
        """
        write_document(path, self._file())

    def _file(self, is_brief: bool = False) -> dict[str, Any]:
        """Return the contents of the fit's file. A brief one leaves out the standard errors, which take longest."""
        if is_brief and "_cheap_uncertainty" not in vars(self):
            vars(twin := object.__new__(type(self))).update(vars(self), _cheap_uncertainty=())
            return twin._file()
        record = self._record()
        document = {"version": FILE_VERSION} | spelt(record) | {"model": to_document(self.model._process)}
        # A sparse chain's arrays are packed, in an order that only the form that was fitted can undo.
        errors = record["standard_errors"]
        if errors and any(array is not errors.get(key) for key, array in self._unpacked(errors).items()):
            document["form"] = to_document(self._form)
        return document

    def report(self, *, title: str = "Hidden Markov model") -> show.Report:
        """Return the model's report on its data, with the criteria and the estimates' errors and intervals.

        Parameters
        ----------
        title : str
            The page's heading.

        Returns
        -------
        Report

        Examples
        --------
        >>> wh.fit([1, 0, 2, 9, 11, 10], 2, wh.Poisson).report().save("fit.html")
        """
        return show.Report(self.model, self.model._process.observed(self._rows("A report")), title, self)

    def _report_contents(self) -> tuple[dict[str, str], list[list[str]], list[str]]:
        estimates = reported_estimates(self._objective, self._values)
        return self._facts(), *report_contents(self, self._objective, estimates, self._cheap_uncertainty)

    def _facts(self) -> dict[str, str]:
        return {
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

    def _repr_html_(self) -> str:
        return show.facts_card("Fit", self._facts()) + self.model._repr_html_()

    def __repr__(self) -> str:
        kinds = "unused_states", "collapsed_states", "diverged_parameters"
        warnings = "".join(f", {kind}={names}" for kind in kinds if (names := getattr(self, kind)))
        return f"Fit(log_likelihood={self.log_likelihood:.10g}, reason={self.reason!r}{warnings})"

    def _document(self) -> dict[str, Any]:
        known = {name: vars(self)[name] for name in _FIGURES if name in vars(self)}
        return super()._document() | {"stop": str(self._stop), "settings": self._settings._asdict(), "figures": known}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        fit, settings = super()._from_document(document), Settings(**document["settings"])
        frozen(fit.history)
        vars(fit).update(document["figures"], _stop=Reason(document["stop"]), _settings=settings)
        return fit

    def _record(self) -> dict[str, Any]:
        """Return all that the fit's file holds, apart from its version and its models."""
        uncertainty = self._cheap_uncertainty
        record = {name: getattr(self, name) for name in ("reason", *_FIGURES, *_OUTCOME)}
        record |= {"summary": self.summary().split("\n"), "estimates": self._table(uncertainty)}
        record |= {name: getattr(self, name) for name in _RANDOM if getattr(self, name)}
        return record | dict(zip(_UNCERTAINTY, uncertainty or ({}, {}, {}), strict=True))


@dataclass
class _Estimates:
    parameter: list[str]
    estimate: list[float]
    std_error: list[float]
    lower: list[float]
    upper: list[float]


@dataclass
class _Record:
    """The keys of a fit's file and their types, apart from its version and its models."""

    reason: str
    log_likelihood: float
    n_parameters: int
    n_observations: float
    aic: float
    bic: float
    history: list[float]
    unused_states: tuple[Name, ...]
    collapsed_states: tuple[Name, ...]
    diverged_parameters: tuple[str, ...]
    notes: tuple[str, ...]
    summary: list[str]
    estimates: _Estimates
    standard_errors: dict[str, Any]
    lower: dict[str, Any]
    upper: dict[str, Any]


class LoadedFit(Fit):
    """A fit from a file. It answers from what was saved, and refuses what would need the data."""

    _kind = "LoadedFit"
    _saved: dict[str, Any]

    def __init__(self, model: "HMM", form: Process | None, record: dict[str, Any]) -> None:
        vars(self).update({name: record[name] for name in ("reason", *_FIGURES, *_OUTCOME)})
        vars(self).update({name: record.get(name, {}) for name in _RANDOM})
        vars(self).update(model=model, history=frozen(np.array(self.history)), _form=form, _saved=record)

    @classmethod
    def from_file(cls, document: dict[str, Any], as_model: Callable[[Process], "HMM"]) -> Self:
        """Check the contents of a fit's file, and build the fit."""
        if "model" not in document and "emission" in document:
            raise ModelError("This file holds a model, and not a fit. Open it with wonham.load.")
        check_version(document.get("version"))
        required = ["version", "model", *(field.name for field in fields(_Record))]
        check_keys(document, [*required, "form", *_RANDOM], required, "a fit")
        if not all(isinstance(document.get(key, {}), dict) for key in ("model", "form")):
            raise ModelError("The model of a fit must be a table of keys and values.")
        form = from_document(document["form"]) if "form" in document else None
        return cls(as_model(from_document(document["model"])), form, _checked_record(document))

    def _record(self) -> dict[str, Any]:
        return self._saved

    def _unpacked(self, arrays: Values) -> dict[str, Any]:
        return dict(arrays) if self._form is None else super()._unpacked(arrays)

    def _uncertainty_of(self, kind: str) -> Uncertainty:
        raise _needs_data("Anything beyond the saved standard errors and intervals")

    def _errors(self, kind: str = "observed") -> Values:
        if kind != "observed":
            return super()._errors(kind)
        if not self._saved["standard_errors"]:
            raise _needs_data("This fit was too large to save its standard errors, and working them out")
        return dict(self._saved["standard_errors"])

    def _limits(self, level: float, kind: str = "observed") -> Sequence[Values]:
        if kind != "observed":
            return super()._limits(level, kind)
        if confidence(level) != 0.95 or not self._saved["lower"]:
            raise _needs_data(f"intervals({level}) was not saved, and working it out")
        return self._saved["lower"], self._saved["upper"]

    def _rows(self, purpose: str) -> Data | Partitioned:
        raise _needs_data(purpose)

    def _frame_columns(self, kind: str = "observed") -> dict[str, Any]:
        if kind != "observed":
            self._uncertainty_of(kind)
        return self._table(())

    def _table(self, uncertainty: Sequence[Values]) -> dict[str, Any]:
        return dict(self._saved["estimates"])

    def summary(self, kind: str = "observed") -> Summary:
        if kind != "observed":
            self._uncertainty_of(kind)
        return Summary("\n".join(map(show.printable, self._saved["summary"])))

    def _document(self) -> dict[str, Any]:
        return {"model": self.model, "form": self._form, "record": self._saved}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)


def _checked_record(document: dict[str, Any]) -> dict[str, Any]:
    try:
        record = vars(msgspec.convert(document, _Record, strict=False))  # which reads "nan" and "inf" as numbers
        record["history"] = frozen(np.array(record["history"]))
        table = record["estimates"] = vars(record["estimates"])
        table |= {name: frozen(np.array(column)) for name, column in table.items() if name != "parameter"}
        record |= {name: msgspec.convert(document[name], dict[str, Any]) for name in _RANDOM if name in document}
        for name in record.keys() & {*_UNCERTAINTY, *_RANDOM}:
            record[name] = {path: frozen(np.array(array, np.float64)) for path, array in record[name].items()}
    except (msgspec.ValidationError, ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"This is not a fit as fit.save writes one: {error!s:.200}.") from None
    shapes = [{path: array.shape for path, array in record[name].items()} for name in _UNCERTAINTY]
    if len(set(map(len, table.values()))) > 1 or not shapes[0] == shapes[1] == shapes[2]:
        raise ModelError("The estimates, standard errors and limits of this fit differ in shape.")
    return record


def _needs_data(what: str) -> ModelError:
    return ModelError(
        f"{what} needs the data, which a saved fit does not hold. Call fit.model.fit(data) for one that does."
    )

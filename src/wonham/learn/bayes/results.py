"""What variational Bayes and Gibbs sampling return."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import FloatArray, frozen
from wonham.common.names import Name
from wonham.data import Data
from wonham.learn.bayes.conjugates import conjugate_of
from wonham.learn.bayes.problem import ParameterDistribution, process_at
from wonham.learn.fit_result import FitResult, Interval
from wonham.learn.optimiser import Reason
from wonham.learn.summary import Summary, counted, digits_for, form_of_model, parameters_table, states_table
from wonham.parameters import (
    COVARIANCE,
    REAL,
    Parameter,
    Paths,
    Seed,
    Values,
    confidence,
    generator,
    most_rows,
    whole_number,
)
from wonham.results import with_unique_names
lazy from wonham import show

if TYPE_CHECKING:
    from wonham.model import HMM

FEWEST_DRAWS = 4  # that ArviZ takes
_TAILS = 0.05, 0.95  # of the tail ESS; ArviZ 1 would follow a setting of the user's
_HIGHEST_R_HAT = 1.01
_FEWEST_EFFECTIVE = 400
_UNSETTLED = (
    f"The chains have not converged: an R-hat is above {_HIGHEST_R_HAT} or an ESS below {_FEWEST_EFFECTIVE}. "
    "Take more draws, or fewer states."
)
_MOST_DIAGNOSED = 2000  # parameters, in a summary


class _BayesianFit(FitResult):
    model: "HMM"
    """The model of the posterior's means, with its start set as `fit` sets it unless that has a prior of yours."""
    prior: ParameterDistribution
    """The prior, with the defaults filled in."""
    _shares: FloatArray  # of the rows in each state
    _note: str  # on the order of the states

    def __init__(self, **document: Any) -> None:
        vars(self).update(vars(self._from_document(document)))

    def _axes(self, path: str, count: int) -> dict[str, Sequence[Any]]:
        """Return what each of a parameter's `count` axes runs over, and the names along it."""
        states, emission = self.model.states, self.model.emission
        others = conjugate_of(type(emission)).axes(emission, self.model.columns or range(emission.channels))
        return dict([("state", states), *({"to": states} if path == "transition" else others).items()][:count])

    def _states_table(self, values: Values) -> str:
        """Write a row for each state, with those of its parameters that are one number."""
        columns = [("share", self._shares), ("duration", self.model.expected_durations())]
        columns += [(path, array) for path, array in values.items() if array.ndim == 1 and path != "initial"]
        return states_table(self.model, [(title, [f"{number:.5g}" for number in array]) for title, array in columns])

    def _summary(self, columns: dict[str, Values], warning: str = "") -> Summary:
        estimates, parameters = next(iter(columns.values())), {}
        for path, array in estimates.items():
            *_, names = self._axes(path, array.ndim).values()
            parameters[path] = Parameter(array, COVARIANCE if array.ndim == 3 else REAL, labels=tuple(names))
        entries = {path: np.ones(array.shape, bool) for path, array in estimates.items()}
        table = parameters_table(Paths(parameters, self.model._process.states), entries, columns, _cells)
        return Summary("\n\n".join([repr(self), table, f"{self._note}\n{warning}".strip()]).rstrip())

    def _repr_html_(self) -> str:
        return show.model_card(self.model._process, "; ".join(repr(self).split("\n")[:2]))


def _cells(estimate: float, *others: float) -> list[str]:
    """Spell an estimate, and any standard deviation, limits, R-hat and effective sizes."""
    digits = f".{digits_for(estimate, others[0]) if others else 6}g"
    formats = digits, ".3g", digits, digits, ".3f", ".0f", ".0f"
    return ["-" if math.isnan(x) else format(x, spec) for x, spec in zip((estimate, *others), formats, strict=False)]


class VariationalFit(_BayesianFit):
    """An approximate posterior, and a lower bound on the evidence. `wonham.variational` returns one.

    In `model`, each spread is that of the posterior's mean precision.

    Examples
    --------
    >>> fit = wh.variational([1] * 20 + [10] * 20, 3, wh.Poisson)
    >>> fit.model.states, fit.n_pruned, fit.reason
    ((0, 1), 1, 'converged')
    >>> fit.prior.initial.concentration, fit.posterior.initial.concentration.round(1)
    (array([0.5, 0.5]), array([1.5, 0.5]))
    """

    _kind = "VariationalFit"
    _attributes = "model", "prior", "posterior", "history", "reason", "n_pruned", "_shares", "_note"

    posterior: ParameterDistribution
    """The approximate posterior. It can be the `priors` of a later fit."""
    history: FloatArray
    """The lower bound at the start, after each iteration and after each pruning. It never falls."""
    reason: str
    """Why it stopped: "converged", "reached max_iterations", "interrupted" or "a step lowered the bound"."""
    n_pruned: int
    """How many states were taken away."""

    @property
    def lower_bound(self) -> float:
        """A lower bound on log P(data), under the prior of the states that are left.

        Examples
        --------
        >>> round(wh.variational([1, 0, 2], 1, wh.Poisson).lower_bound, 1)
        -4.9
        """
        return float(self.history[-1])

    @property
    def converged(self) -> bool:
        """Whether the bound stopped rising.

        Examples
        --------
        >>> wh.variational([1, 0, 2], 1, wh.Poisson).converged
        True
        """
        return self.reason == Reason.CONVERGED

    def plot(self) -> show.Picture:
        """Draw the lower bound at each iteration.

        Returns
        -------
        Picture

        Examples
        --------
        >>> picture = wh.variational([1, 0, 2, 9, 11, 10], 2, wh.Poisson).plot()
        """
        return show.plot_history(self.history, self.reason, "lower bound")

    def sample(self, n: int, *, seed: Seed = None) -> dict[str, FloatArray]:
        """Draw parameters from `posterior`.

        Parameters
        ----------
        n : int
            How many independent draws to make.
        seed : int or Generator, optional
            The seed of the draws.

        Returns
        -------
        dict of str to ndarray
            For each parameter's path, an array of shape (n, ...).

        Examples
        --------
        >>> wh.variational([1, 0, 2], 1, wh.Poisson).sample(5, seed=0)["emission.rate"].shape
        (5, 1)
        """
        estimate, random = self.posterior.estimate(), generator(seed)
        n = whole_number(n, "n", 1, most_rows(sum(array.size for array in estimate.values())))
        draws = {path: np.empty((n, *array.shape)) for path, array in estimate.items()}
        for number in range(n):
            for path, array in self.posterior.draw(random).items():
                draws[path][number] = array
        return draws

    def summary(self) -> Summary:
        """Return the fit as text, with the estimate of each parameter.

        Returns
        -------
        str

        Examples
        --------
        >>> print(wh.variational([1, 0, 2], 1, wh.Poisson).summary())
        Variational Bayes: 1 state, Poisson emission, 0 pruned
        ...
        """
        return self._summary({"estimate": self.posterior.estimate()})

    def __repr__(self) -> str:
        return (
            f"Variational Bayes: {form_of_model(self.model)}, {self.n_pruned} pruned\n"
            f"lower bound {self.lower_bound:.3f}, stopped: {self.reason}\n"
            + self._states_table(self.posterior.estimate())
        )


class GibbsFit(_BayesianFit):
    """Draws from the posterior, with their diagnostics. `wonham.gibbs` returns one.

    Examples
    --------
    >>> sample = wh.gibbs([1] * 20 + [10] * 20, 2, wh.Poisson, draws=50, warmup=10, chains=2)
    >>> sample.draws["transition"].shape, sample.interrupted
    ((2, 50, 2, 2), False)
    >>> sample.model.emission.rate.round()
    array([ 1., 10.])
    """

    _kind = "GibbsFit"
    _attributes = "model", "prior", "draws", "interrupted", "_data", "_shares", "_note"

    draws: dict[str, FloatArray]
    """For each parameter's path, its draws, of shape (chains, draws, ...)."""
    interrupted: bool
    """Whether Ctrl-C ended the sampling, so that there are fewer draws than were asked for."""
    _data: Data

    def mean(self) -> dict[str, FloatArray]:
        """Return the posterior means.

        Returns
        -------
        dict of str to ndarray
            For each parameter's path, an array of its shape.

        Examples
        --------
        >>> wh.gibbs([4] * 50, 1, wh.Poisson, draws=20, warmup=0).mean()["emission.rate"].round()
        array([4.])
        """
        return {path: array.mean(axis=(0, 1)) for path, array in self.draws.items()}

    def intervals(self, level: float = 0.95) -> dict[str, Interval]:
        """Return credible intervals with equal tails.

        Parameters
        ----------
        level : float
            The posterior probability of each interval, between 0 and 1.

        Returns
        -------
        dict of str to Interval
            For each parameter's path, the lower and the upper limits, each of its shape.

        Examples
        --------
        >>> lower, upper = wh.gibbs([4] * 50, 1, wh.Poisson, draws=20, warmup=0).intervals()["emission.rate"]
        >>> bool(lower[0] < 4 < upper[0])
        True
        """
        tails = [tail := (1 - confidence(level)) / 2, 1 - tail]
        return {path: Interval(*np.quantile(array, tails, axis=(0, 1))) for path, array in self.draws.items()}

    def models(self) -> list["HMM"]:
        """Return a model for each draw, to carry the uncertainty into any other verb.

        Returns
        -------
        list of HMM
            Those of the first chain, then those of the second, and so on.

        Examples
        --------
        >>> len(wh.gibbs([3, 5, 4], 1, wh.Poisson, draws=5, warmup=0, chains=2).models())
        10
        """
        return [self._model_at(draw) for draw in np.ndindex(self.draws["initial"].shape[:2])]

    def _model_at(self, draw: tuple[int, ...]) -> "HMM":
        values = {path: array[draw] for path, array in self.draws.items()}
        return self.model._of(process_at(self.model._process, values))

    @cached_property
    def probabilities(self) -> FloatArray:
        """Each state's probability at each row, of shape (rows, states), with the parameters averaged out.

        It takes one pass over the data for each draw, when it is first read.

        Examples
        --------
        >>> wh.gibbs([1, 0, 9, 11], 2, wh.Poisson, draws=5, warmup=0, chains=1).probabilities.shape
        (4, 2)
        """
        shape = self.draws["initial"].shape[:2]
        total: Any = sum(self._model_at(draw).smooth(self._data).probabilities for draw in np.ndindex(shape))
        return frozen(total / np.prod(shape))

    def to_frame(self, backend: str | None = None) -> Any:
        """Return `probabilities` and each row's likeliest state as a table, laid out as that of `HMM.smooth` is.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. The default is that of the data, or else Polars.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.gibbs([1, 0, 9, 11], ["low", "high"], wh.Poisson, draws=5, warmup=0, chains=1).to_frame().columns
        ['low', 'high', 'state']
        """
        likeliest = self.model._process.states.array[self.probabilities.argmax(axis=1)]
        columns = [*zip(self.model.states, self.probabilities.T, strict=True), ("state", likeliest)]
        return self._data.to_frame(with_unique_names(columns), backend)

    def plot(self, *, rows: slice | None = None, channels: Name | Sequence[Name] | None = None) -> show.Picture:
        """Draw the data shaded by the likeliest state, with `probabilities` beneath.

        Parameters
        ----------
        rows : slice, optional
            The rows to show.
        channels : name or list of names, optional
            The channels to show, by name or position.

        Returns
        -------
        Picture

        Examples
        --------
        >>> picture = wh.gibbs([1, 0, 9, 11], 2, wh.Poisson, draws=5, warmup=0, chains=1).plot()
        """
        process, title = self.model._process, "Each state's probability, averaged over the draws"
        data = process.observed(self._data)
        in_time_order = self.probabilities if data.order is None else self.probabilities[data.order]
        return show.plot_series(process, data, title, probabilities=in_time_order, rows=rows, channels=channels)

    def to_arviz(self) -> Any:
        """Return the draws in ArviZ's container, with states, symbols and columns by name.

        Returns
        -------
        DataTree or InferenceData
            The latter is for ArviZ before 1.0.

        Examples
        --------
        >>> draws = wh.gibbs([3, 5, 4], 1, wh.Poisson, draws=5, warmup=0).to_arviz()
        >>> draws.posterior["emission.rate"].dims
        ('chain', 'draw', 'state')
        """
        return self._in_arviz(self.draws)

    def _in_arviz(self, draws: Values) -> Any:
        axes = {path: self._axes(path, array.ndim - 2) for path, array in draws.items()}
        coords = {axis: list(names) for named in axes.values() for axis, names in named.items()}
        dims = {path: list(named) for path, named in axes.items()}
        arviz, posterior = _arviz(), {path: array.copy() for path, array in draws.items()}
        with warnings.catch_warnings():
            # With more chains than draws it suspects that the axes are swapped.
            warnings.filterwarnings("ignore", "More chains|Found chain dimension to be longer", UserWarning)
            if arviz.__version__.startswith("0."):
                return arviz.from_dict(posterior=posterior, coords=coords, dims=dims)
            return arviz.from_dict({"posterior": posterior}, sample_dims=["chain", "draw"], coords=coords, dims=dims)

    def _diagnostic(self, draws: Values, name: str, **options: Any) -> Values:
        """Call ArviZ's function of this name. An entry that never varies has NaN."""
        with np.errstate(divide="ignore", invalid="ignore"):
            found = getattr(_arviz(), name)(self._in_arviz(draws), **options)
        return {path: np.where(np.ptp(draws[path], axis=(0, 1)) > 0, found[path].to_numpy(), np.nan) for path in draws}

    def r_hat(self) -> dict[str, FloatArray]:
        """Return ArviZ's rank-normalised split R-hat, which is near 1 when the chains agree.

        A single chain is compared with itself, half against half.

        Returns
        -------
        dict of str to ndarray
            For each parameter's path, an array of its shape. An entry that never varies has NaN.

        Examples
        --------
        >>> wh.gibbs([3, 5, 4], 1, wh.Poisson, draws=100, warmup=0).r_hat()["emission.rate"].round(1)
        array([1.])
        """
        draws = self.draws
        if len(draws["initial"]) == 1 and (half := draws["initial"].shape[1] // 2) >= FEWEST_DRAWS:
            draws = {path: array[0, : 2 * half].reshape(2, half, *array.shape[2:]) for path, array in draws.items()}
        return self._diagnostic(draws, "rhat", method="rank")

    def effective_size(self, *, tail: bool = False) -> dict[str, FloatArray]:
        """Return how many independent draws these are worth, as ArviZ reckons it.

        Parameters
        ----------
        tail : bool
            Whether to judge them for each distribution's tails, in place of its centre.

        Returns
        -------
        dict of str to ndarray
            For each parameter's path, an array of its shape. An entry that never varies has NaN.

        Examples
        --------
        >>> wh.gibbs([3, 5, 4], 1, wh.Poisson, draws=100, warmup=0).effective_size()["emission.rate"] > 200
        array([ True])
        """
        options = {"method": "tail", "prob": _TAILS} if tail else {"method": "bulk"}
        return self._diagnostic(self.draws, "ess", **options)

    @cached_property
    def _diagnostics(self) -> dict[str, Values]:
        return {"R-hat": self.r_hat(), "bulk ESS": self.effective_size(), "tail ESS": self.effective_size(tail=True)}

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.01, and every effective size at least 400.

        Examples
        --------
        >>> wh.gibbs([3, 5, 4], 1, wh.Poisson, draws=10, warmup=0).converged
        False
        """
        r_hat, *sizes = (np.concatenate(list(found.values()), axis=None) for found in self._diagnostics.values())
        return not ((r_hat > _HIGHEST_R_HAT).any() or (np.array(sizes) < _FEWEST_EFFECTIVE).any())

    def summary(self) -> Summary:
        """Return the fit as text: each parameter's mean, spread, 95% interval and diagnostics.

        Returns
        -------
        str

        Examples
        --------
        >>> print(wh.gibbs([3, 5, 4], 1, wh.Poisson, draws=10, warmup=0).summary())
        Gibbs sampling: 1 state, Poisson emission
        4 chains of 10 draws
        ...
        """
        means, limits = self.mean(), self.intervals()
        columns = {
            "mean": means,
            "std dev": {path: array.std(axis=(0, 1)) for path, array in self.draws.items()},
            "2.5%": {path: interval.lower for path, interval in limits.items()},
            "97.5%": {path: interval.upper for path, interval in limits.items()},
        }
        if sum(array.size for array in means.values()) > _MOST_DIAGNOSED:
            note = "Diagnostics are left out for a model of this size; r_hat() and effective_size() work them out."
            return self._summary(columns, note)
        try:
            return self._summary(columns | self._diagnostics, "" if self.converged else _UNSETTLED)
        except ImportError as error:
            return self._summary(columns, str(error))

    def __repr__(self) -> str:
        chains, draws = self.draws["initial"].shape[:2]
        return (
            f"Gibbs sampling: {form_of_model(self.model)}\n"
            f"{counted(chains, 'chain')} of {counted(draws, 'draw')}{', interrupted' * self.interrupted}\n"
            + self._states_table(self.mean())
        )


def _arviz() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # it announces its next version
            import arviz
    except ImportError as error:
        raise ImportError("Convergence diagnostics need ArviZ: pip install arviz") from error
    return arviz

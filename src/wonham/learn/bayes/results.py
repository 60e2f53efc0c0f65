"""What the two methods return."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import FloatArray, Immutable, frozen
from wonham.data import Data
from wonham.learn.bayes import diagnostics
from wonham.learn.bayes.belief import Belief
from wonham.learn.bayes.study import process_at
from wonham.learn.bayes.tables import parameters_table, states_table
from wonham.learn.climbing import Reason
from wonham.learn.fitted import Interval
from wonham.learn.summary import Summary, counted
from wonham.model import HMM
from wonham.parameters import Seed, Values, confidence, generator, most_rows, whole_number
from wonham.results import named_apart
from wonham.show import markup

if TYPE_CHECKING:
    from wonham.show import Picture

_HIGHEST_R_HAT = 1.01
_FEWEST_EFFECTIVE = 400
_UNSETTLED = (
    f"The chains have not converged: an R-hat is above {_HIGHEST_R_HAT} or an ESS below {_FEWEST_EFFECTIVE}. "
    "Take more draws, or fewer states."
)
_MOST_DIAGNOSED = 2000  # parameters, in a summary


class _Result(Immutable):
    model: HMM
    prior: Belief
    _shares: FloatArray  # of the rows in each state
    _note = ""  # on the order of the states

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def _repr_html_(self) -> str:
        return markup.card("; ".join(repr(self).split("\n")[:2]), *markup.model_tables(self.model._process))

    def _form(self) -> str:
        return f"{counted(len(self.model.states), 'state')}, {type(self.model.emission).__name__} emission"


class VariationalFit(_Result):
    """`model` has the posterior's means, with each spread that of the mean precision, and a start as `fit` sets it."""

    posterior: Belief
    history: FloatArray
    """The bound at the start, after each iteration and after each pruning."""
    reason: str
    """Why it stopped."""
    n_pruned: int
    """How many states were taken away."""

    @property
    def lower_bound(self) -> float:
        """On the logarithm of the data's probability, under the prior of the states that are left."""
        return float(self.history[-1])

    @property
    def converged(self) -> bool:
        return self.reason == Reason.CONVERGED

    def plot(self) -> "Picture":
        """The lower bound at each iteration."""
        from wonham.show import history

        return history(self.history, self.reason, "lower bound")

    def sample(self, n: int, *, seed: Seed = None) -> Values:
        """For each parameter's path, n independent draws from `posterior`."""
        estimate, random = self.posterior.estimate(), generator(seed)
        n = whole_number(n, "n", 1, most_rows(sum(own.size for own in estimate.values())))
        draws = {path: np.empty((n, *own.shape)) for path, own in estimate.items()}
        for number in range(n):
            for path, own in self.posterior.draw(random).items():
                draws[path][number] = own
        return draws

    def summary(self) -> Summary:
        estimates = parameters_table(self.model, {"estimate": self.posterior.estimate()})
        return Summary(f"{self!r}\n\n{estimates}\n\n{self._note}".rstrip())

    def __repr__(self) -> str:
        return (
            f"Variational Bayes: {self._form()}, {self.n_pruned} pruned\n"
            f"lower bound {self.lower_bound:.3f}, stopped: {self.reason}\n"
            + states_table(self.model, self.posterior.estimate(), self._shares)
        )


class GibbsFit(_Result):
    """`model` has the means of the draws, and a start as `fit` sets it."""

    draws: Values
    """For each parameter's path, an array of (chains, draws, ...)."""
    interrupted: bool
    """There are fewer draws than were asked for."""
    _data: Data

    def mean(self) -> Values:
        """For each parameter's path, its posterior mean."""
        return {path: own.mean(axis=(0, 1)) for path, own in self.draws.items()}

    def intervals(self, level: float = 0.95) -> dict[str, Interval]:
        """For each parameter's path, the lower and the upper credible limits, with equal tails."""
        tail = (1 - confidence(level)) / 2
        return {path: Interval(*np.quantile(own, [tail, 1 - tail], axis=(0, 1))) for path, own in self.draws.items()}

    def models(self) -> list[HMM]:
        """A model for each draw, chain after chain."""
        return [self._model_at(draw) for draw in np.ndindex(self.draws["initial"].shape[:2])]

    def _model_at(self, draw: tuple[int, ...]) -> HMM:
        return HMM._of(process_at(self.model._process, {path: own[draw] for path, own in self.draws.items()}))

    @cached_property
    def probabilities(self) -> FloatArray:
        """(rows, states): P(state k at row t | the data), with the parameters averaged out. It takes a pass a draw."""
        shape = self.draws["initial"].shape[:2]
        total: Any = sum(self._model_at(draw).smooth(self._data).probabilities for draw in np.ndindex(shape))
        return frozen(total / np.prod(shape))

    def to_frame(self, backend: str | None = None) -> Any:
        """`probabilities` and the likeliest state, as `smooth` gives them."""
        likeliest = self.model._process.states.array[self.probabilities.argmax(axis=1)]
        columns = [*zip(self.model.states, self.probabilities.T, strict=True), ("state", likeliest)]
        return self._data.to_frame(named_apart(columns), backend)

    def plot(self, *, rows: slice | None = None, channels: Any = None) -> "Picture":
        """The data shaded by the likeliest state, with `probabilities` beneath."""
        from wonham.show import series

        process, title = self.model._process, "Each state's probability, averaged over the draws"
        data = process.observed(self._data)
        laws = self.probabilities if data.order is None else self.probabilities[data.order]
        return series(process, data, title, laws=laws, rows=rows, channels=channels)

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree`, or its older `InferenceData`, with states, symbols and columns by name."""
        return diagnostics.inference_data(self.model, self.draws)

    def r_hat(self) -> Values:
        """Rank-normalised and split. One chain is compared with itself, half against half."""
        draws = self.draws
        if len(draws["initial"]) == 1 and (half := draws["initial"].shape[1] // 2) >= diagnostics.FEWEST_DRAWS:
            draws = {path: own[0, : 2 * half].reshape(2, half, *own.shape[2:]) for path, own in draws.items()}
        return diagnostics.diagnostic(self.model, draws, "rhat", method="rank")

    def effective_size(self, *, tail: bool = False) -> Values:
        """How many independent draws these are worth, for the centre of each distribution or for its tails."""
        options = {"method": "tail", "prob": diagnostics.TAILS} if tail else {"method": "bulk"}
        return diagnostics.diagnostic(self.model, self.draws, "ess", **options)

    @cached_property
    def _diagnostics(self) -> dict[str, Values]:
        return {"R-hat": self.r_hat(), "bulk ESS": self.effective_size(), "tail ESS": self.effective_size(tail=True)}

    @property
    def converged(self) -> bool:
        """Whether every R-hat is at most 1.01, and every effective size at least 400."""
        r_hat, *sizes = (
            np.concatenate([own.ravel() for own in found.values()]) for found in self._diagnostics.values()
        )
        return not ((r_hat > _HIGHEST_R_HAT).any() or (np.array(sizes) < _FEWEST_EFFECTIVE).any())

    def summary(self) -> Summary:
        means, limits = self.mean(), self.intervals()
        columns = {"mean": means, "std dev": {path: own.std(axis=(0, 1)) for path, own in self.draws.items()}}
        columns |= {
            title: {path: limits[path][side] for path in limits} for side, title in enumerate(["2.5%", "97.5%"])
        }
        if sum(own.size for own in means.values()) > _MOST_DIAGNOSED:
            note = "Diagnostics are left out for a model of this size; r_hat() and effective_size() work them out."
        else:
            try:
                columns |= self._diagnostics
                note = "" if self.converged else _UNSETTLED
            except ImportError as error:
                note = str(error)
        notes = f"{self._note}\n{note}".strip()
        return Summary(f"{self!r}\n\n{parameters_table(self.model, columns)}\n\n{notes}".rstrip())

    def __repr__(self) -> str:
        chains, draws = self.draws["initial"].shape[:2]
        return (
            f"Gibbs sampling: {self._form()}\n"
            f"{counted(chains, 'chain')} of {counted(draws, 'draw')}{', interrupted' * self.interrupted}\n"
            + states_table(self.model, self.mean(), self._shares)
        )

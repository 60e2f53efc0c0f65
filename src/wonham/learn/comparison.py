"""The likelihood-ratio test of two nested fits."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, tee

import numpy as np
lazy from scipy.special import chdtrc

from wonham.data import Data, decoded_table
from wonham.errors import DataError, ModelError
from wonham.learn.batch import Outcome, search_each
from wonham.learn.bootstrap import MOST_REPLICATES, replicates
from wonham.learn.estimation import Choices
from wonham.learn.fit_result import FitResult
from wonham.learn.fitted import Fit
from wonham.learn.initial import as_asked
from wonham.learn.optimiser import OptimiserRun
from wonham.learn.progress import Progress
from wonham.learn.summary import counted
from wonham.parameters import MAX_ITERATIONS, Seed, generator, whole_number

_REPLICATES = 199
_TOLERANCE = 1e-4  # nats, far below what could change a replicate's rank
_SAME = 0.01  # nats


class Comparison(FitResult):
    """A likelihood-ratio test. `wonham.compare` returns one.

    Examples
    --------
    >>> y = [1.2, 0.1, 2.3, 1.9, 0.7, 1.5]
    >>> wh.compare(wh.fit(y, 1, fixed={"emission.mean": 0}), wh.fit(y, 1))
    Likelihood ratio 8.437 for 1 more parameter, p = 0.00368 by chi-squared
    """

    _kind = "Comparison"
    _attributes = "statistic", "p_value", "df", "replicates"

    statistic: float
    """Twice the gain in log-likelihood."""
    p_value: float
    """The probability of so large a gain if the smaller model is right."""
    df: int
    """How many more free parameters the larger model has."""
    replicates: np.ndarray | None
    """The statistic in each data set of the bootstrap, or None if the chi-squared distribution was used."""

    def __init__(self, statistic: float, p_value: float, df: int, drawn: np.ndarray | None) -> None:
        vars(self).update(statistic=statistic, p_value=p_value, df=df, replicates=drawn)

    def __repr__(self) -> str:
        way = "chi-squared" if self.replicates is None else f"a bootstrap of {len(self.replicates):,}"
        more = counted(self.df, "more parameter")
        return f"Likelihood ratio {self.statistic:.3f} for {more}, p = {self.p_value:.3g} by {way}"


def compare(smaller: Fit, larger: Fit, *, n: int | None = None, seed: Seed = 0) -> Comparison:
    """Test whether a larger model fits the data better than chance would explain.

    The smaller model must be a special case of the larger. If they have the same number of states, the p-value is from
    the chi-squared distribution. Otherwise that does not hold, and both are fitted again to data sets that are
    simulated from the smaller.

    Parameters
    ----------
    smaller, larger : Fit
        Fits to the same observations.
    n : int, optional
        The number of data sets to simulate, 199 by default. Give it to simulate for equal numbers of states too, as
        when the smaller model puts a rate or a probability at zero.
    seed : int, Generator or None
        The seed of the simulations and of their searches.

    Returns
    -------
    Comparison
        With `statistic`, `p_value` and `df`. Ctrl-C returns the answer from the data sets that are done.

    Examples
    --------
    >>> y = [1, 0, 2, 1, 9, 11, 10, 12] * 2
    >>> wh.compare(wh.fit(y, 1, wh.Poisson), wh.fit(y, 2, wh.Poisson), n=19).p_value
    0.05
    """
    _check_nested(smaller, larger)
    gain, df = larger.log_likelihood - smaller.log_likelihood, larger.n_parameters - smaller.n_parameters
    if gain < -_SAME:
        warnings.warn(
            f"The larger model's log-likelihood is {-gain:.3g} lower. Either the smaller is no special case of it, or "
            "its search needs more effort=.",
            stacklevel=2,
        )
    statistic, random = max(0.0, 2 * gain), generator(seed)
    if n is None and len(smaller.model.states) == len(larger.model.states):
        return Comparison(statistic, float(chdtrc(df, statistic)), df, None)
    drawn = _simulated(smaller, larger, whole_number(_REPLICATES if n is None else n, "n", 1, MOST_REPLICATES), random)
    return Comparison(statistic, float((1 + (drawn >= statistic).sum()) / (1 + len(drawn))), df, drawn)


def _check_nested(smaller: Fit, larger: Fit) -> None:
    if odd := [one for one in (smaller, larger) if not isinstance(one, Fit)]:
        raise ModelError(f"compare takes two fits, as wonham.fit returns them, not {odd[0]!r:.60}.")
    if smaller.n_parameters >= larger.n_parameters:
        raise ModelError(
            f"The first fit has {counted(smaller.n_parameters, 'free parameter')} and the second "
            f"{larger.n_parameters:,}. Give the smaller first. Models that are not nested are compared by their aic."
        )
    if not np.isclose(smaller.n_observations, larger.n_observations, rtol=1e-12):
        raise DataError(
            f"The fits are of {smaller.n_observations:,.10g} and {larger.n_observations:,.10g} observations, so their "
            "likelihoods cannot be compared. Fit both to the same rows."
        )
    first, second = (vars(one).get("_data") for one in (smaller, larger))  # a saved fit has none
    if isinstance(first, Data) and isinstance(second, Data):
        if smaller._settings.is_conditional != larger._settings.is_conditional:
            raise ModelError(
                "One fit has initial='observed' and the other has not, so their likelihoods differ in kind."
            )
        if first.values.shape == second.values.shape and first.columns == second.columns:
            a, b = (decoded_table(data.values, data.levels) for data in (first, second))
            if not ((a == b) | ((a != a) & (b != b))).all():
                raise DataError("The fits are of different observations. Fit both to the same data.")


def _simulated(smaller: Fit, larger: Fit, n: int, random: np.random.Generator) -> np.ndarray:
    """Return the statistic in data sets that are drawn from the smaller model, with the larger one's inputs."""
    smaller._rows("A bootstrap")
    if smaller.random_std or larger.random_std:
        raise ModelError("Fits with random effects or smooths cannot be compared by simulation. Compare their aic.")
    samples = islice(replicates(smaller.model._process, larger._rows("A bootstrap"), "parametric", random), n)

    def searched(fit: Fit, data_sets: Iterator[Data]) -> Iterator[Outcome]:
        settings, initial = as_asked(fit._settings, fit._form)
        problems, choices = ((fit._form, data) for data in data_sets), Choices(initial, has_transition=True)
        return search_each(problems, settings, 1, random.spawn(1)[0], MAX_ITERATIONS, _TOLERANCE, choices)

    statistics, errors = [], []
    with Progress("Bootstrap", "; interrupt to keep those that are done") as progress, suppress(KeyboardInterrupt):
        for few, many in progress.counting(zip(*map(searched, (smaller, larger), tee(samples)), strict=True), n):
            if isinstance(few, OptimiserRun) and isinstance(many, OptimiserRun):
                statistics.append(max(0.0, 2 * (many.point.log_likelihood - few.point.log_likelihood)))
            else:
                errors += [outcome for outcome in (few, many) if not isinstance(outcome, OptimiserRun)][:1]
    if not statistics:
        raise errors[0] if errors else KeyboardInterrupt
    if errors:
        warnings.warn(f"{len(errors):,} of {n:,} replicates could not be fitted. The first: {errors[0]}", stacklevel=3)
    return np.array(statistics)

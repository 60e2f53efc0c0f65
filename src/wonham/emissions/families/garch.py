"""Markov-switching GARCH in the form of Haas, Mittnik and Paolella (2004).

Each state runs its own variance recursion on all the rows, whichever state emitted them. A row's density in a state
then depends on the data alone, so the model is an exact hidden Markov model.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.data import Data
from wonham.emissions.base import Emission, ForecastContext, for_each_channel, moved
from wonham.emissions.checks import check_support
from wonham.emissions.families import garch_kernels as kernels
from wonham.emissions.families.garch_kernels import LEAST_SLACK, Rows
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.families.student_t import StudentT
from wonham.emissions.predictive import Distribution, Mixed, Sampled
from wonham.emissions.training import Accumulator, Training, moments_of
from wonham.engine import NO_FLOATS, Scorer, precomputed_scorer
from wonham.errors import ModelError
from wonham.parameters import POSITIVE, PROBABILITY, REAL, Domain, Parameter, Update, flag, numbers

_DF = Domain("a finite number above 2", lambda df: (df > 2) & (df < np.inf))
_DOMAINS = {"constant": POSITIVE, "arch": PROBABILITY, "garch": PROBABILITY, "mean": REAL, "df": _DF}
_DF_LIMITS = 2.01, 1e5  # of a fit; at the upper one the noise is as good as normal
_LOG_ODDS = -40.0, 20.0  # the limits of the logarithm of arch or garch over the slack


class _Statistics(NamedTuple):
    rows: Rows
    weights: FloatArray


class GARCH(Emission):
    """Returns whose variance clusters within each state: y = mean + sqrt(h) * noise of variance 1.

    Every state has a variance h[t] = constant + arch * (y[t - 1] - mean)**2 + garch * h[t - 1], which runs over all the
    rows from its long-run value, constant / (1 - arch - garch). A sequence's first row is no evidence. A missing value
    is none either, and each recursion takes its own h in place of that square.

    Parameters
    ----------
    constant : array_like of shape (states,)
        Above 0, in the square of the data's units.
    arch, garch : array_like of the same shape
        0 or more, with a sum below 1.
    mean : array_like of the same shape, optional
        By default it is 0, and a fit keeps it so.
    df : array_like of the same shape, optional
        The degrees of freedom of Student's t noise, above 2. By default the noise is normal.

    Notes
    -----
    For `wonham.fit`, `GARCH.of(noise="t")` has heavy tails and `GARCH.of(mean=True)` learns the mean. Several channels
    get a `Joint` with a GARCH for each.

    Examples
    --------
    >>> model = wh.HMM([[1]], wh.GARCH(constant=[0.1], arch=0.1, garch=0.8))
    >>> model.forecast([0.5, -3.0], steps=3).std.round(2)
    array([1.32, 1.29, 1.26])
    """

    constant: FloatArray
    arch: FloatArray
    garch: FloatArray
    mean: FloatArray | None
    df: FloatArray | None
    n_states: int
    channels = 1
    support = REAL
    lookback = 1
    is_autoregressive = True
    ranked_by = "their long-run variance"
    _public = (*Emission._public, "means", "variances")
    _scores_first_rows = False

    def __init__(
        self,
        constant: ArrayLike,
        arch: ArrayLike,
        garch: ArrayLike,
        *,
        mean: ArrayLike | None = None,
        df: ArrayLike | None = None,
    ) -> None:
        given = {"constant": constant, "arch": arch, "garch": garch, "mean": mean, "df": df}
        arrays = {
            name: numbers(value, name, _DOMAINS[name], [0, 1], "one number for each state")
            for name, value in given.items()
            if value is not None or name not in ("mean", "df")
        }
        if len(shapes := {array.shape for array in arrays.values() if array.ndim} or {(1,)}) > 1:
            found = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
            raise ModelError(f"The parameters must have one number for each state, but {found}.")
        (shape,) = shapes
        vars(self).update(
            dict.fromkeys(given) | {name: np.broadcast_to(array, shape) for name, array in arrays.items()}
        )
        vars(self).update(n_states=shape[0], carry_size=shape[0])
        if (self._slack <= 0).any():
            state = self._slack.argmin()
            raise ModelError(
                f"arch[{state}] + garch[{state}] is {1 - self._slack[state]:.12g}; it must be below 1, or the variance "
                "has no long-run value to start from."
            )

    @property
    def _slack(self) -> FloatArray:
        return 1 - self.arch - self.garch

    @cached_property
    def _regimes(self) -> FloatArray:
        df = np.full(len(self.constant), math.inf) if self.df is None else self.df
        return np.array([self.constant, self.arch, self.garch, self.means(), df]).T.copy()

    def means(self) -> FloatArray:
        return np.zeros(len(self.constant)) if self.mean is None else self.mean

    def variances(self, data: Any) -> FloatArray:
        """Return each state's variance at every row, given the rows before it.

        Parameters
        ----------
        data : Data, list, array or frame
            The returns.

        Returns
        -------
        ndarray of shape (rows, states)

        Examples
        --------
        >>> wh.GARCH(constant=[0.1], arch=0.1, garch=0.8).variances([0.5, -3.0, 0.2]).round(2)
        array([[1.  ],
               [0.93],
               [1.74]])
        """
        data = data if isinstance(data, Data) else Data(data)
        self.check(data)
        return data.in_callers_order(self._variances(self._rows(data), self.carry_into(data)))

    def _rows(self, data: Data) -> Rows:
        self.check_channels(data)
        scored = y = np.ascontiguousarray(data.numbers(), np.float64).ravel()
        if not self._scores_first_rows:
            (scored := y.copy())[data.first_rows()] = np.nan
        return Rows(y, scored, np.ascontiguousarray(data.offsets, np.int64))

    def _variances(self, rows: Rows, carry: FloatArray | None = None) -> FloatArray:
        found = np.empty((len(rows.y), len(self.constant)))
        carry = np.full((len(rows.offsets) - 1, len(self.constant)), np.nan) if carry is None else carry
        kernels.variances.run(self._regimes, rows.y, rows.offsets, np.ascontiguousarray(carry), found)
        return found

    def _scores(self, rows: Rows, carry: FloatArray | None = None) -> FloatArray:
        kernels.log_densities.run(self._regimes, rows.y, rows.scored, table := self._variances(rows, carry))
        return table

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        return precomputed_scorer(), self._scores(self._rows(data), self.carry_into(data))

    def carry_at(self, data: Data, rows: IntArray) -> FloatArray:
        return self._variances(self._rows(data), self.carry_into(data))[rows]

    # Simulations, forecasts and residuals.

    def _given(self, variances: FloatArray) -> Gaussian | StudentT:
        """Return the distribution of each row in each state, from its (rows, states) variances."""
        means = np.broadcast_to(self.means(), variances.shape)
        if self.df is None:
            return Gaussian.at(mean=means, std=np.sqrt(variances))
        df = np.broadcast_to(self.df, variances.shape)
        return StudentT.at(location=means, scale=np.sqrt(variances * (1 - 2 / df)), df=df)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return Mixed(probabilities, self._given(self._variances(self._rows(data), self.carry_into(data))))

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        rows = self._rows(data)
        upto = self._given(self._variances(rows, self.carry_into(data))).cdf(rows.scored[:, None])[..., None]
        return upto, upto

    def _simulated(self, paths: IntArray, first: FloatArray, random: np.random.Generator) -> FloatArray:
        paths = np.ascontiguousarray(paths, np.int64)
        if self.df is None:
            y = random.standard_normal(paths.shape)
        else:
            y = random.standard_t(self.df[paths]) * np.sqrt(1 - 2 / self.df)[paths]
        kernels.simulate.run(self._regimes, first, paths, paths.shape[-1], np.empty(self.n_states), y)
        if not np.isfinite(y).all():
            raise ModelError("The simulation overflows: the states feed each other's variances without limit.")
        return y

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        return self._simulated(states, np.full(self.n_states, np.nan), random)

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        return self._simulated(paths, self.carry_at(whole, whole.offsets[1:] - paths.shape[1])[0], random)

    def forecast(self, context: ForecastContext) -> Distribution:
        """Give exact means and variances at every step, and exact quantiles at the first."""
        whole, steps = context.whole, context.future.n_rows // context.whole.n_sequences
        firsts = whole.offsets[1:] - steps
        starts = zip(firsts.tolist(), self.carry_at(whole, firsts), strict=True)
        variances = np.concatenate([self._expected_variances(context, *start, steps) for start in starts])
        base = Mixed(context.probabilities, self._given(variances))
        return Sampled(context.scenarios(self), base, np.arange(len(variances)) % steps == 0)

    def _expected_variances(
        self, context: ForecastContext, first: int, variances: FloatArray, steps: int
    ) -> FloatArray:
        """Return each state's expected variance at each step from the row `first`, given that it is the state then.

        `moments[c, k]` is the mean of state k's variance times the indicator of the chain's state c. It follows a
        linear recursion, as the probabilities in its last column do.
        """
        chain, probabilities, means = context.chain(), context.predicted(first), self.means()
        assert probabilities is not None
        states, found = np.arange(chain.states), np.empty((steps, self.n_states))
        owners = states if chain.owners is None else chain.owners
        moments, offsets = probabilities[states, None] * np.append(variances, 1.0), (means[owners, None] - means) ** 2
        for step in range(steps):
            if step:
                mass, own = moments[:, -1:], moments[states, owners, None]
                moments[:, :-1] = (
                    (self.constant + self.arch * offsets) * mass + self.arch * own + self.garch * moments[:, :-1]
                )
                moments = moved(moments, chain, first + step)
            masses, sums = (np.bincount(owners, moments[states, column]) for column in (-1, owners))
            found[step] = np.where(masses > 0, sums / above_zero(masses), variances)
        return found

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int, noise: str = "normal", mean: bool = False) -> Emission:
        """Start every state from the values that daily returns usually have."""
        if noise not in ("normal", "t"):
            raise ModelError(f'noise is {noise!r:.60}; it must be "normal" or "t".')
        if len(data.levels) > 1:
            return for_each_channel(cls.of(noise=noise, mean=mean), data, states)
        check_support(data, REAL, cls.__name__)
        (centre,), (spread,) = moments_of(data, data.numbers())
        variance = spread**2 + (0.0 if flag(mean, "mean") else centre**2)
        return cls(
            np.full(states, 0.05 * variance),
            0.08,
            0.87,
            mean=centre if mean else None,
            df=8.0 if noise == "t" else None,
        )

    def prepare(self, data: Data) -> Training:
        self.carry_into(data)  # which refuses rows from the middle of a sequence
        return Training.of_measurements(data, super().prepare(data).values, ())._replace(extra=self._rows(data))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        parameters = {
            "constant": Parameter(self.constant, POSITIVE, training.unit**2, training.floor**2 / 100, collapses=True),
            "arch": Parameter(self.arch, PROBABILITY),
            "garch": Parameter(self.garch, PROBABILITY),
        }
        if self.mean is not None:
            parameters["mean"] = Parameter(self.mean, REAL, training.unit)
        if self.df is not None:
            parameters["df"] = Parameter(self.df, POSITIVE, 1.0, *_DF_LIMITS)
        return parameters

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(precomputed_scorer(), self._scores(training.extra), wants_posterior=True)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> _Statistics:
        return _Statistics(training.extra, np.ascontiguousarray(posterior))

    def _ascended(self, statistics: _Statistics, unit: float, limits: FloatArray) -> tuple[FloatArray, FloatArray]:
        regimes, measured = self._regimes.copy(), np.empty((len(self.constant), kernels.MEASURED))
        kernels.ascend.run(regimes, statistics.rows, statistics.weights, unit, limits, measured)
        return regimes, measured

    def q_function(self, statistics: _Statistics) -> FloatArray:
        return self._ascended(statistics, 1.0, NO_FLOATS)[1][:, 0]

    def gradient(self, statistics: _Statistics, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        measured = self._ascended(statistics, 1.0, NO_FLOATS)[1]
        return {name: measured[:, at] for at, name in enumerate(_DOMAINS, 1) if name in parameters}

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray] | None:
        blocks = {name: update.block(name) for name in _DOMAINS if getattr(self, name) is not None}
        if any(block.is_shared or block.pseudocounts is not None or not block.all_free for block in blocks.values()):
            return None
        constant = blocks["constant"].parameter
        of_mean = (0.0, 0.0) if self.mean is None else (-math.inf, math.inf)
        of_df = [math.inf if self.df is None else math.log(limit - 2) for limit in _DF_LIMITS]
        limits = np.array([(math.log(constant.low), math.inf), _LOG_ODDS, _LOG_ODDS, of_mean, of_df]).T.copy()
        regimes = self._ascended(statistics, math.sqrt(constant.scale), limits)[0]
        return {name: values for name, values in zip(_DOMAINS, regimes.T, strict=True) if name in blocks}

    def finished(self, training: Training, statistics: Any) -> Self:
        """Bring back a state that no row uses, which nothing has kept from straying past arch + garch = 1."""
        shrunk = np.where(self._slack > 0, 1.0, (1 - LEAST_SLACK) / above_zero(self.arch + self.garch))
        return self.with_parameters({"arch": self.arch * shrunk, "garch": self.garch * shrunk}).checked()

    def unconditional(self, statistics: Any) -> Self:
        return self._twin({"_scores_first_rows": True})

    def features(self, training: Training) -> FloatArray:
        return np.sqrt(np.abs(training.extra.scored - self.means()[0]))[:, None]

    def ranks(self) -> FloatArray:
        return self.constant / np.maximum(self._slack, LEAST_SLACK)

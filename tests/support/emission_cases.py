"""The table of two-state emissions that test_emissions.py runs over, each with an oracle from SciPy."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import wonham as wh


class Case(NamedTuple):
    emission: Any
    recipe: Any  # what `wh.fit` takes to find it
    laws: Any  # each state's frozen distribution, channel by channel; None if there is none
    parameters: tuple = ()  # attributes to fix, share and spoil
    invalid: tuple = ()  # values outside the support
    log_density: Any = None  # (rows with NaN, state) -> logs, if the channels are not independent
    has_units: bool = False
    on_a_line: bool = True

    def scores(self, y):
        density = self.log_density or self._independent
        return np.column_stack([density(y, state) for state in range(2)])

    def _independent(self, y, state):
        law = self.laws[state]
        terms = (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(y)
        return np.where(np.isnan(y), 0.0, terms).reshape(len(y), -1).sum(axis=1)


def family(kind, law, parameters, recipe=None, given=None, **options):
    """`law` takes one state's parameters, in order."""
    emission = kind(**parameters, **given or {})
    laws = [law(*(np.array(values[state]) for values in parameters.values())) for state in range(2)]
    return Case(emission, recipe or kind, laws, tuple(parameters), **options)


class Inflated:
    def __init__(self, law, zero):
        self.law, self.zero = law, zero

    def logpdf(self, y):
        drawn = self.law.pmf(y) if hasattr(self.law, "pmf") else (y != 0) * self.law.pdf(y + (y == 0))
        return np.log(self.zero * (y == 0) + (1 - self.zero) * drawn)

    def cdf(self, y):
        return self.zero * (y >= 0) + (1 - self.zero) * self.law.cdf(y)

    def mean(self):
        return (1 - self.zero) * self.law.mean()


def inflated(case, zero):
    return case._replace(
        emission=wh.ZeroInflated(case.emission, zero),
        recipe=wh.ZeroInflated.of(case.recipe),
        laws=list(map(Inflated, case.laws, zero)),
        parameters=("zero",),
        invalid=(-1,),
    )


class Circular:
    def __init__(self, mean, concentration):
        self.law = stats.vonmises(concentration, mean)
        self.logpdf = self.law.logpdf

    def cdf(self, y):
        return self.law.cdf(y) - self.law.cdf(-np.pi)


class WrappedCauchy:
    def __init__(self, mean, concentration):
        self.law, self.mean = stats.wrapcauchy(concentration), mean

    def logpdf(self, y):
        return self.law.logpdf((y - self.mean) % (2 * np.pi))

    def cdf(self, y):
        return (self.law.cdf((y - self.mean) % (2 * np.pi)) - self.law.cdf((-np.pi - self.mean) % (2 * np.pi))) % 1


SHARES = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])


def multinomial_density(y, state):
    counts, shares = np.nan_to_num(y), SHARES[state] * ~np.isnan(y) + 1e-300
    return stats.multinomial.logpmf(counts, counts.sum(axis=1), shares / shares.sum(axis=1, keepdims=True))


class Logistic(wh.Family):
    """As a user would write it."""

    location: wh.Real
    scale: wh.Positive

    def log_density(self, y):
        z = np.abs(y - self.location) / self.scale
        return -z - 2 * np.log1p(np.exp(-z)) - np.log(self.scale)

    def distribution(self):
        return stats.logistic(self.location, self.scale)


def scaled(law):
    return lambda shape, scale: law(shape, scale=scale)


class Mixed(NamedTuple):
    weights: Any
    laws: Any

    def cdf(self, y):
        return sum(weight * law.cdf(y) for weight, law in zip(*self, strict=True))

    def mean(self):
        return sum(weight * law.mean() for weight, law in zip(*self, strict=True))


class Beside(NamedTuple):
    laws: Any

    def cdf(self, y):
        return np.stack([law.cdf(y[..., at]) for at, law in enumerate(self.laws)], axis=-1)

    def mean(self):
        return np.array([law.mean() for law in self.laws])


def correlated(mean, covariance, df=None, **options):
    mean, covariance = np.array(mean), np.array(covariance)

    def log_density(y, state):
        logs, present = np.zeros(len(y)), ~np.isnan(y)
        for seen in np.unique(present[present.any(axis=1)], axis=0):
            rows, law = (present == seen).all(axis=1), (mean[state, seen], covariance[state][np.ix_(seen, seen)])
            law = stats.multivariate_normal(*law) if df is None else stats.multivariate_t(*law, df[state])
            logs[rows] = law.logpdf(y[rows][:, seen])
        return logs

    if df is not None:
        laws = [stats.t(df[state], mean[state], np.sqrt(covariance[state].diagonal())) for state in range(2)]
        emission = wh.MultivariateStudentT(mean, covariance, df)
        return Case(emission, type(emission), laws, ("location", "scale", "df"), (), log_density, **options)
    emission = wh.MultivariateGaussian(mean, covariance)
    laws = [stats.norm(mean[state], np.sqrt(covariance[state].diagonal())) for state in range(2)]
    return Case(emission, type(emission), laws, ("mean", "covariance"), (), log_density, **options)


def mixture(weights, cases, recipe=None, **options):
    def log_density(y, state):
        return special.logsumexp([case.scores(y)[:, state] for case in cases], 0, np.array(weights[state])[:, None])

    laws = [Mixed(weights[state], [case.laws[state] for case in cases]) for state in range(2)]
    emission = wh.Mixture(weights, [case.emission for case in cases])
    return Case(emission, recipe, laws, ("weights",), cases[0].invalid, log_density, **options)


def joint(*cases):
    def log_density(y, state):
        return sum(case.scores(y[:, at])[:, state] for at, case in enumerate(cases))

    emission = wh.Joint({at: case.emission for at, case in enumerate(cases)})
    laws = [Beside([case.laws[state] for case in cases]) for state in range(2)]
    return Case(emission, {at: case.recipe for at, case in enumerate(cases)}, laws, log_density=log_density)


def normal(mean, std):
    return family(wh.Gaussian, stats.norm, {"mean": mean, "std": std})


def counts(rate):
    return family(wh.Poisson, stats.poisson, {"rate": rate}, invalid=NOT_COUNTS)


NOT_COUNTS = (-1, 0.5)
AMOUNT = {"invalid": (0, -1), "has_units": True}

CASES = {
    "gaussian": family(wh.Gaussian, stats.norm, {"mean": [0, 3], "std": [1, 2]}, has_units=True),
    "gaussian channels": family(wh.Gaussian, stats.norm, {"mean": [[0, 1], [3, 2]], "std": [[1, 2], [2, 1]]}),
    "bernoulli": family(
        wh.Bernoulli, stats.bernoulli, {"probability": [[0.1, 0.2, 0.8], [0.9, 0.7, 0.1]]}, invalid=(2, 0.5)
    ),
    "binomial": family(
        wh.Binomial,
        lambda p: stats.binom(80, p),
        {"probability": [0.6, 0.8]},
        wh.Binomial.of(trials=80),
        {"trials": 80},
        invalid=(81, -1),
    ),
    "multinomial": Case(
        wh.Multinomial(SHARES, 12),
        wh.Multinomial,
        [stats.binom(12, row) for row in SHARES],
        ("probabilities",),
        NOT_COUNTS,
        multinomial_density,
    ),
    "negative binomial": family(
        wh.NegativeBinomial,
        lambda m, r: stats.nbinom(r, r / (r + m)),
        {"mean": [3, 40], "size": [2, 6]},
        invalid=NOT_COUNTS,
    ),
    "exponential": family(
        wh.Exponential, lambda r: stats.expon(scale=1 / r), {"rate": [4, 0.3]}, invalid=(-1,), has_units=True
    ),
    "gamma": family(wh.Gamma, scaled(stats.gamma), {"shape": [0.8, 6], "scale": [1, 2]}, **AMOUNT),
    "gamma channels": family(wh.Gamma, scaled(stats.gamma), {"shape": [[2, 300], [5, 90]], "scale": [[1, 1], [2, 3]]}),
    "gamma by mean": family(
        wh.Gamma,
        lambda mean, std: stats.gamma((mean / std) ** 2, scale=std**2 / mean),
        {"mean": [0.8, 12], "std": [1, 5]},
        wh.Gamma.of(by="mean"),
        **AMOUNT,
    ),
    "negative binomial channels": family(
        wh.NegativeBinomial,
        lambda m, r: stats.nbinom(r, r / (r + m)),
        {"mean": [[3, 900], [12, 300]], "size": [[2, 4], [6, 1]]},
        invalid=NOT_COUNTS,
    ),
    "log normal": family(
        wh.LogNormal, lambda mu, s: stats.lognorm(s, scale=np.exp(mu)), {"mu": [0, 2], "sigma": [0.5, 0.8]}, **AMOUNT
    ),
    "weibull": family(wh.Weibull, scaled(stats.weibull_min), {"shape": [0.9, 3], "scale": [1, 6]}, **AMOUNT),
    "beta": family(wh.Beta, stats.beta, {"a": [0.7, 9], "b": [4, 3]}, invalid=(0, 1, -1, 2)),
    "student t": family(
        wh.StudentT,
        lambda m, s, df: stats.t(df, m, s),
        {"location": [0, 5], "scale": [1, 2], "df": [3, 5]},
        has_units=True,
    ),
    "von mises": family(
        wh.VonMises, Circular, {"mean": [0.3, 3], "concentration": [2, 6]}, invalid=(90,), on_a_line=False
    ),
    "wrapped cauchy": family(
        wh.WrappedCauchy, WrappedCauchy, {"mean": [0.3, 3], "concentration": [0.5, 0.8]}, invalid=(90,), on_a_line=False
    ),
    "beta-binomial": family(
        wh.BetaBinomial,
        lambda p, size: stats.betabinom(40, p * size, (1 - p) * size),
        {"probability": [0.2, 0.7], "size": [5, 12]},
        wh.BetaBinomial.of(trials=40),
        {"trials": 40},
        invalid=(41, -1),
    ),
    "a user's": family(Logistic, stats.logistic, {"location": [0, 6], "scale": [1, 2]}, has_units=True),
    "poisson": family(wh.Poisson, stats.poisson, {"rate": [2, 9]}, invalid=NOT_COUNTS),
    "poisson channels": family(wh.Poisson, stats.poisson, {"rate": [[2, 150], [9, 120]]}, invalid=NOT_COUNTS),
}
CASES |= {f"zero-inflated {name}": inflated(CASES[name], [0.3, 0.1]) for name in ("poisson", "gamma", "weibull")}
CASES |= {
    f"zero-inflated {name}": inflated(CASES[name], np.array([[0.3, 0.2], [0.1, 0.4]]))
    for name in ("poisson channels", "gamma channels")
}


WEIGHTS = [[0.3, 0.7], [0.6, 0.4]]
COVARIANCES = [[[2, 1, 0.5], [1, 1, 0], [0.5, 0, 3]], [[1, -0.6, 0.2], [-0.6, 2, 1], [0.2, 1, 1]]]
CASES |= {
    "spherical": family(
        wh.Gaussian, stats.norm, {"mean": [[0, 1], [3, 2]], "std": [1, 2]}, wh.Gaussian.of(spherical=True)
    ),
    "multivariate": correlated([[0, 1, 2], [3, 2, 0]], COVARIANCES, has_units=True),
    "multivariate t": correlated([[0, 1, 2], [3, 2, 0]], COVARIANCES, [3, 6], has_units=True),
    "mixture": mixture(
        WEIGHTS, [normal([0, 3], [1, 0.5]), normal([6, 10], [1, 2])], wh.Mixture.of(wh.Gaussian), has_units=True
    ),
    "mixture of counts": mixture(WEIGHTS, [counts([1, 8]), counts([20, 45])], wh.Mixture.of(wh.Poisson)),
    "mixture of channels": mixture(WEIGHTS, [counts([[1, 5], [8, 2]]), counts([[20, 9], [45, 30]])]),
    "mixture of multivariates": mixture(
        WEIGHTS,
        [correlated([[0, 1, 2], [3, 2, 0]], COVARIANCES), correlated([[8, 8, 2], [-5, 2, 7]], COVARIANCES)],
        wh.Mixture.of(wh.MultivariateGaussian),
    ),
}
CASES["joint"] = joint(CASES["gaussian"], CASES["poisson"])
CASES["joint of a mixture"] = joint(CASES["mixture"], CASES["poisson"])

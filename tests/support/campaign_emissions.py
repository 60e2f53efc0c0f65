"""Every kind of emission at random, each with a twin that draws and scores rows by SciPy."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import oracles
from campaign_chains import Spelled, with_random_intercepts
from emission_cases import CASES
from problems import random_emission
from scipy import linalg, special, stats

import wonham as wh


class Source(NamedTuple):
    emission: Any
    recipe: Any  # what `wh.fit` takes; None if there is nothing to search for
    states: int
    draw: Any  # (path, rows) -> (rows, channels)
    scores: Any  # rows -> (rows, states of the lifted chain)
    reads: tuple = ()
    outlier: float = 0  # what may be added to an observation
    lift: Any = lambda spelled, rows, kind: spelled
    means: Any = None  # rows -> each state's mean at each
    formulas: Any = None  # that a search with the recipe takes


def drawn_by(random, emission, states):
    def draw(path, rows):
        alone = [wh.HMM(np.eye(states), emission, initial=state) for state in range(states)]
        each = np.array([model.simulate(len(path), seed=random).observations for model in alone], float)
        return each[path, np.arange(len(path))].reshape(len(path), -1)

    return draw


def from_table(name):
    case = CASES[name]

    def scores(rows):
        with np.errstate(divide="ignore"):
            return case.scores(rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y)

    def means(rows):
        return np.array([law.mean() for law in case.laws])[None]

    outlier = 400 * (name in ("gaussian", "gaussian channels", "student t", "multivariate", "mixture", "joint"))
    return lambda random: Source(
        case.emission, case.recipe, 2, drawn_by(random, case.emission, 2), scores, outlier=outlier
    )._replace(means=means if case.on_a_line else None)


def of_any_size(random, family, recipe, outlier):
    emission = random_emission(random, family, states := int(random.choice([2, 3, 5])))
    draw = drawn_by(random, emission, states)
    return Source(emission, recipe, states, draw, lambda rows: oracles.scores_of(emission, rows.y), outlier=outlier)


def given_scores(random):
    def draw(path, rows):
        return random.normal(size=(len(path), 3)) + 2 * np.eye(3)[path]

    return Source(wh.Scores(), None, 3, draw, lambda rows: np.nan_to_num(rows.y), outlier=900)


def observed(random):
    def scores(rows):
        return oracles.log(1.0 * (np.isnan(rows.y) | (rows.y == np.arange(3)) | ((rows.y == 9) & (np.arange(3) > 0))))

    def draw(path, rows):
        return np.where((path > 0) & (random.random(len(path)) < 0.3), 9.0, path)[:, None]

    return Source(wh.Observed({9: [1, 2]}), wh.Observed.of({9: [1, 2]}), 3, draw, scores)


def regression(random, response):
    intercept, slopes, std = np.arange(3.0) - random.random(), random.normal(size=(3, 1)) / 2, random.uniform(0.5, 1, 3)

    def law(rows):
        predictor = intercept + rows.x[:, None] * slopes.T
        if response == "gaussian":
            return stats.norm(predictor, std)
        return stats.poisson(np.exp(predictor)) if response == "poisson" else stats.bernoulli(special.expit(predictor))

    def draw(path, rows):
        return np.take_along_axis(law(rows).rvs((len(path), 3), random_state=random), path[:, None], 1).astype(float)

    def scores(rows):
        return np.where(
            np.isnan(rows.y), 0, getattr(law(rows), "logpdf" if response == "gaussian" else "logpmf")(rows.y)
        )

    emission = wh.Regression(intercept, slopes, std if response == "gaussian" else None, response=response, inputs="x")
    recipe = wh.Regression.of(response=response, inputs="x")
    return Source(emission, recipe, 3, draw, scores, ("x",), 60 * (response != "bernoulli"))._replace(
        means=lambda rows: law(rows).mean()
    )


def by_formulas(random):
    intercepts, slopes = np.array([[-1.0, 0, 1], [-0.5, 0, -0.5]]), random.normal(size=(2, 3)) / 4

    def law(rows):
        mean, std = np.exp(intercepts[:, None] + slopes[:, None] * np.tanh(rows.x[:, None] / 2) * 2)
        return stats.gamma((mean / std) ** 2, scale=std**2 / mean)

    def draw(path, rows):
        return np.take_along_axis(law(rows).rvs((len(path), 3), random_state=random), path[:, None], 1) + 1e-3

    design = "I(2 * (exp(x) - 1) / (exp(x) + 1))"
    predictors = {
        name: {"intercept": intercept, "coefficients": slope[:, None], "design": design}
        for name, intercept, slope in zip(("mean", "std"), intercepts, slopes, strict=True)
    }
    emission = wh.WithFormulas(wh.Gamma(mean=[1, 2, 3], std=1), predictors)
    source = Source(emission, wh.Gamma, 3, draw, lambda rows: np.nan_to_num(law(rows).logpdf(rows.y)), ("x",), 20)
    return source._replace(means=lambda rows: law(rows).mean(), formulas={"emission.mean": "x"})


def random_intercepts(random):
    intercept, slopes = np.array([0.0, 1.5]), random.normal(size=(2, 3)) / 4

    def law(rows):
        return stats.poisson(np.exp(intercept + np.outer(rows.x, slopes[:, 0]) + slopes.T[1 + rows.action]))

    def draw(path, rows):
        return np.take_along_axis(law(rows).rvs((len(path), 2), random_state=random), path[:, None], 1).astype(float)

    predictor = {"intercept": intercept, "coefficients": slopes, "design": with_random_intercepts("x")}
    emission = wh.WithFormulas(wh.Poisson([1, 4]), {"rate": predictor})
    source = Source(
        emission, wh.Poisson, 2, draw, lambda rows: np.nan_to_num(law(rows).logpmf(rows.y)), ("x", "action")
    )
    return source._replace(means=lambda rows: law(rows).mean(), formulas={"emission.rate": "x + (1 | action)"})


def symbols_by_formula(random):
    intercept, slopes = random.normal(size=(2, 2, 3)) * (np.arange(3) > 0)

    def scores(rows):
        logs = special.log_softmax(intercept + slopes * rows.x[:, None, None], axis=2)
        symbols = np.nan_to_num(rows.y[:, 0]).astype(int)
        return logs[np.arange(len(logs)), :, symbols] * ~np.isnan(rows.y)

    def draw(path, rows):
        return 1.0 * random.integers(3, size=(len(path), 1))

    predictor = {"intercept": intercept, "coefficients": slopes[..., None], "design": "x"}
    emission = wh.WithFormulas(wh.Categorical(np.full((2, 3), 1 / 3)), {"probabilities": predictor})
    recipe = wh.Categorical.of(symbols=range(3))
    return Source(emission, recipe, 2, draw, scores, ("x",), formulas={"emission.probabilities": "x"})


def autoregression(random, adjusted):
    order, std, level = int(random.integers(1, 3)), random.uniform(0.5, 1, 2), np.array([-1.0, 2])
    lags, has_input = random.uniform(-0.45, 0.45, (2, order)), random.random() < 0.5
    slopes = random.normal(size=2) * has_input
    # Each is the state now, and then those before it.
    histories = np.array(list(itertools.product(range(2), repeat=1 + order * adjusted)))

    def scores(rows):
        y, own, found = rows.y[:, 0], level + rows.x[:, None] * slopes, np.zeros((len(rows.y), len(histories)))
        now, t = histories[:, 0], np.arange(order, len(y))
        mean = own[t][:, now]
        for back in range(1, order + 1):
            before = y[t - back, None] - (own[t - back][:, histories[:, back]] if adjusted else 0)
            mean = mean + lags[now, back - 1] * before
        found[t] = np.nan_to_num(stats.norm.logpdf(y[t, None], mean, std[now]))
        return found

    def lift(spelled, rows, kind):
        if not adjusted:
            return spelled
        now, follows = histories[:, 0], (histories[:, None, :-1] == histories[:, 1:]).all(axis=2)
        first = spelled.first[now] * (histories == now[:, None]).all(axis=1)
        return Spelled(first, spelled.moves[:, now][:, :, now] * follows, spelled.end[now], now)

    def draw(path, rows):
        return (level[path] + slopes[path] * rows.x + std[path] * random.normal(size=len(path)))[:, None]

    given = {"mean" if adjusted else "intercept": level, "std": std}
    given |= {"coefficients": slopes[:, None], "inputs": "x"} if has_input else {}
    recipe = wh.Autoregressive.of(order=order, mean_adjusted=adjusted, inputs=["x"] * has_input)
    return Source(wh.Autoregressive(lags, **given), recipe, 2, draw, scores, ("x",) * has_input, 60, lift)


def diffusion(random):
    drift, noise, increments = np.array([-1.0, 0.5, 2]), random.uniform(0.3, 1), bool(random.random() < 0.5)

    def draw(path, rows):
        gaps = np.diff(rows.times, prepend=rows.times[0])
        rises = random.normal(drift[path] * gaps, noise * np.sqrt(gaps))
        return (rises if increments else rises.cumsum())[:, None]

    def scores(rows):
        gaps, rises = np.diff(rows.times)[:, None], rows.y[1:] if increments else np.diff(rows.y, axis=0)
        return np.vstack([np.zeros(3), np.nan_to_num(stats.norm.logpdf(rises, drift * gaps, noise * np.sqrt(gaps)))])

    emission = wh.Diffusion(drift, noise, increments=increments)
    return Source(emission, wh.Diffusion.of(increments=increments), 3, draw, scores, ("times",), 30)


def events(random):
    rate = random.uniform(0.2, 3, 3)

    def lift(spelled, rows, kind):
        leaving = np.diag(rate) * ~np.isnan(rows.y[:, :, None])
        if kind.surviving:
            return spelled._replace(moves=kind.surviving(rows, leaving))
        gaps = np.diff(rows.times, prepend=rows.times[0])[:, None, None]
        return spelled._replace(moves=linalg.expm((kind.generators(rows) - leaving) * gaps).clip(0))

    def draw(path, rows):
        return (random.random((len(path), 1)) < 0.8) * 1.0

    return Source(wh.Events(rate), wh.Events, 3, draw, lambda rows: (rows.y == 1) * np.log(rate), ("times",), 0, lift)


def garch_variances(emission, y):
    found, variances = [], emission.constant / (1 - emission.arch - emission.garch)
    for value in y:
        found.append(variances)
        squares = variances if np.isnan(value) else (value - emission.means()) ** 2
        variances = emission.constant + emission.arch * squares + emission.garch * variances
    return np.reshape(found, (len(y), emission.n_states))


def garch_scores(emission, y):
    spreads, df = np.sqrt(garch_variances(emission, y)), emission.df
    law = (
        stats.norm(emission.means(), spreads)
        if df is None
        else stats.t(df, emission.means(), spreads * np.sqrt(1 - 2 / df))
    )
    return np.nan_to_num(law.logpdf(y[:, None])) * (np.arange(len(y)) > 0)[:, None]


def garch(random):
    heavy = {"mean": random.normal(size=2), "df": random.uniform(3, 9, 2)} if random.random() < 0.5 else {}
    emission = wh.GARCH([0.1, 1], random.uniform(0.05, 0.2, 2), random.uniform(0.4, 0.75, 2), **heavy)

    def draw(path, rows):
        return random.normal(0, 1 + path)[:, None]

    recipe = wh.GARCH.of(noise="t", mean=True) if heavy else wh.GARCH
    return Source(emission, recipe, 2, draw, lambda rows: garch_scores(emission, rows.y[:, 0]), outlier=30)._replace(
        means=lambda rows: emission.means()[None]
    )


def depths(rows):
    return np.floor(12 * np.abs(rows.x))


def row_trials(random):
    p, size, is_beta = np.array([0.2, 0.5, 0.9]), random.uniform(2, 20, 3), random.random() < 0.5

    def law(rows):
        trials = depths(rows).astype(int)[:, None]
        return stats.betabinom(trials, p * size, (1 - p) * size) if is_beta else stats.binom(trials, p)

    def draw(path, rows):
        return np.take_along_axis(law(rows).rvs((len(path), 3), random_state=random), path[:, None], 1).astype(float)

    emission = wh.BetaBinomial(p, size, "depth") if is_beta else wh.Binomial(p, "depth")
    recipe = type(emission).of(trials="depth")
    return Source(emission, recipe, 3, draw, lambda rows: np.nan_to_num(law(rows).logpmf(rows.y)), ("depth",))._replace(
        means=lambda rows: depths(rows)[:, None] * p
    )


def ordinal(random):
    location, cutpoints = random.normal(1, 2, 3), random.uniform(0.3, 1.5, 3).cumsum()
    logs = np.log(np.diff(special.expit(cutpoints[:, None] - location), axis=0, prepend=0, append=1))
    emission, table = wh.Ordinal(location, cutpoints), np.vstack([logs, np.zeros(3)])

    def scores(rows):
        return table[np.nan_to_num(rows.y[:, 0], nan=4).astype(int)]

    return Source(emission, wh.Ordinal.of(symbols=range(4)), 3, drawn_by(random, emission, 3), scores)


def markov_symbols(random):
    order = int(random.integers(1, 3))
    table = random.dirichlet([1, 1, 1], (2, *[3] * order))

    def scores(rows):
        found = np.zeros((len(rows.y), 2))
        for t in range(order, len(found)):
            if not np.isnan(word := rows.y[t - order : t + 1, 0]).any():
                found[t] = np.log(table[:, *word.astype(int)])
        return found

    recipe = wh.Categorical.of(symbols=range(3), order=order)
    return Source(
        wh.MarkovCategorical(table), recipe, 2, lambda path, rows: 1.0 * random.integers(3, size=(len(path), 1)), scores
    )


def side_by_side(first, second):
    def draw(path, rows):
        return np.hstack([first.draw(path, rows), second.draw(path, rows)])

    def scores(rows):
        return first.scores(rows._replace(y=rows.y[:, :1])) + second.scores(rows._replace(y=rows.y[:, 1:]))

    emission, recipe = wh.Joint({0: first.emission, 1: second.emission}), {0: first.recipe, 1: second.recipe}
    return Source(emission, recipe, first.states, draw, scores, first.reads + second.reads, first.outlier)


def mixed(random, first, second):
    weights = random.dirichlet([3, 3], first.states)

    def scores(rows):
        return np.logaddexp(first.scores(rows) + np.log(weights[:, 0]), second.scores(rows) + np.log(weights[:, 1]))

    emission, recipe = wh.Mixture(weights, [first.emission, second.emission]), wh.Mixture.of(first.recipe)
    return first._replace(emission=emission, recipe=recipe, scores=scores, means=None)


EMISSIONS = {name: from_table(name) for name in CASES} | {
    "categorical": lambda random: of_any_size(random, "categorical", wh.Categorical, 0),
    "far apart": lambda random: of_any_size(random, "far apart", wh.Gaussian, 400),
    "scores": given_scores,
    "observed": observed,
    "regression": lambda random: regression(random, "gaussian"),
    "poisson regression": lambda random: regression(random, "poisson"),
    "logistic regression": lambda random: regression(random, "bernoulli"),
    "formulas": by_formulas,
    "autoregression": lambda random: autoregression(random, False),
    "hamilton": lambda random: autoregression(random, True),
    "diffusion": diffusion,
    "events": events,
    "garch": garch,
    "row trials": row_trials,
    "ordinal": ordinal,
    "markov symbols": markov_symbols,
    "joint of garch": lambda random: side_by_side(garch(random), autoregression(random, False)),
    "joint of an autoregression": lambda random: side_by_side(
        autoregression(random, False), from_table("poisson")(random)
    ),
    "joint of a diffusion": lambda random: side_by_side(diffusion(random), regression(random, "poisson")),
    "random intercepts": random_intercepts,
    "symbols by a formula": symbols_by_formula,
    "joint of formulas": lambda random: side_by_side(random_intercepts(random), markov_symbols(random)),
    "mixture of regressions": lambda random: mixed(
        random, regression(random, "gaussian"), regression(random, "gaussian")
    ),
}

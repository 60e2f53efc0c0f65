"""Switching autoregressions the slow way: one path of states at a time."""

from itertools import product

import numpy as np
from scipy.stats import multivariate_normal

import wonham as wh


def random_model(random, form, channels=1, order=2, inputs=1, states=2, logit=False, **start):
    """`form` is "intercept" or "mean"; an order of 0 is a plain regression."""
    shape = (channels,) * (channels > 1)
    roots = np.eye(channels) + 0.3 * random.normal(size=(states, channels, channels))
    given = {"covariance": roots @ roots.mT} if shape else {"std": random.uniform(0.5, 1.5, states)}
    given[form] = random.normal(size=(states, *shape))
    given["coefficients"] = random.normal(size=(states, *shape, inputs)) if inputs else None
    lags = random.uniform(-0.9, 0.9, (states, order, *shape * 2)) / (channels * max(order, 1))
    emission = wh.Autoregressive(lags, **given) if order else wh.Regression(**given)
    chain = wh.Logit(random.normal(size=(states, states)), random.normal(size=(states, states, max(inputs, 1))))
    return wh.HMM(chain if logit else random.dirichlet(np.ones(states) * 3, states), emission, **start)


class Paths:
    """Everything about a short sequence. `x` has the inputs of its rows."""

    def __init__(self, model, x):
        emission, states, self.rows = model.emission, len(model.states), len(x)
        self.order, self.channels = order, channels = emission.lookback, emission.channels
        self.adjusted = getattr(emission, "mean", None) is not None
        self.own = np.tile((emission.mean if self.adjusted else emission.intercept).reshape(states, -1), (len(x), 1, 1))
        if emission.coefficients is not None:
            self.own += np.einsum("kdp,tp->tkd", emission.coefficients.reshape(states, channels, -1), x)
        self.lags = emission.lags.reshape(states, order, channels, channels) if order else None
        self.noise = emission.covariance if channels > 1 else emission.std[:, None, None] ** 2
        matrices = model.transition.at(x) if hasattr(model.transition, "at") else [model.transition] * len(x)
        first = np.linalg.matrix_power(matrices[0], 999)[0] if model.initial is None else model.initial
        self.paths = np.array(list(product(range(states), repeat=len(x))))
        self.priors = first[self.paths[:, 0]]
        for t in range(1, len(x)):
            self.priors = self.priors * matrices[t][self.paths[:, t - 1], self.paths[:, t]]

    def mean(self, path, y, t):
        """Of row t, given the rows before."""
        mean = self.own[t, path[t]].copy()
        for back in range(1, self.order + 1):
            mean += self.lags[path[t], back - 1] @ (y[t - back] - self.adjusted * self.own[t - back, path[t - back]])
        return mean

    def weights(self, y):
        """Each path's probability times the density of the rows whose lags are complete."""
        y, weights = y.reshape(len(y), -1), self.priors.copy()
        for t in range(self.order, len(y)):
            if (seen := ~np.isnan(y[t])).any() and not np.isnan(y[t - self.order : t]).any():
                residuals = np.array([y[t] - self.mean(path, y, t) for path in self.paths])[:, seen]
                for state, noise in enumerate(self.noise):
                    here = self.paths[:, t] == state
                    weights[here] *= multivariate_normal(cov=noise[np.ix_(seen, seen)]).pdf(residuals[here])
        return weights

    def forecast(self, y):
        """Each path's weight, and the mean and variance along it of the rows after y, as [path, row, channel].

        After the first `order` rows the series is one normal vector, which is conditioned on what was seen of it.
        """
        y, order, channels = y.reshape(len(y), -1), self.order, self.channels
        known = np.concatenate([y[order:].ravel(), np.full((self.rows - len(y)) * channels, np.nan)])
        seen, ahead = np.flatnonzero(known == known), np.arange((len(y) - order) * channels, len(known))
        weights, means, variances = self.priors.copy(), [], []
        for number, path in enumerate(self.paths):
            centre = np.vstack([y[:order], np.zeros((self.rows - order, channels))])
            loadings = np.zeros((self.rows, channels, len(known)))
            for t in range(order, self.rows):
                centre[t] = self.mean(path, centre, t)
                loadings[t, :, (t - order) * channels :][:, :channels] = np.linalg.cholesky(self.noise[path[t]])
                for back in range(1, order + 1):
                    loadings[t] += self.lags[path[t], back - 1] @ loadings[t - back]
            centre, loadings = centre[order:].ravel(), loadings[order:].reshape(len(known), -1)
            covariance, surprise = loadings @ loadings.T, (known - centre)[seen]
            among, across = covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, ahead)]
            gain = np.linalg.solve(among, across)
            weights[number] *= np.exp(-surprise @ np.linalg.solve(among, surprise) / 2) / np.linalg.det(among) ** 0.5
            means.append(centre[ahead] + surprise @ gain)
            variances.append(covariance.diagonal()[ahead] - (across * gain).sum(axis=0))
        shape = (len(weights), -1, channels)
        return weights / weights.sum(), np.reshape(means, shape), np.reshape(variances, shape)

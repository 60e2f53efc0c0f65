"""wonham's emission families as JAX functions, for dynamax's bare recursions: their scores and their M-steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import wonham as wh

Step = Callable[[Any], tuple[Any, ...]]


def arrays(emission: Any) -> tuple[np.ndarray, ...]:
    """The family's parameters as the peers keep them, states first."""
    states = emission.n_states
    match emission:
        case wh.Categorical():
            return (emission.probabilities,)
        case wh.Poisson():
            return (emission.rate.reshape(states, -1),)
        case wh.Bernoulli():
            return (emission.probability.reshape(states, -1),)
        case wh.Gaussian():
            return emission.mean.reshape(states, -1), emission.std.reshape(states, -1) ** 2
        case wh.MultivariateGaussian():
            return emission.mean, emission.covariance
    parts = zip(*map(arrays, emission.components), strict=True)
    return emission.weights, *(np.stack(part, axis=1) for part in parts)


def normalised(counts: Any) -> Any:
    return counts / counts.sum(axis=-1, keepdims=True)


def _normal_scores(y: Any, mean: Any, spread: Any) -> Any:
    if spread.ndim == 2 and y.shape[1] == 1:
        return jax.scipy.stats.norm.logpdf(y, mean[:, 0], jnp.sqrt(spread[:, 0]))
    if spread.ndim == 2:
        constant = (mean**2 / spread + jnp.log(2 * np.pi * spread)).sum(axis=1)
        return y @ (mean / spread).T - (y**2 @ (1 / spread).T + constant) / 2
    whitening = jnp.linalg.inv(jnp.linalg.cholesky(spread))
    z = jnp.einsum("td,ked->tke", y, whitening) - jnp.einsum("kd,ked->ke", mean, whitening)
    constant = jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
    return constant - (z * z).sum(axis=2) / 2


def _means(y: Any, laws: Any) -> Any:
    return laws.T @ y / laws.sum(axis=0)[:, None]


def _normal_step(y: Any, laws: Any, is_diagonal: bool) -> tuple[Any, Any]:
    mean = _means(y, laws)
    if is_diagonal:
        return mean, _means(y**2, laws) - mean**2
    squares = jnp.einsum("tkd,te->kde", laws[:, :, None] * y[:, None], y) / laws.sum(axis=0)[:, None, None]
    return mean, squares - mean[:, :, None] * mean[:, None]


def _complete(kind: type, y: Any, own: tuple[Any, ...], is_exact: bool) -> tuple[Any, Step]:
    if kind is wh.Categorical:
        counts, codes = jnp.zeros(own[0].T.shape), y[:, 0].astype(int)
        return jnp.log(own[0].T)[codes], lambda laws: (normalised(counts.at[codes].add(laws).T),)
    if kind is wh.Poisson:
        scores = (y * jnp.log(own[0].T) if y.shape[1] == 1 else y @ jnp.log(own[0].T)) - own[0].sum(axis=1)
        scores -= jax.lax.lgamma(y + 1.0).sum(axis=1, keepdims=True) if is_exact else 0
        return scores, lambda laws: (_means(y, laws),)
    if kind is wh.Bernoulli:
        scores = y @ jax.scipy.special.logit(own[0].T) + jnp.log1p(-own[0]).sum(axis=1)
        return scores, lambda laws: (jnp.clip(_means(y, laws), 1e-30, 1 - 1e-16),)
    if kind is not wh.Mixture:
        return _normal_scores(y, *own), lambda laws: _normal_step(y, laws, own[1].ndim == 2)
    weights, *parts = own
    terms = _normal_scores(y, *(part.reshape(-1, *part.shape[2:]) for part in parts)).reshape(-1, *weights.shape)
    scores = jax.nn.logsumexp(terms := terms + jnp.log(weights), axis=2)

    def step(laws: Any) -> tuple[Any, ...]:
        shares = laws[..., None] * jnp.exp(terms - scores[..., None])
        fitted = _normal_step(y, shares.reshape(len(y), -1), parts[1].ndim == 3)
        reshaped = (new.reshape(old.shape) for new, old in zip(fitted, parts, strict=True))
        return normalised(shares.sum(axis=0)), *reshaped

    return scores, step


def family(kind: type, y: Any, own: tuple[Any, ...], has_gaps: bool, is_exact: bool = False) -> tuple[Any, Step]:
    """The (rows, states) scores, and the M-step as a function of the posterior.

    Unless the scores must be exact, they may leave out a constant for each row. With `has_gaps`, whole rows may be NaN.
    """
    if not has_gaps:
        return _complete(kind, y, own, is_exact)
    is_present = y[:, :1] == y[:, :1]
    scores, step = _complete(kind, jnp.where(is_present, y, 0.0), own, is_exact)
    return jnp.where(is_present, scores, 0.0), lambda laws: step(laws * is_present)

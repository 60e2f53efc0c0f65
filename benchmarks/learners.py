"""Baum-Welch from the same model in hmmlearn, dynamax and pomegranate, each at its best.

A learner takes a number of iterations and returns the transition matrix that they lead to, which depends on every
earlier update of the emission.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from dynamax.hidden_markov_model import hmm_smoother
from hmmlearn import hmm
from pomegranate import distributions
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM

import wonham as wh

jax.config.update("jax_enable_x64", True)

Learner = Callable[[int], np.ndarray]


def ours(model: wh.HMM, y: np.ndarray, sequences: int) -> Learner:
    data = wh.Data(y, lengths=np.full(sequences, len(y) // sequences))

    def learn(iterations: int) -> np.ndarray:
        fit = model.fit(data, method="em", max_iterations=iterations, tolerance=0)
        assert len(fit.history) == iterations + 1, fit.reason
        return fit.model.transition

    return learn


def _arrays(emission: Any) -> tuple[np.ndarray, ...]:
    """The family's parameters as the peers keep them, states first."""
    match emission:
        case wh.Categorical():
            return (emission.probabilities,)
        case wh.Poisson():
            return (emission.rate[:, None],)
        case wh.Gaussian():
            return emission.mean[:, None], emission.std[:, None] ** 2
        case wh.MultivariateGaussian():
            return emission.mean, emission.covariance
    parts = zip(*map(_arrays, emission.components), strict=True)
    return emission.weights, *(np.stack(part, axis=1) for part in parts)


def hmmlearn(model: wh.HMM, y: np.ndarray, sequences: int, mode: str) -> Learner:
    kind, names, options = {
        wh.Categorical: (hmm.CategoricalHMM, ["emissionprob_"], {}),
        wh.Poisson: (hmm.PoissonHMM, ["lambdas_"], {}),
        wh.Gaussian: (hmm.GaussianHMM, ["means_", "covars_"], {"covars_prior": 0}),
        wh.MultivariateGaussian: (
            hmm.GaussianHMM,
            ["means_", "covars_"],
            {"covars_prior": 0, "covariance_type": "full"},
        ),
        wh.Mixture: (hmm.GMMHMM, ["weights_", "means_", "covars_"], {}),
    }[type(model.emission)]
    arrays, lengths = _arrays(model.emission), np.full(sequences, len(y) // sequences)
    if kind is hmm.GMMHMM:
        options |= {"n_mix": arrays[0].shape[1], "covariance_type": "full" if arrays[2].ndim == 4 else "diag"}
    if kind is hmm.CategoricalHMM:
        options |= {"n_features": arrays[0].shape[1]}
    own = {"startprob_": model.initial, "transmat_": model.transition} | dict(zip(names, arrays, strict=True))

    def learn(iterations: int) -> np.ndarray:
        peer = kind(len(model.states), n_iter=iterations, tol=-np.inf, init_params="", implementation=mode, **options)
        for name, values in own.items():
            setattr(peer, name, np.array(values))
        return peer.fit(y.reshape(len(y), -1), lengths).transmat_

    return learn


def _normalised(counts: Any) -> Any:
    return counts / counts.sum(axis=-1, keepdims=True)


def _normal_scores(y: Any, mean: Any, spread: Any) -> Any:
    if spread.ndim == 2:
        return jax.scipy.stats.norm.logpdf(y, mean[:, 0], jnp.sqrt(spread[:, 0]))
    whitening = jnp.linalg.inv(jnp.linalg.cholesky(spread))
    z = jnp.einsum("td,ked->tke", y, whitening) - jnp.einsum("kd,ked->ke", mean, whitening)
    return jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1) - (z * z).sum(axis=2) / 2


def _normal_step(y: Any, laws: Any) -> tuple[Any, Any]:
    rows = laws.sum(axis=0)[:, None]
    mean = laws.T @ y / rows
    if y.shape[1] == 1:
        return mean, laws.T @ y**2 / rows - mean**2
    squares = jnp.einsum("tkd,te->kde", laws[:, :, None] * y[:, None], y) / rows[:, None]
    return mean, squares - mean[:, :, None] * mean[:, None]


def _jax_family(kind: type, y: Any, own: tuple[Any, ...]) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The (rows, states) scores, up to a constant a row, and the M-step as a function of the posterior."""
    if kind is wh.Categorical:
        counts = jnp.zeros(own[0].T.shape)
        return jnp.log(own[0].T)[y[:, 0]], lambda laws: (_normalised(counts.at[y[:, 0]].add(laws).T),)
    if kind is wh.Poisson:
        return y * jnp.log(own[0].T) - own[0].T, lambda laws: (laws.T @ y / laws.sum(axis=0)[:, None],)
    if kind is not wh.Mixture:
        return _normal_scores(y, *own), lambda laws: _normal_step(y, laws)
    weights, *parts = own
    terms = _normal_scores(y, *(part.reshape(-1, *part.shape[2:]) for part in parts)).reshape(-1, *weights.shape)
    scores = jax.nn.logsumexp(terms := terms + jnp.log(weights), axis=2)

    def step(laws: Any) -> tuple[Any, ...]:
        shares = laws[..., None] * jnp.exp(terms - scores[..., None])
        fitted = _normal_step(y, shares.reshape(len(y), -1))
        reshaped = (new.reshape(old.shape) for new, old in zip(fitted, parts, strict=True))
        return _normalised(shares.sum(axis=0)), *reshaped

    return scores, step


def dynamax(model: wh.HMM, y: np.ndarray, sequences: int) -> Learner:
    """Its bare smoother and a plain M-step in one jitted call, without the priors that its model classes add."""

    @jax.jit
    def iterate(rows: Any, initial: Any, matrix: Any, *own: Any) -> tuple[Any, ...]:
        scores, step = _jax_family(type(model.emission), rows, own)
        smoother = hmm_smoother if sequences == 1 else jax.vmap(hmm_smoother, (None, None, 0))
        found = smoother(initial, matrix, scores if sequences == 1 else scores.reshape(sequences, -1, len(matrix)))
        first, counts = found.initial_probs.reshape(-1, len(matrix)), found.trans_probs.reshape(-1, *matrix.shape)
        return first.mean(axis=0), _normalised(counts.sum(axis=0)), *step(found.smoothed_probs.reshape(scores.shape))

    rows, *start = map(jnp.asarray, (y.reshape(len(y), -1), model.initial, model.transition, *_arrays(model.emission)))

    def learn(iterations: int) -> np.ndarray:
        parameters = start
        for _ in range(iterations):
            parameters = iterate(rows, *parameters)
        return np.asarray(jax.block_until_ready(parameters)[1])

    learn(2)
    return learn


def _torch_state(emission: Any, state: int) -> Any:
    own = [torch.tensor(array[state]) for array in _arrays(emission)]
    match emission:
        case wh.Categorical():
            return distributions.Categorical(own[0][None], check_data=False)
        case wh.Poisson():
            return distributions.Poisson(*own, check_data=False)
        case wh.Mixture():
            components = [_torch_state(component, state) for component in emission.components]
            return GeneralMixtureModel(components, own[0], check_data=False)
    return distributions.Normal(*own, covariance_type="full" if own[1].ndim == 2 else "diag", check_data=False)


def pomegranate(model: wh.HMM, y: np.ndarray, sequences: int) -> Learner:
    """Its own E-step and M-step. It always learns end probabilities, which are taken out again after each."""
    torch.set_default_dtype(torch.float64)
    batch, states = torch.tensor(y.reshape(sequences, len(y) // sequences, -1)), len(model.states)

    def learn(iterations: int) -> np.ndarray:
        emissions = [_torch_state(model.emission, state) for state in range(states)]
        chain = map(torch.tensor, (model.transition, model.initial, np.ones(states)))
        peer = DenseHMM(emissions, *chain, check_data=False)
        with torch.no_grad():
            for _ in range(iterations):
                peer.ends.zero_()
                peer.summarize(batch)
                peer.from_summaries()
                peer.edges.copy_(peer.edges.log_softmax(dim=1))
        return peer.edges.exp().numpy()

    return learn

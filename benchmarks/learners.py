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
from benchmarks.jax_families import arrays, family, normalised
from benchmarks.peers import padded_buckets

Learner = Callable[[int], np.ndarray]


def ours(model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> Learner:
    data = wh.Data(y, lengths=lengths)

    def learn(iterations: int) -> np.ndarray:
        fit = model.fit(data, method="em", max_iterations=iterations, tolerance=0)
        assert len(fit.history) == iterations + 1, fit.reason
        return np.asarray(fit.model.transition)

    return learn


def hmmlearn(model: wh.HMM, y: np.ndarray, lengths: np.ndarray, mode: str) -> Learner:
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
    parts = arrays(model.emission)
    if kind is hmm.GMMHMM:
        options |= {"n_mix": parts[0].shape[1], "covariance_type": "full" if parts[2].ndim == 4 else "diag"}
    if kind is hmm.CategoricalHMM:
        options |= {"n_features": parts[0].shape[1]}
    own = {"startprob_": model.initial, "transmat_": model.transition} | dict(zip(names, parts, strict=True))

    def learn(iterations: int) -> np.ndarray:
        peer = kind(len(model.states), n_iter=iterations, tol=-np.inf, init_params="", implementation=mode, **options)
        for name, values in own.items():
            setattr(peer, name, np.array(values))
        return peer.fit(y.reshape(len(y), -1), lengths).transmat_

    return learn


def dynamax(model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> Learner:
    """Its bare smoother and a plain M-step in one jitted call, without the priors that its model classes add.

    Ragged data is padded beforehand in a few buckets, and the moves into the padding are taken out of the counts.
    """
    states, (_, batches) = len(model.states), padded_buckets(y.reshape(len(y), -1), lengths)
    shapes, has_gaps = [batch.shape[:2] for batch, _ in batches], bool(np.isnan(y).any())
    places = np.concatenate([(np.arange(batch.shape[1]) - own[:, None]).ravel() for batch, own in batches])[:, None]
    bounds, is_ragged = np.cumsum([count * length for count, length in shapes])[:-1], len(places) > len(y)

    @jax.jit
    def iterate(rows: Any, places: Any, initial: Any, matrix: Any, *own: Any) -> tuple[Any, ...]:
        scores, step = family(type(model.emission), rows, own, has_gaps)
        scores = jnp.where(places < 0, scores, 0.0) if is_ragged else scores
        found = [
            hmm_smoother(initial, matrix, part)
            if len(lengths) == 1
            else jax.vmap(hmm_smoother, (None, None, 0))(initial, matrix, part.reshape(*shape, states))
            for part, shape in zip(jnp.split(scores, bounds), shapes, strict=True)
        ]
        first = sum(part.initial_probs.reshape(-1, states).sum(axis=0) for part in found) / len(lengths)
        counts = sum(part.trans_probs.reshape(-1, states, states).sum(axis=0) for part in found)
        laws = jnp.concatenate([part.smoothed_probs.reshape(-1, states) for part in found])
        if is_ragged:
            counts = jnp.maximum(counts - (laws[:-1] * (places[1:] >= 0)).sum(axis=0)[:, None] * matrix, 0.0)
            laws = laws * (places < 0)
        return first, normalised(counts), *step(laws)

    flat = np.concatenate([batch.reshape(-1, batch.shape[2]) for batch, _ in batches])
    start = model.initial, np.asarray(model.transition), *arrays(model.emission)
    rows, places, *start = map(jnp.asarray, (flat, places, *start))

    def learn(iterations: int) -> np.ndarray:
        parameters = start
        for _ in range(iterations):
            parameters = iterate(rows, places, *parameters)
        return np.asarray(jax.block_until_ready(parameters)[1])

    learn(2)
    return learn


def _torch_state(emission: Any, state: int) -> Any:
    own = [torch.tensor(array[state]) for array in arrays(emission)]
    match emission:
        case wh.Categorical():
            return distributions.Categorical(own[0][None], check_data=False)
        case wh.Poisson():
            return distributions.Poisson(*own, check_data=False)
        case wh.Mixture():
            components = [_torch_state(component, state) for component in emission.components]
            return GeneralMixtureModel(components, own[0], check_data=False)
    return distributions.Normal(*own, covariance_type="full" if own[1].ndim == 2 else "diag", check_data=False)


def pomegranate(model: wh.HMM, y: np.ndarray, lengths: np.ndarray) -> Learner:
    """Its own E-step and M-step. It always learns end probabilities, which are taken out again after each."""
    torch.set_default_dtype(torch.float64)
    batch, states = torch.tensor(y.reshape(len(lengths), lengths[0], -1)), len(model.states)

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

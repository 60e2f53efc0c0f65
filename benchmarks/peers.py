"""The same model and the same verbs in hmmlearn and dynamax, each at its best.

A contender is a call to time and a function that turns its result into a flat array to compare.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

import wonham as wh
from benchmarks.catalogue import FIELDS

jax.config.update("jax_enable_x64", True)

VERBS = tuple(FIELDS)
_BUCKETS = 4


class Contender(NamedTuple):
    call: Callable[[], Any]
    answer: Callable[[Any], Any] = np.asarray


def ours(model: wh.HMM, verb: str, y: np.ndarray, lengths: np.ndarray | None) -> Contender:
    method, field = getattr(model, verb), FIELDS[verb]
    if lengths is None:
        return Contender(lambda: getattr(method(y), field))
    return Contender(lambda: getattr(method(wh.Data(y, lengths=lengths)), field))


def hmmlearn(model: wh.HMM, verb: str, y: np.ndarray, lengths: np.ndarray | None, mode: str) -> Contender | None:
    """It has no filter, and one Viterbi for both modes."""
    if verb == "filter" or (verb, mode) == ("viterbi", "log"):
        return None
    peer, column = wh.to_hmmlearn(model).set_params(implementation=mode), y.reshape(len(y), -1)
    method = {"log_likelihood": peer.score, "smooth": peer.predict_proba, "viterbi": peer.predict}[verb]
    return Contender(lambda: method(column, lengths))


def dynamax_parameters(model: wh.HMM) -> tuple[Any, ...]:
    emission = model.emission
    own = (np.log(emission.probabilities.T),) if isinstance(emission, wh.Categorical) else (emission.mean, emission.std)
    return tuple(map(jnp.asarray, (model.initial, model.transition, *own)))


def dynamax_scores(y: Any, *own: Any) -> Any:
    return own[0][y] if len(own) == 1 else jax.scipy.stats.norm.logpdf(y[..., None], *own)


@cache
def dynamax_verb(verb: str, batched: bool, padded: bool) -> Any:
    """Its bare recursions, which skip the model classes. Returning one field lets XLA drop the others."""

    def run(parameters: tuple[Any, ...], y: Any, length: Any) -> Any:
        initial, matrix, *own = parameters
        scores = dynamax_scores(y, *own)
        if padded:
            scores = jnp.where(jnp.arange(len(y))[:, None] < length, scores, 0.0)
        if verb == "viterbi":
            return hmm_posterior_mode(initial, matrix, scores)
        if verb == "smooth":
            return hmm_smoother(initial, matrix, scores).smoothed_probs
        result = hmm_filter(initial, matrix, scores)
        return result.filtered_probs if verb == "filter" else result.marginal_loglik

    return jax.jit(jax.vmap(run, (None, 0, 0)) if batched else run)


def dynamax(model: wh.HMM, verb: str, y: np.ndarray, lengths: np.ndarray | None) -> Contender:
    """Its data is on the device beforehand. Ragged data is sorted into a few buckets, each padded to its longest."""
    parameters = dynamax_parameters(model)
    if lengths is None:
        run, whole = dynamax_verb(verb, False, False), jnp.asarray(y)
        return Contender(lambda: run(parameters, whole, None).block_until_ready())

    ragged, sequences = bool(np.ptp(lengths)), np.split(y, lengths.cumsum()[:-1])
    buckets = np.array_split(np.argsort(lengths, kind="stable"), _BUCKETS if ragged else 1)
    run, batches = dynamax_verb(verb, True, ragged), []
    for bucket in buckets:
        rows = [np.pad(sequences[i], (0, lengths[bucket[-1]] - lengths[i])) for i in bucket]
        batches.append((jnp.asarray(np.array(rows)), jnp.asarray(lengths[bucket])))

    def answer(results: list[Any]) -> Any:
        if verb == "log_likelihood":
            return sum(float(result.sum()) for result in results)
        found = dict(
            zip(np.concatenate(buckets), (row for result in results for row in np.asarray(result)), strict=True)
        )
        return np.concatenate([found[i][:length] for i, length in enumerate(lengths)])

    return Contender(lambda: jax.block_until_ready([run(parameters, *batch) for batch in batches]), answer)


def agree(verb: str, a: Any, b: Any) -> bool:
    """Paths may differ where they tie, and dynamax's near the end of a padded sequence."""
    if verb == "viterbi":
        return bool(np.mean(a == b) > 0.99)
    return np.allclose(a, b, rtol=1e-9, atol=0 if verb == "log_likelihood" else 1e-7)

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
from benchmarks.jax_families import arrays, family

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
    return tuple(map(jnp.asarray, (model.initial, np.asarray(model.transition), *arrays(model.emission))))


def dynamax_scores(model: wh.HMM, y: Any, own: Any) -> Any:
    """The (rows, states) scores of one channel, under the emission's part of `dynamax_parameters`."""
    return family(type(model.emission), y.reshape(-1, 1), own, has_gaps=False, is_exact=True)[0]


@cache
def dynamax_verb(verb: str, kind: type, batched: bool = False, padded: bool = False, has_gaps: bool = False) -> Any:
    """Its bare recursions, which skip the model classes. Returning one field lets XLA drop the others."""

    def run(parameters: tuple[Any, ...], y: Any, length: Any) -> Any:
        initial, matrix, *own = parameters
        scores, _ = family(kind, y.reshape(len(y), -1), own, has_gaps, is_exact=verb == "log_likelihood")
        if padded:
            scores = jnp.where(jnp.arange(len(y))[:, None] < length, scores, 0.0)
        if verb == "viterbi":
            return hmm_posterior_mode(initial, matrix, scores)
        if verb == "smooth":
            return hmm_smoother(initial, matrix, scores).smoothed_probs
        result = hmm_filter(initial, matrix, scores)
        return result.filtered_probs if verb == "filter" else result.marginal_loglik

    return jax.jit(jax.vmap(run, (None, 0, 0)) if batched else run)


def padded_buckets(y: np.ndarray, lengths: np.ndarray) -> tuple[list[np.ndarray], list[tuple[np.ndarray, np.ndarray]]]:
    """Sort the sequences into a few buckets. Returns their numbers, and their rows, padded, with their lengths."""
    buckets = np.array_split(np.argsort(lengths, kind="stable"), min(_BUCKETS, len(lengths)) if np.ptp(lengths) else 1)
    stops, batches = lengths.cumsum()[:, None], []
    for bucket in buckets:
        rows = np.minimum(stops[bucket] - lengths[bucket, None] + np.arange(lengths[bucket[-1]]), stops[bucket] - 1)
        batches.append((y[rows], lengths[bucket]))
    return buckets, batches


def dynamax(model: wh.HMM, verb: str, y: np.ndarray, lengths: np.ndarray | None) -> Contender:
    """Its data is on the device beforehand, and ragged data is padded."""
    parameters, kind, has_gaps = dynamax_parameters(model), type(model.emission), bool(np.isnan(y).any())
    if lengths is None:
        run, whole = dynamax_verb(verb, kind, has_gaps=has_gaps), jnp.asarray(y)
        return Contender(lambda: run(parameters, whole, None).block_until_ready())

    buckets, batches = padded_buckets(y, lengths)
    run, batches = dynamax_verb(verb, kind, True, len(buckets) > 1, has_gaps), jax.tree.map(jnp.asarray, batches)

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

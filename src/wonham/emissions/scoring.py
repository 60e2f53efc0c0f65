"""Fisher's method of scoring, for an M-step that has no closed form. Every state and channel is solved at once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.parameters import PROBABILITY, REAL, Update

# The (...) objective, its (..., parameters) gradient, and the (..., parameters, parameters) information.
Measurement = tuple[FloatArray, FloatArray, FloatArray]

_LONGEST = 2.0  # about the longest step in any coordinate
_MOST_STEPS = 12
# After a step this short, or one that gains so few nats, the next pass of EM does as well as another.
_NEAR, _LITTLE = 0.1, 1e-3


def fisher_scoring(measure: Callable[[FloatArray], Measurement], start: FloatArray, low: Any, high: Any) -> FloatArray:
    """Raise each entry's objective from the (..., parameters) coordinates `start`, by steps none of which lowers it.

    A coordinate stays within its bounds, and is held if they are equal. Adding each slope's size to the information
    bounds the step in that coordinate alone, so one that is heading for infinity does not hold the others back.
    """
    at, identity, length = start, np.eye(start.shape[-1]), np.ones(start.shape[:-1])
    with np.errstate(all="ignore"):
        objective, gradient, information = measure(at)
        for _ in range(_MOST_STEPS):
            moves = np.where(gradient > 0, at < high, at > low) & np.isfinite(gradient + information.sum(axis=-1))
            slopes = np.where(moves, gradient, 0.0)
            matrices = np.where(moves[..., None] & moves[..., None, :], information, 0.0)
            matrices += identity * (1e-10 * matrices + (np.abs(slopes) / _LONGEST + 1e-100)[..., None])
            step = np.linalg.solve(matrices, slopes[..., None])[..., 0] * length[..., None]
            step /= np.maximum(np.abs(step).max(axis=-1, keepdims=True) / _LONGEST, 1.0)
            there = measure(trial := np.clip(at + step, low, high))
            gain, is_long = there[0] - objective, np.abs(step).max(axis=-1) > _NEAR
            better = gain > 0
            at, gradient = np.where(better[..., None], trial, at), np.where(better[..., None], there[1], gradient)
            objective, length = np.where(better, there[0], objective), np.where(better, 1.0, length / 4)
            information = np.where(better[..., None, None], there[2], information)
            if not np.where(better, is_long | (gain > _LITTLE), (step * slopes).sum(axis=-1) > 1e-9).any():
                break
    return at


def scoring_m_step(
    values: Mapping[str, FloatArray], measure: Callable[[dict[str, FloatArray]], Measurement], update: Update
) -> dict[str, FloatArray] | None:
    """Take an M-step by scoring, in the logarithms of positive parameters and the logits of probabilities.

    `measure` takes the parameters by name, and differentiates in them in that order. Returns None if any are tied.
    """
    blocks = [update.block(name) for name in values]
    if any(block.is_shared or block.pseudocounts is not None for block in blocks):
        return None
    is_real, is_probability = (np.array([block.domain is kind for block in blocks]) for kind in (REAL, PROBABILITY))

    def coordinates(arrays: list[FloatArray]) -> FloatArray:
        stacked = np.stack(arrays, axis=-1)
        with np.errstate(all="ignore"):
            return np.where(is_real, stacked, np.log(stacked / np.where(is_probability, 1 - stacked, 1.0)))

    def named(at: FloatArray) -> dict[str, FloatArray]:
        with np.errstate(all="ignore"):
            stacked = np.where(is_real, at, np.where(is_probability, 1 / (1 + np.exp(-at)), np.exp(at)))
        return {
            name: block.settled(stacked[..., i]) for i, (name, block) in enumerate(zip(values, blocks, strict=True))
        }

    def measured(at: FloatArray) -> Measurement:
        objective, gradient, information = measure(trial := named(at))
        stacked = np.stack(list(trial.values()), axis=-1)
        slopes = np.where(is_real, 1.0, stacked * np.where(is_probability, 1 - stacked, 1.0))
        return objective, gradient * slopes, information * slopes[..., None] * slopes[..., None, :]

    low = [block.settled(np.full(block.start.shape, -np.inf if block.domain is REAL else 0.0)) for block in blocks]
    high = [block.settled(np.full(block.start.shape, np.inf)) for block in blocks]
    return named(fisher_scoring(measured, coordinates(list(values.values())), coordinates(low), coordinates(high)))


def outer_products(weights: FloatArray, derivatives: FloatArray) -> FloatArray:
    """Return the weighted sum over the rows of the outer products of (rows, ..., parameters) derivatives."""
    return np.moveaxis(derivatives * weights[..., None], 0, -1) @ np.moveaxis(derivatives, 0, -2)

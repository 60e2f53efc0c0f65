"""The checks of `log_likelihood`'s arguments, as arrays. `rows` is the shape of `scores` without its states."""

import math
from typing import Any

import numpy as np

from wonham.chains import MOST_WEIGHTS
from wonham.common.arrays import Array, IntArray
from wonham.data import checked_lengths
from wonham.errors import DataError, ModelError


def lengths_of(given: Any, rows: tuple[int, ...]) -> IntArray:
    if given is None:
        return np.full(math.prod(rows[:-1]), rows[-1], np.int64)
    if len(rows) == 1:
        return checked_lengths(given, rows[0])
    lengths = np.asarray(given)
    if lengths.shape != rows[:1] or lengths.dtype.kind not in "iuf":
        raise DataError(f"lengths is {given!r:.60}; it must be a number for each of the {rows[0]} sequences.")
    if not (valid := (lengths >= 0) & (lengths <= rows[1]) & (lengths == np.floor(lengths))).all():
        raise DataError(
            f"The length of sequence {valid.argmin()} is {lengths[valid.argmin()]}; it must be a whole number from 0 "
            f"to {rows[1]}, the rows that scores has."
        )
    return lengths.astype(np.int64)


def check_chain(initial: Array, transition: Array, count: int, rows: tuple[int, ...], states: int) -> None:
    if initial.shape not in ((states,), (1, states), (count, states)):
        raise ModelError(f"initial has the shape {initial.shape}; it must be {(states,)} or {(count, states)}.")
    shape, square = transition.shape, (states, states)
    fits = all(own in (1, wanted) for own, wanted in zip(shape[-3::-1], rows[::-1], strict=False))
    if shape[-2:] != square or len(shape) > len(rows) + 2 or not fits:
        raise ModelError(
            f"transition has the shape {shape}; it must be {square}, or broadcast to {(*rows, *square)}, "
            "where matrix t leads into row t and matrix 0 is not used."
        )
    if len(shape) > 2 and (size := math.prod(rows) * states**2) > MOST_WEIGHTS:
        raise ModelError(f"A matrix for each row makes {size:,} entries, and at most {MOST_WEIGHTS:,} fit.")


def check_values(initial: Array, transition: Array, scores: Array, is_kept: Array | None) -> None:
    for name, values in (("initial", initial), ("transition", transition), ("scores", scores)):
        least = -math.inf if name == "scores" else 0.0
        if values.max(initial=0) < math.inf and (name == "scores" or values.min(initial=0) >= least):
            continue
        invalid = ~((values >= least) & (values < math.inf))
        if is_kept is not None and values.ndim > 2 and values.shape[:2] == is_kept.shape:
            invalid[~is_kept] = False  # padding may hold anything
        if invalid.any():
            place = np.unravel_index(invalid.argmax(), invalid.shape)
            found = f"{name}[{', '.join(map(str, place))}] is {values[place]:.6g}"
            if name == "scores":
                raise DataError(f"{found}; it must be finite or minus infinity. For a missing row, give zeros.")
            raise ModelError(f"{found}; it must be finite and at least 0: a probability, not its logarithm.")

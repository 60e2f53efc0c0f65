"""Checking what a user gives as a parameter or an argument."""

from collections.abc import Collection, Sequence
from operator import index
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.tensors import detached
from wonham.errors import ModelError
from wonham.parameters.domains import COUNT, LAW, NON_NEGATIVE, POSITIVE, Domain

type Seed = int | np.random.Generator | None

ROUNDING = 1e-3  # how far from 1 a row of probabilities may sum
MAX_ITERATIONS, TOLERANCE = 2000, 1e-8  # when a fit stops, by default
_LARGEST_RESULT = 2**31  # numbers, or 16 GiB
_LARGEST_PARAMETER = 1e300  # so that sums and reciprocals stay finite
_LEVEL = Domain("above 0 and below 1, such as 0.95", lambda level: (level > 0) & (level < 1))


def numbers(given: Any, name: str, domain: Domain, dimensions: Sequence[int], shape: str) -> FloatArray:
    """A read-only copy of a parameter. `shape` says in words what `dimensions` stand for."""
    given = detached(given, ModelError)
    try:
        if np.asarray(given).dtype.kind in "cMm":
            raise TypeError
        array = _floats(given)
    except TypeError, ValueError, ArithmeticError:
        raise ModelError(f"{name} must be {shape}, but {_flaw(given)}.") from None
    if array.ndim not in dimensions or not array.size:
        raise ModelError(f"{name} must be {shape}, but its shape is {array.shape}.")
    _require(domain.contains(array), array, name, domain.description)
    if domain.link or domain is COUNT:  # a model's parameter
        least = 1 / _LARGEST_PARAMETER if domain.contains is POSITIVE.contains else -_LARGEST_PARAMETER
        most = 2.0**53 if domain is COUNT else _LARGEST_PARAMETER
        if array.item(array.argmin()) < least:  # on a few numbers, several times as fast as `min`
            _require(array >= least, array, name, f"at least {least:g}")
        if array.item(array.argmax()) > most:
            _require(array <= most, array, name, f"at most {most:g}")
    return frozen(array)


def _require(inside: Array, array: FloatArray, name: str, rule: str) -> None:
    if np.count_nonzero(inside) < inside.size:
        place = np.unravel_index(inside.argmin(), array.shape)
        where = f"[{', '.join(map(str, place))}]" if place else ""
        raise ModelError(f"{name}{where} is {array[place]:.12g}; it must be {rule}.")


def _floats(given: Any) -> FloatArray:
    """Text such as "1/3" stands for its quotient."""
    if hasattr(given, "filled"):  # what lies under a mask is no value
        given = given.astype(np.float64).filled(np.nan)
    try:
        return np.array(given, np.float64, order="C")
    except ValueError:
        if isinstance(given, str):
            top, bottom = given.split("/")
            return np.array(float(top) / float(bottom))
        return np.array([_floats(item) for item in given])


def _flaw(given: Any, place: str = "") -> str:
    """Why something is not an array of numbers."""
    if isinstance(given, np.ndarray) and given.dtype.kind in "cMm":
        return f"it holds {given.dtype}"
    if not isinstance(given, list | tuple | np.ndarray) or not np.iterable(given):
        return f"{f'its entry {place}' if place else 'it'} is {given!r:.60}"
    for position, item in enumerate(given):
        try:
            if _floats(item).shape != np.shape(given[0]):
                return (
                    f"its entry {place}[{position}] has {np.size(item)} numbers and the first has {np.size(given[0])}"
                )
        except TypeError, ValueError, ArithmeticError, np.exceptions.ComplexWarning:
            return _flaw(item, f"{place}[{position}]")
    return "it holds something else"


def laws(given: Any, name: str, dimensions: Sequence[int], shape: str) -> FloatArray:
    """Probabilities that sum to 1 along the last axis."""
    return normalised(shares(given, name, dimensions, shape), name)


def shares(given: Any, name: str, dimensions: Sequence[int], shape: str) -> FloatArray:
    return numbers(given, name, LAW, dimensions, shape)


def normalised(array: FloatArray, name: str) -> FloatArray:
    sums = np.einsum("...i->...", array)[..., None]  # `sum` is slow along short rows
    error = np.abs(sums - 1)
    if (worst := error.item(error.argmax())) > ROUNDING * (1 + 1e-9):
        place = np.unravel_index((error > ROUNDING * (1 + 1e-9)).argmax(), sums.shape)
        what = f"Row {place[-2]} of {name}{''.join(f'[{i}]' for i in place[:-2])}" if array.ndim > 1 else name
        transposed = array.ndim > 1 and (np.abs(array.sum(axis=-2) - 1) <= ROUNDING).all()
        hint = " Its columns do sum to 1, so transpose it: each state has a row." if transposed else ""
        raise ModelError(f"{what} sums to {sums[place]:.6g}; it must sum to 1.{hint}")
    # Rows that are as near 1 as doubles get stay untouched, so that saving and loading changes no bit.
    return frozen(array / np.where(error > 1e-14, sums, 1.0) if worst > 1e-14 else array)


def whole_number(given: Any, name: str, least: int, most: int) -> int:
    try:
        number = None if isinstance(given, bool) else index(given)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise ModelError(f"{name} is {given!r:.60}; it must be a whole number from {least} to {most:,}.")
    return number


def confidence(level: Any) -> float:
    return float(numbers(level, "level", _LEVEL, [0], "a number"))


def checked_limits(max_iterations: int, tolerance: float) -> tuple[int, float]:
    gain = float(numbers(tolerance, "tolerance", NON_NEGATIVE, [0], "a number"))
    return whole_number(max_iterations, "max_iterations", 0, 10**9), gain


def flag(given: Any, name: str) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise ModelError(f"{name} is {given!r:.60}; it must be True or False.")
    return bool(given)


def one_of(given: Any, name: str, choices: Collection[str | None]) -> None:
    if not (isinstance(given, str | None) and given in choices):
        *others, last = map(repr, choices)
        raise ModelError(f"{name} is {given!r:.60}; it must be {', '.join(others)} or {last}.")


def most_rows(width: int) -> int:
    """How many rows of this many numbers a caller may ask for."""
    return _LARGEST_RESULT // max(1, width)


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ModelError(f"seed is {seed!r:.60}; it must be a whole number of at least 0, or a Generator.") from None

"""Functions that take NumPy's arrays and the kernels' vectors alike, so that a density is written once for both."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from wonham.engine import simd

_Function = Callable[..., Any]
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))


def _twin_of(on_arrays: _Function) -> Callable[[_Function], _Function]:
    def join(on_vectors: _Function) -> _Function:
        def function(*arguments: Any) -> Any:
            return on_arrays(*arguments)

        overload(function, {"forceinline": True}, strict=False)(lambda *_: on_vectors)
        return function

    return join


@_twin_of(np.where)
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return simd.where(condition, chosen, otherwise)


@_twin_of(np.log)
def log(x: Any) -> Any:
    """On vectors it is NaN unless x is positive and finite."""
    small = x < 1e-300
    raised = simd.log(simd.where(small, x * 2.0**64, x)) - simd.where(small, 64 * simd.LOG_2, 0.0)
    return simd.where((x > 0.0) & (x < math.inf), raised, math.nan)


@_twin_of(np.log1p)
def log1p(x: Any) -> Any:
    rounded = 1.0 + x
    return log(rounded) - (rounded - 1.0 - x) / rounded


@_twin_of(np.exp)
def exp(x: Any) -> Any:
    return simd.where(x < 709.0, simd.exp(simd.maximum(x, -708.0)), math.inf)


@_twin_of(np.sin)
def sin(x: Any) -> Any:
    """For angles of a few turns at most."""
    x = x - simd.nearest(x / (2 * math.pi)) * (2 * math.pi)
    x = simd.maximum(simd.minimum(x, math.pi - x), -math.pi - x)
    series = simd.splat(0.0)
    for coefficient in _SINE:
        series = series * (x * x) + coefficient
    return series * x


@simd.inline
def log_gap(ratio: Any) -> Any:
    """How far the logarithm lies from its tangent at 1. With it a density's large terms never have to cancel."""
    return log(ratio) - (ratio - 1.0)

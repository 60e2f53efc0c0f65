"""Convergence diagnostics, which are ArviZ's."""

import warnings
from typing import Any

import numpy as np

from wonham.learn.bayes.tables import axis_names
from wonham.model import HMM
from wonham.parameters import Values

FEWEST_DRAWS = 4  # that ArviZ takes
TAILS = 0.05, 0.95  # of the tail ESS; ArviZ 1 would follow a setting of the user's


def _arviz() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # it announces its next version
            import arviz
    except ImportError as error:
        raise ImportError("Convergence diagnostics need ArviZ: pip install arviz") from error
    return arviz


def inference_data(model: HMM, draws: Values) -> Any:
    axes = {path: list(axis_names(model, path).items())[: own.ndim - 2] for path, own in draws.items()}
    coords = {axis: names for own in axes.values() for axis, names in own}
    dims = {path: [axis for axis, _ in own] for path, own in axes.items()}
    arviz, posterior = _arviz(), {path: own.copy() for path, own in draws.items()}
    with warnings.catch_warnings():
        # With more chains than draws it suspects that the axes are swapped.
        warnings.filterwarnings("ignore", "More chains|Found chain dimension to be longer", UserWarning)
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, coords=coords, dims=dims)
        return arviz.from_dict({"posterior": posterior}, sample_dims=["chain", "draw"], coords=coords, dims=dims)


def diagnostic(model: HMM, draws: Values, name: str, **options: Any) -> Values:
    """ArviZ's function of this name. An entry that never varies has NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        found = getattr(_arviz(), name)(inference_data(model, draws), **options)
    return {path: np.where(np.ptp(own, axis=(0, 1)) > 0, found[path].to_numpy(), np.nan) for path, own in draws.items()}

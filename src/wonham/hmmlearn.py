"""Models to and from hmmlearn, with the same likelihoods."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
lazy from hmmlearn.base import BaseHMM, VariationalBaseHMM
lazy from scipy.sparse import issparse

from wonham.common.arrays import FloatArray
from wonham.common.names import listed
from wonham.emissions import Categorical, Emission, Gaussian, Mixture, Multinomial, MultivariateGaussian, Poisson
from wonham.errors import ModelError
from wonham.model import HMM
from wonham.parameters import POSITIVE, numbers

# hmmlearn's classes, and the attributes that each needs beside its chain's.
_KINDS = {
    "CategoricalHMM": ["emissionprob_"],
    "MultinomialHMM": ["emissionprob_"],
    "PoissonHMM": ["lambdas_"],
    "GaussianHMM": ["means_", "_covars_"],
    "GMMHMM": ["weights_", "means_", "covars_"],
    "VariationalCategoricalHMM": ["emissionprob_"],
    "VariationalGaussianHMM": ["means_", "_covars_"],
}
_DENSITIES = "_compute_likelihood", "_compute_log_likelihood", "_compute_log_weighted_gaussian_densities"
_COVARIANCE_TYPES = "spherical", "diag", "tied", "full"
_LARGEST_SYMBOL = 10**6


def from_hmmlearn(model: BaseHMM | VariationalBaseHMM) -> HMM:
    """Convert one of hmmlearn's models into an `HMM` with the same likelihoods.

    Parameters
    ----------
    model : hmmlearn model
        A `CategoricalHMM`, `MultinomialHMM`, `PoissonHMM`, `GaussianHMM` or `GMMHMM`, or a variational one, that has
        been fitted or has had its parameters set. Its priors and settings are not converted.

    Returns
    -------
    HMM
        The model, with states numbered as in hmmlearn.

    Examples
    --------
    >>> from hmmlearn import hmm
    >>> theirs = hmm.PoissonHMM(2)
    >>> theirs.startprob_, theirs.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
    >>> theirs.lambdas_ = [[1.0], [6.0]]
    >>> wh.from_hmmlearn(theirs).emission.rate
    array([1., 6.])
    """
    name = type(model).__name__
    base = next((cls for cls in type(model).__mro__ if cls.__module__.startswith("hmmlearn.")), None)
    if base is None or (kind := base.__name__) not in _KINDS:
        raise ModelError(f"A {name} cannot be converted; it must be one of hmmlearn's {', '.join(_KINDS)}.")
    if any(getattr(type(model), method, None) is not getattr(base, method, None) for method in _DENSITIES):
        raise ModelError(f"A {name} cannot be converted: it changes the density of {kind}. Write it as a Family.")
    needed = "startprob_", "transmat_", *_KINDS[kind]
    if absent := [attribute.lstrip("_") for attribute in needed if not hasattr(model, attribute)]:
        raise ModelError(f"The {name} has no {', '.join(absent)}. Fit it first, or set its parameters.")
    return HMM(model.transmat_, _emission_from(model, kind.removeprefix("Variational")), initial=model.startprob_)


def _emission_from(model: Any, kind: str) -> Emission:
    if kind == "CategoricalHMM":
        return Categorical(np.atleast_2d(model.emissionprob_))
    if kind == "MultinomialHMM":
        totals = np.unique([] if model.n_trials is None else model.n_trials)
        trials = int(totals[0]) if len(totals) == 1 and totals[0] else None
        return Multinomial(np.atleast_2d(model.emissionprob_), trials)
    if kind == "PoissonHMM":
        return Poisson(_without_single_channel(np.atleast_2d(model.lambdas_)))
    form, means = _checked_form(model.covariance_type), np.asarray(model.means_)
    if means.ndim != (axes := 3 if kind == "GMMHMM" else 2):
        raise ModelError(f"means_ has the shape {means.shape}; that of a {kind} has {axes} axes.")
    if kind == "GaussianHMM":
        # The public `covars_` has the wrong shape after a spherical fit.
        return _normal(means, model._covars_, form)
    covariances = np.asarray(model.covars_)
    # A tied mixture has one matrix for each state, which its components share.
    components = [
        _normal(means[:, number], covariances if form == "tied" else covariances[:, number], form)
        for number in range(means.shape[1])
    ]
    return Mixture(model.weights_, components)


def _normal(means: FloatArray, covariances: FloatArray, form: str) -> Emission:
    if form in ("tied", "full"):
        return MultivariateGaussian(means, covariances)
    if form == "spherical":  # hmmlearn takes any shape with a row for each state, and its getter adds two axes
        shape = np.shape(covariances)
        covariances = np.reshape(covariances, (*shape[:1], *(size for size in shape[1:] if size != 1)))
    std = np.sqrt(numbers(covariances, "covars_", POSITIVE, [1, 2], "a variance or a row of them for each state"))
    if form == "spherical" and std.ndim == 2 and (std == std[:, :1]).all():
        std = std[:, 0]
    return Gaussian(_without_single_channel(means), _without_single_channel(std))


def _without_single_channel(array: FloatArray) -> FloatArray:
    """The array without its axis of channels, if there is only one."""
    return array[:, 0] if array.shape[1:] == (1,) else array


def _checked_form(form: Any) -> str:
    if form not in _COVARIANCE_TYPES:
        raise ModelError(f"covariance_type is {form!r:.60}; it must be one of {listed(_COVARIANCE_TYPES)}.")
    return form


def to_hmmlearn(model: HMM, covariance_type: Literal["spherical", "diag", "tied", "full"] | None = None) -> BaseHMM:
    """Convert an `HMM` into one of hmmlearn's models, with the same likelihoods.

    Parameters
    ----------
    model : HMM
        A model with one fixed matrix and no `end`. Its emission must be `Categorical`, `Multinomial`, `Poisson`,
        `Gaussian`, `MultivariateGaussian` or a `Mixture` of Gaussians.
    covariance_type : {"spherical", "diag", "tied", "full"}, optional
        For Gaussians and their mixtures. By default it follows from the parameters.

    Returns
    -------
    hmmlearn.base.BaseHMM
        A model of the matching class, whose `fit` carries on from these parameters.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Poisson([1, 6]))
    >>> wh.to_hmmlearn(model).predict([[0], [7], [5]]).tolist()
    [0, 1, 1]
    """
    if not isinstance(model, HMM):
        raise ModelError(f"to_hmmlearn takes an HMM, such as a fit's .model, not a {type(model).__name__}.")
    matrix = np.asarray(model.transition) if issparse(model.transition) else model.transition
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2:
        what = "a matrix for each row" if isinstance(matrix, np.ndarray) else f"a {type(matrix).__name__} chain"
        raise ModelError(f"hmmlearn has no model with {what}; it needs one fixed matrix.")
    if model.end is not None:
        raise ModelError("hmmlearn has no model with end probabilities; leave out end=.")
    if model.transform is not None:
        raise ModelError(f"hmmlearn has no transform={model.transform!r}. Fit a model to values that you transformed.")
    kind, options, parameters = _hmmlearn_form(model.emission, covariance_type)
    try:
        from hmmlearn import hmm
    except ImportError as error:
        raise ImportError("to_hmmlearn needs hmmlearn: pip install hmmlearn") from error
    converted = getattr(hmm, kind)(n_components=len(matrix), init_params="", **options)
    for name, value in ({"startprob_": model.initial, "transmat_": matrix} | parameters).items():
        setattr(converted, name, np.array(value, order="C"))
    if kind != "CategoricalHMM":
        converted.n_features = model.emission.channels
    return converted


def _hmmlearn_form(emission: Any, form: str | None) -> tuple[str, dict[str, Any], dict[str, FloatArray]]:
    """The name of hmmlearn's class, its arguments and its parameters.

    The family must be exactly one that hmmlearn has, since a subclass may have another density.
    """
    family = type(emission)
    if family in (Gaussian, MultivariateGaussian):
        form, means, covariances = _stacked_normals([emission], form, tied_axis=0)
        parameters = {"means_": means[:, 0], "covars_": covariances[0] if form == "tied" else covariances[:, 0]}
        return "GaussianHMM", {"covariance_type": form}, parameters
    if family is Mixture:
        if others := [kind for kind in map(type, emission.components) if kind not in (Gaussian, MultivariateGaussian)]:
            raise ModelError(f"hmmlearn has no model with a Mixture of {others[0].__name__}; it mixes only Gaussians.")
        form, means, covariances = _stacked_normals(emission.components, form, tied_axis=1)
        parameters = {"weights_": emission.weights, "means_": means, "covars_": covariances}
        return "GMMHMM", {"covariance_type": form, "n_mix": means.shape[1]}, parameters
    if family not in (Categorical, Multinomial, Poisson):
        raise ModelError(
            f"hmmlearn has no model with a {family.__name__} emission. It has Categorical, Multinomial, Poisson, "
            "Gaussian, MultivariateGaussian and a Mixture of Gaussians."
        )
    if form is not None:
        raise ModelError(f"covariance_type is {form!r:.60}, but a {family.__name__} has no covariance.")
    if family is Poisson:
        return "PoissonHMM", {}, {"lambdas_": emission.rate.reshape(emission.n_states, -1)}
    if family is Multinomial:
        # hmmlearn scores nothing while `n_trials` is None, though it never reads it there.
        trials = np.empty(0, np.int64) if emission.trials is None else emission.trials
        return "MultinomialHMM", {"n_trials": trials}, {"emissionprob_": emission.probabilities}
    table = _table_by_symbol(emission)
    return "CategoricalHMM", {"n_features": table.shape[1]}, {"emissionprob_": table}


def _table_by_symbol(emission: Categorical) -> FloatArray:
    """The probabilities in hmmlearn's columns. Whole-number symbols keep their values, and others are numbered."""
    if emission.unseen:
        raise ModelError(f"hmmlearn has no model with unseen={emission.unseen!r}; it needs a closed set of symbols.")
    codes = [name for name in emission.symbols if isinstance(name, int) and 0 <= name <= _LARGEST_SYMBOL]
    if len(codes) < len(emission.symbols):
        return emission.probabilities
    table = np.zeros((len(emission.probabilities), max(codes) + 1))
    table[:, np.array(codes, np.int64)] = emission.probabilities
    return table


def _stacked_normals(components: Sequence[Any], form: str | None, tied_axis: int) -> tuple[str, FloatArray, FloatArray]:
    """The covariance type, then the means and the covariances as [state, component], less any tied axis."""
    shape = components[0].n_states, components[0].channels
    means = np.stack([normal.mean.reshape(shape) for normal in components], axis=1)
    is_diagonal = all(type(normal) is Gaussian for normal in components)
    if is_diagonal and form is None:
        form = "spherical" if all(normal.std.ndim < normal.mean.ndim for normal in components) else "diag"
    variances = np.stack([np.broadcast_to(_variances(normal), shape) for normal in components], axis=1)
    if form in ("spherical", "diag"):
        matrices = [normal.covariance for normal in components if type(normal) is not Gaussian]
        fits = not any(np.triu(matrix, 1).any() for matrix in matrices)
        fits &= form == "diag" or bool((variances == variances[..., :1]).all())
        covariances = variances if form == "diag" else variances[..., 0]
    else:
        covariances = np.stack(
            [
                variances[:, number, :, None] * np.eye(shape[1]) if type(normal) is Gaussian else normal.covariance
                for number, normal in enumerate(components)
            ],
            axis=1,
        )
        is_tied = bool((covariances == covariances.take([0], tied_axis)).all())
        form = _checked_form(form or ("tied" if is_tied and covariances.shape[tied_axis] > 1 else "full"))
        fits = form == "full" or is_tied
        covariances = covariances.swapaxes(0, tied_axis)[0] if form == "tied" else covariances
    if not fits:
        raise ModelError(f"The model's covariances are not {form!r}; leave out covariance_type, or give 'full'.")
    return form, means, covariances


def _variances(normal: Any) -> FloatArray:
    if type(normal) is Gaussian:
        return normal.std.reshape(normal.n_states, -1) ** 2
    return normal.covariance.diagonal(axis1=1, axis2=2)

"""`fixed=` and `shared=`, from what a user writes to the entries that are held or tied."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.errors import ModelError
from wonham.parameters.blocks import FIXED, is_structural
from wonham.parameters.checks import ROUNDING, numbers
from wonham.parameters.domains import COVARIANCE, LAW, REAL, Parameter
from wonham.parameters.paths import Paths, Selection, shaped

type Held = str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]]
type Tied = str | Iterable[str | Iterable[str]]


def held_values(fixed: Held) -> dict[str, Any]:
    """By path. None stands for the model's present values."""
    held: dict[str, Any] = {}
    for item in [fixed] if isinstance(fixed, str | Mapping) or not np.iterable(fixed) else fixed:
        if not isinstance(item, Mapping | Hashable):
            raise ModelError(f"fixed takes paths, or a mapping from paths to values, not {item!r:.60}.")
        held |= item if isinstance(item, Mapping) else {item: None}
    return held


def tie_lists(shared: Tied) -> list[str | list[str]]:
    if isinstance(shared, Mapping):
        raise ModelError("shared takes paths, or lists of paths to tie together. To give values, use fixed=.")
    items = [shared] if isinstance(shared, str) or not np.iterable(shared) else shared
    return [list(item) if np.iterable(item) and not isinstance(item, str) else item for item in items]


def restricted(paths: Paths, fixed: Held, shared: Tied) -> tuple[dict[str, Parameter], dict[str, IntArray]]:
    """The parameters with their held values, and a number for each entry: the same for tied ones, FIXED for held."""
    parameters, sizes = dict(paths.parameters), [own.values.size for own in paths.parameters.values()]
    firsts = dict(zip(parameters, accumulate(sizes, initial=0), strict=False))
    groups, held, ties = np.arange(sum(sizes)), held_values(fixed), tie_lists(shared)
    ties = [*ties, *(key for key, own in parameters.items() if own.is_common and len(own.values) > 1)]
    if held or ties:
        values = np.concatenate([own.values.ravel() for own in parameters.values()])
        is_held = np.zeros(len(values), bool)
        for path, given in held.items():
            for selection, own in _held(path, given, paths):
                places = firsts[selection.key] + selection.positions
                if (is_held[places] & (values[places] != own)).any():
                    raise ModelError(f"fixed gives two values for some of {path!r}.")
                values[places], is_held[places] = own, True
        if ties:
            groups = _components([tie for item in ties for tie in _ties(item, paths, firsts)], len(values))
            _hold_together(groups, values, is_held, paths, firsts)
        groups[is_held] = FIXED
        for key, parameter in paths.parameters.items():
            span, shape = slice(firsts[key], firsts[key] + parameter.values.size), parameter.values.shape
            if np.count_nonzero(values[span] != parameter.values.ravel()):
                own = _completed(key, parameter, values[span].reshape(shape), is_held[span].reshape(shape))
                parameters[key] = parameter._replace(values=own)
    return parameters, {
        key: groups[firsts[key] : firsts[key] + own.values.size].reshape(own.values.shape)
        for key, own in parameters.items()
    }


# Held values.


def _held(path: str, given: Any, paths: Paths) -> Iterator[tuple[Selection, FloatArray]]:
    selections = paths.select(path, may_be_empty=given is not None)
    for selection in selections:
        _require_whole_matrices(path, selection, paths)
    if given is None:
        yield from ((one, paths.parameters[one.key].values.take(one.positions)) for one in selections)
        return
    if len(selections) > 1 and selections[0].places is None:
        if path not in paths.parts:
            raise ModelError(
                f"{path!r} names several parameters. Give the values of each, as of {selections[0].key!r}."
            )
        del selections[1:]  # the values are of the rates, not of the coefficients below them
    name = f"The fixed value of {path}"
    whole = numbers(given.toarray() if hasattr(given, "toarray") else given, name, REAL, range(6), "numbers")
    whole = shaped(whole, selections[0].shape, name)
    own = [one.taken(whole) for one in selections]
    if sum(map(np.count_nonzero, own)) < np.count_nonzero(whole):
        raise _stays_zero(path)
    for selection, values in zip(selections, own, strict=True):
        yield selection, _checked(path, values, selection.positions, paths.parameters[selection.key])


def _checked(path: str, values: FloatArray, positions: IntArray, parameter: Parameter) -> FloatArray:
    present, domain = parameter.values.take(positions), parameter.domain
    if parameter.between_states and domain.ends:  # a chain's probabilities or rates
        if domain is not LAW and positions.size > 1:  # a generator's diagonal follows from the rest of its row
            values = np.where((np.equal(*np.divmod(positions, len(parameter.values)))) & (values < 0), 0.0, values)
        if ((present == 0) & (values != 0)).any():
            raise _stays_zero(path)
    if values.size:
        numbers(values, path, domain, range(6), "numbers")
    if domain is COVARIANCE and not (np.allclose(values, values.mT, atol=0) and np.linalg.eigvalsh(values).min() > 0):
        raise ModelError(f"The values of {path!r} must be symmetric, positive definite matrices.")
    return values


def _stays_zero(path: str) -> ModelError:
    return ModelError(f"fixed gives {path!r} a move that the chain does not have. Its zeros stay zero.")


def _completed(key: str, parameter: Parameter, values: FloatArray, is_held: Array) -> FloatArray:
    """The other probabilities of a row share what the held ones leave."""
    if parameter.domain is not LAW:
        return values
    taken, others = (np.where(side, values, 0.0).sum(axis=-1, keepdims=True) for side in (is_held, ~is_held))
    if (wrong := (taken > 1 + ROUNDING) | ((others == 0) & (taken < 1 - ROUNDING))).any():
        raise ModelError(f"The probabilities held in a row of {key} come to {taken[wrong][0]:.6g}; it must sum to 1.")
    is_full = (others == 0) | (taken > 1 - 1e-14)
    rest = values * np.where(is_full, 0.0, (1 - taken) / np.where(is_full, 1.0, others))
    return np.where(is_held, values / np.where(is_full & (abs(taken - 1) > 1e-14), taken, 1.0), rest)


def _require_whole_matrices(path: str, selection: Selection, paths: Paths) -> None:
    values, domain = paths.parameters[selection.key][:2]
    if domain is COVARIANCE and selection.shape[-2:] != values.shape[-2:]:
        raise ModelError(f"{path!r} is a part of a covariance matrix; name whole matrices.")


# Ties. Each is a table of places among all the entries, whose columns are to have one value each.


def _ties(item: str | list[str], paths: Paths, firsts: Mapping[str, int]) -> Iterator[IntArray]:
    if isinstance(item, list):
        yield _between_paths(item, paths, firsts)
        return
    for selection in paths.select(item):
        _require_whole_matrices(item, selection, paths)
        yield from (firsts[selection.key] + tie for tie in _across_states(item, selection, paths))


def _across_states(path: str, selection: Selection, paths: Paths) -> Iterator[IntArray]:
    """A bare path gives the states one value. Of rates and log-odds, it gives the moves one."""
    parameter, positions = paths.parameters[selection.key], selection.positions
    if parameter.moves:
        raise ModelError(f"{path!r} is sparse, so each state has moves of its own, which states cannot share.")
    state_axes = 2 if parameter.between_states and parameter.domain is not LAW else 1
    table = positions.reshape(math.prod(positions.shape[:state_axes]), -1)
    is_fitted = ~is_structural(parameter).take(table)
    if parameter.domain is LAW and (positions.ndim < 2 or positions.shape[-1] != parameter.values.shape[-1]):
        raise ModelError(
            f"{path!r} is a part of a set of probabilities that sum to 1; states share whole rows. "
            f"To give these entries one value, put the path in a list of its own: shared=[[{path!r}]]."
        )
    if len(table) == 1 < len(parameter.values):
        raise ModelError(
            f"{path!r} belongs to one state, so there is nothing to share it with. To tie chosen entries, "
            "put them in a list of their own: shared=[['emission.mean[0]', 'emission.mean[2]']]."
        )
    if parameter.domain is LAW:
        table, is_fitted = table[is_fitted.any(axis=1)], is_fitted[is_fitted.any(axis=1)]
        if (is_fitted != is_fitted[:1]).any():
            raise ModelError(f"The rows of {path!r} have their zeros in different places, so they cannot be shared.")
    if is_fitted.all():
        yield table
    else:
        yield from (column[fitted][:, None] for column, fitted in zip(table.T, is_fitted.T, strict=True))


def _between_paths(items: list[str], paths: Paths, firsts: Mapping[str, int]) -> IntArray:
    """Paths of one shape are tied entry by entry. The entries of a lone path are tied to one another."""
    named = [(path, selection) for path in items for selection in paths.select(path)]
    for path, selection in named:
        _require_whole_matrices(path, selection, paths)
    parameters = [paths.parameters[selection.key] for _, selection in named]
    if len({(own.domain is LAW, own.domain is COVARIANCE, own.link or own.domain.link) for own in parameters}) > 1:
        raise ModelError(f"{items!r:.200} are parameters of different kinds, which cannot have one value.")
    places = [firsts[selection.key] + selection.positions.squeeze() for _, selection in named]
    is_fitted = [
        ~is_structural(own).take(one.positions.squeeze()) for own, (_, one) in zip(parameters, named, strict=True)
    ]
    if len(named) == 1 and parameters[0].domain is not COVARIANCE:
        table, fitted = places[0][is_fitted[0]].reshape(-1, 1), np.ones((is_fitted[0].sum(), 1), bool)
    else:
        try:
            table, fitted = (
                np.array([own.ravel() for own in np.broadcast_arrays(*each)]) for each in (places, is_fitted)
            )
        except ValueError:
            raise ModelError(f"{items!r:.200} have different shapes, so they cannot be tied entry by entry.") from None
    if len(table) and (fitted != fitted[0]).any():
        raise ModelError(f"{items!r:.200} ties an entry that is fitted to one that never is, such as a zero.")
    if len(table) < 2 or not fitted.any():
        raise ModelError(f"{items!r:.200} ties nothing: a list in shared needs two or more entries that are fitted.")
    return table[:, fitted[0]]


def _components(ties: list[IntArray], count: int) -> IntArray:
    """For each entry, the first of those that it is tied to, directly or through others."""
    groups, is_settled = np.arange(count), False
    while not is_settled:
        before = groups.copy()
        for table in filter(len, ties):
            np.minimum.at(groups, table, groups[table].min(axis=0, keepdims=True).repeat(len(table), axis=0))
        is_settled = np.array_equal(groups := groups[groups], before)
    return groups


def _hold_together(groups: IntArray, values: FloatArray, is_held: Array, paths: Paths, firsts: dict[str, int]) -> None:
    """Whatever is tied to a held entry is held at its value."""
    common = np.full(len(values), np.nan)
    common[groups[is_held]] = values[is_held]
    if (clashes := np.flatnonzero(is_held & (values != common[groups]))).size:
        key = max((key for key in firsts if firsts[key] <= clashes[0]), key=firsts.__getitem__)
        label = paths.label_at(key, clashes[0] - firsts[key])
        raise ModelError(f"{label} is shared with an entry that is fixed at another value.")
    is_held |= ~np.isnan(common[groups])
    values[is_held] = common[groups][is_held]

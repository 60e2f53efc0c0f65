"""A parameter, a transition or a stationary probability as a function of one input, with its confidence band."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.data import Data, NamedInput, checked_unit, is_missing, seconds_in
from wonham.errors import DataError, ModelError
from wonham.formulas import periods_in
from wonham.inference import to_document
from wonham.learn.derived import Derived

_POINTS = 41
_FEW_VALUES = 12  # an input with no more is drawn at its own values, and held at one of them
_MOST_LEVELS, _SAMPLED_ROWS = 40, 2**16


class Effect(NamedTuple):
    """Curves over one input, as (points, panels, lines) arrays."""

    quantity: str
    against: Any
    points: Array
    is_continuous: bool
    held: dict[Any, Any]  # the other inputs
    panels: list[str]
    by_state: bool  # whether there is a line for each state
    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray


def effect(model: Any, data: Data, quantity: Any, against: Any, at: Any, derive: Callable[[Any], Derived]) -> Effect:
    """Work out a quantity of the plain model along one input. The others are as in `at`, or else typical."""
    data = model._process.with_inputs(data)
    if data.inputs is None or not model.input_columns:
        raise ModelError("against= is for a model that reads inputs by name, and this one reads none.")
    rows = data.inputs.reshape(data.n_rows, -1)[:: 1 + data.n_rows // _SAMPLED_ROWS]
    columns = dict(zip(model.input_columns, map(_present, rows.T), strict=True))
    if not isinstance(against, str) or against not in columns:
        raise ModelError(f"against is {against!r:.60}; it must be one of the model's inputs: {listed(list(columns))}.")
    if not isinstance(at := {} if at is None else at, Mapping) or against in at:
        raise ModelError(f"at is {at!r:.60}; it must map inputs other than {against!r} to their values.")
    seen = {name: column[0] for name, column in columns.items() if len(column)}
    held = {name: _typical(columns[name]) for name in seen if name != against and _is_needed(model, seen, name)}
    held |= at
    distinct, label = _distinct(columns[against])[0], against
    periods = [period for name, period in periods_in(to_document(model._process)) if name == against]
    points = None
    if is_continuous := bool(periods):
        distinct, points, label = _one_period(NamedInput(data, against), min(periods, key=seconds_in), data.n_rows)
    elif is_continuous := distinct.dtype != object and len(distinct) > _FEW_VALUES:
        distinct = distinct[0] + (distinct[-1] - distinct[0]) * np.linspace(0, 1, _POINTS)
    elif len(distinct) > _MOST_LEVELS:
        raise DataError(f"{against!r} has {len(distinct):,} levels, and a picture shows at most {_MOST_LEVELS}.")

    def curves(nearby: Any) -> list[Any]:
        plain = (nearby.at(held | {against: point}) for point in distinct)
        return [quantity(one) if callable(quantity) else _value_of(one, quantity) for one in plain]

    found, states = derive(curves), model.states
    arrays = np.array([found.estimate, found.lower, found.upper])
    by_state = arrays.shape[2:3] == (len(states),)
    if quantity == "transition":
        panels = [f"from {state}" for state in states]
        if model._process.dynamics.is_continuous:  # the diagonal only repeats the rest
            arrays[..., np.arange(len(states)), np.arange(len(states))] = 0.0
        arrays[:, :, ~arrays[0].any(axis=0)] = np.nan
    else:
        arrays = arrays.reshape(3, len(distinct), len(states) if by_state else 1, -1).swapaxes(2, 3)
        panels = [""] if arrays.shape[2] == 1 else [f"entry {entry}" for entry in range(arrays.shape[2])]
    name = (
        quantity if isinstance(quantity, str) else getattr(quantity, "__name__", "").replace("<lambda>", "") or "value"
    )
    return Effect(name, label, distinct if points is None else points, is_continuous, held, panels, by_state, *arrays)


def _one_period(stamps: NamedInput, period: str, rows: int) -> tuple[Array, FloatArray, str]:
    """Return time stamps that span the period in the middle of the data, their places in it, and a name for those."""
    period, length = str(checked_unit(period)), seconds_in(period)
    origin = 4 * seconds_in("day") * (period == "week")  # 1970 began on a Thursday
    start = origin + (np.nanmedian(stamps.numbers(np.zeros(rows, bool), True)) - origin) // length * length
    offsets, unit = np.linspace(0, length, 49), "day" if length > seconds_in("day") else "hour"
    label = "days since Monday" if period == "week" else f"{unit} of the {period}"
    return (1e6 * (start + offsets)).astype("M8[us]"), offsets / seconds_in(unit), label


def _present(column: Array) -> Array:
    """Drop the missing values, and give numbers and dates that sat beside text their own type."""
    if column.dtype != object:
        return column[column == column]
    values = [value for value in column if not is_missing(value)]
    typed = np.array(values)
    return typed if typed.dtype.kind in "iufM" else np.array(values, object)


def _distinct(column: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, with their counts."""
    _, firsts, counts = np.unique(column.astype(str) if column.dtype == object else column, True, False, True)
    return column[firsts], counts


def _typical(column: Array) -> Any:
    """Return the mean of measurements, and the commonest of anything else."""
    distinct, counts = _distinct(column)
    if column.dtype.kind in "iuf" and len(distinct) > _FEW_VALUES:
        return float(column.mean())
    return distinct[counts.argmax()]


def _is_needed(model: Any, inputs: Mapping[Any, Any], name: Any) -> bool:
    """An id is not, and leaving it out puts its random effects at 0."""
    try:
        model.at({other: value for other, value in inputs.items() if other != name})
    except DataError:
        return True
    return False


def _value_of(model: Any, path: Any) -> Any:
    """Return what a path names in a model without inputs."""
    named = {"stationary": model.stationary, "sojourn": model.expected_durations, "initial": lambda: model.initial}
    if path in named:
        return named[path]()
    if path == "transition":
        if np.ndim(matrix := np.asarray(model.transition)) != 2:
            raise ModelError("The chain has no one matrix. Give a function of the model in place of 'transition'.")
        return matrix
    part, rest = model.emission, path.removeprefix("emission.")
    while names := [name for name in getattr(part, "children", ()) if rest.startswith(f"{name}.")]:
        part, rest = part.children[name := max(names, key=len)], rest[len(name) + 1 :]
    if not path.startswith("emission.") or not isinstance(values := getattr(part, rest, None), np.ndarray):
        raise ModelError(
            f"There is no {path!r:.60} to draw against an input. Give the path of a parameter of the emission, "
            f"a function of the model, or one of {listed(['transition', *named])}."
        )
    return values

"""Read the inputs (covariates) of a chain or an emission as numbers. Each picks its own, by name or by number."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.data.coercion import name_list
from wonham.data.core import Data
from wonham.errors import DataError, ModelError

type Inputs = tuple[str | int, ...]

_COLLINEAR = 1e-11  # an eigenvalue of the correlations


def checked_inputs(inputs: Any, count: int | None = None) -> Inputs | None:
    """Check a constructor's `inputs` argument. None stands for all the data's inputs, in order."""
    if inputs is None:
        return None
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in name_list(inputs))
    if not all(isinstance(name, str) or (type(name) is int and name >= 0) for name in names):
        raise ModelError(f"inputs is {inputs!r:.60}; it must list input columns, by name or by number from 0.")
    if len(set(names)) < len(names):
        raise ModelError(f"inputs names {max(names, key=names.count)!r} twice.")
    if count is not None and len(names) != count:
        raise ModelError(f"inputs names {len(names)} column(s), but it must name {count}.")
    return names


def inputs_of_all(parts: Sequence[Inputs | None]) -> Inputs | None:
    """Return the inputs that several parts of a model read between them, or None unless all go by names."""
    if any(names is None or not all(isinstance(name, str) for name in names) for names in parts):
        return None
    return tuple(dict.fromkeys(name for names in parts for name in names or ()))


def inputs_to_learn(data: Data, inputs: Any) -> tuple[Inputs | None, int]:
    """Return the names of the inputs that a fitted part will remember, and how many there are."""
    names = checked_inputs(inputs)
    if names is None and data.input_columns and all(isinstance(name, str) for name in data.input_columns):
        names = tuple(name for name in data.input_columns if name not in data.formula_inputs)
    return names, data.n_inputs if names is None else len(names)


def find_inputs(data: Data, names: Sequence[Any]) -> list[Any]:
    """Return the position of each among the data's inputs, or None. In a file, case does not matter."""
    known = {name: at for at, name in enumerate(data.input_columns or ())}
    folded = {str(name).casefold(): at for name, at in known.items()} if data.origin.file else {}
    return [known.get(name, folded.get(str(name).casefold())) for name in names]


def with_inputs_as(data: Data, names: Sequence[Any] | None) -> Data:
    """Keep just these inputs in this order, if the data has them all. Inputs without names take them in turn."""
    if not names or data.inputs is None or data.input_columns == names:
        return data
    if data.input_columns is None:
        return data.replaced(input_columns=tuple(names)) if data.n_inputs == len(names) else data
    if None in (positions := find_inputs(data, names)):
        return data
    chosen = data.inputs if data.inputs.ndim == 1 else data.inputs[:, positions if len(names) > 1 else positions[0]]
    shifts = data.input_shifts and tuple(data.input_shifts[at] for at in positions)
    categories = data.input_categories and tuple(data.input_categories[at] for at in positions)
    return data.replaced(inputs=chosen, input_columns=tuple(names), input_shifts=shifts, input_categories=categories)


def input_positions(data: Data, names: Inputs | None, count: int, reader: str) -> list[int]:
    """Find the columns of `data.inputs` that a part of a model reads. `reader` is the part's name in messages."""
    width = data.n_inputs
    wanted = f"the input{'s' * (count > 1)} {listed(names)}" if names else f"{count} input{'s' * (count > 1)} a row"
    if not width:
        raise DataError(f"The {reader} reads {wanted}, but the data has none: give inputs= (--input).")
    if names is None or (data.input_columns is None and all(isinstance(name, str) for name in names)):
        positions: list[Any] = list(range(count)) if width == count else [None]
    else:
        found = zip(names, find_inputs(data, names), strict=True)
        positions = [name if at is None and isinstance(name, int) and name < width else at for name, at in found]
    if None in positions:
        held = listed(data.input_columns) if data.input_columns else f"{width} without names"
        advice = "" if names else f" Say which it reads with {reader}(..., inputs=[...])."
        raise DataError(f"The {reader} reads {wanted}, but the data has {held}.{advice}")
    return positions


def covariates(
    data: Data, names: Inputs | None, count: int, reader: str, needed: Array | None = None, advice: str = ""
) -> FloatArray:
    """Return the inputs as a new (T, count) array. It has NaN only in rows that the mask `needed` leaves out.

    `advice` ends the message about a gap in the first row of a sequence.
    """
    if not count or not data.n_rows or (data.inputs is None and needed is not None and not needed.any()):
        return np.full((data.n_rows, count), np.nan)
    positions = input_positions(data, names, count, reader)
    assert data.inputs is not None
    raw = data.inputs.reshape(data.n_rows, -1).take(positions, axis=1)

    def place(row: Any, column: Any) -> str:
        name = data.input_columns[positions[column]] if data.input_columns else positions[column]
        return f"The input{f' {name!r}' * bool(data.input_columns or data.n_inputs > 1)} at {data.place(row)}"

    try:
        values = raw.astype(np.float64, copy=False)
    except TypeError, ValueError, OverflowError:
        row, column = next(entry for entry, value in np.ndenumerate(raw) if not is_number(value))
        raise DataError(
            f"{place(row, column)} is {raw[row, column]!r:.60}, but the {reader} reads numbers. "
            "Name a category in formulas= (--formula), code it as columns of 0 and 1, or leave it out of the inputs."
        ) from None
    for column, position in enumerate(positions):
        # A slope on 0 and 1 is the effect of a category. On other codes it would put them in an order.
        is_coded = data.input_categories and data.input_categories[position]
        if is_coded and (others := (values[:, column] != 0) & (np.abs(values[:, column] - 1) > 0)).any():
            raise DataError(
                f"{place(row := others.argmax(), column)} is the category {values[row, column]:g}, but the {reader} "
                "reads numbers, and would give all the categories one slope. Name a category in formulas= (--formula), "
                "code it as columns of 0 and 1, or convert the column to numbers if it holds amounts."
            )
    if np.isfinite(values).all():
        return values
    if (invalid := np.isinf(values) | (np.isnan(values) & (True if needed is None else needed[:, None]))).any():
        row, column = np.argwhere(invalid)[0]
        if np.isinf(value := values[row, column]):
            raise DataError(f"{place(row, column)} is {value}; it must be a finite number.")
        raise DataError(f"{place(row, column)} is missing, and the {reader} needs it.{advice * (row in data.offsets)}")
    return values


def is_number(value: Any) -> bool:
    try:
        return value is None or isinstance(float(value), float)
    except TypeError, ValueError, OverflowError:
        return False


def centre_and_spread(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation of each column of complete rows. A constant has a spread of 1."""
    if not len(rows):
        return np.zeros(rows.shape[1]), np.ones(rows.shape[1])
    shifted = np.subtract(rows.T, rows[0][:, None], order="C")  # NumPy is slow down the columns of a narrow table
    spread = shifted.std(axis=1)
    return rows[0] + shifted.mean(axis=1), np.where(spread > 0, spread, 1.0)


def check_independent(rows: FloatArray, names: Sequence[Any]) -> None:
    """Refuse complete rows whose columns' effects could not be told apart, from each other or from an intercept."""
    if not rows.shape[1]:
        return
    if len(rows) <= rows.shape[1]:
        raise DataError(f"There are {len(rows)} complete rows, too few to learn the effects of {listed(names)}.")
    if (constant := (rows == rows[0]).all(axis=0)).any():
        raise DataError(
            f"The regressor {names[int(constant.argmax())]!r} is constant at {rows[0, constant.argmax()]:.12g}, "
            "and the model has an intercept of its own. Leave it out."
        )
    centre, spread = centre_and_spread(rows)
    standard = (rows - centre) / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / len(rows))
    if variances[0] < _COLLINEAR:
        flat = [name for name, part in zip(names, axes[:, 0], strict=True) if abs(part) > 1e-5]
        raise DataError(f"The regressors {listed(flat)} are collinear: each follows from the others. Leave one out.")


def require_shifts(data: Data, wanted: tuple[int, ...]) -> None:
    """Refuse inputs, already in a model's order, that are not shifted as they were when it was fitted."""
    for at, (fitted, actual) in enumerate(zip_longest(wanted, data.input_shifts or (), fillvalue=0)):
        if fitted != actual:
            names = data.input_columns or ()
            name = names[at] if at < len(names) else at
            raise DataError(
                f"The model was fitted with the input {name!r} shifted by {fitted} row{'s' * (fitted != 1)}, but here "
                f"it is shifted by {actual}. Shift the data as for the fit, with shift_inputs() (--shift). For inputs "
                "that are already in the rows they act on, use model.without_shifts()."
            )

"""Inputs that act on a later row than the one they are written in."""

from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.data.channels import fits_float
from wonham.data.frames import channel_number, name_list
from wonham.data.sequences import Carried
from wonham.errors import DataError

if TYPE_CHECKING:
    from wonham.data.core import Data


def shifted(data: "Data", steps: int, columns: Any) -> "Data":
    if data.inputs is None:
        raise DataError("There are no inputs to shift. Name them with inputs= (--input).")
    moved = _moved_down(data.inputs, data.lengths, steps, data.carried("inputs", data.inputs))
    width = 1 if moved.ndim == 1 else moved.shape[1]
    is_chosen = np.ones(width, bool)
    if columns is not None:
        chosen = [channel_number(name, data.input_columns, width) for name in name_list(columns)]
        is_chosen = np.isin(np.arange(width), chosen)
        moved = np.where(is_chosen, moved, data.inputs)
    so_far = np.add(data.input_shifts or 0, steps * is_chosen)
    return data.replaced(inputs=moved, input_shifts=tuple(so_far.tolist()))


def _moved_down(rows: Array, lengths: IntArray, steps: int, before: Carried) -> Array:
    """Rows moved down within each sequence, with NaN or None in their place."""
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise DataError(f"Inputs can be shifted by a whole number of rows, 0 or more, not {steps!r}.")
    if not steps:
        return rows
    numeric = rows.dtype.kind in "biuf" and fits_float(rows) and (before is None or before[1].dtype != object)
    moved = np.full(rows.shape, np.nan if numeric else None)
    positions = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
    filled = np.flatnonzero(positions >= steps)
    moved[filled] = rows[filled - min(steps, len(rows))]
    if before is not None:
        moved[before[0]] = before[1]
    return moved


def require_shifts(data: "Data", wanted: tuple[int, ...]) -> None:
    """Refuse inputs, already in a model's order, that are not shifted as they were when it was fitted."""
    for at, (fitted, given) in enumerate(zip_longest(wanted, data.input_shifts or (), fillvalue=0)):
        if fitted != given:
            names = data.input_columns or ()
            name = names[at] if at < len(names) else at
            raise DataError(
                f"The model was fitted with the input {name!r} shifted by {fitted} row{'s' * (fitted != 1)}, but here "
                f"it is shifted by {given}. Shift the data as for the fit, with shift_inputs() (--shift). For inputs "
                "that are already in the rows they act on, use model.without_shifts()."
            )

"""Without --column, `fit` observes every column. A model of the year or of an id would be no use to anyone."""

import re
import warnings

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.data import Data
from wonham.errors import DataError
from wonham.names import listed

_FEWEST_ROWS = 10  # in which an order is no accident
_NAME_OF_AN_ID = re.compile(r"(?i:(^|[\W_])(id|date)|^(index|year))$|[a-z]I[dD]$")  # not "heat index"


def require_measurements(data: Data) -> None:
    """Of several columns, refuse one that behaves or is named like a time or an id."""
    if len(names := data.columns or ()) < 2:
        return
    for name, sign in zip(names, _signs(data), strict=True):
        if sign or _NAME_OF_AN_ID.search(str(name)):
            raise DataError(
                f"Column {name!r} of {data.origin.file} {sign or 'is named'} like a time or an id. If it is one, name "
                f"it with --time or --by. Otherwise choose the observations among {listed(names)} with --column."
            )
    warnings.warn(f"The model observes all of {listed(names)}. Choose among them with --column.", stacklevel=1)


@np.errstate(invalid="ignore")  # the fit itself refuses an infinity
def _signs(data: Data) -> list[str | None]:
    """What each column does that a time or an id would."""
    signs = []
    for column, levels in zip(data.values.T.astype(np.float64), data.levels, strict=True):
        if levels is None:
            sign = _direction(column, data.offsets)
        else:
            sign = "never repeats a value," if len(np.unique(column)) == len(column) >= _FEWEST_ROWS else None
        signs.append(sign or (None if (np.floor(column) < column).any() else _pattern(column)))
    return signs


def _direction(column: FloatArray, offsets: Array) -> str | None:
    steps = np.diff(column, append=np.nan)
    steps[offsets[1:] - 1] = np.nan
    rises, falls = (steps > 0).any(), (steps < 0).any()
    if rises == falls or np.isfinite(steps).sum() < _FEWEST_ROWS - 1:
        return None
    return "never falls," if rises else "never rises,"


def _pattern(column: FloatArray) -> str | None:
    """That of ids which come in blocks, or in turn."""
    distinct = len(np.unique(column))
    if distinct == 1 or len(column) < max(_FEWEST_ROWS, 2 * distinct):
        return None
    if np.count_nonzero(np.diff(column)) < distinct:
        return "never returns to a value,"
    return "goes round its values in turn," if (column[distinct:] == column[:-distinct]).all() else None

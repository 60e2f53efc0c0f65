"""What a verb is given, as `Data`. Arrays and lists skip the constructor, since short calls would feel its cost."""

from typing import Any

import numpy as np

from wonham.data.channels import NUMERIC, list_table
from wonham.data.core import Data
from wonham.data.frames import is_frame
from wonham.data.origin import Origin
from wonham.data.roles import Expected
from wonham.data.rows import blank
from wonham.data.tabular import from_origin


def as_data(given: Any, expected: Expected | None = None) -> Data:
    """A `Data` as it is, and anything else as one sequence. A frame's columns have the roles that are `q_function`."""
    kind = type(given)
    if kind is np.ndarray and given.ndim == 1 and given.dtype in NUMERIC:
        data = blank(Data)
        data.values = given[:, None]
    elif kind is np.ndarray and given.ndim == 2 and given.size and given.dtype in NUMERIC:
        data = blank(Data)
        data.values, data.levels = given, (None,) * given.shape[1]
    elif kind is list:
        data = blank(Data)
        data.values, data.levels = list_table(given)
    elif expected is not None and is_frame(given):
        data = from_origin(given, Origin(), expected)
    else:
        data = given if isinstance(given, Data) else Data(given)
    return data

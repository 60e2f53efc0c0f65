"""Functions that have become methods of `Data`, for the callers that have yet to follow."""

from wonham.data.blocks import slice_rows
from wonham.data.core import Data


def count_inputs(data: Data) -> int:
    return data.n_inputs


first_rows, later_rows, last_rows, label_names = Data.first_rows, Data.later_rows, Data.last_rows, Data.label_names
cut, rows_of, group, as_expected = Data.cut, Data.bare_rows, Data.group, Data.as_expected
Excerpt = rows_between = slice_rows

"""The former names of some functions and classes, for the callers that have yet to follow."""

from wonham.data.ambiguity import select_observed
from wonham.data.blocks import (
    RawRows,
    RowWindow,
    concatenate_rows,
    future_rows,
    slice_rows,
    with_earlier_rows,
    with_future_rows,
)
from wonham.data.clock import time_between, times_after, typed_times
from wonham.data.core import Data, data_from_frame, data_with_roles
from wonham.data.origin import with_capacity
from wonham.data.partitioned.cluster import connect_to_cluster
from wonham.data.partitioned.executors import identity
from wonham.data.partitioned.layout import PaddedPartition
from wonham.data.partitioned.sliced import as_partitions
from wonham.data.roles import RememberedRoles, describe_roles, is_index_name


def count_inputs(data: Data) -> int:
    return data.n_inputs


first_rows, later_rows, last_rows, label_names = Data.first_rows, Data.later_rows, Data.last_rows, Data.label_names
cut, rows_of, group, as_expected = Data.cut, Data.bare_rows, Data.group, Data.as_expected
Excerpt = rows_between = slice_rows
Plain = RawRows
Window = RowWindow
Part = PaddedPartition
Expected = RememberedRoles
preceded = with_earlier_rows
followed_by = with_future_rows
unobserved = future_rows
joined = concatenate_rows
typed = typed_times
later = times_after
elapsed = time_between
streamed = as_partitions
itself = identity
grown = with_capacity
to_observe = select_observed
from_origin = data_from_frame
with_roles = data_with_roles
describe = describe_roles
connected = connect_to_cluster
is_index = is_index_name

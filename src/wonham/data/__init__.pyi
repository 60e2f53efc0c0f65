from .aliases import DataLike, Observations
from .ambiguity import to_observe
from .channels import common_type, decoded, list_table
from .clock import Clock, checked_unit, clock_of, elapsed, later, typed, with_numeric_times
from .core import Data
from .dates import forms_of, read_times
from .distinct import label_names, sorted_names
from .excerpt import Excerpt, cut, last_rows, rows_between, thinned
from .factorise import factorise_array, is_missing
from .frames import ROLES, Frame, is_frame, make_frame, name_list, time_zone
from .future import count_rows, followed_by, local_times, unobserved
from .given import as_data
from .holdout import with_part_held_out
from .inputs import (
    Inputs,
    centre_and_spread,
    check_independent,
    checked_inputs,
    count_inputs,
    covariates,
    first_rows,
    input_positions,
    inputs_of_all,
    inputs_to_learn,
    later_rows,
    with_inputs_as,
)
from .joining import form_of, joined, rows_of
from .ledger import Ledger, grown
from .meaning import NOT_AVAILABLE
from .origin import Origin
from .partitioned.cluster import Cluster, connected
from .partitioned.core import Partitioned
from .partitioned.executors import Executor, Handle, itself
from .partitioned.layout import Margins
from .partitioned.part import Part
from .partitioned.sliced import PARTITION, Sliced, streamed
from .roles import SAMPLE, Ambiguous, Expected, Roles, assign_roles, describe, is_index, require_ids
from .rows import Rows
from .sequences import checked_lengths
from .shifts import require_shifts
from .tabular import as_expected, from_origin, group, with_roles
from .window import Plain, Window, preceded

__all__ = [
    "NOT_AVAILABLE",
    "PARTITION",
    "ROLES",
    "SAMPLE",
    "Ambiguous",
    "Clock",
    "Cluster",
    "Data",
    "DataLike",
    "Excerpt",
    "Executor",
    "Expected",
    "Frame",
    "Handle",
    "Inputs",
    "Ledger",
    "Margins",
    "Observations",
    "Origin",
    "Part",
    "Partitioned",
    "Plain",
    "Roles",
    "Rows",
    "Sliced",
    "Window",
    "as_data",
    "as_expected",
    "assign_roles",
    "centre_and_spread",
    "check_independent",
    "checked_inputs",
    "checked_lengths",
    "checked_unit",
    "clock_of",
    "common_type",
    "connected",
    "count_inputs",
    "count_rows",
    "covariates",
    "cut",
    "decoded",
    "describe",
    "elapsed",
    "factorise_array",
    "first_rows",
    "followed_by",
    "form_of",
    "forms_of",
    "from_origin",
    "group",
    "grown",
    "input_positions",
    "inputs_of_all",
    "inputs_to_learn",
    "is_frame",
    "is_index",
    "is_missing",
    "itself",
    "joined",
    "label_names",
    "last_rows",
    "later",
    "later_rows",
    "list_table",
    "local_times",
    "make_frame",
    "name_list",
    "preceded",
    "read_times",
    "require_ids",
    "require_shifts",
    "rows_between",
    "rows_of",
    "sorted_names",
    "streamed",
    "thinned",
    "time_zone",
    "to_observe",
    "typed",
    "unobserved",
    "with_inputs_as",
    "with_numeric_times",
    "with_part_held_out",
    "with_roles",
]

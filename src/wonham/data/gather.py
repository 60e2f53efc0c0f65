"""The former names of three functions, for the callers that have yet to follow."""

from wonham.data.channels import decoded_table as plain
from wonham.data.coercion import as_table as table
from wonham.data.coercion import time_array

__all__ = ["plain", "table", "time_array"]

"""A model and data become a trellis, which is solved whole or a block at a time."""

from wonham.chains.live_filter import Impossible, Step
from wonham.inference.exactness import arrivals, of_best_paths, suited
from wonham.inference.inputs import nothing_reads, unread_inputs
from wonham.inference.partitions.inference import Rows, Solved, parts_for, refuse_impossible
from wonham.inference.partitions.passes import Pass, Report
from wonham.inference.partitions.tallies import ADDED, Prepared, added, not_adding_up, prepared, tallied
from wonham.inference.partitions.within import Given, solve_within
from wonham.inference.process import Process, by_state, impossible, law_from, owned, weighted_total
from wonham.inference.saving import from_document, to_document
from wonham.inference.start import skips_transient_states, with_default_start
from wonham.inference.streams.ageing import Ageing, running_for
from wonham.inference.streams.carrying import carried_on, opening
from wonham.inference.streams.lagged import smoothed_first
from wonham.inference.streams.matrices import KeptMatrices
from wonham.inference.streams.table import Streams
from wonham.inference.streams.tail import Row, Tail

__all__ = [
    "ADDED",
    "Ageing",
    "Given",
    "Impossible",
    "KeptMatrices",
    "Pass",
    "Prepared",
    "Process",
    "Report",
    "Row",
    "Rows",
    "Solved",
    "Step",
    "Streams",
    "Tail",
    "added",
    "arrivals",
    "by_state",
    "carried_on",
    "from_document",
    "impossible",
    "law_from",
    "not_adding_up",
    "nothing_reads",
    "of_best_paths",
    "opening",
    "owned",
    "parts_for",
    "prepared",
    "refuse_impossible",
    "running_for",
    "skips_transient_states",
    "smoothed_first",
    "solve_within",
    "suited",
    "tallied",
    "to_document",
    "unread_inputs",
    "weighted_total",
    "with_default_start",
]

"""A model and data become a trellis, which is solved whole or a block at a time."""

from wonham.inference.blocks import TableCarry, log_likelihoods
from wonham.inference.detection import NO_EVIDENCE, Detector, Rule
from wonham.inference.inputs import at_inputs, with_formulas
from wonham.inference.labels import with_label_weights
from wonham.inference.live import StreamCarry, stream_carry
from wonham.inference.mixtures import memberships
from wonham.inference.model_file import from_document, to_document
from wonham.inference.partitions.inference import Rows, Solved, parts_for, refuse_impossible
from wonham.inference.partitions.passes import Pass, Report
from wonham.inference.process import (
    Process,
    by_state,
    nothing_reads,
    owned,
    probabilities_from_logs,
    skips_transient_states,
    unread_inputs,
    weighted_total,
    with_default_start,
)
from wonham.inference.refinement import Output, arrivals, refined, solve_refined
from wonham.inference.tail import Observation
from wonham.inference.watching import WatchingTable, watching_carry

__all__ = [
    "NO_EVIDENCE",
    "Detector",
    "Observation",
    "Output",
    "Pass",
    "Process",
    "Report",
    "Rows",
    "Rule",
    "Solved",
    "StreamCarry",
    "TableCarry",
    "WatchingTable",
    "arrivals",
    "at_inputs",
    "by_state",
    "from_document",
    "log_likelihoods",
    "memberships",
    "nothing_reads",
    "owned",
    "parts_for",
    "probabilities_from_logs",
    "refined",
    "refuse_impossible",
    "skips_transient_states",
    "solve_refined",
    "stream_carry",
    "to_document",
    "unread_inputs",
    "watching_carry",
    "weighted_total",
    "with_default_start",
    "with_formulas",
    "with_label_weights",
]

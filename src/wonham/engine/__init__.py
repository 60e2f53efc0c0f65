"""Arrays in, arrays out: the recursions over a trellis. Kernels elsewhere are written in `engine.simd`."""

from wonham.engine.chain import NO_FLOATS, NO_INTS, Chain, Expectations, Matrices, Varying, logarithm, padded_logs
from wonham.engine.combined import MOST_TERMS, Part, mixture_scorer, product_scorer
from wonham.engine.cutting import cut
from wonham.engine.draws import choose, likeliest, walk
from wonham.engine.evidence import Evidence, Scorer, evidence_of, is_readable
from wonham.engine.inference import (
    EStep,
    SolvedBlock,
    advance,
    best_path,
    by_row,
    e_step,
    expectations,
    filtered,
    log_alpha,
    log_beta,
    log_delta,
    log_filtered,
    log_likelihoods,
    log_predicted,
    log_predictions,
    move_shares,
    smoothed,
    solve_block,
    step_log_likelihoods,
)
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams, empty_sums
from wonham.engine.limits import LOWEST, TIE, TRUSTED
from wonham.engine.live import Live, one_matrix, part_of, rows_between, tables_into, with_matrices
from wonham.engine.margins import Neighbours, solve_with_margins
from wonham.engine.normal import MOST_CHANNELS, normal_scorer
from wonham.engine.paths import best_paths, path_log_probabilities, sample_paths
from wonham.engine.pattern import NO_MOVE, Pattern, padded
from wonham.engine.pool import alongside, run_tasks, set_threads
from wonham.engine.rowwise import row_scores, row_statistics
from wonham.engine.runner import run_pieces, zeros_like
from wonham.engine.scorers import counting, given_scorer, table_scorer
from wonham.engine.seams import Sweep, posteriors_differ, predictions_differ, solve, solve_unfinished
from wonham.engine.tables import Table
from wonham.engine.trellis import EXACT_FORWARD, EXACT_VITERBI, FORWARD, SMOOTH, VITERBI, Recursion, Trellis

__all__ = [
    "EXACT_FORWARD",
    "EXACT_VITERBI",
    "FORWARD",
    "LOWEST",
    "MOST_CHANNELS",
    "MOST_TERMS",
    "NO_FLOATS",
    "NO_INTS",
    "NO_MOVE",
    "NO_SEAM",
    "SMOOTH",
    "TIE",
    "TRUSTED",
    "VITERBI",
    "Chain",
    "EStep",
    "Evidence",
    "Expectations",
    "Live",
    "Matrices",
    "Neighbours",
    "Outputs",
    "Part",
    "Pattern",
    "Pieces",
    "Recursion",
    "Scorer",
    "Seams",
    "SolvedBlock",
    "Sweep",
    "Table",
    "Trellis",
    "Varying",
    "advance",
    "alongside",
    "best_path",
    "best_paths",
    "by_row",
    "choose",
    "counting",
    "cut",
    "e_step",
    "empty_sums",
    "evidence_of",
    "expectations",
    "filtered",
    "given_scorer",
    "is_readable",
    "likeliest",
    "log_alpha",
    "log_beta",
    "log_delta",
    "log_filtered",
    "log_likelihoods",
    "log_predicted",
    "log_predictions",
    "logarithm",
    "mixture_scorer",
    "move_shares",
    "normal_scorer",
    "one_matrix",
    "padded",
    "padded_logs",
    "part_of",
    "path_log_probabilities",
    "posteriors_differ",
    "predictions_differ",
    "product_scorer",
    "row_scores",
    "row_statistics",
    "rows_between",
    "run_pieces",
    "run_tasks",
    "sample_paths",
    "set_threads",
    "smoothed",
    "solve",
    "solve_block",
    "solve_unfinished",
    "solve_with_margins",
    "step_log_likelihoods",
    "table_scorer",
    "tables_into",
    "walk",
    "with_matrices",
    "zeros_like",
]

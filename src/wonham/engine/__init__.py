"""Arrays in, arrays out: the recursions over a trellis, which is a `Chain` and the `Evidence` at each row.

The engine knows no emission family, no kind of chain and no names. Its face has the types that make up a trellis, the
whole operations on one (in `inference` and `paths`), and the scorers that emissions are built from. Kernels elsewhere
are written in `engine.simd`.

An operation goes down through these modules:

    seams      cuts the sequences into pieces (`cutting`), and runs again any whose guess at a seam was wrong
    runner     shares the pieces among threads (`pool`), and calls a kernel on them
    lanes/     the fast kernels, with one piece in each lane of a vector
    serial/    the exact kernels, for short inputs and for the pieces that the lanes hand back

A search runs many models on few rows instead, which `stacks` does with one model in each lane.
    batches    takes the place of seams and runner where each sequence has a chain of its own
"""

from wonham.engine.arguments import Seams
from wonham.engine.batches import BatchPattern, advance_one
from wonham.engine.chain import NO_FLOATS, NO_INTS, Chain, Expectations, Matrices, Varying, logarithm
from wonham.engine.combined import MOST_TERMS, ScorerPart, mixture_scorer, product_scorer
from wonham.engine.draws import choose, likeliest, walk
from wonham.engine.evidence import Evidence, Scorer, TiedScorer, evidence_of, is_readable, row_scores, row_statistics
from wonham.engine.inference import (
    EStep,
    SolvedBlock,
    advance,
    allocate_table,
    best_path,
    e_step,
    filtered,
    log_alpha,
    log_beta,
    log_delta,
    log_filtered,
    log_likelihoods,
    log_predicted,
    log_predictions,
    move_posteriors,
    smoothed,
    solve_block,
    step_log_likelihoods,
)
from wonham.engine.limits import LOWEST, TIE, TRUSTED
from wonham.engine.live import RowFilter, one_matrix, tables_into
from wonham.engine.margins import Neighbours
from wonham.engine.matrix_table import MatrixTable
from wonham.engine.normal import MOST_CHANNELS, normal_scorer
from wonham.engine.paths import best_paths, path_log_probabilities, sample_paths
from wonham.engine.pattern import NO_MOVE, Pattern, padded
from wonham.engine.pool import run_in_background, run_tasks, set_threads
from wonham.engine.scorers import counting, precomputed_scorer, table_scorer
from wonham.engine.seams import repair_seams
from wonham.engine.silent import SilentChain, SilentPattern
from wonham.engine.stacks import STACK, ModelStack, SharedRows
from wonham.engine.trellis import Trellis, rows_between, sub_trellis, with_matrices

__all__ = [
    "LOWEST",
    "MOST_CHANNELS",
    "MOST_TERMS",
    "NO_FLOATS",
    "NO_INTS",
    "NO_MOVE",
    "STACK",
    "TIE",
    "TRUSTED",
    "BatchPattern",
    "Chain",
    "EStep",
    "Evidence",
    "Expectations",
    "Matrices",
    "MatrixTable",
    "ModelStack",
    "Neighbours",
    "Pattern",
    "RowFilter",
    "Scorer",
    "ScorerPart",
    "Seams",
    "SharedRows",
    "SilentChain",
    "SilentPattern",
    "SolvedBlock",
    "TiedScorer",
    "Trellis",
    "Varying",
    "advance",
    "advance_one",
    "allocate_table",
    "best_path",
    "best_paths",
    "choose",
    "counting",
    "e_step",
    "evidence_of",
    "filtered",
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
    "move_posteriors",
    "normal_scorer",
    "one_matrix",
    "padded",
    "path_log_probabilities",
    "precomputed_scorer",
    "product_scorer",
    "repair_seams",
    "row_scores",
    "row_statistics",
    "rows_between",
    "run_in_background",
    "run_tasks",
    "sample_paths",
    "set_threads",
    "smoothed",
    "solve_block",
    "step_log_likelihoods",
    "sub_trellis",
    "table_scorer",
    "tables_into",
    "walk",
    "with_matrices",
]

"""Labels that are sets or weights, as one more term of the evidence."""

import numpy as np

from wonham.common.arrays import Array
from wonham.data import LabelWeights
from wonham.engine import MOST_TERMS, Chain, Scorer, ScorerPart, TiedScorer, logarithm, product_scorer, table_scorer
from wonham.errors import ModelError


def with_label_weights(
    scorer: Scorer, values: Array, size: int, weights: LabelWeights, chain: Chain, scored: int
) -> tuple[Scorer, Array]:
    """Multiply a scorer by the labels' weights, which it reads from one more column. It adds up `size` statistics."""
    table = weights.table
    if isinstance(scorer, TiedScorer):
        raise ModelError("Some states share their emission, so each label must be one state, not a set or weights.")
    if scored != table.shape[1]:  # the scorer tells the chain's states apart
        table = table[:, chain.owners]
    if scored + values.shape[1] > 2 * MOST_TERMS:
        raise ModelError(f"Labels that are sets or weights are for at most {2 * MOST_TERMS:,} states and channels.")
    term = table_scorer(logarithm(table), is_log=True, logs=True)
    parts = ScorerPart(scorer, 0, values.shape[1], size), ScorerPart(term, values.shape[1], 1, 0)
    return product_scorer(parts), np.column_stack([values, weights.codes]).astype(np.float64, copy=False)

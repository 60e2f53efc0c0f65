"""One block of a sequence, between margins, against the whole sequence."""

from types import SimpleNamespace

import numpy as np
import oracles
import pytest
from problems import assert_close_logs, assert_close_probabilities, random_problem

from wonham import engine

ROWS, START, STOP = 900, 300, 600


def trellis_of(model, scores):
    evidence = engine.evidence_of(engine.precomputed_scorer(), scores, scores.shape[1])
    return engine.Trellis(engine.Chain.of(model.initial, model.transition), evidence, len(scores))


def block_and_truth(chain, margin):
    problem = random_problem(0, chain, "gaussian", 3, [ROWS])
    (scores,), model = problem.scores, problem.model
    sides = {"before": margin, "after": margin, "earlier": START, "later": ROWS - STOP}
    margins = SimpleNamespace(**{side: np.array([rows]) for side, rows in sides.items()})
    truth = oracles.log_space(*oracles.logs_of(model), scores)
    return trellis_of(model, scores[START - margin : STOP + margin]), margins, truth


@pytest.mark.parametrize(("chain", "margin", "is_told"), [("mixing", 100, False), ("barely mixing", 1, True)])
def test_a_block_agrees_with_the_whole_by_its_margins_or_by_its_neighbours(chain, margin, is_told):
    trellis, margins, truth = block_and_truth(chain, margin)
    neighbours = engine.Neighbours()
    if is_told:
        prediction = truth.log_alpha[START] - trellis.evidence.values[margin]
        neighbours = engine.Neighbours(prediction[None] - np.logaddexp.reduce(prediction), truth.smoothed[STOP][None])
    step = engine.e_step(trellis, smoothed=True, margins=margins, neighbours=neighbours)
    assert step.is_complete
    assert_close_logs(step.totals, truth.steps[START:STOP].sum())
    assert_close_probabilities(step.smoothed, np.pad(truth.smoothed[START:STOP], [(margin, margin), (0, 0)]))
    assert_close_logs(step.expectations.counts.sum(), STOP - START)
    for output, expected in ("filtered", truth.filtered), ("step_log_likelihoods", truth.steps):
        rows = engine.solve_block(trellis, margins, neighbours, output).rows
        assert_close_probabilities(rows[margin:-margin], expected[START:STOP])
        assert not rows[:margin].any()


def test_a_pass_that_goes_only_forward_is_not_complete():
    trellis, margins, truth = block_and_truth("mixing", 100)
    step = engine.e_step(trellis, margins=margins, backward=False)
    assert not step.is_complete
    assert_close_logs(step.totals, truth.steps[START:STOP].sum())


def test_a_prediction_carries_the_filter_from_one_trellis_to_the_next():
    problem = random_problem(1, "sticky", "gaussian", 3, [ROWS])
    (scores,), model = problem.scores, problem.model
    truth, filtered = oracles.log_space(*oracles.logs_of(model), scores), np.empty((ROWS - START, 3))
    first, prediction = engine.advance(trellis_of(model, scores[:START]))
    second, _ = engine.advance(trellis_of(model, scores[START:])._replace(log_initial=prediction), filtered)
    assert_close_logs(first + second, truth.log_likelihood)
    assert_close_probabilities(filtered, truth.filtered[START:])


def test_viterbi_scores_end_in_the_best_paths():
    problem = random_problem(2, "mixing", "gaussian", 3, [40])
    (scores,), model = problem.scores, problem.model
    _, delta = engine.log_delta(trellis_of(model, scores), [0, 39])
    assert_close_logs(delta[0], np.log(model.initial) + scores[0])
    assert_close_logs(delta[1].max(), oracles.log_space(*oracles.logs_of(model), scores).best)

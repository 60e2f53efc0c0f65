"""Shared by the tests of data in partitions."""

from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import wonham as wh
from wonham.data.partitioned import Partitioned
from wonham.data.partitioned.executors import Executor


def cut_at(frame, cuts, **roles):
    bounds = pairwise([0, *cuts, len(frame)])
    return Partitioned([partial(wh.Data.from_frame, frame[start:stop], **roles) for start, stop in bounds], Executor())


def assert_same_inference(model, parts, whole):
    for per in (None, "sequence", "step"):
        assert_allclose(model.log_likelihood(parts, per), model.log_likelihood(whole, per), rtol=1e-12, atol=1e-10)
    for verb in (model.filter, model.smooth):
        ours, theirs = verb(parts), verb(whole)
        assert_allclose(ours.probabilities, theirs.probabilities, rtol=0, atol=1e-10)
        assert_allclose(ours.log_likelihood, theirs.log_likelihood, rtol=1e-12)
    ours, theirs = model.viterbi(parts), model.viterbi(whole)
    assert_array_equal(ours.states, theirs.states)
    assert_allclose(ours.log_probability, theirs.log_probability, rtol=1e-12)


def assert_same_fit(ours, theirs, tolerance=1e-10):
    assert_allclose(ours.log_likelihood, theirs.log_likelihood, rtol=1e-10)
    assert (ours.n_observations, ours.n_parameters) == (theirs.n_observations, theirs.n_parameters)
    for path, values in theirs._values.items():
        assert_allclose(ours._values[path], values, rtol=tolerance, atol=tolerance, err_msg=path)


def assert_same_output(line, options):
    ours, theirs = (pl.read_csv(run(text).stdout_bytes) for text in (f"{line} {options}", line))
    assert_frame_equal(ours, theirs, rel_tol=1e-12, abs_tol=1e-10)


def three_levels():
    transition = np.full((3, 3), 0.02) + 0.94 * np.eye(3)
    return wh.HMM(transition, wh.Gaussian([0.0, 2.0, 5.0], [1.0, 0.7, 1.5]), initial=[0.5, 0.3, 0.2])

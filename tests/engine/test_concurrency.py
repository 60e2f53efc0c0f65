"""Models, results, fits and streams among threads and processes."""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from emission_cases import CASES
from numpy.testing import assert_equal

import wonham as wh
from wonham.engine import pool
from wonham.engine.chain import Chain
from wonham.engine.evidence import Scorer

MATRIX = [[0.9, 0.1], [0.2, 0.8]]
Y = np.random.default_rng(0).normal(1, 2, 100_000)
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
forks_among_threads = pytest.mark.filterwarnings("ignore:.*(multi-threaded|os.fork)")


def new_model():
    return wh.HMM(MATRIX, wh.Gaussian([0, 2], [1, 1]))


@pytest.fixture(autouse=True)
def three_threads():
    previous = wh.set_threads(3)
    yield
    wh.set_threads(previous)


def things(model, y):
    live = model.stream(lag=2)
    live.extend(y)
    fit = model.fit(y, max_iterations=3)
    return model, model.filter(y), model.smooth(y), model.viterbi(y), model.forecast(y, steps=2), fit, live


def use(y, model, filtered, smoothed, path, forecast, fit, live):
    return [
        model.log_likelihood(y),
        filtered.predicted,
        smoothed.transition_counts,
        path.states,
        forecast.probabilities,
        fit.standard_errors(),
        fit.model.log_likelihood(y),
        live.update(y[0]),
        live.lagged,
    ]


def in_another_process(method, function, *arguments):
    with multiprocessing.get_context(method).Pool(1) as others:
        return others.apply_async(function, arguments).get(200)


@forks_among_threads
@pytest.mark.parametrize("method", [pytest.param("fork", marks=can_fork), "spawn"])
def test_everything_carries_on_in_another_process(method):
    y = Y[:200]
    sent = things(new_model(), y)
    use(y, *sent)
    assert_equal(in_another_process(method, use, y, *sent), use(y, *sent))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_no_pickle_holds_the_address_of_compiled_code(case):
    class Watchful(pickle.Pickler):
        def persistent_id(self, part):
            assert not isinstance(part, Scorer)

    model = wh.HMM(MATRIX, case.emission)
    y = model.simulate(60, seed=0).observations
    used = model, model.smooth(y), model.fit(y, max_iterations=1)
    Watchful(file := io.BytesIO()).dump(used)
    twin, smoothed, fit = pickle.loads(file.getvalue())
    assert twin.log_likelihood(y) == model.log_likelihood(y)
    assert_equal(smoothed.transition_counts, used[1].transition_counts)
    assert fit.bic == used[2].bic


def test_threads_share_a_new_model_while_their_number_changes():
    def work(model, number):
        wh.set_threads(1 + number % 3)
        y = Y[: 100 if number % 2 else None]
        return model.smooth(y).probabilities, model.viterbi(y).indices, model.fit(y, max_iterations=2).history

    expected, shared = [work(new_model(), number) for number in range(2)], new_model()
    with ThreadPoolExecutor(6) as threads:
        assert_equal(list(threads.map(work, [shared] * 6, range(6))), expected * 3)


@can_fork
@forks_among_threads
def test_a_fork_while_another_thread_is_inside_the_engine(monkeypatch):
    expected, inside, done = new_model().log_likelihood(Y), threading.Event(), threading.Event()
    parent, sums = os.getpid(), Chain._sums

    def held_up(*arguments, **keywords):
        if os.getpid() == parent:
            inside.set()
            done.wait()
        return sums(*arguments, **keywords)

    monkeypatch.setattr(Chain, "_sums", held_up)
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(new_model().log_likelihood, Y)
        try:
            assert inside.wait(200)
            assert in_another_process("fork", new_model().log_likelihood, Y) == expected
        finally:
            done.set()
        assert waiting.result() == expected


def test_the_caller_does_the_work_when_no_helper_can_start():
    expected = new_model().smooth(Y).probabilities
    pool._helpers.shutdown()  # as Python does before it runs atexit handlers
    assert_equal(new_model().smooth(Y).probabilities, expected)


def test_wonham_loads_no_optional_library():
    script = """
import sys, wonham
[getattr(wonham, name) for name in wonham.__all__]
print(sorted({"hmmlearn", "sklearn", "torch"} & sys.modules.keys()))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(wh.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == "[]"

"""Every route through the engine against the log-space oracle."""

import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import CHAINS, FAMILIES, assert_close_logs, check_against_oracle, random_problem
from scipy import sparse

import wonham as wh
from wonham import engine
from wonham.engine import Chain, Trellis, evidence_of, pool
from wonham.engine.simd import LANES

problems = st.builds(
    random_problem,
    st.integers(0, 2**32),
    st.sampled_from(CHAINS),
    st.sampled_from(FAMILIES),
    st.sampled_from([1, 2, 3, 4, 5, 8, 9, 17]),
    st.one_of(
        st.sampled_from([[1], [2], [40], [700], [1500], [600, 0, 3, 500]]),
        st.lists(st.integers(0, 60), min_size=8, max_size=30).filter(sum),
    ),
    ends=st.booleans(),
    labelled=st.booleans(),
    gaps=st.booleans(),
    outliers=st.booleans(),
    varying=st.sampled_from([False, False, True]),
)


def test_every_route_agrees_with_the_oracle(routes):
    settings(max_examples=int(os.environ.get("WONHAM_EXAMPLES", "250")))(given(problems)(check_against_oracle))()
    expected = {(verb, route) for verb in ("forward", "smooth", "viterbi") for route in ("lanes", "serial", "in turn")}
    expected |= {(verb, route) for verb in ("forward", "smooth", "viterbi") for route in ("guessed", "repaired +1")}
    expected |= {("forward", "handed back"), ("smooth", "handed back"), ("smooth", "repaired -1")}
    expected |= {("viterbi", "repaired -1"), ("raising", "held"), ("raising", "failed")}
    assert expected <= set(+routes)


@pytest.mark.parametrize("chain", CHAINS)
def test_long_sequences_with_outliers_and_gaps_across_seams(chain):
    family = "categorical" if chain == "sticky" else "gaussian"
    check_against_oracle(random_problem(1, chain, family, 3, [40_000], gaps=True, outliers=True))


ONE_WAY = wh.HMM([[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]], wh.Gaussian([0, 4, 8], [1, 1, 1]), initial=0)


def assert_agrees_with_oracle(model, sequences):
    data, logs = wh.Data.from_sequences(sequences), oracles.logs_of(model)
    expected = [oracles.log_space(*logs, oracles.scores_of(model.emission, y)) for y in sequences]
    assert_close_logs(model.log_likelihood(data, per="sequence"), np.array([one.log_likelihood for one in expected]))
    for verb, name in (model.filter, "filtered"), (model.smooth, "smoothed"):
        truth = np.concatenate([getattr(one, name) for one in expected])
        np.testing.assert_allclose(verb(data).probabilities, truth, atol=1e-9)
    paths = np.split(model.viterbi(data).indices, data.offsets[1:-1])
    for y, path, one in zip(sequences, paths, expected, strict=True):
        assert_close_logs(oracles.path_log_probability(*logs, oracles.scores_of(model.emission, y), path), one.best)


def test_raising_leaves_no_trace(routes):
    y = np.repeat([0.0, 4, 8], 700) + np.random.default_rng(0).normal(size=2100)
    smoothed, filtered = ONE_WAY.smooth(y), ONE_WAY.filter(y).probabilities
    assert filtered[1, 2] == smoothed.probabilities[1, 2] == 0
    assert not filtered[1000:, 0].any()
    assert not smoothed.probabilities[1000:, 0].any()
    assert not np.tril(smoothed.transition_counts, -1).any()
    assert_agrees_with_oracle(ONE_WAY, [y])
    assert not routes["raising", "failed"]
    assert not any(count for (_, route), count in routes.items() if route in ("handed back", "in turn"))


@pytest.mark.parametrize("back", [12, 20, 30, 60, 90, 400])
@pytest.mark.parametrize("place", range(1000, 1100, 17))
def test_a_raised_state_that_comes_back_gets_no_credit(routes, back, place):
    """State 0 falls 8 nats a row behind, and later gains as much. Only a floor would let it catch up."""
    y = np.repeat([0.0, 4, 0, 4, 8], [300, place - 300, back, 500, 500])
    assert_agrees_with_oracle(ONE_WAY, [y])
    assert routes["raising", "failed"] or back < 20


def test_only_the_sequences_that_owe_something_to_raising_are_handed_back(routes):
    plain, returning = np.repeat([0.0, 4], [10, 85]), np.repeat([0.0, 4, 0], [5, 50, 40])
    assert_agrees_with_oracle(ONE_WAY, [plain] * 40 + [returning])
    assert routes["smooth", "lanes"]
    assert routes["smooth", "handed back"] == routes["smooth", "serial"] == 1
    assert not routes["raising", "failed"]


def test_a_sequence_that_must_end_in_a_raised_state_is_exact(routes):
    model = wh.HMM([[0.9, 0.05], [0, 1]], wh.Gaussian([0, 4], [1, 1]), initial=0, end=[0.05, 0])
    data = wh.Data(np.full(40 * 90, 4.0), lengths=[90] * 40)
    exact = 90 * (-8 - np.log(2 * np.pi) / 2) + 89 * np.log(0.9) + np.log(0.05)
    assert_close_logs(model.log_likelihood(data, per="sequence"), np.full(40, exact))


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("lengths", [[3000], [90, 0, 70, 1] * 10])
@pytest.mark.parametrize("chain", ["left to right", "sparse"])
def test_states_that_fall_out_of_range_stay_in_the_lanes(routes, chain, lengths, varying):
    check_against_oracle(random_problem(2, chain, "far apart", 9, lengths, varying=varying))
    assert routes["raising", "held"] >= 4
    assert not routes["raising", "failed"]


@pytest.mark.parametrize("family", ["gaussian", "far apart"])
def test_moves_with_few_sources_in_common_are_gathered(routes, family):
    problem = random_problem(3, "scattered", family, 37, [30, 1, 12], ends=True, outliers=True)
    check_against_oracle(problem)
    links = problem.model._process.trellis(problem.data).chain.serial_sums
    assert links.forward.sources.ndim == links.backward.sources.ndim == 2


def test_a_scattered_chain_takes_memory_by_its_moves():
    states, random = 20_000, np.random.default_rng(0)
    sources = np.arange(states).repeat(5)
    matrix = sparse.csr_array((np.full(len(sources), 0.2), (sources, random.integers(states, size=len(sources)))))
    matrix.resize(states, states)
    model = wh.HMM(matrix, wh.Gaussian(random.normal(size=states), np.ones(states)), initial=0)
    model.smooth([0.0])
    links = model._process.chain.serial_sums
    assert sum(array.nbytes for array in (*links.forward[:6], *links.backward[:6])) < 600 * len(sources)


@pytest.mark.parametrize("states", [LANES, 2 * LANES + 3])
@pytest.mark.parametrize("chain", ["mixing", "tiny entries"])
def test_varying_matrices_with_rows_of_a_vector_or_more(routes, chain, states):
    check_against_oracle(random_problem(6, chain, "gaussian", states, [40, 7, 33] * 8, varying=True))
    assert routes["viterbi", "lanes"]
    assert routes["forward", "lanes"] or routes["forward", "handed back"]


def test_weights_above_one_do_not_overflow():
    chain, rows = Chain.of(np.ones(2), np.full((2, 2), 5.0)), 900
    scorer, values = wh.Scores().for_states(2).evidence(wh.Data(np.zeros((rows, 2))), False)
    laws, totals = engine.smoothed(Trellis(chain, evidence_of(scorer, values, 2), rows))
    assert_close_logs(totals, np.log(2) + (rows - 1) * np.log(10))
    np.testing.assert_allclose(laws, 0.5)


def test_many_states():
    check_against_oracle(random_problem(2, "mixing", "gaussian", 70, [3000, 200, 1]))


def test_every_readable_and_converted_type_gives_one_answer():
    model = random_problem(3, "mixing", "poisson", 3, [1]).model
    y = model.simulate(3000, seed=0).observations % 100
    expected = model.smooth(y).probabilities
    for variant in [*(y.astype(kind) for kind in ("u1", "i1", "i4", "u8", "f4", "f8", ">f8")), y.repeat(2)[::2]]:
        np.testing.assert_array_equal(model.smooth(variant).probabilities, expected)


def test_fortran_ordered_arrays_mean_the_same():
    problem = random_problem(4, "mixing", "channels", 5, [50])
    model, y, turn = problem.model, problem.data.values, np.asfortranarray
    emission = wh.Gaussian(turn(model.emission.mean), turn(model.emission.std))
    twin = wh.HMM(turn(model.transition), emission, initial=model.initial)
    np.testing.assert_array_equal(twin.smooth(turn(y)).probabilities, model.smooth(y).probabilities)
    np.testing.assert_array_equal(twin.viterbi(turn(y)).indices, model.viterbi(y).indices)


def test_an_absurd_outlier_leaves_states_of_equal_emission_in_proportion():
    model = wh.HMM(np.eye(2), wh.Gaussian([0, 0], [1, 1]), initial=[0.3, 0.7])
    np.testing.assert_allclose(model.smooth([0.0, 1e30, 0.0]).probabilities, [[0.3, 0.7]] * 3)


def everything(problem):
    model, data = problem.model, problem.data
    smoothed = model.smooth(data)
    return [model.log_likelihood(data), smoothed.probabilities, smoothed.transition_counts, model.viterbi(data).indices]


@pytest.mark.parametrize("lengths", [[300_000], [150] * 2000])
def test_the_number_of_threads_changes_no_bit(lengths):
    problem = random_problem(5, "sticky", "gaussian", 4, lengths, gaps=True)
    previous = wh.set_threads(1)
    try:
        alone = everything(problem)
        wh.set_threads(5)
        np.testing.assert_equal(everything(problem), alone)
    finally:
        wh.set_threads(previous)


def test_concurrent_callers_do_not_disturb_each_other():
    problems = [random_problem(seed, "mixing", "gaussian", 2 + seed, [50_000]) for seed in range(4)]
    with ThreadPoolExecutor(4) as callers:
        np.testing.assert_equal(list(callers.map(everything, problems)), list(map(everything, problems)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_other_processes_get_the_same_answers(method):
    problem = random_problem(6, "mixing", "categorical", 3, [200_000])
    expected = problem.model.log_likelihood(problem.data)
    with multiprocessing.get_context(method).Pool(1) as others:
        assert others.apply_async(problem.model.log_likelihood, [problem.data]).get(120) == expected


def test_an_interrupt_stops_every_thread_at_its_next_step():
    def endless():
        while True:
            if threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGINT)
            yield

    with pytest.raises(KeyboardInterrupt):
        pool.run_tasks([endless() for _ in range(64)])
    pool._helpers.submit(int).result(60)


@pytest.mark.parametrize("kind", ["f8", "f4"])
def test_a_likelihood_needs_no_memory_in_proportion_to_the_data(kind):
    model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 2], [1, 1]))
    y = np.random.default_rng(0).normal(size=12_000_000).astype(kind)
    expected = model.log_likelihood(y.astype(float))
    tracemalloc.start()
    try:
        assert_close_logs(model.log_likelihood(y), expected)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rows", [40, 3000])
def test_a_state_reads_one_emission_and_is_reported_as_another(routes, rows):
    columns, owners, random = np.array([2, 0]), np.array([0, 0, 1, 1, 1]), np.random.default_rng(0)
    reads = columns[owners]
    table, codes = random.dirichlet(np.ones(4), 3).T, random.integers(4, size=rows)
    start, matrix = random.dirichlet(np.ones(5)), random.dirichlet(np.ones(5), 5)
    labels = np.where(random.random(rows) < 0.1, random.integers(2, size=rows), 2).astype(np.int32)
    scores = np.where((labels[:, None] == owners) | (labels[:, None] == 2), np.log(table)[codes][:, reads], -np.inf)
    truth = oracles.log_space(np.log(start), np.log(matrix), np.zeros(5), scores)

    scorer = engine.counting(engine.table_scorer(table, is_log=False, logs=False))
    trellis = Trellis(
        Chain.of(start, matrix),
        evidence_of(engine.TiedScorer(scorer, columns, 3), codes[:, None], 2, labels, owners),
        rows,
    )
    step = engine.e_step(trellis, n_statistics=scorer.parameters.size, smoothed=True)
    assert_close_logs(step.totals, truth.log_likelihood)
    np.testing.assert_allclose(step.smoothed, truth.smoothed @ np.eye(2)[owners], atol=1e-9)
    np.testing.assert_allclose(engine.filtered(trellis)[0], truth.filtered @ np.eye(2)[owners], atol=1e-9)
    counts = np.eye(4)[codes].T @ truth.smoothed @ np.eye(3)[reads]
    np.testing.assert_allclose(step.expectations.statistics.reshape(-1, 3)[:4], counts, atol=1e-9)
    assert bool(routes["smooth", "lanes"]) == (rows > 1000)

"""Chains in continuous time."""

import json
import math
import pickle
from datetime import date

import numpy as np
import oracles
import pytest
from continuous_oracles import check_gradient, check_verbs, generator_of, log_matrices, random_generator
from memory import peak_of
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from problems import assert_close_logs, assert_close_probabilities
from scipy import stats
from scipy.linalg import expm

import wonham as wh
from wonham.chains.continuous_time import matrix_exponential, schedule

Q = generator_of([[0, 0.5, 0.2], [0.3, 0, 0.4], [0.1, 0.6, 0]])
ILLNESS = generator_of([[0, 0.3, 0.05], [0.1, 0, 0.25], [0, 0, 0]])
SEEN = wh.Categorical([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
LEVELS = wh.Gaussian([0, 2, 4], [1, 1, 1])
EFFECTS = np.random.default_rng(1).normal(0, 0.4, (3, 3, 2))
START = [0.5, 0.3, 0.2]


def stamps(kind, rows, seed=0):
    random = np.random.default_rng(seed)
    gaps = {"regular": np.full(rows, 0.25), "repeating": random.integers(0, 4, rows) / 2}
    return gaps.get(kind, random.exponential(0.5, rows)).cumsum()


def patients(model, count, inputs=False):
    random = np.random.default_rng(5)
    drawn = [
        model.simulate(
            8, times=stamps("any", 8, seed) * 2, inputs=random.normal(size=(8, 2)) if inputs else None, seed=seed
        )
        for seed in range(count)
    ]
    joined = {
        name: np.concatenate([getattr(one.data, name) for one in drawn]) for name in ["times", "inputs"][: 1 + inputs]
    }
    return wh.Data(
        np.concatenate([one.observations for one in drawn]), lengths=[len(one.indices) for one in drawn], **joined
    )


@pytest.fixture(params=["kept", "as they come"])
def either_table(request, monkeypatch):
    if request.param != "kept":
        monkeypatch.setattr(schedule, "_TABLE", 0)
    monkeypatch.setattr(schedule, "_FEW_ROWS", 0)


@pytest.fixture(params=["by series", "by powers"])
def either_method(request, monkeypatch):
    for name in ("_MANY_GAPS", "_MANY_GAPS_TO_ADD"):
        monkeypatch.setattr(matrix_exponential, name, 1 if request.param == "by powers" else 10**9)


@pytest.mark.parametrize("seed", range(8))
def test_matrices_are_scipys(seed, either_method):
    random = np.random.default_rng(seed)
    generator, gaps = random_generator(random, 1 + seed, [1, 0.3][seed % 2]), np.r_[0, 10 ** random.uniform(-6, 2, 40)]
    assert_allclose(wh.Rates(generator).matrix(gaps), expm(generator * gaps[:, None, None]), rtol=1e-10, atol=1e-14)


def test_every_entry_is_right_however_small(either_method):
    """A pure birth process has Poisson's probabilities."""
    births, gaps = np.eye(30, k=1), np.array([1e-12, 1e-3, 1, 30, 5000])
    logs = matrix_exponential.exponentials(births, gaps, matrix_exponential.reachable(births)).logs
    assert_allclose(logs[:, 0, :-1], stats.poisson.logpmf(np.arange(29), gaps[:, None]), rtol=1e-12, atol=1e-13)
    assert (logs[:, 1:, 0] == -np.inf).all()


@pytest.mark.parametrize("longest", [1e-4, 3.99, 50])
def test_small_entries_that_fit_a_double_are_right(longest, either_method):
    births, gaps = np.eye(20, k=1), np.linspace(0.1, 1, 19) * longest
    matrices = matrix_exponential.exponentials(births, gaps, matrix_exponential.reachable(births))
    assert not matrices.is_log
    assert_allclose(matrices.entries[:, 0, :-1], stats.poisson.pmf(np.arange(19), gaps[:, None]), rtol=1e-12)


def test_a_rate_times_a_gap_may_overflow(either_method):
    rates = wh.Rates(np.array([[-1, 1], [3, -3]]) * 1e299)
    assert_allclose(rates.matrix(1e299), [[0.75, 0.25]] * 2, rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_total_occupations_are_van_loans_integrals(seed, either_method):
    """With odd seeds, the matrices leave out one more state, which is never left."""
    random, kept = np.random.default_rng(seed), 1 + seed
    rates = np.maximum(random_generator(random, size := kept + seed % 2, [1, 0.4][seed // 2 % 2]), 0)
    rates[kept:] = 0
    gaps, generator, expected = np.r_[0, 10 ** random.uniform(-3, 1.3, 36)], generator_of(rates), 0
    matrices = matrix_exponential.exponentials(rates, gaps, matrix_exponential.reachable(rates[:kept, :kept]))
    assert_allclose(matrices.entries, expm(generator * gaps[:, None, None])[:, :kept, :kept], rtol=1e-9, atol=1e-14)
    directions = random.random(matrices.entries.shape) * (matrices.entries > 0)
    for gap, direction in zip(gaps, directions, strict=True):
        pair = np.block([[generator.T, np.pad(direction, (0, size - kept))], [0 * generator, generator.T]])
        expected += expm(pair * gap)[:size, size:] * (rates + np.eye(size))
    found = matrix_exponential.total_occupations(rates, gaps, matrices, directions * matrices.entries)
    assert_allclose(found, expected[:kept, :kept], rtol=1e-10, atol=1e-13)


def test_one_chain_serves_several_grids_and_starts():
    rates, y = wh.Rates(Q), np.array([0.3, 2.0, 4.1, 1.0])
    for gap, start in [(1.0, START), (2.0, START), (2.0, START[::-1]), (2.0, None), (1.0, None)]:
        found = wh.HMM(rates, LEVELS, initial=start).log_likelihood(wh.Data(y, times=np.arange(4) * gap))
        assert_allclose(found, wh.HMM(expm(np.array(Q) * gap), LEVELS, initial=start).log_likelihood(y), rtol=1e-12)


@pytest.mark.parametrize("kind", ["regular", "repeating", "distinct"])
@pytest.mark.parametrize("rows", [1, 40, 3000])
def test_verbs_agree_with_the_oracle(kind, rows, either_table):
    model, times = wh.HMM(wh.Rates(Q), LEVELS), stamps(kind, rows)
    y = np.array(model.simulate(rows, times=times, seed=1).observations)
    y[3::7] = np.nan
    expected = check_verbs(model, wh.Data(y, times=times), log_matrices(Q, times), oracles.scores_of(LEVELS, y))
    assert_close_probabilities(model.filter(wh.Data(y, times=times)).predicted, expected.predicted)
    assert_allclose(model.initial @ Q, 0, atol=1e-15)


def test_a_rows_covariates_act_on_the_gap_before_it(either_table):
    random, times = np.random.default_rng(0), stamps("repeating", 60)
    x, y = random.integers(0, 2, (60, 2)).astype(float), random.normal(2, 2, 60)
    generators = np.array([generator_of(Q * np.exp(EFFECTS @ (row - [1, 2]))) for row in x])
    x[0] = np.nan
    model = wh.HMM(wh.Rates(Q, coefficients=EFFECTS, centre=[1, 2]), LEVELS, initial=START)
    check_verbs(model, wh.Data(y, times=times, inputs=x), log_matrices(generators, times), oracles.scores_of(LEVELS, y))
    assert_allclose(model.transition.given(x[5]), generators[5])


@pytest.mark.parametrize("name", ["ct_defective_generator", "ct_stiff_long_gap", "ct_survives_long_gap"])
def test_published_edge_cases(shared, name, either_table, either_method):
    case = json.loads((shared / "edge" / f"{name}.json").read_text())
    parts, expected = case["model"], case["expected"]
    model = wh.HMM(wh.Rates(parts["rates"]), LEVELS.from_document(parts["emission"]), initial=parts["initial"])
    data = wh.Data(case["observations"], times=case["times"])
    assert_close_logs(model.log_likelihood(data), expected["log_likelihood"])
    assert_close_probabilities(model.filter(data).probabilities[-1], expected["filtered_last"])
    assert_close_probabilities(model.smooth(data).probabilities[0], expected["smoothed_first"])
    assert model.viterbi(data).indices.tolist() == [state for state, count in expected["viterbi"] for _ in range(count)]
    assert_close_logs(model.viterbi(data).log_probability, expected["viterbi_log_probability"])


def test_published_unsorted_times(shared):
    case = json.loads((shared / "edge" / "ct_unsorted_times.json").read_text())
    with pytest.raises(wh.DataError, match=r"position 2: 1\.0 follows 2\.0"):
        wh.Data(case["observations"], times=case["times"])


def test_a_grid_is_a_fixed_chain_unless_it_is_uneven_beyond_rounding():
    def is_fixed(times):
        return (
            wh.HMM(wh.Rates(Q), LEVELS)._process.trellis(wh.Data(np.zeros(len(times)), times=times)).chain.varying
            is None
        )

    grid = np.arange(100_000) * 0.001
    assert all(map(is_fixed, [grid, grid - 50, np.linspace(3, 7, 999), np.arange(9), np.full(9, 0.001).cumsum()]))
    assert not any(map(is_fixed, [grid + 1e-11 * (grid == 50), grid + 1.7e9, np.r_[:9, 10]]))


def test_memory_does_not_grow_with_the_number_of_distinct_gaps():
    """Each thread holds the matrices of one call. How many hold theirs at once is up to the system's scheduler."""
    model = wh.HMM(wh.Rates(Q), LEVELS)

    def peak(rows, threads):
        data, previous = wh.Data(np.zeros(rows), times=stamps("distinct", rows)), wh.set_threads(threads)
        try:
            return peak_of(lambda: model.log_likelihood(data))
        finally:
            wh.set_threads(previous)

    most = 1.25 * peak(500_000, 1) + 2**20
    assert peak(1_500_000, 1) < most
    assert peak(4_500_000, 1) < most
    assert peak(4_500_000, 2) < 2 * most


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (np.array(["2020-01-01", "2020-01-03", "2020-01-10"], "datetime64[D]"), "days"),
        (np.array(["2020-01-01T00", "2020-01-01T02", "2020-01-01T09"], "datetime64[ns]"), "hour"),
        (np.datetime64("2020-01-01", "ns") + np.array([0, 2, 9]), "nanosecond"),
        ([date(2020, 1, 1), date(2020, 1, 15), date(2020, 3, 4)], "week"),
        (np.array([60, 180, 600], "timedelta64[s]"), "minute"),
        (np.array([250, 252, 259], np.uint16), "year"),
    ],
)
def test_times_come_in_any_form(times, unit):
    model, y = wh.HMM(wh.Rates(Q, unit=unit), LEVELS), [0.1, 2.5, 3.0]
    assert_close_logs(
        model.log_likelihood(wh.Data(y, times=times)), model.log_likelihood(wh.Data(y, times=[0, 2.0, 9]))
    )
    drawn = model.simulate(3, times=times, seed=0)
    assert drawn.jumps.times[0] == drawn.data.times[0]
    assert drawn.jumps.times[-1] <= drawn.data.times[-1]
    smoothed = model.smooth(drawn.data)
    assert_close_probabilities(smoothed.at(times), smoothed.probabilities)


def test_an_exact_entry_is_a_density_and_a_missing_row_changes_nothing(either_table):
    model = wh.HMM(wh.Rates(ILLNESS, exact=True), wh.Categorical(np.eye(3)), initial=0)
    expected = expm(ILLNESS)[0, 1] * (expm(ILLNESS * 2.5) @ ILLNESS)[1, 2]
    assert_close_logs(model.log_likelihood(wh.Data([0, 1, 2], times=[0, 1, 3.5])), math.log(expected))
    assert_close_logs(model.log_likelihood(wh.Data([0, 1, None, 2], times=[0, 1, 2, 3.5])), math.log(expected))
    assert_close_logs(
        model.log_likelihood(wh.Data([None] * 3, times=[0, 1, 3.5], labels=[0, 1, 2])), math.log(expected)
    )
    assert_close_probabilities(model.filter(wh.Data([0, 1, 2], times=[0, 1, 3.5])).predicted[2], expm(ILLNESS * 2.5)[1])
    ahead = model.forecast(wh.Data([0, 1], times=[0, 1]), steps=2, times=[2, 6])
    assert_close_probabilities(ahead.probabilities, [expm(ILLNESS)[1], expm(ILLNESS * 5)[1]])


def test_an_exact_entry_must_show_in_the_data():
    model = wh.HMM(wh.Rates(ILLNESS, exact=True), LEVELS, initial=0)
    with pytest.raises(wh.DataError, match=r"position 1 does not tell whether state 2"):
        model.filter(wh.Data([0.0, 3.0], times=[0, 1]))


GRADIENTS = {
    "stationary": (wh.HMM(wh.Rates(Q), LEVELS), False),
    "exact": (wh.HMM(wh.Rates(ILLNESS, exact=[2]), SEEN, initial=[0.7, 0.3, 0]), False),
    "covariates": (wh.HMM(wh.Rates(ILLNESS, exact=True, coefficients=EFFECTS, centre=[1, 0]), SEEN, initial=0), True),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_the_gradient_is_exact(name, either_table, either_method):
    model, inputs = GRADIENTS[name]
    data = patients(model, 12, inputs)
    check_gradient(model, data.replaced(weights=np.linspace(0.5, 2, 12)))


def test_the_gradient_is_exact_on_a_grid_and_beyond_the_range_of_doubles():
    model = GRADIENTS["stationary"][0]
    check_gradient(model, model.simulate(50, times=stamps("regular", 50), seed=0).data)
    for exact in (None, True):
        model = wh.HMM(wh.Rates(ILLNESS * 10, exact=exact), SEEN, initial=0)
        check_gradient(model, wh.Data([0, 1, 0, 2], times=[0, 0.1, 500, 501]))
    check_gradient(model, wh.Data([0, 1, 2], times=[0, 0.1, 500]))
    check_gradient(wh.HMM(wh.Rates(ILLNESS * 10), SEEN, initial=0), wh.Data([0, 1, 0], times=[0, 500, 1000]))


def test_fully_seen_lifetimes_give_the_textbook_rate_and_error():
    lifetimes = np.random.default_rng(0).exponential(4e6, 50)
    data = wh.Data([0, 1] * 50, lengths=[2] * 50, times=np.c_[np.zeros(50), lifetimes].ravel())
    fit = wh.HMM(wh.Rates([[-1, 1], [0, 0]], exact=True), wh.Categorical(np.eye(2)), initial=0).fit(data)
    assert_allclose(fit.model.expected_durations(), [lifetimes.mean(), np.inf], 1e-7)
    assert_allclose(fit.standard_errors()["sojourn"], [lifetimes.mean() / math.sqrt(50), 0], 1e-4)
    assert_allclose(fit.intervals()["sojourn"].upper, [lifetimes.mean() * math.exp(1.959964 / 50**0.5), np.inf], 1e-4)
    assert "sojourn[0]" in fit.summary()


@pytest.mark.parametrize("initial", ["free", "stationary"])
def test_a_search_finds_the_optimum_in_any_unit_of_time(initial):
    model, times = wh.HMM(wh.Rates(Q / 3), wh.Gaussian([0, 3, 6], 1)), stamps("distinct", 600)
    data = model.simulate(600, times=times, seed=2).data
    near = model.fit(data, initial=initial)
    found = wh.fit(wh.Data(data.values, times=times * 1e6), 3, transition=wh.Rates, initial=initial, effort=0.3)
    assert found.converged
    assert_allclose(found.log_likelihood, near.log_likelihood, atol=1e-5)
    assert_allclose(np.asarray(found.model.transition) * 1e6, near.model.transition, atol=1e-3)


def test_a_summary_shows_a_start_that_the_data_barely_prefers():
    model = wh.HMM(wh.Rates([[-1, 1], [1, -1]]), wh.Gaussian([0, 1], 1), initial=[0.5, 0.5])
    fit = model.fit(wh.Data([0.0, 1.0], times=[0, 9]), fixed=["transition", "emission"], initial="free")
    assert [line.split()[1] for line in fit.summary().splitlines() if "initial[" in line] == ["1", "0"]


def test_plain_em_never_falls():
    model = GRADIENTS["exact"][0]
    history = model.fit(patients(model, 30), method="em", max_iterations=15, tolerance=0).history
    assert len(history) == 16
    assert (np.diff(history) > 0).all()


@pytest.mark.parametrize("name", GRADIENTS)
def test_the_law_between_rows_is_that_of_a_missing_row(name):
    model, inputs = GRADIENTS[name]
    for data in map(patients(model, 4, inputs).__getitem__, range(4)):
        times = np.linspace(data.times[0], data.times[-1] + 2 * (not inputs), 7)[1:-1]
        places = data.times.searchsorted(times)
        wider = wh.Data(
            np.insert(data.values.astype(float), places, np.nan, 0),
            times=np.insert(data.times, places, times),
            inputs=np.insert(data.inputs, places, data.inputs[places], 0) if inputs else None,
        )
        for verb in (model.filter, model.smooth):
            assert_close_probabilities(verb(data).at(times), verb(wider).probabilities[places + np.arange(5)])
            assert_close_probabilities(verb(data).at(data.times), verb(data).probabilities)


def test_jumps_have_the_right_waits_and_targets():
    times = np.linspace(10, 9000, 500)
    drawn = wh.HMM(wh.Rates(Q), LEVELS).simulate(500, times=times, seed=0)
    path = drawn.jumps
    assert_array_equal(drawn.indices, path.indices[path.times.searchsorted(times, "right") - 1])
    for state in range(3):
        visits = path.indices[:-1] == state
        assert stats.kstest(np.diff(path.times)[visits] * -Q[state, state], "expon").pvalue > 0.01
        counts = np.delete(np.bincount(path.indices[1:][visits], minlength=3), state)
        assert stats.chisquare(counts, np.delete(Q[state], state) / -Q[state, state] * counts.sum()).pvalue > 0.01


def test_simulated_covariates_act_on_the_gap_before_their_row():
    model = wh.HMM(wh.Rates([[-2, 2], [2, -2]], coefficients=np.ones((2, 2))), wh.Gaussian([0, 1], 1), initial=0)
    x = np.arange(4001) % 2
    rows = np.ceil(model.simulate(4001, times=np.arange(4001), inputs=x, seed=0).jumps.times[1:]).astype(int)
    assert_allclose(np.bincount(x[rows]), [4000, 4000 * math.e], rtol=0.05)


def test_a_simulation_stops_at_an_exact_entry():
    drawn = GRADIENTS["exact"][0].simulate(200, times=np.arange(200), seed=0)
    assert drawn.indices[-1] == 2 not in drawn.indices[:-1]
    assert_array_equal(drawn.data.times, [*range(len(drawn.indices) - 1), drawn.jumps.times[-1]])


def test_a_chain_too_fast_to_follow_is_still_drawn_at_the_rows():
    drawn = wh.HMM(wh.Rates([[-1e12, 1e12], [3e12, -3e12]]), wh.Gaussian([0, 1], 1)).simulate(
        4000, times=range(4000), seed=0
    )
    assert drawn.indices.mean() == pytest.approx(0.25, abs=0.03)
    assert drawn.jumps is None


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_stream_is_the_batch_filter(name, tmp_path):
    model, inputs = GRADIENTS[name]
    for data in map(patients(model, 3, inputs).__getitem__, range(3)):
        live, laws = model.stream(lag=1), []
        for row, time in enumerate(data.times):
            laws.append(live.update(data.values[row, 0], time=time, inputs=data.inputs[row] if inputs else None))
            live.save(tmp_path / "live.json")
            live = wh.load_stream(tmp_path / "live.json")
        assert_close_probabilities(laws, model.filter(data).probabilities)
        assert_close_probabilities(live.lagged, model.smooth(data).probabilities[-2])
        assert_close_logs(live.log_likelihood, model.log_likelihood(data))


def test_saved_models_open(tmp_path):
    rates = wh.Rates(ILLNESS, unit="year", exact=True, coefficients=np.ones((3, 3)), centre=50, inputs="age")
    model = wh.HMM(rates, SEEN, initial=0)
    model.save(tmp_path / "model.json")
    for opened in (
        *map(wh.load, [tmp_path / "model.json", SAVED / "rates.toml"]),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_equal(opened.transition.arguments(), rates.arguments())


@pytest.mark.parametrize(
    ("generator", "options", "message"),
    [
        ([[-1, 1], [2, -1]], {}, r"Row 1 of the generator sums to 1; it must sum to 0, with -2 on"),
        ([[-1e-9, 2e-9], [1, -1]], {}, "Row 0 of the generator sums to 1e-09"),
        (Q.T, {}, "transpose"),
        ([[0.9, 0.1], [0.2, 0.8]], {}, "are probabilities"),
        ([[1, -1], [0, 0]], {}, r"generator\[0, 1\] is -1"),
        ([[-1, 1]], {}, "square"),
        (np.zeros((257, 257)), {}, "the most is 256"),
        (Q, {"unit": "dya"}, "Did you mean 'day'"),
        (Q, {"exact": True}, "no row of the generator is all zeros"),
        (ILLNESS, {"exact": [1]}, "row 1 of the generator is not all zeros"),
        (ILLNESS, {"exact": -1}, "from 0 to 2"),
        (Q, {"coefficients": np.ones((2, 3))}, r"of shape \(3, 3, covariates\)"),
        (Q, {"coefficients": EFFECTS, "centre": 1}, "centre has 1 entries"),
    ],
)
def test_bad_rates_are_refused(generator, options, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.Rates(generator, **options)


def test_before_is_refused():
    with pytest.raises(wh.ModelError, match="give initial=, not before="):
        wh.HMM(wh.Rates(Q), LEVELS, before=0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give times="),
        ({"times": [0, np.nan, 2]}, "time at position 1 is nan"),
        ({"times": [0, None, 2]}, "time at position 1 is nan"),
        ({"times": [0, 1, np.inf], "lengths": [2, 1]}, "time at position 0 of sequence 1 .* is inf"),
        ({"times": ["a", "b", "c"]}, "'a' at position 0 must be a number or a date"),
        ({"times": np.arange(3).astype("datetime64[D]")}, "unit='day'"),
        ({"times": [0, 1, 2]}, "give inputs="),
        ({"times": [0, 1, 2], "inputs": [1, 2, None]}, "position 2 is missing"),
    ],
)
def test_bad_data_is_refused(keywords, message):
    model = wh.HMM(wh.Rates(Q, coefficients=EFFECTS[..., 0]), LEVELS, initial=0)
    with pytest.raises(wh.DataError, match=message):
        model.filter(wh.Data([0, 1, 2], **keywords))


def test_a_time_without_a_law_is_refused():
    result = wh.HMM(wh.Rates(Q), LEVELS).smooth(wh.Data([0, 1, 2], times=[1, 2, 0], lengths=[2, 1]))
    with pytest.raises(wh.DataError, match="choose one"):
        result.at(1.5)
    with pytest.raises(wh.DataError, match=r"0\.5 must be finite, and no earlier than the first, 1"):
        result[0].at([1.5, 0.5])


def test_a_vast_rate_times_a_vast_effect_is_an_instant_jump():
    chain = wh.Rates([[-1e88, 1e88], [0, 0]], coefficients=[[[0], [590]], [[0], [0]]])
    data = wh.Data([0.0, 0.0], times=[0, 1], inputs=[1.0, 1.0])
    laws = wh.HMM(chain, wh.Gaussian([0, 0], [1, 1]), initial=0).filter(data).probabilities
    assert_allclose(laws, np.eye(2), atol=1e-12)

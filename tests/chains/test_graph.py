"""Graphs, against a list of all their paths and against a plain log-space recursion over their nodes."""

import json
import math
import pickle
from collections import Counter, defaultdict

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import assert_close_logs, assert_close_probabilities
from scipy import stats

import wonham as wh


def random_model(seed, states=3, silent=3, rows=3, has_end=True, density=0.6, spread=1.0):
    """Some states share rows, some rows are unused, and the start and the end may or may not be silent."""
    random = np.random.default_rng(seed)
    emitting, quiet = [f"e{k}" for k in range(states)], [f"s{k}" for k in random.permutation(silent)]
    edges, end = {}, None
    for node in emitting + quiet:
        later = quiet if node in emitting else quiet[quiet.index(node) + 1 :]
        targets = [other for other in emitting + later if random.random() < density]
        following = emitting[(emitting.index(node) + 1) % states] if node in emitting else emitting[0]
        targets = list(
            dict.fromkeys([*targets, following, *["out"] * (has_end and node in (emitting[-1], *quiet[-1:]))])
        )
        edges |= dict(zip([(node, target) for target in targets], random.dirichlet(np.ones(len(targets))), strict=True))
    if has_end:
        end = [["out"], "out", ["out", "e0"]][seed % 3]
    start = [[*quiet, "e0"][0], "e0", {"e0": 0.3, [*quiet, "e1"][0]: 0.7}][seed // 3 % 3]
    emits = dict(zip(emitting, random.integers(rows, size=states).tolist(), strict=True))
    return wh.HMM(wh.Graph(edges, start=start, end=end, emits=emits), wh.Gaussian(random.normal(size=rows) * spread, 1))


def weights_of(nodes):
    return nodes if isinstance(nodes, dict) else dict.fromkeys([nodes] if isinstance(nodes, str) else nodes, 1.0)


def all_paths(model, y):
    """Each path of nodes, with its joint probability."""
    given, leaving = model.transition.arguments(), defaultdict(list)
    for (source, target), weight in given["edges"].items():
        leaving[source].append((target, weight))
    stack = [((node,), 0, weight) for node, weight in weights_of(given["start"]).items()]
    while stack:
        nodes, row, weight = stack.pop()
        if (read := given["emits"].get(nodes[-1])) is not None:
            if row == len(y):
                continue
            row, weight = row + 1, weight * stats.norm.pdf(y[row], model.emission.mean[read])
        if row == len(y) and (given["end"] is None or nodes[-1] in weights_of(given["end"])):
            yield nodes, weight * (1 if given["end"] is None else weights_of(given["end"])[nodes[-1]])
        if row < len(y) or given["end"] is not None:
            stack += [((*nodes, target), row, weight * share) for target, share in leaving[nodes[-1]]]


@pytest.mark.parametrize("seed", range(27))
def test_every_verb_agrees_with_a_list_of_all_the_paths(seed):
    model = random_model(seed, silent=[2, 0, 3][seed // 9], has_end=seed % 4 > 0, density=0.45)
    y, graph = np.random.default_rng(seed).normal(size=3), model.transition
    paths = dict(all_paths(model, y))
    total, best = sum(paths.values()), max(paths, key=paths.get)
    assert_close_logs(model.log_likelihood(y), math.log(total))
    path = model.viterbi(y)
    assert tuple(path.nodes) == best
    assert_close_logs(path.log_probability, math.log(paths[best]))

    smoothed, pairs, taken = np.zeros((3, 3)), np.zeros((2, 3, 3)), Counter()
    summed, highest = Counter(), Counter()
    for nodes, weight in paths.items():
        states = tuple(model.states.index(node) for node in nodes if node in graph.emits)
        smoothed[range(3), states] += weight / total
        pairs[range(2), states[:-1], states[1:]] += weight / total
        summed[states], highest[states] = summed[states] + weight, max(highest[states], weight)
        for edge in zip(nodes, nodes[1:], strict=False):  # noqa: RUF007
            taken[edge] += weight / total
    result = model.smooth(y)
    assert_close_probabilities(result.probabilities, smoothed)
    assert_close_probabilities(result.pairwise(), pairs)
    assert_close_probabilities(result.transition_counts, pairs.sum(axis=0))
    assert_close_probabilities(np.exp(model.filter(y).log_alpha + result.log_beta) / total, smoothed)
    assert_close_logs(model.best_paths(y, 3).log_probability, np.log(sorted(highest.values(), reverse=True)[:3]))
    drawn = model.sample_paths(y, 5, seed=0)
    assert_close_logs(drawn.log_probability, [math.log(summed[tuple(states)]) for states in drawn.indices.T])

    fitted = model.fit(y, fixed="emission.std", method="em", max_iterations=1).model
    for edge, weight in fitted.transition.edges.items():
        if out := sum(count for (source, _), count in taken.items() if source == edge[0]):
            assert_allclose(weight, taken[edge] / out, atol=1e-9)
    by_row = smoothed @ np.eye(3)[list(graph.emits.values())]
    used = by_row.sum(axis=0) > 0
    assert_allclose(fitted.emission.mean[used], (y @ by_row)[used] / by_row.sum(axis=0)[used], atol=1e-9)


def eliminated(model, add):
    """The start, the moves and the end in logarithms, with the silent nodes taken out one by one."""
    given, nodes = model.transition.arguments(), [*model.transition.nodes, "<", ">"]
    edges = given["edges"] | {("<", node): weight for node, weight in weights_of(given["start"]).items()}
    edges |= {(node, ">"): weight for node, weight in weights_of(given["end"] or model.states).items()}
    logs, states = np.full((len(nodes),) * 2, -np.inf), len(model.states)
    for (source, target), weight in edges.items():
        logs[nodes.index(source), nodes.index(target)] = math.log(weight)
    for node in range(states, len(nodes) - 2):
        logs = add(logs, logs[:, node, None] + logs[node])
    return logs[-2, :states], logs[:states, :states], logs[:states, -1]


@pytest.mark.parametrize(("seed", "lengths"), [(0, [700]), (1, [40] * 30), (5, [300, 5, 200])])
@pytest.mark.parametrize(("has_end", "spread"), [(True, 1), (False, 1), (True, 40)])
def test_long_sequences_and_batches_on_wide_graphs(routes, seed, lengths, has_end, spread):
    model, random = random_model(seed, 21, 19, 30, has_end, 0.15, spread), np.random.default_rng(seed)
    data = wh.Data(y := random.normal(size=sum(lengths)) * spread, lengths=lengths)
    scores = np.split(
        oracles.scores_of(model.emission, y)[:, list(model.transition.emits.values())], data.offsets[1:-1]
    )
    sums, maxima = (
        [oracles.log_space(*chain, own) for own in scores]
        for chain in (eliminated(model, np.logaddexp), eliminated(model, np.maximum))
    )
    assert_close_logs(model.log_likelihood(data, "sequence"), [truth.log_likelihood for truth in sums])
    filtered = model.filter(data)
    for name, found in [("filtered", filtered.probabilities), ("predicted", filtered.predicted)]:
        assert_close_probabilities(found, np.concatenate([getattr(truth, name) for truth in sums]))
    assert_close_probabilities(model.smooth(data).probabilities, np.concatenate([truth.smoothed for truth in sums]))
    for path, truth, own in zip(model.viterbi(data), maxima, scores, strict=True):
        nodes, edges = path.nodes.tolist(), model.transition.edges
        along = sum(math.log(edges[edge]) for edge in zip(nodes, nodes[1:], strict=False))  # noqa: RUF007
        along += own[range(len(own)), path.indices].sum() + math.log(weights_of(model.transition.start)[nodes[0]])
        assert_close_logs([path.log_probability, along], truth.best)


@pytest.mark.parametrize("seed", [0, 4, 7])
def test_a_graph_streams_forecasts_and_simulates_as_its_matrix_does(seed, tmp_path):
    model = random_model(seed, has_end=False)
    start, moves, _ = eliminated(model, np.logaddexp)
    emission = wh.Gaussian(model.emission.mean[list(model.transition.emits.values())], 1)
    plain = wh.HMM(np.exp(moves), emission, initial=np.exp(start), states=model.states)
    drawn = model.simulate(20_000, seed=0)
    counts = np.bincount(3 * drawn.indices[:-1] + drawn.indices[1:], minlength=9).reshape(3, 3)
    assert_allclose(counts / counts.sum(), plain.stationary()[:, None] * plain.transition, atol=0.015)
    y = drawn.observations[:60]
    assert_allclose(model.stationary(), plain.stationary())
    assert_allclose(model.residuals(y), plain.residuals(y))
    assert_allclose(model.filter(y).time_to("e1").mean, plain.filter(y).time_to("e1").mean)
    ahead, expected = model.forecast(y, steps=3), plain.forecast(y, steps=3)
    assert_allclose([ahead.mean, ahead.quantile(0.1)], [expected.mean, expected.quantile(0.1)])
    assert_allclose(ahead.cumulative().std, expected.cumulative().std)

    live = model.stream(lag=2)
    live.update(y[0])
    live.extend(y[1:50])
    live.forecast(steps=1)
    live.save(tmp_path / "stream.json")
    live = wh.load_stream(tmp_path / "stream.json")
    assert_close_probabilities([live.update(value) for value in y[50:]], plain.filter(y).probabilities[50:])
    assert_close_probabilities(live.lagged, plain.smooth(y).probabilities[-3])
    assert_close_logs(live.log_likelihood, plain.log_likelihood(y))
    online = model.online(batch=50)
    online.update(drawn.observations[:300])
    assert online.model.transition.edges != model.transition.edges


EDGES = {("in", "a"): 1, ("a", "a"): 0.7, ("a", "gap"): 0.3, ("gap", "b"): 0.6, ("gap", "c"): 0.4}
EDGES |= {("b", "b"): 0.5, ("b", "c"): 0.5, ("c", "c"): 0.6, ("c", "out"): 0.4}
SMALL = {"start": "in", "end": "out", "emits": {"a": 1, "b": 0, "c": 1}}


@pytest.mark.parametrize(
    "emission", [wh.Gaussian([0, 4], 1), wh.Gamma([3, 30], 1), wh.Categorical([[0.9, 0.1], [0.1, 0.9]])]
)
def test_fits_reach_one_optimum_and_name_their_edges(emission):
    model = wh.HMM(wh.Graph(EDGES, **SMALL), emission)
    data = wh.Data.from_sequences([model.simulate(100, seed=seed).observations for seed in range(150)])
    fit = model.fit(data)
    assert_allclose(model.fit(data, method="quasi-newton").log_likelihood, fit.log_likelihood, atol=1e-3)
    assert_allclose(
        wh.fit(data, emission=type(emission), transition=model.transition).log_likelihood, fit.log_likelihood, atol=1e-3
    )
    error = fit.standard_errors()["transition"]["gap", "b"]
    assert 0.035 < error < 0.15
    assert abs(fit.model.transition.edges["gap", "b"] - 0.6) < 3 * error
    assert "transition[gap, b]" in fit.summary()
    assert model.fit(data, fixed={"transition[gap, b]": 0.25}).model.transition.edges["gap", "c"] == 0.75
    assert pickle.loads(pickle.dumps(fit)).model.log_likelihood(data) == pytest.approx(fit.log_likelihood)


def test_end_probabilities_are_learnt_like_those_of_a_matrix():
    graph = wh.Graph({(0, 0): 0.5, (0, 1): 0.4, (1, 1): 0.7}, start=0, end={0: 0.1, 1: 0.3}, emits=[0, 1])
    plain = wh.HMM([[0.5, 0.4], [0, 0.7]], wh.Poisson([1, 6]), initial=0, end=[0.1, 0.3])
    data = wh.Data.from_sequences([plain.simulate(50, seed=seed).observations for seed in range(30)])
    fitted, expected = (
        one.fit(data, method="em", max_iterations=3).model for one in (wh.HMM(graph, plain.emission), plain)
    )
    assert_allclose(fitted.end, expected.end)


def test_scores_may_have_columns_that_no_node_reads():
    scores = np.random.default_rng(0).normal(size=(6, 4))
    model = wh.HMM(wh.Graph(EDGES, **SMALL), wh.Scores())
    assert model.log_likelihood(scores) == model.log_likelihood(scores[:, :2])
    assert model.fit(scores).log_likelihood == model.fit(scores[:, :2]).log_likelihood
    assert pickle.loads(pickle.dumps(model)).viterbi(scores).nodes[-1] == "out"


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (EDGES | {("gap", "b"): 0.1, ("gap", "x"): 0.5, ("x", "gap"): 1}, {}, "silent nodes 'gap', 'x' form a cycle"),
        (EDGES | {("c", "c"): 1, ("c", "out"): 0}, {}, "The end, 'out', cannot be reached.*as far as 'c'"),
        (EDGES | {("a", "a"): 0.9}, {}, "edges out of 'a' sum to 1.2"),
        (EDGES | {("a", "a"): -1}, {}, r"edges\[\('a', 'a'\)\] is -1"),
        (EDGES, {"end": None}, "No edge leaves the node 'out'"),
        (EDGES, {"start": "begin"}, "start names the node 'begin'"),
        (EDGES, {"start": "out"}, "No node that emits can be reached"),
        (EDGES, {"emits": {"a": 0, "b": 2, "c": 0}}, "'b' reads row 2 of the emission"),
        (EDGES, {"emits": {"a": 0, "b": 0, "c": 0, "d": 1}}, "'d', which is on no edge"),
        ({"a": {"b": 1}}, {}, "must map pairs of nodes"),
    ],
)
def test_a_fault_in_a_graph_is_named(edges, options, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.HMM(wh.Graph(edges, **SMALL | options), wh.Gaussian([0, 4], 1))


def test_a_model_leaves_the_start_the_end_and_the_names_to_its_graph():
    graph, emission = wh.Graph(EDGES, **SMALL), wh.Gaussian([0, 4], 1)
    for options in ({"initial": "a"}, {"end": [0, 0, 1]}, {"states": ["x", "y", "z"]}):
        with pytest.raises(wh.ModelError, match="Graph"):
            wh.HMM(graph, emission, **options)
    model, data = wh.HMM(graph, emission), wh.Data([4.0, 4, 4], lengths=[2, 1])
    assert model.log_likelihood(data) == -np.inf
    with pytest.raises(wh.DataError, match=r"sequence 1.*needs at least 2 rows"):
        model.viterbi(data)


def test_a_graph_is_drawn_with_its_silent_nodes(tmp_path):
    model = wh.HMM(wh.Graph(EDGES, **SMALL), wh.Gaussian([0, 4], 1))
    dot = model.diagram().to_dot()
    assert (dot.count("(silent)"), dot.count("->"), dot.count("mean: 4")) == (3, len(EDGES) + 2, 2)
    assert "gap" in model._repr_html_()
    assert "grey nodes are silent" in " ".join(text.get_text() for text in model.plot().axes[0].texts)
    model.report([4.0, 0.2, 3.9]).save(tmp_path / "report.html")
    assert "gap" in (tmp_path / "report.html").read_text(encoding="utf-8")
    model.viterbi([4.0, 0.2, 3.9]).plot()


def test_a_damaged_file_is_refused_or_is_a_model(tmp_path):
    model, random, path = random_model(7), np.random.default_rng(0), tmp_path / "graph.json"
    for name in ("graph.toml", "graph.json"):
        model.save(tmp_path / name)
        assert wh.load(tmp_path / name).transition.arguments() == model.transition.arguments()
    text, refused = path.read_text(), 0
    junk = [
        None,
        True,
        -1,
        0,
        0.5,
        1e400,
        10**30,
        "",
        "e0",
        "s1",
        "out",
        [],
        [[]],
        {},
        {"e0": 1},
        ["e0", "e0"],
        [["e0"]],
    ]
    for _ in range(600):
        document = json.loads(text)
        holder, key = document, "transition"
        while isinstance(inner := holder[key], dict | list) and (holder is document or random.random() < 0.7):
            holder, key = (
                inner,
                list(inner if isinstance(inner, dict) else range(len(inner)))[random.integers(len(inner))],
            )
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = junk[random.integers(len(junk))]
        path.write_text(json.dumps(document))
        try:
            assert wh.load(path).log_likelihood([0.1, 0.5, 0.2]) < 0
        except wh.ModelError:
            refused += 1
    assert 400 < refused < 600


@pytest.mark.parametrize("length", [60, 3])
def test_a_batch_on_a_profile_is_exact_whether_or_not_it_stays_in_the_lanes(routes, length):
    """A short sequence must take nearly every delete state, which lies far below any floor."""
    edges = {(f"{kind}{j}", f"M{j + 1}"): 0.99 if j < 60 else 1 for kind in "MD" for j in range(kind == "D", 61)}
    edges |= {(f"{kind}{j}", f"D{j + 1}"): 0.01 for kind in "MD" for j in range(kind == "D", 60)}
    random = np.random.default_rng(0)
    graph = wh.Graph(edges, start="M0", end="M61", emits=[f"M{j}" for j in range(1, 61)])
    model = wh.HMM(graph, wh.Gaussian(means := random.normal(size=60) * 3, 1))
    sequences = [random.normal(means[np.sort(random.choice(60, length - 1, replace=False))]) for _ in range(300)]
    totals, chain = model.log_likelihood(wh.Data.from_sequences(sequences), "sequence"), eliminated(model, np.logaddexp)
    truths = [oracles.log_space(*chain, oracles.scores_of(model.emission, y)) for y in sequences[:5]]
    assert_close_logs(totals[:5], [truth.log_likelihood for truth in truths])
    assert routes["forward", "lanes" if length == 60 else "serial"]


def test_shared_rows_are_explained_state_by_state():
    graph = wh.Graph({(0, 0): 0.5, (0, 1): 0.5, (1, 2): 1, (2, 0): 1}, start=0, emits={0: 1, 1: 0, 2: 1})
    plain = wh.HMM([[0.5, 0.5, 0], [0, 0, 1], [1, 0, 0]], wh.Gaussian([4, 0, 4], 1), initial=0)
    assert wh.HMM(graph, wh.Gaussian([0, 4], 1)).explain([4, 1]).to_text() == plain.explain([4, 1]).to_text()

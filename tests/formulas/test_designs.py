"""The columns that a formula makes, against Formulaic's own and against closed forms."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import wonham as wh
from wonham.errors import DataError, ModelError

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RANDOM.uniform(1, 5, 80),
        "z": RANDOM.normal(size=80),
        "g": RANDOM.choice(["b", "a", "c"], 80),
        "h": RANDOM.choice(["u", "v"], 80),
        "k": RANDOM.integers(3, size=80),
    }
)


def rows_of(inputs):
    return wh.Data(np.zeros(len(next(iter(dict(inputs).values())))), inputs=inputs)


def learnt(formula, inputs=FRAME):
    return wh.Design.learn([formula], 0, data := rows_of(inputs), np.ones(data.n_rows, bool))


def columns(design, inputs=FRAME):
    return design.matrix(data := rows_of(inputs), np.ones(data.n_rows, bool)).whole()


@pytest.mark.parametrize(
    "formula",
    [
        "x + z",
        "g * x",
        "g * h",
        "g / x",
        "x:g",
        "(x + z + h)**2 - x:z",
        "C(k) + log(x) + I(x * z - 1)",
        "poly(x, 3)",
        "poly(x, 2, raw=True):h",
        "bs(x, df=6) + scale(z) + center(k)",
        "bs(x, knots=[2, 3], degree=2)",
    ],
)
def test_the_columns_are_those_of_formulaic_and_stay_so_on_other_rows(formula):
    def as_set(matrix):
        return matrix[:, np.lexsort(matrix.round(9))]

    expected, design = formulaic.model_matrix(formula, FRAME).to_numpy()[:, 1:], learnt(formula)
    assert_allclose(as_set(columns(design)), as_set(expected), atol=1e-12)
    again = pickle.loads(pickle.dumps(design))
    assert_allclose(columns(again, FRAME[5:8]), columns(design)[5:8], atol=1e-14)


def test_columns_have_the_users_names():
    inputs = {"sea temp": FRAME.x, "t.max": FRAME.z, "class": FRAME.g}
    design = learnt("~ `sea temp`:C(class, reference='b') + I(t.max^2) + class + (1 | class)", inputs)
    assert design.inputs == ("t.max", "class", "sea temp")
    assert design.names[:4] == ("I(t.max ^ 2)", "class[b]", "class[c]", "sea temp:class[b]")
    assert design.names[-1] == "1 | class[c]"
    assert_allclose(columns(design, inputs)[:, 0], FRAME.z**2)


@pytest.mark.parametrize("spelling", [lambda times: times, lambda times: times.astype(str)])
def test_a_cycle_reads_time_stamps(spelling):
    times = pd.Series(pd.date_range("2024-03-01 03:00", periods=40, freq="5h"))
    inputs = {"when": spelling(times)}
    angles = 2 * np.pi * times.dt.hour.to_numpy() / 24
    expected = np.column_stack([np.cos(angles), np.sin(angles), np.cos(2 * angles), np.sin(2 * angles)])
    assert_allclose(columns(learnt("cycle(when, period='day', harmonics=2)", inputs), inputs), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "span"), [("s(x, k=6)", (FRAME.x.min(), FRAME.x.max())), ("s(x, period=6)", (0, 6))]
)
def test_a_smooths_penalty_is_its_squared_second_derivative(formula, span):
    design, grid = learnt(formula), np.linspace(*span, 4001)
    assert_allclose(columns(design).mean(axis=0), 0, atol=1e-12)
    bends = np.diff(columns(design, {"x": grid}), 2, axis=0) / (grid[1] - grid[0]) ** 2
    penalty = integrate.trapezoid(bends[:, :, None] * bends[:, None], grid[1:-1], axis=0)
    is_penalised = np.arange(len(design.names)) >= design.n_ordinary
    assert_allclose(penalty / penalty[-1, -1], np.diag(1.0 * is_penalised), atol=0.01)


def test_a_smooth_goes_straight_on_or_repeats():
    assert_allclose(np.diff(columns(learnt("s(x)"), {"x": [6.0, 7, 8]}), 2, axis=0), 0, atol=1e-10)
    assert_allclose(np.diff(columns(learnt("s(x, period=6)"), {"x": [-5.0, 1, 13]}), axis=0), 0, atol=1e-10)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("print(x)", "no function 'print'"),
        ("I(x[0])", "is not allowed"),
        ("I(x if z else 1)", "not a call that can be read"),
        ("log(x).real", "out of place"),
        ("{x + 1}", "out of place"),
        ("y ~ x", "right-hand side"),
        ("0 + x", "has an intercept"),
        ("2:x", "number is no term"),
        ("(x | g)", r"written \(1 \| id\)"),
        ("s(x):g", "interaction"),
        ("log(s(x))", "inside another call"),
        ("s(x, knots=3)", "and then k, period"),
        ("poly(x, z)", "must be a number"),
        ("cycle(x)", "period"),
        ("poly(x", "not a call"),
        ("x +", "out of place"),
        (" * ".join("abcdefghijklmnopqrstu"), "1,000 terms"),
        (3, "is text"),
    ],
)
def test_what_is_not_on_the_list_is_refused(formula, message):
    with pytest.raises(ModelError, match=message):
        learnt(formula)


@pytest.mark.parametrize(
    ("formula", "inputs", "message"),
    [
        ("g + x", {"g": ["a", "d"], "x": [1, 2]}, "Unknown level 'd' of g at position 1.*'a', 'b', 'c'"),
        ("g + x", {"g": ["a", "b"]}, "reads the column 'x'"),
        ("g + x", {"g": ["a", None], "x": [1, 2]}, "'g' at position 1 is missing"),
        ("g + x", {"g": ["a", "b"], "x": [1, "high"]}, "'x' at position 1 is 'high'"),
        ("log(x)", {"x": [1, 0]}, r"log\(x\) is -inf at position 1"),
        ("I(x > 2)", {"x": [1, None]}, "missing"),
        ("(1 | g)", {"g": ["a", "e"]}, "Unknown level 'e'.*leave the id missing"),
    ],
)
def test_rows_that_a_design_cannot_read_are_named(formula, inputs, message):
    with pytest.raises(DataError, match=message):
        columns(learnt(formula), inputs)


def test_columns_that_the_data_cannot_tell_apart_are_refused():
    with pytest.raises(DataError, match=r"'x', 'I\(2 \* x\)' are collinear"):
        learnt("x + z + I(2 * x)")
    with pytest.raises(DataError, match="only the level 'a'"):
        learnt("g", {"g": ["a", "a", "a"]})

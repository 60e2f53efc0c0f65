"""Explanations: the worked examples to the printed digit, and every line's arithmetic for other models."""

import math
import re
from decimal import Decimal
from html.parser import HTMLParser

import numpy as np
import oracles
import pytest
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose
from places import EXAMPLES
from scipy import sparse

import wonham as wh
from wonham.show import SUBJECTS
from wonham.show.explain.notation import Figures

WEATHER, FEVER, BOXES = (wh.load(EXAMPLES / f"{name}.toml") for name in ("weather", "fever", "boxes"))
SHOES, FELT, BALLS = ["dirty", "dirty", "clean", "clean"], ["normal", "cold", "dizzy"], ["red", "white", "red"]
STICKY, COIN = np.array([[0.9, 0.1], [0.2, 0.8]]), wh.Categorical([[0.5, 0.5], [0.9, 0.1]], ["H", "T"])
STEP, POWER = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"), str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def equations(explanation):
    """Each left side, with all that it is set equal to."""
    found = []
    for line in str(explanation).splitlines():
        if re.match(r" {4}\S.* = ", line):
            found.append(line)
        elif line.startswith(" " * 6) and found:
            found[-1] += line
    sides = ([re.sub(" +", " ", side).strip() for side in line.split("=")] for line in found)
    return {left: rest for left, *rest in sides}


def law(found, letter, step, model):
    return [found[f"{letter}{str(step).translate(STEP)}({state})"][-1] for state in model.states]


def value(side):
    """Of printed arithmetic, with unlimited range; None if there are letters in it."""
    if not re.fullmatch(r"([-−+×/(),!. e\d⁰¹²³⁴⁵⁶⁷⁸⁹]|max|exp|φ)+", side):
        return None
    side = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda power: f"**{power[0].translate(POWER)}", side)
    side = re.sub(r"(\d+)!", lambda count: str(math.factorial(int(count[1]))), side)
    source = re.sub(r"\d[\d.]*(e-?\d+)?", r"D('\g<0>')", side.replace("×", "*").replace("−", "-"))
    normal = lambda z: (-z * z / 2).exp() / Decimal(2 * math.pi).sqrt()  # noqa: E731
    return eval(source, {"D": Decimal, "exp": Decimal.exp, "φ": normal, "max": lambda *terms: max(terms)})


def worked_table(shared, title):
    section = (shared / "WORKED.md").read_text().split(f"## {title}")[1].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if re.match(r"\| \d", line)]
    likelihood = re.search(r"likelihood is ([\d.]+\d)", section)[1]
    return [[cell.split() for cell in row] for row in rows], likelihood, section


def test_the_weather_filter(shared):
    (rows, likelihood, _), explanation = worked_table(shared, "Weather"), WEATHER.explain(SHOES)
    found = equations(explanation)
    for (step,), _, predicted, filtered, _ in rows:
        assert list(map(Decimal, law(found, "p", step, WEATHER))) == list(map(Decimal, predicted))
        assert law(found, "x", step, WEATHER) == filtered
    assert re.findall(r"The estimate is (\w+),", str(explanation)) == [row[-1][0] for row in rows]
    assert (found["c₁"], found["P"][-1]) == (["0.07 + 0.16 + 0.04", "0.27"], likelihood)


def test_fever(shared):
    rows, likelihood, section = worked_table(shared, "Fever")
    forward, unseen = equations(FEVER.explain(FELT, "forward")), equations(FEVER.explain([None] * 3))
    for day, (_, prior, joint, alpha) in enumerate(rows, 1):
        assert law(forward, "α", day, FEVER) == alpha
        assert day == 1 or law(unseen, "p", day, FEVER) == prior
        assert law(equations(FEVER.explain([None] * (day - 1) + [FELT[day - 1]])), "w", day, FEVER) == joint
    assert forward["P"][-1] == equations(FEVER.explain(FELT, "backward"))["P"][-1] == likelihood
    path, chance = re.search(r"best path is (.*), with probability ([\d.]+\d)", section).groups()
    assert f"The best path is {path}. It has probability {chance} " in str(FEVER.explain(FELT, "viterbi"))


def test_boxes(shared):
    (rows, likelihood, section), found = worked_table(shared, "Boxes"), equations(BOXES.explain(BALLS, "forward"))
    for step, (_, _, carried, alpha) in enumerate(rows, 1):
        assert law(found, "α", step, BOXES) == alpha
        for state, number in enumerate(carried, 1):
            assert found[f"α{str(step).translate(STEP)}({state})"][1].startswith(f"{number} × ")
    assert found["P"][-1] == likelihood
    path, chance = re.search(r"best path is (.*), with probability ([\d.]+\d)", section).groups()
    assert f"The best path is {path}. It has probability {chance} " in str(BOXES.explain(BALLS, "viterbi"))


RANDOM = np.random.default_rng(0)
TOSSES, LEVELS = list("HTTH"), wh.Gaussian([-1, 4], [1, 2])
CYCLE = np.array([[0.6, 0.4, 0], [0, 0.7, 0.3], [0.2, 0, 0.8]])
THREE = wh.Categorical([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]], ["H", "T"])
CASES = {
    "before": (WEATHER, SHOES),
    "one row": (FEVER, ["cold"]),
    "gaps and labels": (FEVER, wh.Data([None, "cold", None, "dizzy"], labels=[None, "fever", "healthy", None])),
    "stationary": (wh.HMM(STICKY, COIN), TOSSES),
    "end": (wh.HMM(STICKY * [[0.9], [0.5]], COIN, initial=[0.3, 0.7], end=[0.1, 0.5]), TOSSES),
    "before and end": (wh.HMM(STICKY * [[0.9], [0.5]], COIN, before=[0.3, 0.7], end=[0.1, 0.5]), TOSSES),
    "zeros": (wh.HMM([[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]], wh.Categorical(np.eye(3)), initial=0), [0, 0, 1]),
    "densities": (wh.HMM(STICKY, LEVELS, initial=[0.5, 0.5]), [-0.5, 3.0, None, 5.5, -1.25]),
    "far out": (wh.HMM(STICKY, LEVELS, initial=[0.5, 0.5]), [0.0, 400.0, 1.0, -300.0]),
    "counts": (wh.HMM(STICKY, wh.Poisson([1, 6]), before=0), [0, 7, 12, 2]),
    "channels": (wh.HMM(STICKY, wh.Gaussian([[0, 1], [2, 3]], [1, 2]), initial=0), [[0, 1], [None, 2], [3, 2.5]]),
    "another family": (wh.HMM(STICKY, wh.Gamma([1, 3], [1, 2]), initial=[0.5, 0.5]), [0.5, 3.0, 4.0, 1.0]),
    "scores": (wh.HMM(STICKY, wh.Scores(), initial=0), -RANDOM.exponential(900, (3, 2))),
    "per step": (wh.HMM(RANDOM.dirichlet([1, 1], (4, 2)), COIN, before=1), TOSSES),
    "switched": (
        wh.HMM(wh.Switched({"wait": STICKY, "swap": [[0, 1], [1, 0]]}), COIN, initial=[0.5, 0.5]),
        wh.Data(TOSSES, inputs=[None, "wait", "swap", "wait"]),
    ),
    "continuous time": (wh.HMM(wh.Rates([[-1, 1], [2, -2]]), COIN), wh.Data(TOSSES, times=[0, 0.5, 0.6, 2])),
    "covariates": (
        wh.HMM(wh.Logit(np.log(STICKY), [[[0], [1]], [[0], [-1]]]), COIN),
        wh.Data(TOSSES, inputs=[0, 1, 2, 1]),
    ),
    "durations": (wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.8], [0.6, 0.4]]), COIN, initial=[0.5, 0.5]), TOSSES),
    "lags": (
        wh.HMM(STICKY, wh.Autoregressive([[0.5], [0.1]], mean=[0, 2], std=[1, 1])),
        [0.5, 1.0, 2.5, -1.0, 0.0, 3.0],
    ),
    "events": (wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Events([1, 5])), wh.Data([1, 1, 1, 0], times=[0, 0.5, 0.6, 2])),
    "sparse": (wh.HMM(sparse.csr_array(CYCLE), THREE, initial=[0.5, 0.3, 0.2]), TOSSES),
    "sparse with ends": (wh.HMM(sparse.csr_array(CYCLE * 0.9), THREE, initial=0, end=[0.1] * 3), TOSSES),
    "banded": (wh.HMM(wh.Banded(3, [0.2, 0.5, 0.3]), THREE, initial=[0.5, 0.3, 0.2]), TOSSES),
    "many states": (wh.HMM(RANDOM.dirichlet(np.ones(7), 7), wh.Categorical(RANDOM.dirichlet([1, 1], 7))), [0, 1, 1]),
    "long": (WEATHER, RANDOM.choice(["dirty", "clean"], 3000)),
}


@pytest.mark.parametrize("of", SUBJECTS)
@pytest.mark.parametrize("case", CASES)
def test_every_line_adds_up(case, of):
    model, data = CASES[case]
    explanation, checked = model.explain(data, of, digits=9), 0
    for left, sides in equations(explanation).items():
        values = [number for side in sides if (number := value(side)) is not None]
        for number in values[:-1]:
            assert abs(number - values[-1]) <= abs(values[-1]) * Decimal("1e-6"), (left, sides)
            checked += 1
    assert checked
    assert not re.search(r"\b(nan|inf)\b", str(explanation))
    if of not in ("viterbi", "baum-welch"):
        total = value(equations(explanation)["P"][-1])
        assert float(total.ln()) == pytest.approx(model.log_likelihood(data), abs=1e-7)


def test_back_pointers_lead_to_the_best_path_of_each_state():
    y = [0, 1, 1, 0]
    model = wh.HMM(
        RANDOM.dirichlet(np.ones(3), 3), wh.Categorical(RANDOM.dirichlet([1, 1], 3)), initial=[0.2, 0.3, 0.5]
    )
    found = equations(model.explain(y, "viterbi", digits=9))
    for step in 2, 3, 4:
        paths, logs = oracles.enumerate_paths(*oracles.logs_of(model), oracles.scores_of(model.emission, y[:step]))
        best = [np.where(paths[:, -1] == state, logs, -np.inf).argmax() for state in range(3)]
        assert law(found, "ψ", step, model) == [str(state) for state in paths[best, -2]]
        assert_allclose(np.array(law(found, "δ", step, model), float), np.exp(logs[best]), rtol=1e-8)


def test_ties_are_named():
    even = wh.HMM(np.full((2, 2), 0.5), wh.Categorical(np.full((2, 2), 0.5)), states=["a", "b"])
    assert "The estimate is a or b, which tie at 0.5." in str(even.explain([0]))
    assert re.search(r"ψ₂\(b\) = a +a tie goes to the first", str(even.explain([0, 1], "viterbi")))


@pytest.mark.parametrize("case", ["before", "end", "gaps and labels", "long", "sparse", "sparse with ends", "banded"])
def test_baum_welch_gives_the_parameters_of_a_fit(case):
    model, data = CASES[case]
    found, fitted = equations(model.explain(data, "baum-welch")), model.fit(data, method="em", max_iterations=1).model
    for letter, columns, table in (
        ("A", model.states, np.asarray(fitted.transition)),
        ("B", model.emission.symbols, fitted.emission.probabilities),
    ):
        shown = [[found[f"{letter}′({state}, {column})"] for column in columns] for state in model.states]
        assert all("/" in sides[0] for row in shown for sides in row)
        assert_allclose([[float(sides[-1]) for sides in row] for row in shown], table, atol=6e-6)


@pytest.mark.parametrize(
    ("log", "text"),
    [
        (-math.inf, "0"),
        (0.0, "1"),
        (math.log(0.130218), "0.130218"),
        (math.log(1 / 3), "0.33333"),
        (math.log(0.9999999999), "1.0000"),
        (math.log(1e-7), "1e-7"),
        (math.log(2 / 3 * 1e8), "6.6667e7"),
        (-2000.0, "2.5765e-869"),
        (-5e15, "exp(-5e15)"),
    ],
)
def test_numbers(log, text):
    assert Figures(5).of_log(log).text == text


def test_steps_can_be_chosen():
    model, y = CASES["long"]
    assert re.findall(r"^Step (\d+):", str(model.explain(y)), re.MULTILINE) == ["1", "2", "3", "2999", "3000"]
    chosen = model.explain(y, steps=range(1500, 1502))
    assert "Steps 1 to 1499 go the same way" in str(chosen)
    assert_allclose(
        np.array(law(equations(chosen), "x", 1500, model), float), model.filter(y).probabilities[1499], atol=6e-6
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FEVER.explain(FELT, "vitterbi"), "Did you mean 'viterbi'"),
        (lambda: FEVER.explain(FELT, steps=0), "from 1 to 3"),
        (lambda: FEVER.explain(FELT, steps=[]), "at least one"),
        (lambda: FEVER.explain(FELT * 50, steps=range(1, 10**12)), "at most 100 steps"),
        (lambda: FEVER.explain(FELT, digits=1), "digits is 1"),
        (lambda: FEVER.explain([]), "from 1 to 100,000 rows"),
        (lambda: FEVER.explain(wh.Data(FELT, lengths=[1, 2])), "one sequence, not 2"),
        (lambda: FEVER.explain(["hot"]), "Unknown symbol 'hot'"),
        (lambda: CASES["zeros"][0].explain([0, 2]), "position 1 has probability zero"),
        (lambda: wh.HMM(np.eye(17), wh.Poisson(np.ones(17)), initial=0).explain([1]), "up to 16 states"),
        (lambda: FEVER.explain(FELT).save("working.pdf"), "must end in"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        call()


NAMES = ["<b>", "$x_1$", "a|b", "[red]", "\\input{x}\\", "晴天", "`a``", "*{}*", "a\\|b", "&amp;"]
ODD = wh.HMM(np.eye(10), wh.Categorical(np.full((10, 10), 0.1), NAMES), states=NAMES, initial=np.full(10, 0.1))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.cells, self.inside = set(), [], False
        self.feed(source)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)
        if tag in ("td", "th"):
            self.cells, self.inside = [*self.cells, ""], True

    def handle_endtag(self, tag):
        self.inside &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.inside:
            self.cells[-1] += data


def test_names_stay_text():
    explanation = ODD.explain(NAMES[:2], steps=1)
    structure = {"div", "h1", "h2", "p", "table", "thead", "tbody", "tr", "th", "td"}
    markdown = MarkdownIt("commonmark").enable("table").render(explanation.to_markdown())
    for source, own in (explanation._repr_html_(), {"bdi", "span", "sub"}), (markdown, {"code", "pre"}):
        page = Page(source)
        assert page.tags <= structure | own
        assert {*NAMES, *(f"to {name}" for name in NAMES)} <= set(page.cells)
    assert "$x_1$" not in explanation._repr_html_()
    assert all(f"to {name}" in str(explanation) for name in NAMES)
    latex = explanation.to_latex()
    for escaped in r"\textless{}b\textgreater{}", r"\$x\_1\$", "{[}red{]}", r"\textbackslash{}input\{x\}", "xeCJK":
        assert escaped in latex
    assert r"\input" not in latex


def test_a_name_cannot_steer_a_terminal():
    text = str(wh.HMM(STICKY, COIN, states=["\x1b[31m", "a\nb"]).explain(TOSSES))
    assert "\x1b" not in text
    assert r"π(a\nb)" in text


@pytest.mark.parametrize(
    ("name", "mark"), [("w.txt", "=\n"), ("w.md", "# The filter"), ("w.tex", r"\end{document}"), ("w.HTML", "<title>")]
)
def test_saving(name, mark, tmp_path):
    WEATHER.explain(SHOES).save(tmp_path / name)
    assert mark in (tmp_path / name).read_text(encoding="utf-8")

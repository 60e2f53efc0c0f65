"""Diagrams as text, HTML for notebooks and reports, and the commands that write them."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import command_line
import numpy as np
import pytest
from places import EXAMPLES

import wonham as wh

NAMES = ['<script>"a"', "--> &amp; $x$ `b`", "\\N\nnew;#35;|"]
SPELT = [name.replace("\n", "\\n") for name in NAMES]
MATRIX = [[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]]
MODEL = wh.HMM(MATRIX, wh.Gaussian([0, 5, 10], 1), states=NAMES)


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        (pytest.fail if os.environ.get("WONHAM_NEEDS_PROGRAMS") else pytest.skip)(f"{names[0]} is not installed")
    return found


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.rows, self.in_cell = set(), [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        if self.in_cell and text != "■":
            self.rows[-1][-1] += text.lstrip("\xa0")


def test_graphviz_reads_names_as_text():
    done = subprocess.run([program("dot"), "-Tsvg"], input=MODEL.diagram().to_dot().encode(), capture_output=True)
    assert not done.stderr
    texts = [own.text for own in ElementTree.fromstring(done.stdout).findall(".//{*}text")]
    assert {*SPELT, "mean: 5", "0.2", "0.7"} <= set(texts)


def test_mermaid_has_names_in_character_codes_and_no_impossible_moves():
    text = MODEL.diagram().to_mermaid()
    labels = re.findall(r'^  s\d\("((?:[\w .,]|#\d+;)*)<br>', text, re.MULTILINE)
    assert [re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label) for label in labels] == SPELT
    arrows = {(int(i), int(j)): float(p) for i, p, j in re.findall(r's(\d) -->\|"(.*)"\| s(\d)', text)}
    assert arrows == {(i, j): MATRIX[i][j] for i, j in np.argwhere(MATRIX)}


@pytest.mark.parametrize(
    ("transition", "options", "arrow"),
    [
        ([[0.5, 0.25], [0, 1]], {"end": [0.25, 0]}, 's0 -> end_ [label="0.25"'),
        (wh.Switched({"go": [[0.2, 0.8], [1, 0]], "stay": np.eye(2)}), {}, 's0 -> s0 [label="go: 0.2\\nstay: 1"'),
        (np.array([[[0.9, 0.1], [0, 1]], [[0.7, 0.3], [0, 1]]]), {}, 's0 -> s1 [label="0.1 to 0.3"'),
        (wh.Logit([[0, np.log(3)], [0, 0]], np.ones((2, 2))), {}, 's0 -> s1 [label="0.75"'),
        (wh.Rates([[-3, 3], [0, 0]], unit="day"), {}, 's0 -> s1 [label="3"'),
        (wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([3, 9])), {}, 's1 -> s0 [label="1"'),
        (wh.Ring(2, [0.9, 0.1]), {}, 's1 -> s0 [label="0.1"'),
    ],
)
def test_each_kind_of_chain_labels_its_arrows(transition, options, arrow):
    model = wh.HMM(transition, wh.Poisson([1, 2]), initial=0, **options)
    assert arrow in model.diagram().to_dot()
    assert "<table>" in model._repr_html_()


def test_parameters_are_named_by_their_channels_and_inputs():
    emission = wh.Regression(np.zeros((3, 2)), np.arange(12).reshape(3, 2, 2), covariance=np.eye(2), inputs=["u", "v"])
    model = wh.HMM(MATRIX, wh.Joint({("x", "y"): emission}))
    assert "coefficients[y, u]: 6" in model.diagram().to_dot()
    with pytest.raises(wh.ModelError, match="no one density"):
        model.plot(kind="densities")


def test_notebooks_show_names_as_text():
    y = MODEL.simulate(30, seed=0)
    results = [y, MODEL.filter(y.data), MODEL.viterbi(y.data), MODEL.best_paths(y.data, 2), MODEL.forecast(steps=2)]
    for shown in [MODEL, MODEL.fit(y.data, max_iterations=2), *results]:
        page = Page(shown._repr_html_())
        assert "script" not in page.tags and set(SPELT) & {cell for row in page.rows for cell in row}
    assert [SPELT[1], "", "0.7", "0.3"] in Page(MODEL._repr_html_()).rows
    assert len(Page(results[1]._repr_html_()).rows) == 12
    selection = wh.select(y.data, [1], wh.Gaussian)
    assert f"{selection.best.bic:.3f}" in Page(selection._repr_html_()).rows[1]


@pytest.fixture(scope="module")
def report():
    data = wh.Data([0.0, 0.1, 5, 5.2, None, 4.9, 10, 30], times=np.datetime64("2024-02-27") + np.arange(8))
    return MODEL.report(data, title="</title><b>T")


def test_the_report_lists_segments_by_date(report):
    page = Page(report.html)
    assert [SPELT[1], "2024-02-29", "2024-03-03", "4"] in [row[:4] for row in page.rows]
    assert page.rows[-5][0] == "2024-03-05"  # the least expected step
    assert not page.tags & {"script", "b", "link"} and "http" not in re.sub(
        r'src="data:.*?"|http-equiv', "", report.html
    )
    assert html.escape(report.html) in report._repr_html_()


def test_the_report_of_long_data_is_bounded():
    model = wh.HMM(np.full((2, 2), 0.5), wh.Categorical([[0.9, 0.1], [0.1, 0.9]]))
    text = model.report(wh.Data(model.simulate(200_000, seed=0).observations, lengths=[100] * 2000)).html
    assert len(text) < 500_000 and "the 50 longest of" in text and "has no residuals" in text


PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify({
  title: document.title, images: [...document.images].map(image => image.naturalWidth),
  spill: document.documentElement.scrollWidth - innerWidth, text: encodeURIComponent(document.body.innerText)
}) }</script>"""


def test_the_report_in_chromium(report, tmp_path):
    browser, page = program("chromium", "chromium-browser", "google-chrome"), tmp_path / "report.html"
    # The page's own policy allows no script, so this copy allows the one that measures it.
    page.write_text(
        report.html.replace("default-src 'none'", "script-src 'unsafe-inline'; default-src 'none'") + PROBE, "utf-8"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=520,800 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.DOTALL)[1]))
    assert seen["title"] == "</title><b>T" and seen["spill"] <= 0
    assert len(seen["images"]) == 5 and min(seen["images"]) > 500
    assert all(name in unquote(seen["text"]) for name in SPELT)


@pytest.fixture
def run(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("diary.csv").write_text("who,shoes\nb,dirty\na,clean\nb,dirty\n")
    return command_line.run


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("diagram weather.toml -o out.PDF", b"%PDF"),
        ("diagram weather.toml -o out.mmd", b"flowchart"),
        ("diagram weather.toml -o out.txt --format dot", b"digraph"),
        ("plot weather.toml weather.csv -o out.png", b"\x89PNG"),
        ("plot weather.toml --kind forecast -o out.svg", b"<?xml"),
        ("report weather.toml weather.csv -o out.html", b"<!doctype html>"),
    ],
)
def test_commands_write_the_format_of_the_extension(run, line, start):
    run(line)
    assert next(Path().glob("out.*")).read_bytes().startswith(start)


def test_a_forecast_in_continuous_time_reads_the_times_to_come(run):
    wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Poisson([1, 5])).save("rates.toml")
    Path("past.csv").write_text("hour,count\n700,1\n702,6\n")
    Path("ahead.csv").write_text("hour\n703\n790\n")
    assert "780" in run("plot rates.toml past.csv --time hour --kind forecast --future ahead.csv --format svg").stdout


def test_a_part_of_one_sequence_goes_down_a_pipe(run):
    line = "plot weather.toml diary.csv --by who --sequence b --rows 2- --kind trellis --format svg"
    assert "(steps 2 to 2 of 2)" in run(line).stdout


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("plot weather.toml weather.csv --format png -o weather.csv", 2, "is an input"),
        ("diagram weather.toml --format dot -o ./weather.toml", 2, "is an input"),
        ("report weather.toml weather.csv -o out.png", 2, "must end in"),
        ("plot weather.toml -o out.png", 2, "needs it"),
        ("plot weather.toml weather.csv --rows 3-1 -o out.png", 2, "not a range"),
        ("plot weather.toml weather.csv --rows 9-12 -o out.png", 2, "only 4 steps"),
        ("plot weather.toml diary.csv --by who --sequence c -o out.png", 1, "The ids are 'b', 'a'"),
        ("plot weather.toml weather.csv --kind residuals -o out.png", 1, "no residuals"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(run, line, code, message):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in run(line, code=code).output
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_mermaid_is_written_only_as_large_as_it_is_drawn():
    def dense(count, names=None):
        model = wh.HMM(np.full((count, count), 1 / count), wh.Poisson(np.ones(count)), states=names)
        return model.diagram()

    assert dense(21).to_mermaid().count("->") == 21 * 22
    with pytest.raises(wh.ModelError, match="506 arrows, and Mermaid draws at most 500"):
        dense(22).to_mermaid()  # 484 moves, and the arrows from the start
    with pytest.raises(wh.ModelError, match="characters, and Mermaid draws at most 50,000"):
        dense(20, [f"{state}{'-' * 700}" for state in range(20)]).to_mermaid()
    assert dense(22).to_dot().count("->") == 506

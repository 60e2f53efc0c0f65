"""The document model in each format, pickles of what is shown, and kinds that show has never met."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import wonham as wh
from wonham.show import Table, as_text
from wonham.show.render.html import as_html
from wonham.show.render.latex import as_latex
from wonham.show.render.markdown import as_markdown

STICKY = [[0.9, 0.1], [0.2, 0.8]]
MODEL, SERIES = wh.HMM(STICKY, wh.Gaussian([-1, 3], 1), states=["low $", "<high>"]), [0.5, -2.0, 3.5]


def test_a_text_table_aligns_wide_letters_under_its_groups():
    table = Table(["name", "p"], [["雨天", "0.25"], ["sun", "1"]], right_aligned=[1], groups=["", "share"])
    assert as_text([table]).splitlines() == ["      share", "name      p", "----  -----", "雨天   0.25", "sun       1"]


@pytest.mark.parametrize(
    ("render", "expected"),
    [
        (as_text, "<a>|$_"),
        (as_markdown, r"| `<a>\|$_` |"),
        (as_html, ">&lt;a&gt;|$_</td>"),
        (lambda blocks: as_latex(blocks, False), r"\textless{}a\textgreater{}\textbar{}\$\_"),
    ],
)
def test_a_plain_cell_stays_text(render, expected):
    assert expected in render([Table(["name"], [["<a>|$_"]])])


def test_a_table_of_text_loads_nothing_heavy():
    script = "import sys; from wonham.show import Table, as_text; as_text([Table(['a'], [['b']])]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "rich", "matplotlib", "wonham.show.cards"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda: MODEL.explain(SERIES, "baum-welch"), lambda shown: (str(shown), shown.to_latex(), shown.to_html())),
        (MODEL.diagram, lambda shown: shown.to_dot()),
        (lambda: MODEL.report(SERIES), lambda shown: shown.html),
    ],
)
def test_a_pickle_names_no_module_of_show(make, read):
    content = pickle.dumps(shown := make())
    assert b"wonham.show" not in content
    assert read(pickle.loads(content)) == read(shown)


def test_a_subclass_is_not_explained_by_its_parents_formula():
    class Doubled(wh.Poisson):
        def log_density(self, y):
            return wh.Poisson.log_density(wh.Poisson(2 * self.rate), y)

    model = wh.HMM(STICKY, Doubled([1, 4]))
    text = str(model.explain([0, 9]))
    assert "Doubled emission" in " ".join(text.split()) and "exp(" not in text
    assert f"= {np.exp(-2):.5}" in text
    assert "Doubled emission" in model._repr_html_() and "rate: 4" in model.diagram().to_dot()


def test_baum_welch_labels_parameters_as_a_fit_does():
    model = wh.HMM(STICKY, wh.Gamma([1, 3], [1, 2]), states=["dry", "wet"])
    assert "emission.shape[wet]" in str(model.explain([0.5, 3.0, 4.0, 1.0], "baum-welch"))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_baum_welch_labels_the_moves_and_ends_of_a_chain_with_stages(form):
    emission = wh.Autoregressive(mean=[0, 1], lags=[[0.5], [0.2]], std=[1, 1])
    model = wh.HMM(form([[0.8, 0.1], [0, 0.7]]), emission, initial=[0.5, 0.5], end=[0.1, 0.3], states=["a", "b"])
    rows = [line.split()[:-1] for line in str(model.explain([0.1, 0.5, -0.3, 1.0], "baum-welch")).splitlines()]
    assert ["transition[a,", "b]", "0.1"] in rows and ["end[b]", "0.3"] in rows

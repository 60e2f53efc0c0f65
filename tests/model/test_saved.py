"""Files that earlier versions wrote must open and give the same answers."""

import json

import pytest
from places import SAVED

import wonham as wh
from wonham.chains import Dynamics
from wonham.common.documents import read_document
from wonham.emissions import Emission

ANSWERS = {case["file"]: case for case in map(json.loads, (SAVED / "answers.jsonl").read_text("utf-8").splitlines())}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_saved_model_gives_its_stored_answer_and_survives_saving_again(name, tmp_path):
    model, data = wh.load(SAVED / name), wh.Data(**ANSWERS[name]["data"])
    if "shift" in ANSWERS[name]:
        data = data.shift_inputs(ANSWERS[name]["shift"])
    assert model.log_likelihood(data) == pytest.approx(ANSWERS[name]["log_likelihood"], rel=1e-11)
    for again in (tmp_path / "again.toml", tmp_path / "again.json"):
        model.save(again)
        assert wh.load(again).log_likelihood(data) == model.log_likelihood(data)


def test_every_file_has_an_answer():
    assert {file.name for file in SAVED.iterdir() if file.suffix in (".toml", ".json")} == set(ANSWERS)


@pytest.mark.parametrize(("part", "base"), [("emission", Emission), ("transition", Dynamics)])
def test_every_kind_has_a_file(part, base):
    parts = [read_document(SAVED / name)[part] for name in ANSWERS]
    ours = {name for name, kind in base.registry.items() if kind.__module__.startswith("wonham.")}
    assert ours == {document[base.key] for document in parts if isinstance(document, dict)}


def test_a_saved_fit_opens_with_its_figures():
    fit = wh.load_fit(SAVED / "fits" / "poisson.json")
    counts = [1, 0, 2, 1, 0, 1, 9, 11, 10, 12, 8, 10, 1, 0, 2, 1, 0, 11, 9, 12]
    assert fit.model.log_likelihood(counts) == pytest.approx(fit.log_likelihood, rel=1e-11)
    assert (round(fit.log_likelihood, 3), round(fit.bic, 3), fit.converged) == (-40.553, 93.089, True)
    assert fit.standard_errors()["emission.rate"] == pytest.approx([0.2728, 1.067], rel=1e-3)
    assert "emission.rate[busy]     10.22       1.07" in fit.summary()

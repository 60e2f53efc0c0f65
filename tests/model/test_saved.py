"""Files that earlier versions wrote must open and give the same answers."""

import json

import numpy as np
import pytest
from places import SAVED

import wonham as wh
from wonham.chains import Dynamics
from wonham.common.documents import read_document
from wonham.emissions import Emission

ANSWERS = {case["file"]: case for case in map(json.loads, (SAVED / "answers.jsonl").read_text("utf-8").splitlines())}
COUNTS = [1, 0, 2, 1, 0, 1, 9, 11, 10, 12, 8, 10, 1, 0, 2, 1, 0, 11, 9, 12]  # that the saved fits were fitted to
BATCHES = "each", "bootstrap", "walk_forward"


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
    assert fit.model.log_likelihood(COUNTS) == pytest.approx(fit.log_likelihood, rel=1e-11)
    assert (round(fit.log_likelihood, 3), round(fit.bic, 3), fit.converged) == (-40.553, 93.089, True)
    assert fit.standard_errors()["emission.rate"] == pytest.approx([0.2728, 1.067], rel=1e-3)
    assert "emission.rate[busy]     10.22       1.07" in fit.summary()


def test_saved_batches_of_fits_open_with_their_figures():
    each, resampled, walked = (wh.load_fit(SAVED / "fits" / f"{name}.json") for name in BATCHES)
    assert each["pump"].model.log_likelihood(COUNTS[:12]) == pytest.approx(each["pump"].log_likelihood, rel=1e-11)
    assert (list(each), round(each["fan"].log_likelihood, 3)) == (["pump", "fan"], -26.606)
    rates = [model.emission.rate for model in resampled.models]
    assert resampled.standard_errors()["emission.rate"] == pytest.approx(np.std(rates, axis=0, ddof=1))
    assert walked.log_scores[16:18] == pytest.approx(walked.fits[0].model.log_likelihood(COUNTS[:18], "step")[16:])
    assert np.isnan(walked.log_scores[:16]).all()


def test_a_saved_fit_keeps_its_random_effects():
    fit = wh.load_fit(SAVED / "fits" / "random_intercepts.json")
    assert fit.random_std["emission.rate"] == pytest.approx([1.2547], rel=1e-4)
    ratio = fit.model.at(unit="b").emission.rate / fit.model.at().emission.rate
    assert np.log(ratio) == pytest.approx(fit.random_effects["emission.rate"][..., 1])

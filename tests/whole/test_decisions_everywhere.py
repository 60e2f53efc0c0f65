"""Every saved kind of model gives risk figures and alarms that agree with its other verbs, or refuses by name."""

import json
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose
from places import SAVED

import wonham as wh

CASES = [json.loads(line) for line in (SAVED / "answers.jsonl").read_text("utf-8").splitlines()]
CASES = {case["file"]: case for case in CASES if "shift" not in case and not case["file"].startswith("stream")}


@pytest.fixture(params=CASES)
def saved(request):
    data = wh.Data(**CASES[request.param]["data"], ended=False).without_labels()
    return wh.load(SAVED / request.param), data[0]


@pytest.mark.filterwarnings("ignore:.*too few separate extremes")
def test_log_scores_and_surprises_are_the_rows_log_likelihoods(saved):
    model, data = saved
    steps, scores = model.log_likelihood(data, "step"), model.filter(data).predictive.log_scores
    is_scored = scores == scores
    assert is_scored.any()
    assert_allclose(scores[is_scored], steps[is_scored], atol=1e-9)
    with suppress(wh.ModelError, wh.DataError):
        alarm = model.alarm(run_length=3, normal=data.take([0] * 200))
        surprises, live = alarm.statistics(data), alarm.stream()
        assert_allclose(np.where(surprises == surprises, -surprises, steps), steps, atol=1e-9)
        live.extend(data)
        assert list(live.alarms) == alarm.detect(data).tolist()


def test_scenarios_have_the_forecasts_quantiles(saved):
    (model, data), future = saved, {}
    if data.times is not None:
        future["times"] = data.times[-1] + np.arange(1, 3)
    if data.inputs is not None:
        inputs = data.inputs[-1:].repeat(2, axis=0)
        future["inputs"] = (
            dict(zip(data.input_columns, inputs.reshape(2, -1).T, strict=True)) if data.input_columns else inputs
        )
    with suppress(wh.ModelError, wh.DataError):
        forecast = model.forecast(data, steps=2, **future)
        is_amount = np.isfinite(forecast.shortfall(0.3)).ravel()
        draws = forecast.sample(4000, seed=0).reshape(4000, -1)[:, is_amount].astype(float)
        quantiles, counts = forecast.quantile(0.3).ravel()[is_amount], (draws == draws).sum(axis=0)
        assert ((draws < quantiles).sum(axis=0) / counts < 0.34).all()
        assert ((draws <= quantiles).sum(axis=0) / counts > 0.26).all()

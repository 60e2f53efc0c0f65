"""The campaign's trials through files, partitions, decisions, pictures and every way of fitting.

Each step agrees with the oracle, or is refused with a ModelError or a DataError. `--log-cli-level=INFO` lists the
refusals. The suite takes a few trials of each test, and WONHAM_CAMPAIGN gives more, as in `test_campaign.py`.
"""

import io
import logging
import pickle
from contextlib import contextmanager, suppress

import numpy as np
import polars as pl
import pytest
from campaign import AHEAD, FOR_FITS, OPTIONS, Trial, trials
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal
from partitioned import cut_at
from problems import assert_close_logs, assert_close_probabilities

import wonham as wh
from wonham.sklearn import HMMClassifier, HMMEstimator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # such small data draws advice


@pytest.fixture
def step(subtests, emission, chain, tmp_path, monkeypatch):
    """A part of a trial that may be refused. Its failure does not stop the other parts."""
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def step(name):
        with subtests.test(name):
            try:
                yield
                logging.info("%s | %s | %s | agrees", name, emission, chain)
            except (wh.ModelError, wh.DataError) as error:
                logging.info("%s | %s | %s | %s", name, emission, chain, error)

    return step


def reopened(thing, load):
    """Return what comes back from a file, and from a pickle."""
    thing.save("saved.json")
    return load("saved.json"), pickle.loads(pickle.dumps(thing))


def in_a_frame(emission, chain, seed, shapes, without=()):
    trial = Trial(emission, chain, seed, shapes, OPTIONS)
    trial.has = (trial.has | {"frame"}) - set(without)
    return trial.draw()


def in_partitions(trial):
    cuts = np.sort(trial.random.integers(len(trial.frame) + 1, size=2)).tolist()
    trial.frame.write_parquet("rows.parquet")
    if "sets" in trial.has:  # which only a file's cells can spell
        return wh.scan("rows.parquet", rows=max(cuts[0], 8), **trial.roles)
    return cut_at(trial.frame, cuts, **trial.roles)


def options_of(roles):
    names = {"columns": "column", "inputs": "input"}
    pairs = ((names.get(role, role), name) for role, given in roles.items() if given for name in np.ravel(given))
    return " ".join(f"--{option} {name}" for option, name in pairs)


@trials(1, every=8)
def test_files_and_partitions(emission, chain, seed, step, monkeypatch):
    trial = in_a_frame(emission, chain, seed, [[5], [60], [40, 1, 25], [4, 9, 1, 6, 7, 2, 12]])
    model, truths = trial.model, [trial.truth(rows) for rows in trial.seen]
    totals, best = [truth.log_likelihood for truth in truths], [truth.best for truth in truths]
    laws = {
        verb: np.concatenate([getattr(truth, f"{verb}ed") for truth in truths])[trial.order]
        for verb in ("filter", "smooth")
    }

    def check(data):
        assert_close_logs(model.log_likelihood(data, per="sequence"), totals)
        assert_close_logs(model.viterbi(data).log_probability, sum(best))
        for verb, expected in laws.items():
            assert_close_probabilities(getattr(model, verb)(data).probabilities, expected)

    if "running" not in trial.has:  # partitions take no ended=
        with step("partitions"):
            check(in_partitions(trial))
    if not trial.has & {"sets", "running"}:
        with step("dask"):
            frame = pytest.importorskip("dask.dataframe").from_pandas(trial.frame.to_pandas(), npartitions=2)
            check(wh.Data.from_dask(frame, **trial.roles))

    def command(line):
        """The command refuses with a message and the exit code 1, and any other error escapes it."""
        result = run(f"{line} {options_of(trial.roles)}", code=None)
        if result.exit_code == 1 or "cannot be used with" in result.stderr:
            raise wh.DataError(result.stderr.strip())
        assert result.exit_code == 0, result.stderr
        return pl.read_csv(io.BytesIO(result.stdout_bytes), infer_schema_length=None)

    model.save("model.toml")
    trial.frame.fill_nan(None).write_csv("rows.csv")
    trial.frame.write_parquet("rows.parquet")
    monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", 900)
    for verb, source in (("filter", "rows.csv"), ("filter", "rows.csv --follow"), ("smooth", "rows.parquet --stream")):
        with step(f"wonham {verb} {source}"):
            found = command(f"{verb} model.toml {source}")
            assert_close_probabilities(found[:, -1 - trial.states : -1].to_numpy(), laws[verb])
    with step("wonham score"):
        assert_close_logs(command("score model.toml rows.csv --per sequence")["log_likelihood"], totals)
    for verb in ("viterbi", "backtest", "time-to --state 0", "forecast --steps 2 --std", "viterbi --dwell-times"):
        with step(f"wonham {verb}"):
            assert len(command(f"{verb} model.toml rows.csv"))


@trials(2, every=6)
def test_decisions(emission, chain, seed, step):
    trial = in_a_frame(emission, chain, seed, [[12], [40], [9, 1, 14]], without=["labels", "sets", "outliers"])
    model, data, goal = trial.model, trial.data, trial.states - 1
    truths = [trial.truth(rows, ends=False) for rows in trial.seen]
    steps, filtered = (
        np.concatenate([getattr(each, name) for each in truths])[trial.order] for name in ("steps", "filtered")
    )

    with step("fleet"):
        fleet, cut = model.streams(), int(trial.random.integers(1, data.n_rows))
        first = fleet.extend(wh.Data.from_frame(trial.frame[:cut], **trial.roles | {"ended": None}))
        for twin in reopened(fleet, wh.load_stream):
            rest = twin.extend(wh.Data.from_frame(trial.frame[cut:], **trial.roles | {"ended": None}))
            assert_close_probabilities(np.vstack([first, rest]), filtered)

    running = wh.Data.from_frame(trial.frame, **trial.roles | {"ended": False})
    with step("log scores"):
        scores = (predictive := model.filter(running).predictive).log_scores
        assert_allclose(np.where(np.isnan(scores), steps, scores), steps, rtol=1e-9, atol=1e-9)
    if trial.source.means:
        with step("predictive means"):
            means = [trial.source.means(rows)[:, trial.emits] for rows in trial.seen]
            mixed = [
                np.einsum("tk,tk...->t...", each.predicted, mean) for each, mean in zip(truths, means, strict=True)
            ]
            expected, found = np.concatenate(mixed)[trial.order], predictive.mean
            assert_allclose(np.where(np.isnan(found), expected, found), expected, rtol=1e-8, atol=1e-9)
    with step("predictive quantiles"):
        low, high = pickle.loads(pickle.dumps(predictive)).quantile(0.2), predictive.quantile(0.8)
        assert not (low > high).any() and len(predictive.to_frame()) == data.n_rows

    whole = max(trial.sequences, key=lambda rows: len(rows.x))
    past, future = trial.data_of([whole.seen]), trial.context(whole.part(slice(-AHEAD, None)))
    with step("scenarios"):
        forecast = model.forecast(past, steps=AHEAD, **future)
        for each in (forecast, forecast.cumulative()):
            draws, is_amount = each.sample(2000, seed=0).astype(float), np.isfinite(each.shortfall(0.3))
            counts, quantiles = (draws == draws).sum(axis=0).clip(1), each.quantile(0.3)
            assert ((draws < quantiles).sum(axis=0) / counts < 0.37)[is_amount].all()
            assert ((draws <= quantiles).sum(axis=0) / counts > 0.23)[is_amount].all()

    with step("time_to"):
        # The oracle looks ahead through rows that show nothing, and counts the paths that keep out of the goal.
        chance = model.filter(past).time_to(goal).probability(within=0 if "times" in trial.reads else AHEAD)
        expected = trial.truth(whole.seen, ends=False).filtered[-1, goal]
        if "times" not in trial.reads:
            factors = whole.factors.copy()
            factors[-AHEAD - 1 :] = np.arange(trial.states) != goal
            if expected < 1 - 1e-12:
                kept_out = trial.truth(whole._replace(factors=factors), ends=False).log_likelihood
                expected = 1 - np.exp(kept_out - trial.truth(whole, ends=False).log_likelihood)
        if model.end is None or "times" in trial.reads:
            assert_allclose(chance, expected, atol=1e-8)
        (live := model.stream()).extend(past)
        assert_allclose(live.time_to(goal).mean, model.filter(past).time_to(goal).mean, rtol=1e-7, atol=1e-100)

    for states, expected in ((goal, filtered[:, goal]), (None, -steps)):
        for normal in (None, running.take(np.arange(30) % data.n_sequences)):
            with step(f"alarm on {states and 'a state'}, {'simulated' if normal is None else 'calibrated'}"):
                alarm = model.alarm(states, run_length=4, normal=normal)
                statistics, fired = alarm.statistics(data), alarm.detect(data)
                rows = slice(fired[0] + 1 if len(fired) and states else None)  # the filter then starts afresh
                assert_allclose(np.where(np.isnan(statistics), expected, statistics)[rows], expected[rows], 1e-8, 1e-8)
                for twin in reopened(alarm, wh.load_alarm):
                    (live := twin.stream()).extend(past)
                    assert_array_equal(live.alarms, alarm.detect(past))


@trials(3, every=20)
def test_pictures_and_pages(emission, chain, seed, step):
    trial = Trial(emission, chain, seed, [[3], [12], [9, 1, 14]], OPTIONS).draw()
    model, data, rows = trial.model, trial.data, trial.seen[0].part(slice(3))
    assert repr(model) and model._repr_html_()
    for kind in ("series", "trellis", "densities", "residuals", "diagram"):
        with step(f"plot {kind}"):
            model.plot(None if kind == "diagram" else data, kind).savefig(io.BytesIO(), format="raw", dpi=20)
    with step("report"):
        model.report(data).save("report.html")
    with step("diagram"):
        assert model.diagram().to_dot() and model.diagram().to_mermaid()
    for verb in (model.filter, model.smooth, model.viterbi):
        with step("tables"):
            assert repr(result := verb(data)) and result._repr_html_() and len(result.to_frame()) == data.n_rows
    for of in ("filter", "forward", "backward", "smooth", "viterbi", "baum-welch"):
        with step(f"explain {of}"):
            explanation = trial.model_of(rows).explain(trial.data_of([rows]), of, digits=4)
            assert explanation.to_latex() and explanation._repr_html_()
            if of in ("filter", "smooth") and not chain.startswith("semi-Markov"):  # whose working is by age
                assert (
                    f"{getattr(trial.truth(rows), f'{of}ed')[-1].max():.4f}"[:5].rstrip(".0") in explanation.to_text()
                )
    for name in ("stationary", "expected_durations"):
        with step(name):
            assert getattr(model, name)().shape == (trial.states,)
    if inputs := trial.context(rows).get("inputs"):
        with step("at"):
            steady = rows._replace(x=rows.x * 0 + 0.5, z=rows.z * 0 - 0.5, action=rows.action * 0 + 1)
            plain = trial.model_of(rows).at({name: trial.context(steady)["inputs"][name][0] for name in inputs})
            assert_close_logs(plain.log_likelihood(trial.data_of([steady])), trial.truth(steady).log_likelihood)


@trials(5, every=12)
def test_what_follows_a_fit(emission, chain, seed, step):
    trial = in_a_frame(emission, chain, seed, FOR_FITS, without=["outliers"])
    model, data, fit = trial.model, trial.data, None
    with step("fit"):
        fit = model.fit(data, max_iterations=3)
    if fit is None:
        return
    if "running" not in trial.has:
        with step("fit in partitions"):
            parted = model.fit(in_partitions(trial), max_iterations=3)
            assert parted.n_observations == fit.n_observations and parted.summary()
            if not fit.random_std:
                assert parted.log_likelihood >= model.log_likelihood(data) - 1e-6 or parted._settings.derives_start
                assert_allclose(parted.log_likelihood, parted.model.log_likelihood(data), rtol=1e-9)
    with step("saved fit"):
        for twin in reopened(fit, wh.load_fit):
            assert (twin.summary(), twin.bic) == (fit.summary(), fit.bic)
            assert twin.model.log_likelihood(data) == fit.model.log_likelihood(data)
            assert len(twin.to_frame()) == len(fit.to_frame())
    with step("derive"):
        derived = fit.derive(lambda model: model.log_likelihood(data))
        assert_close_logs(derived.estimate, fit.model.log_likelihood(data))
        assert not derived.standard_error < 0 and fit.covariance() is not None
    with step("robust errors"):
        assert fit.standard_errors("robust").keys() == fit.standard_errors().keys()
    with step("prevalence"):
        assert len(fit.prevalence())
    for kind in ("parametric", "sequences"):
        with step(f"bootstrap of kind {kind}"):
            for twin in reopened(resampled := fit.bootstrap(2, kind), wh.load_fit):
                assert twin.standard_errors().keys() == resampled.standard_errors().keys()
    with step("online"):
        rows = max(trial.seen, key=lambda rows: len(rows.x))
        whole, pieces = (trial.model_of(rows).online(batch=5, lookahead=2) for _ in range(2))
        whole.update(feed := trial.data_of([rows]))
        for part in (slice(6), slice(6, None)):
            (pieces := pickle.loads(pickle.dumps(pieces))).update(feed.bare_rows(np.arange(feed.n_rows)[part]))
        assert_close_probabilities(pieces.probabilities, whole.probabilities)
    with step("variational"):
        assert np.isfinite(wh.variational(data, start=model, max_iterations=3).model.log_likelihood(data))
    with step("gibbs"):
        sample = wh.gibbs(data, start=model, draws=4, warmup=1, chains=1)
        assert sample.model.transform == trial.transform and np.isfinite(sample.model.log_likelihood(data))


@trials(6, every=16)
def test_many_searches(emission, chain, seed, step):
    trial = in_a_frame(emission, chain, seed, [[60, 45, 50, 40]], without=["outliers"])
    data, options = trial.data, trial.search_options() | {"effort": 0.05, "max_iterations": 5}
    if options["emission"] is None:
        return
    with step("fit_each"):
        fits = wh.fit_each(data, **options)
        for twin in reopened(fits, wh.load_fit):
            for key, fit in fits.items():
                assert twin[key].model.log_likelihood(data[key]) == fit.model.log_likelihood(data[key])
                if not fit.random_std:
                    assert_allclose(fit.log_likelihood, fit.model.log_likelihood(data[key]), rtol=1e-8)
    with step("walk_forward"):
        rows = trial.seen[0]
        first = len(rows.x) - 4
        for twin in reopened(wh.walk_forward(data[0], **options, first=first, every=2), wh.load_fit):
            # A row's score is what it adds to the likelihood of a sequence that goes on.
            sofar = [
                trial.data_of([rows.part(slice(stop))]).without_labels().replaced(ended=np.array([False]))
                for stop in (first, first + 1)
            ]
            before, after = (twin.fits[0].model.log_likelihood(part) for part in sofar)
            assert np.isnan(twin.log_scores[:first]).all()
            if len(twin.fits) == 2 and before > -np.inf and not np.isnan(rows.y[first - 3 : first + 1]).any():
                assert_allclose(twin.log_scores[first], after - before, atol=1e-7)
    for name, more in (("clusters", {"clusters": 2}), ("end", {"end": True}), ("initial", {"initial": "stationary"})):
        with step(f"search with {name}"):
            fit = wh.fit(data.without_labels(), **options, **more)
            assert fit.random_std or fit.log_likelihood == pytest.approx(
                fit.model.log_likelihood(data.without_labels())
            )
            assert name != "clusters" or fit.model.memberships(data.without_labels()).shape[1] >= 2
            assert name != "end" or fit.model.end is not None
    with step("classifier"):
        classifier = HMMClassifier(**options).fit(data, [0, 1, 0, 1])
        logs = np.column_stack([model.log_likelihood(data, "sequence") for model in classifier.models_.values()])
        with suppress(FloatingPointError), np.errstate(invalid="raise"):  # neither class can make a sequence
            odds = np.exp(logs - logs.max(axis=1, keepdims=True))
            assert_close_probabilities(classifier.predict_proba(data), odds / odds.sum(axis=1, keepdims=True))
    if options.pop("transform") is None:
        with step("estimator"):
            table = trial.frame.select(
                trial.roles["columns"] + (trial.roles["inputs"] or []) * bool(options["formulas"])
            )
            estimator = HMMEstimator(**options).fit(table, sequence_ids=trial.frame["id"])
            assert_allclose(estimator.predict_proba(table, trial.frame["id"]).sum(axis=1), 1)

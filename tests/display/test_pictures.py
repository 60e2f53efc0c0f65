import io
import pickle
import subprocess
import sys
from itertools import combinations, pairwise
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil.tz import tzoffset
from matplotlib import dates, font_manager
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from scipy import stats

import wonham as wh
from wonham.show.channels import autocorrelations
from wonham.show.labels import colours, number, tint
from wonham.show.plot.timeline import Timeline

AWKWARD = ["$x$", "_hidden", "Größe", 'a "b" <c> -->', "back\\slash\nnew", "$\\frac{$", "a long name " * 4, "7"]
STICKY = [[0.95, 0.05], [0.1, 0.9]]
DAY = np.datetime64("2020-01-01")


def gaussian(count, states=None):
    matrix = 0.1 * np.random.default_rng(count).dirichlet(np.ones(count), count) + 0.9 * np.eye(count)
    return wh.HMM(matrix, wh.Gaussian(2.0 * np.arange(count), 0.7), states=states)


def dated(model, rows):
    return wh.Data(model.simulate(rows, seed=1).observations, times=DAY + np.arange(rows))


def drawn_texts(picture, monkeypatch):
    """Each text that is really drawn, with its box."""
    found, draw = [], Text.draw
    picture.draw_without_rendering()
    picture.set_layout_engine("none")

    def recorded(text, renderer):
        if text.get_visible() and text.get_text():
            assert not text.get_parse_math()
            found.append((text.get_text(), text.get_window_extent(renderer).frozen()))
        draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recorded)
        picture.draw_without_rendering()
    return found


@pytest.fixture
def tidy(monkeypatch):
    def check(picture):
        assert isinstance(picture, Figure)
        texts, page = drawn_texts(picture, monkeypatch), picture.bbox.padded(1)
        assert [text for text, box in texts if not (page.contains(*box.min) and page.contains(*box.max))] == []
        assert [(a, b) for (a, one), (b, other) in combinations(texts, 2) if one.padded(-1).overlaps(other)] == []
        return [text for text, _ in texts]

    return check


def pixels(picture):
    picture.canvas.draw()
    return np.asarray(picture.canvas.buffer_rgba())[::-1, :, :3] / 255


def colour_at(image, axes, x, y):
    column, row = axes.transData.transform((x, y))
    return image[int(row), int(column)]


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("kind", ["series", "trellis", "densities", "diagram", "forecast", "paths"])
def test_names_stay_text_and_nothing_overlaps_or_is_cut_off(kind, count, tidy):
    model = gaussian(count, AWKWARD[:count])
    data = dated(model, 6 if kind == "trellis" else 200)
    others = {"forecast": lambda: model.forecast(data, steps=9), "paths": lambda: model.sample_paths(data, 4, seed=0)}
    texts = tidy(others[kind]().plot() if kind in others else model.plot(data, kind))
    assert set(AWKWARD[: min(count, 3)]) <= set(texts)


def test_fits_selections_and_residuals(tidy):
    data = dated(gaussian(2), 150)
    selection = wh.select(data, [1, 2], wh.Gaussian)
    fit, chart = selection.best, selection.plot()
    assert "The best number of states by BIC is 2" in tidy(chart)
    assert list(chart.axes[0].lines[0].get_ydata()) == [own.bic for own in selection.fits.values()]
    history, checks = fit.plot(), fit.plot("residuals")
    assert "iteration" in tidy(history)
    np.testing.assert_array_equal(history.axes[0].lines[0].get_ydata(), fit.history)
    assert "autocorrelation" in tidy(checks)
    np.testing.assert_allclose(checks.axes[2].lines[-1].get_ydata(), np.sort(fit.model.residuals(data)))


def test_autocorrelation_skips_gaps_and_the_joins_of_sequences():
    values = np.array([1.0, -1, np.nan, 2, -2, 3, -3])
    found = autocorrelations(wh.Data(values, lengths=[5, 2]), values, 2)
    np.testing.assert_allclose(found, np.array([-1 - 4 - 9, -2]) / 28)


def test_a_spike_and_a_visit_of_one_step_survive_in_a_long_series():
    model = wh.HMM([[0.999, 0.001], [0.5, 0.5]], wh.Gaussian([0, 50], 1))
    y = np.sin(np.arange(400_000.0))
    y[123_456], y[300_000:320_000] = 50, np.nan
    for result in (model.smooth(y), model.viterbi(y)):
        picture = result.plot()
        (above, below), image = picture.axes, pixels(picture)
        assert sum(len(path.vertices) for own in above.collections for path in own.get_paths()) < 10_000
        near = np.arange(122_400, 124_500, 100)
        assert min(colour_at(image, above, x, 45).max() for x in near) < 0.3
        assert min(colour_at(image, below, x, 1)[2] for x in near) < 0.6
        assert colour_at(image, below, 200_000, 1).min() > 0.9
        np.testing.assert_allclose(colour_at(image, above, 310_000, 0), to_rgb(tint(colours(2)[0], 0.3)), atol=0.02)


@pytest.mark.parametrize("at_once", [1, 50, 2**16])
def test_each_column_sums_up_its_own_rows(at_once, monkeypatch):
    monkeypatch.setattr("wonham.show.plot.timeline._AT_ONCE", at_once)
    random = np.random.default_rng(0)
    laws, times = random.dirichlet([1, 1, 1], 3000), random.pareto(1, 3000).cumsum()
    timeline = Timeline(wh.Data(laws[:, 0], times=times), slice(100, 2900))
    columns = [laws[100:][start:stop] for start, stop in pairwise(timeline.bounds)]
    expected = [(own.mean(axis=0), own.max(axis=0), np.eye(3)[own.argmax(axis=1)].mean(axis=0)) for own in columns]
    np.testing.assert_allclose(np.transpose(timeline.reduced(laws), (2, 0, 1)), expected)
    np.testing.assert_allclose(timeline.shares(laws.argmax(axis=1), 2).T, np.array(expected)[:, 2, :2])


def test_a_png_is_drawn_once_and_is_what_matplotlib_would_save():
    model = gaussian(3, AWKWARD[:3])
    picture, draws, saved = model.plot(dated(model, 200)), [], io.BytesIO()
    pickle.loads(pickle.dumps(picture)).savefig(saved, dpi=60)
    picture.canvas.mpl_connect("draw_event", draws.append)
    ours = Image.open(io.BytesIO(picture.to_bytes(dpi=60)))
    assert len(draws) == 1 and picture.dpi == 150 and picture.canvas.figure is picture
    np.testing.assert_array_equal(ours, Image.open(saved).convert("RGB"))


def test_shading_follows_the_states_at_their_irregular_dates():
    model, days = wh.HMM(STICKY, wh.Gaussian([0, 10], 1)), DAY + np.array([0, 1, 2, 50, 51, 100])
    picture = model.plot(wh.Data([0.0, 0, 0, 10, 10, 0], times=days))
    image, at = pixels(picture), dates.date2num(DAY)
    for day, state in [(10, 0), (40, 1), (70, 1), (99, 0)]:
        np.testing.assert_allclose(colour_at(image, picture.axes[1], at + day, state), to_rgb(colours(2)[state]))


@pytest.mark.parametrize(
    "index", [pd.period_range("1950Q1", periods=40, freq="Q"), pd.date_range("1950", periods=40, freq="QS", tz="UTC")]
)
def test_the_dates_of_a_pandas_index_are_on_the_axis(index, tidy):
    assert "1954" in tidy(gaussian(2).filter(pd.Series(np.zeros(40), index)).plot())


@pytest.mark.parametrize("form", ["index", "pandas", "polars"])
def test_times_are_shown_in_their_own_zone(form, tidy):
    model, hours = gaussian(2), pd.date_range("2020-07-01 09:00", periods=5, freq="h", tz="America/New_York")
    frame = pd.DataFrame({"at": hours, "y": 0.0})
    if form == "index":
        data = frame.set_index("at")
    else:
        data = wh.Data.from_frame(frame if form == "pandas" else pl.from_pandas(frame), time="at")
    assert "10:00" in tidy(model.plot(data)) and "10:00" in tidy(model.forecast(data, steps=1).plot())
    assert "2020-07-01 09:00" in tidy(model.plot(data, "trellis"))
    assert "<td>2020-07-01 09:00</td>" in model.report(data).html


@pytest.mark.parametrize(("zone", "form"), [("+02:00", pa.table), (tzoffset(None, 7200), pd.DataFrame)])
def test_a_zone_needs_no_name(zone, form, tidy):
    frame = pd.DataFrame({"at": pd.date_range("2020-07-01 09:00", periods=5, freq="h", tz=zone), "y": 0.0})
    assert "2020-07-01 09:00" in tidy(gaussian(2).plot(wh.Data.from_frame(form(frame), time="at"), "trellis"))


def test_a_forecast_shows_its_quantiles_at_the_dates_to_come():
    model = gaussian(2)
    forecast = model.forecast(dated(model, 50), steps=5)
    axes = forecast.plot().axes[0]
    outer, (low, high) = axes.collections[0].get_paths()[0].vertices, forecast.quantile([0.025, 0.975]).T
    np.testing.assert_allclose(np.unique(outer[:, 1]), np.unique([low, high]))
    assert outer[:, 0].max() == dates.date2num(DAY + np.timedelta64(54, "D")) + 0.5
    np.testing.assert_allclose(axes.lines[1].get_ydata()[::2], forecast.quantile(0.5))


def test_densities_are_weighted_by_each_states_share():
    model = wh.HMM(STICKY, wh.MultivariateGaussian([[0, 0], [2, 3]], [[1, 0.5], [0.5, 4]]))
    y = model.simulate(200, seed=0).observations
    shares, (total, *curves) = model.smooth(y).probabilities.mean(axis=0), model.plot(y, "densities").axes[1].lines
    for curve, share, mean in zip(curves, shares, [0, 3], strict=True):
        np.testing.assert_allclose(curve.get_ydata(), share * stats.norm(mean, 2).pdf(curve.get_xdata()))
    np.testing.assert_allclose(total.get_ydata(), sum(curve.get_ydata() for curve in curves))


def test_joint_columns_in_another_order_with_gaps_and_interleaved_sequences(tidy):
    parts = {"kind": wh.Categorical([[0.9, 0.1], [0.3, 0.7]], ["$a$", "b"]), "count": wh.Poisson([2, 9])}
    model = wh.HMM(STICKY, wh.Joint(parts))
    frame = pd.DataFrame(
        {"count": [1, 9, None, 8, 2, 7], "kind": ["$a$", "b", "$a$", None, "b", "b"], "id": [*"xyxyxy"]}
    )
    data = wh.Data.from_frame(frame, by="id")
    picture = model.plot(data)
    assert {"$a$", "kind", "count", "x", "y"} <= set(tidy(picture))
    np.testing.assert_array_equal(picture.axes[1].lines[0].get_ydata(), [1, np.nan, 2, np.nan, 9, 8, 7])
    bars, counts = model.plot(data, "densities").axes
    np.testing.assert_allclose([bar.get_height() for bar in bars.patches], [0.9, 0.1, 0.3, 0.7])
    x, y = counts.lines[1].get_data()
    np.testing.assert_allclose(y / y[0], stats.poisson(2).pmf(x) / stats.poisson(2).pmf(x[0]))
    assert "kind" not in tidy(model.plot(data, channels="count"))
    assert "Forecast (the first of 2 sequences)" in tidy(model.forecast(data, steps=3).plot())


@pytest.mark.parametrize("kind", ["series", "densities"])
def test_long_names_of_channels_and_symbols_leave_room_for_the_axes(kind, tidy):
    symbols = [f"{word} for most of the day" for word in ("dry", "wet", "grey", "windy", "foggy")]
    parts = {"THE WEATHER AS REPORTED": wh.Categorical(np.full((2, 5), 0.2), symbols), "y": wh.Gaussian([0, 1], 1)}
    picture = wh.HMM(STICKY, wh.Joint(parts)).plot([[symbol, 0.5] for symbol in symbols], kind)
    tidy(picture)
    assert picture.axes[1].bbox.height / picture.dpi > 1.3


def test_the_trellis_has_the_best_path_and_the_smoothed_probabilities():
    model, y = gaussian(3), [0.0, 0.3, 4.2, None, 2.0]
    axes = model.viterbi(y).plot().axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), model.viterbi(y).indices)
    assert [text.get_text() for text in axes.texts] == [f"{p:.2f}" for p in model.smooth(y).probabilities.T.ravel()]


def test_many_states_many_symbols_and_a_single_row(tidy):
    random = np.random.default_rng(0)
    model = wh.HMM(gaussian(30).transition, wh.Categorical(random.dirichlet(np.ones(200), 30)))
    assert any(text.endswith("more") for text in tidy(model.simulate(900, seed=0).plot()))
    assert "30 states: transition probabilities" in tidy(model.plot())
    assert "step" in tidy(gaussian(1).plot([1.0]))


def test_continuous_time(tidy):
    model = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Events([1, 20]))
    drawn = model.simulate(60, seed=0)
    np.testing.assert_allclose(model.plot(drawn.data).axes[0].lines[0].get_ydata()[1:], np.diff(drawn.data.times))
    jumps, picture = drawn.jumps, drawn.jumps.plot()
    image, longest = pixels(picture), np.diff(jumps.times).argmax()
    middle, state = jumps.times[longest : longest + 2].mean(), jumps.indices[longest]
    np.testing.assert_allclose(colour_at(image, picture.axes[0], middle, state), to_rgb(colours(2)[state]))
    assert "<table>" in jumps._repr_html_() and "transition rates" in tidy(model.plot())
    with pytest.raises(wh.ModelError, match="no one density"):
        model.plot(drawn.data, "densities")


def test_scores_have_only_their_states_drawn():
    assert len(wh.HMM(STICKY, wh.Scores()).plot(np.zeros((5, 2))).axes) == 1


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: model.plot([0.0], "pie"), "kind is 'pie'"),
        (lambda model: model.plot(kind="series"), "needs data"),
        (lambda model: model.plot([]), "no rows"),
        (lambda model: model.plot([0.0], rows=slice(5, 9)), "some of the 1 rows"),
        (lambda model: model.plot([0.0], rows=0), "must be a slice"),
        (lambda model: model.plot([0.0], channels="z"), "no channel 'z'"),
        (lambda model: model.plot([np.nan] * 5, "residuals"), "at least 3 values"),
        (lambda model: model.plot().save("picture.gif"), "png, svg or pdf"),
        (lambda _: gaussian(25).plot([0.0], "trellis"), "room for 24 states"),
        (lambda _: wh.HMM(STICKY, wh.Scores()).plot(kind="densities"), "no densities"),
        (lambda _: wh.HMM(STICKY, wh.Categorical(STICKY)).plot([0, 1], "residuals"), "no order"),
    ],
)
def test_a_picture_that_makes_no_sense_says_so(draw, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        draw(gaussian(2))


def test_global_settings_are_neither_changed_nor_felt():
    model = gaussian(2, AWKWARD[3:5])
    plain = model.plot().to_bytes("svg")
    ElementTree.fromstring(plain)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.facecolor": "black"}):
        before = dict(dict.items(matplotlib.rcParams))
        assert model.plot().to_bytes("svg") == plain
        assert dict(dict.items(matplotlib.rcParams)) == before


def test_chinese_has_glyphs():
    if not any("CJK" in name for name in font_manager.get_font_names()):
        pytest.skip("no Chinese font is installed")
    picture = gaussian(2, ["晴天", "Überhitzung"]).plot([0.0, 2.0])
    assert picture.to_bytes("pdf").startswith(b"%PDF") and picture._repr_png_().startswith(b"\x89PNG")  # or it warns


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.99996, "0.99996"), (1 - 1e-15, "≈1"), (2e-9, "2e-09"), (1 / 3, "0.333"), (1097.75, "1,097.75")],
)
def test_a_probability_is_not_rounded_to_certainty(value, text):
    assert number(value) == text


def test_without_matplotlib_only_pictures_fail():
    script = """
import sys
sys.modules["matplotlib"] = None
import wonham as wh
model = wh.HMM([[1]], wh.Poisson([1]))
assert "s0" in model.diagram().to_dot() and "<table>" in model._repr_html_() and not model.diagram()._repr_png_()
model.plot()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.rpartition("\nModuleNotFoundError: ")[2].splitlines()[0].endswith("pip install matplotlib")


@pytest.mark.parametrize("verb", ["filter", "smooth", "viterbi"])
def test_a_result_on_partitions_says_how_to_draw_a_part(verb):
    result = getattr(wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 1], 1)), verb)(wh.scan(np.zeros(10), rows=4))
    with pytest.raises(wh.DataError, match="cannot be drawn"):
        result.plot()

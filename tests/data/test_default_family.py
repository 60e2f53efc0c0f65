"""What a fit takes the values for when no emission is named."""

import numpy as np
import pandas as pd
import pytest

import wonham as wh

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(20, 2, 300)


def emission(data):
    return wh.fit(data, 1).model.emission


@pytest.fixture(params=["list", "frame", "csv", "partitions"])
def given(request, tmp_path):
    def given(values):
        frame = pd.DataFrame({"y": values})
        if request.param == "csv":
            frame.to_csv(tmp_path / "f.csv", index=False)
            return wh.read(tmp_path / "f.csv", columns="y")
        if request.param == "partitions":
            frame.to_parquet(tmp_path / "f.parquet")
            return wh.scan(tmp_path / "f.parquet", columns="y", rows=100)
        return list(values) if request.param == "list" else wh.Data.from_frame(frame, columns="y")

    return given


@pytest.mark.parametrize("codes", [[0, 1], [-1, 0, 1], [1, 2, 3, 4, 5, 6], [101, 102, 104], [*range(10)]], ids=str)
def test_a_few_whole_codes_are_symbols(given, codes):
    assert emission(given(np.random.default_rng(1).choice(codes, 300))).symbols == tuple(codes)


@pytest.mark.parametrize("values", [[0, 120], [0, 5], [0, 120, 400], range(40), range(18, 27), [0.5, 1, 1.5]], ids=str)
def test_readings_and_wide_counts_are_measurements(given, values):
    assert isinstance(emission(given(np.random.default_rng(1).choice(values, 300))), wh.Gaussian)


def test_a_late_fraction_shows_measurements_and_a_gap_does_not():
    codes = np.random.default_rng(1).integers(0, 3, 3000).astype(float)
    assert isinstance(emission(np.append(codes, 0.5)), wh.Gaussian)
    assert emission(np.append(codes, np.nan)).symbols == (0, 1, 2)


@pytest.mark.parametrize(
    "texts",
    [
        [f"{y:.1f} °C" for y in Y],
        [f"{3 * y:.0f}kg" for y in Y],
        [f"USD {y:.1f}" for y in Y],
        [f"00:{y:04.1f}" for y in Y],
        pd.date_range("2024", periods=30, freq="h").strftime("%a %H:%M").tolist() * 10,
        [f"{y:.3f} {-y:.3f} high" for y in Y],
        [f"PT{at}S" for at in RANDOM.permutation(300)],
        ["".join(RANDOM.choice(list("abcdef"), 9)) for _ in Y],
    ],
    ids=lambda texts: texts[0],
)
def test_text_that_is_no_alphabet_is_refused(given, texts):
    data = given(texts)
    with pytest.raises(wh.DataError, match=r"such as .*emission=Categorical"):
        emission(data)
    assert set(texts) <= set(wh.fit(data, 1, wh.Categorical).model.emission.symbols)


def test_words_may_be_rare(given):
    words = ["".join("abcdefghij"[int(digit)] for digit in str(rank)) for rank in RANDOM.zipf(1.1, 300)]
    assert len(set(words)) > 150
    assert set(words) <= set(emission(given(words)).symbols)


@pytest.mark.parametrize("symbols", [["walk", "shop", "clean"], ["1st", "2nd", "1st"], ["0-9", "10-19", "0-9"]])
def test_a_textbook_example_need_not_repeat(symbols):
    assert set(emission(symbols).symbols) == set(symbols)


@pytest.mark.parametrize("gap", ["NA", ".", "n/a"])
def test_a_gap_among_whole_numbers_is_a_gap(tmp_path, gap):
    def read(values):
        (tmp_path / "f.csv").write_text("y\n" + "".join(f"{value}\n" for value in [*values[:5], gap, *values[5:]]))
        return wh.read(tmp_path / "f.csv")

    counts = np.random.default_rng(1).poisson(60, 100)
    assert emission(read(counts)).mean == pytest.approx([counts.mean()])
    codes = read(counts % 3)
    model = wh.fit(codes, 1).model
    assert model.emission.symbols == (0, 1, 2)
    assert model.log_likelihood(codes) == pytest.approx(model.log_likelihood(counts % 3))
    assert emission([gap, *counts.tolist()]).mean == pytest.approx([counts.mean()])
    assert gap in emission(read(["EU", "AS"] * 5)).symbols

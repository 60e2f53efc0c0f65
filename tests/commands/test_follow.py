"""`filter --follow` when a line is refused."""

import pytest
from command_line import run

import wonham as wh

CHAIN = [[0.9, 0.1], [0.2, 0.8]]
SYMBOLS = wh.HMM(CHAIN, wh.Categorical([[0.7, 0.3, 0], [0.2, 0.8, 0]], symbols=["a", "b", "never"]))
LAGGED = wh.HMM(CHAIN, wh.Autoregressive(intercept=[0, 1], lags=[[0.5], [-0.3]], std=1))
SWITCHED = wh.HMM(wh.Switched({"go": CHAIN, "stay": [[1, 0], [0, 1]]}), wh.Gaussian([0, 1], 1), initial=0)
LOG = "id,t,y\n" + "".join(f"{'pqr'[t % 3]},{t},{'ab'[t % 5 % 2]}\n" for t in range(20))
ACTS = "u,y\n" + "".join(f"{('go', 'stay')[t % 3 % 2]},{t % 4}\n" for t in range(20))


@pytest.mark.parametrize(
    ("model", "options", "good", "bad"),
    [
        *((SYMBOLS, "--by id --time t", LOG, bad) for bad in ("p,30,c", "p,30,never", "p,1,a", "p,30,a,b")),
        (SYMBOLS, "", '{"y": "a"}\n{"y": "b"}\n' * 5, '{"y": '),
        (SYMBOLS, "", '{"y": "a"}\n{"y": "b"}\n' * 5, '{"y": "never"}'),
        (SYMBOLS, "--data-format words", "a b b\nb a\n" * 3, "c"),
        (LAGGED, "", "y\n" + "0.5\n1.5\n-2\n" * 5, "oops"),
        (SWITCHED, "--input u", ACTS, "fly,1"),
        (SWITCHED, "--input u --shift-inputs", ACTS, "go,oops"),
    ],
)
def test_the_lines_above_a_refused_one_are_answered(model, options, good, bad, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.toml")
    command = f"filter model.toml - --digits 9 {options}"
    result = run(f"{command} --follow", f"{good}{bad}\n{good.splitlines()[-1]}\n", code=1)
    assert result.stdout == run(command, good).stdout
    assert f"line {len(good.splitlines()) + 1} of" in result.stderr.lower()

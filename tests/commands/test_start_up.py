"""A short run of the command is mostly imports."""

import os
import subprocess
import sys

from places import EXAMPLES


def test_filter_imports_nothing_that_learns_or_draws():
    script = "import atexit, sys; from wonham.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    command = [sys.executable, "-c", script, "filter", "weather.toml", "weather.csv"]
    done = subprocess.run(
        command,
        cwd=EXAMPLES,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = set(done.stdout.splitlines()[-1].split())
    assert "wonham.engine" in imported
    ours = "learn", "show"
    # Numba itself imports scipy.linalg.
    others = "dask", "matplotlib", "scipy.optimize", "scipy.special", "scipy.stats"
    assert not imported & {*(f"wonham.{name}" for name in ours), *others}

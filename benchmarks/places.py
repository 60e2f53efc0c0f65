"""The folders that the benchmarks read."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
CASES = ROOT.parent / "shared" / "cases"  # published data sets; a row that needs them is left out if they are absent

"""A part of the inference grid with the kernels held to AVX2, the widest vectors that most laptops have."""

import os
import subprocess
import sys
from pathlib import Path

from wonham.engine.simd import LANES

_PROGRAM = "from benchmarks.inference import run; print(run((3, 16)).partition(chr(10))[0])"


def run() -> str:
    if LANES < 16:
        return "This processor has no AVX-512, so the tables above already use narrower vectors."
    narrow = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command, root = [sys.executable, "-c", _PROGRAM], Path(__file__).parents[1]
    return subprocess.run(
        command, env=narrow, cwd=root, capture_output=True, text=True, check=True
    ).stdout.splitlines()[-1]

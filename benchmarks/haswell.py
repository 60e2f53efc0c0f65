"""A part of the inference grid with the kernels held to AVX2, the widest vectors that most laptops have."""

import os
import subprocess
import sys

from benchmarks.places import ROOT
from wonham.engine.simd import LANES

_PROGRAM = "from benchmarks.inference import run; print(run((3, 16)).partition(chr(10))[0])"


def run() -> str:
    if LANES < 16:
        return "This processor has no AVX-512, so the tables above already use narrower vectors."
    narrow = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-c", _PROGRAM]
    done = subprocess.run(command, env=narrow, cwd=ROOT, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()[-1]

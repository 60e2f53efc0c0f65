"""Ask for too much in a process whose memory is capped. A test file runs itself as that process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import wonham as wh

# The allocator would set aside address space for each thread.
ONE_THREAD = dict.fromkeys(["MALLOC_ARENA_MAX", "POLARS_MAX_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def print_refusals(cases, headroom):
    """Each case is a call and what its error should say. `headroom` is in bytes beyond what the process has now."""
    import resource

    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + headroom
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name, (ask, _) in cases.items():
        try:
            ask()
        except (wh.ModelError, wh.DataError) as error:
            print(json.dumps([name, str(error)]), flush=True)


def refusals_of(script, folder=None):
    """The message of each case that the script refused."""
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))

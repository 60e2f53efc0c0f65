"""A container's limits, from made-up trees of control groups."""

import os

import pytest
from numba import config

from wonham.engine.resources import usable_cores, usable_memory

MIB = 2**20
V1 = "5:cpuset:/\n4:memory:{0}\n3:cpu,cpuacct:{0}\n1:name=systemd:/\n0::/\n"


def version_1(folder, quota, memory):
    return {
        f"cpu/{folder}/cpu.cfs_quota_us": quota,
        f"cpu/{folder}/cpu.cfs_period_us": 100_000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


CASES = {
    "docker, v2": ("0::/\n", {"cpu.max": "250000 100000", "memory.max": 64 * MIB}, 3, 64 * MIB),
    "no limit, v2": ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
    "a pod's limit above its container, v2": (
        "0::/pod/app:1\n",
        {"pod/cpu.max": "50000 100000", "pod/memory.max": MIB, "pod/app:1/cpu.max": "400000 100000"},
        1,
        MIB,
    ),
    "another group's limit, v2": ("0::/ours\n", {"theirs/cpu.max": "1000 1000", "theirs/memory.max": MIB}, 64, None),
    "more than the machine has, v2": ("0::/\n", {"cpu.max": "900000 1000", "memory.max": 2**60}, 64, None),
    "docker, v1": (V1.format("/docker/3f2a"), version_1(".", 200_000, 8 * MIB), 2, 8 * MIB),
    "a batch job, v1": (V1.format("/slurm/job"), version_1("slurm/job", 400_000, 2 * MIB), 4, 2 * MIB),
    "no limit, v1": (V1.format("/"), version_1(".", -1, 2**63 - 4096), 64, None),
    "not Linux": (None, {}, 64, None),
}


@pytest.fixture(autouse=True)
def a_large_host(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", 64)


def lay_out(root, membership, files):
    files = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership} if membership else {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="the machine's memory is unknown")
@pytest.mark.parametrize(("membership", "files", "cores", "memory"), CASES.values(), ids=CASES)
def test_the_tightest_limit_holds(tmp_path, membership, files, cores, memory):
    lay_out(tmp_path, membership, files)
    assert usable_cores(tmp_path) == cores
    assert usable_memory(tmp_path) == (memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def test_a_chosen_number_of_threads_overrules_the_quota(tmp_path, monkeypatch):
    lay_out(tmp_path, *CASES["docker, v2"][:2])
    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert usable_cores(tmp_path) == 64

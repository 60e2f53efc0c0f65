"""The cores and the memory that this process may use: the machine's, or less under a container's control groups."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from numba import config


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that the process may use: NUMBA_NUM_THREADS if set, or Numba's default capped by any CPU quota."""
    cores = int(config.NUMBA_NUM_THREADS)
    if "NUMBA_NUM_THREADS" in os.environ:
        return cores
    for group in _groups("cpu", root):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(root: Path = Path("/")) -> int:
    """The memory that the process may use, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**40]
    for group in _groups("memory", root):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits bind it too.

    Version 2 has one tree and version 1 a tree for each controller. A container may be told its group's path on the
    host while it has that group mounted at the top of the tree, so some of these folders need not exist.
    """
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                tree, group = root / "sys/fs/cgroup" / (controllers and controller), PurePosixPath(path.lstrip("/"))
                yield from (tree / folder for folder in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The positive numbers in those of the files that exist. No limit is written as "max" or as -1."""
    words: list[str] = []
    for file in files:
        with suppress(OSError):
            words += (group / file).read_text().split()
    return [int(word) for word in words if word.isdecimal() and int(word)]

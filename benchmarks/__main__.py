"""Run the sections named, or all. A section is a module here with `run() -> str`, and two markers in the page."""

import argparse
import os
import platform
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.timing import PAGE, publish
from wonham.engine.simd import LANES

LIBRARIES = ("wonham", "numba", "numpy", "hmmlearn", "dynamax", "jax")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def _setting() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    hardware = f"{_processor()}, {cores} cores, {LANES} lanes"
    return f"{hardware}; {platform.system()}, Python {platform.python_version()}, {libraries}"


def main() -> None:
    known = re.findall(r"<!-- /(\w+) -->", PAGE.read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(known)}")
    sections = parser.parse_args().sections or known
    if unknown := [section for section in sections if section not in known]:
        parser.error(f"{PAGE.name} has no section {unknown[0]!r}; it has {', '.join(known)}")
    setting = _setting()
    for section in sections:
        text = f"{import_module(f'benchmarks.{section}').run()}\n\n`python -m benchmarks {section}` on {setting}."
        print(text, end="\n\n", flush=True)
        publish(section, text)


if __name__ == "__main__":
    main()

"""The compile cache and the compiler's lock, in processes of their own, with kernels that compile in a moment."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import wonham

KERNELS = """
from wonham.engine.simd import Callback, Floats, Kernel, call, inline

@inline
def add(x, amount):
    x[0] += amount

@Callback
def step(x: Floats) -> None:
    add(x, 1.0)

@Kernel
def apply(address: int, x: Floats, extra: Floats | None) -> None:
    call(address, x)
    if extra is not None:
        x[0] += extra[0]
"""

PRELUDE = """
import os, runpy, signal, threading
from pathlib import Path
import numpy as np
from numba.core import event

def fresh():
    names = runpy.run_path("kernels.py", run_name="__main__")
    return names["step"], names["apply"]

def answer(step, apply):
    x = np.zeros(1)
    apply.run(step.address, x, None)
    return x[0]

def outcome():
    "The answer of kernels that are new to this process, and whether anything had to be compiled."
    with event.install_recorder("numba:run_pass") as passes:
        return answer(*fresh()), bool(passes.buffer)

def in_child(check):
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return lambda: os.waitpid(child, 0)[1] == 0

COMPILED, LOADED = (1.0, True), (1.0, False)
"""

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


@pytest.fixture
def run(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    home = str(tmp_path / "home")
    environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    environment["PYTHONPATH"] = str(Path(wonham.__file__).parents[1])

    def run(script, **variables):
        command = [sys.executable, "-c", PRELUDE + dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, env=environment | variables, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode()

    return run


def test_a_damaged_or_stale_file_costs_one_compile(run):
    run(
        """
        assert [outcome(), outcome()] == [COMPILED, LOADED]
        files = sorted(Path("chosen").rglob("*.*"))
        assert len(files) == 2
        for damage in (
            lambda content: b"",
            lambda content: content[: len(content) // 2],
            lambda content: content[:500] + bytes(500) + content[1000:],
        ):
            for file in files:
                file.write_bytes(damage(file.read_bytes()))
            assert [outcome(), outcome()] == [COMPILED, LOADED]

        Path("kernels.py").write_text(Path("kernels.py").read_text().replace("1.0", "2.0"))
        assert outcome() == (2.0, True)
        assert sorted(Path("chosen").rglob("*.*")) == files
        """,
        NUMBA_CACHE_DIR="chosen",
    )


@posix
def test_folders_that_cannot_be_written(run):
    # Permissions do not bind the superuser, so a file stands in each folder's way.
    run(
        """
        import resource, shutil

        assert outcome() == COMPILED
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        Path("__pycache__").chmod(0o555)
        assert outcome() == LOADED  # from a read-only install that was compiled beforehand

        Path("__pycache__").chmod(0o755)
        shutil.rmtree("__pycache__")
        assert outcome() == COMPILED  # on a full disk
        assert [file.name for file in Path().rglob("*") if file.is_file()] == ["kernels.py"]
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        shutil.rmtree("__pycache__")
        Path("__pycache__").touch()
        assert [outcome(), outcome()] == [COMPILED, LOADED]  # in the user's cache

        shutil.rmtree("home")
        Path("home").touch()
        assert [outcome(), outcome()] == [COMPILED, COMPILED]
        """
    )


@posix
def test_threads_and_processes_that_meet_in_a_cold_compile(run):
    run(
        """
        import shutil, time
        from concurrent.futures import ThreadPoolExecutor

        class Dawdler(event.Listener):
            inside = threading.Event()

            def on_start(self, _):
                if not self.inside.is_set():
                    self.inside.set()
                    time.sleep(0.3)

            def on_end(self, _):
                pass

        def with_all(step, apply):
            x = np.zeros(1)
            apply.run_with_all(step.address, x, np.array([4.0]))
            return x[0]

        # A fork while one thread compiles and others wait for it. The child compiles too, in a new thread.
        kernels = fresh()
        with event.install_listener("numba:run_pass", Dawdler()), ThreadPoolExecutor(4) as threads:
            answers = [threads.submit(answer, *kernels) for _ in range(4)]
            Dawdler.inside.wait()
            passed = in_child(lambda: ThreadPoolExecutor().submit(answer, *kernels).result() == 1.0)
            assert passed() and [future.result() for future in answers] == [1.0] * 4

        # Two processes save different signatures of one kernel.
        shutil.rmtree("__pycache__")
        children = [in_child(lambda: answer(*fresh()) == 1.0), in_child(lambda: with_all(*fresh()) == 5.0)]
        assert [passed() for passed in children] == [True, True]
        with event.install_recorder("numba:run_pass") as passes:
            assert (answer(*fresh()), with_all(*fresh()), passes.buffer) == (1.0, 5.0, [])
        """
    )


# Numba goes on working after each of these, as it would after a release that renamed the thing throughout.
RENAMED = """
from contextlib import contextmanager
from llvmlite.binding import ffi
from numba.core import caching, ccallback, compiler, compiler_lock, cpu, pythonapi, runtime, serialize

@contextmanager
def renamed(owner, name):
    value = vars(owner)[name]
    delattr(owner, name)
    try:
        yield
    finally:
        setattr(owner, name, value)
"""


def test_a_private_name_that_numba_drops_costs_only_a_compile(run):
    run(
        RENAMED
        + dedent(
            """
            from wonham.engine.simd.cache import CodeCache

            assert [outcome(), outcome()] == [COMPILED, LOADED]
            (options,) = [kind for kind in cpu.CPUTargetOptions.__mro__ if "_nrt" in vars(kind)]
            for owner, name in [
                (compiler.CompileResult, "_rebuild"),
                (caching, "InTreeCacheLocator"),
                (CodeCache, "load_overload"),  # Numba asks its cache for a method of another name
            ]:
                with renamed(owner, name):
                    assert outcome() == COMPILED, name

            for owner, name in [
                (compiler.CompileResult, "_reduce"),
                (options, "_nrt"),
                (pythonapi.PythonAPI, "numba_array_adaptor"),
                (CodeCache, "save_overload"),
            ]:
                [file.unlink() for file in Path().rglob("*.nbc")]
                with renamed(owner, name):
                    assert outcome() == COMPILED, name
            """
        )
    )


def test_the_engine_imports_without_numbas_private_locks_and_classes(run):
    run(
        RENAMED
        + dedent(
            """
            import wonham

            # Alone, since the rest of the engine calls on llvmlite, which needs its own `lib`.
            with renamed(ffi, "lib"), renamed(compiler_lock, "global_compiler_lock"):
                forks = runpy.run_path(str(Path(wonham.__file__).parent / "engine" / "forks.py"))
            assert forks["_COMPILER_LOCKS"] == [forks["KERNEL_LOCK"]]
            with (
                renamed(compiler_lock, "global_compiler_lock"),
                renamed(caching, "FunctionCache"),
                renamed(ccallback, "CFunc"),
                renamed(runtime, "rtsys"),
                renamed(serialize, "dumps"),
            ):
                import wonham.engine.simd
            assert outcome() == COMPILED
            """
        )
    )


def test_kernels_compile_while_the_callers_own_jit_is_disabled(run):
    run(
        """
        import numba

        assert [outcome(), outcome()] == [COMPILED, LOADED]
        assert numba.njit(outcome) is outcome
        """,
        NUMBA_DISABLE_JIT="1",
    )

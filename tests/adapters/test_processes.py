"""What the command and the Dask executor assume of signals and of process ids."""

import os
import signal
import subprocess
import sys

import pytest

import wonham as wh
from wonham.data.partitioned import cluster

posix = pytest.mark.skipif(os.name != "posix", reason="needs SIGPIPE")

# The command's own start-up around another job.
COMMAND = """
import socket, sys
from wonham.cli import start

def app(prog_name):
    if sys.argv[1] == "socket":
        ours, theirs = socket.socketpair()
        theirs.close()
        try:
            ours.send(b"a task")
        except BrokenPipeError:
            print("carried on")
    else:
        sys.stdin.read()
        print("a line that stays in the buffer")

start.app, start.narrow_to = app, lambda name: None
start.main()
"""


@posix
def test_a_dropped_socket_is_an_error_that_the_command_can_handle():
    done = subprocess.run([sys.executable, "-c", COMMAND, "socket"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "carried on\n")


@posix
def test_a_reader_that_leaves_before_the_last_flush_ends_the_command_in_silence():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", COMMAND, "print"], **pipes) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGPIPE)


def test_a_worker_with_the_clients_process_id_still_leaves_the_threads_to_dask(monkeypatch):
    task, before = cluster.Cluster().defer(lambda: wh.set_threads(3)), wh.set_threads(3)
    cluster._leave_threads_to_dask.cache_clear()
    try:
        assert task.compute(scheduler="sync") == 3
        monkeypatch.setattr(cluster, "_IMPORT_TOKEN", "of another container")
        assert task.compute(scheduler="sync") == 1
    finally:
        wh.set_threads(before)
        cluster._leave_threads_to_dask.cache_clear()

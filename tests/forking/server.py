"""Imports the large libraries once, and forks each worker of the tests' Ray from itself.

A search starts four workers or more, and a small one spends most of its time on their imports. A
forked worker is still a process of its own that runs Ray's own script, and imports rayx itself.

The argument is the descriptor of a listening socket, to which sitecustomize.py connects. The server
ends when its standard input does.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading

LIBRARIES = ["ray.tune", "torch._dynamo", "pandas", "scipy.stats", "sklearn.linear_model"]


def next_fork(listener):
    """Returns only in a forked process, with the connection to its stand-in."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Workers that end are collected.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def become_worker(stand_in):
    os.setpgid(0, 0)  # Ray ends a worker's whole group.
    for number, stream in enumerate(socket.recv_fds(stand_in, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    start = json.loads(stand_in.makefile().readline())
    os.environ.clear()
    os.environ.update(start["environ"])
    os.chdir(start["cwd"])
    sys.argv = start["argv"]
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()

    def end_with_the_stand_in():
        stand_in.recv(1)
        os._exit(1)

    threading.Thread(target=end_with_the_stand_in, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    gc.enable()
    become_worker(next_fork(socket.socket(fileno=int(sys.argv[1]))))

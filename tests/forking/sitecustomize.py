"""Has a Ray worker forked from server.py, if there is one. This process then only stands in for it.

Python runs this file as it starts, in every process that has this folder on its PYTHONPATH.
"""

import json
import os
import socket
import sys

if "RAYX_TEST_FORKS" in os.environ and sys.argv[0].endswith("default_worker.py"):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ["RAYX_TEST_FORKS"])
        socket.send_fds(server, [b"."], [0, 1, 2])
        start = {"argv": sys.argv, "environ": dict(os.environ), "cwd": os.getcwd()}  # noqa: PTH109
        server.sendall(json.dumps(start).encode() + b"\n")
        server.recv(1)  # It returns when the worker has ended.
    os._exit(0)

"""Runs rayx commands under Ray's real autoscaler, and prints how the cluster grew and shrank.

The head has no CPUs, and workers have a logical GPU. It calls `ray stop`: run it under isolated.sh.
"""

import json
import os
import subprocess
import sys
import time

import ray
from ray.cluster_utils import AutoscalingCluster

assert "RAYX_ISOLATED" in os.environ
small = {"object_store_memory": 10**8}
worker = {"resources": {"CPU": 1, "GPU": 1, **small}, "node_config": {}}
cluster = AutoscalingCluster(
    {"CPU": 0, **small},
    {"gpu": worker | {"min_workers": 0, "max_workers": 2}},
    autoscaler_v2=sys.argv[1] == "2",
    idle_timeout_minutes=0.1,
)
cluster.start()
address = ray.init("auto", log_to_driver=False).address_info["gcs_address"]


def workers():
    return sum(node["Alive"] for node in ray.nodes()) - 1


seen = []
for command in json.loads(sys.argv[2]):
    before, most = workers(), 0
    running = subprocess.Popen([sys.executable, "-m", "rayx", *command, "--address", address])
    while running.poll() is None:
        most = max(most, workers())
        time.sleep(0.5)
    deadline = time.monotonic() + 120
    while workers() and time.monotonic() < deadline:
        time.sleep(0.5)
    seen.append([running.returncode, before, most, workers()])
print("Seen:", json.dumps(seen), flush=True)
os._exit(0)  # The namespace takes the rest with it.

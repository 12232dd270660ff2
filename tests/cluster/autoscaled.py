"""Runs rayx commands under Ray's real autoscaler, and prints how the cluster grew and shrank.

The head has no CPUs, and workers have a logical GPU. It calls `ray stop`: run it under isolated.sh.
"""

import json
import os
import subprocess
import sys
import time

import ray
from ray.autoscaler._private.fake_multi_node import node_provider as fake
from ray.cluster_utils import AutoscalingCluster

assert "RAYX_ISOLATED" in os.environ


class Cluster(AutoscalingCluster):
    """Ray's wheels lack the file that this class and its provider start from."""

    def _generate_config(self, head_resources, worker_node_types, autoscaler_v2, **more):
        head = {"resources": head_resources, "node_config": {}, "max_workers": 0}
        provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
        provider |= {"use_node_id_as_ip": True}
        provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        if autoscaler_v2:
            provider |= {"launch_multiple": True, "head_node_id": fake.FAKE_HEAD_NODE_ID}
        commands = ("initialization", "setup", "head_setup", "worker_setup")
        return {
            "cluster_name": "test",
            "max_workers": 8,
            "upscaling_speed": 1.0,
            "provider": provider,
            "available_node_types": worker_node_types | {"ray.head.default": head},
            "head_node_type": "ray.head.default",
            "cluster_synced_files": [],
            **{key: {} for key in ("auth", "docker", "file_mounts")},
            **{f"{key}_commands": [] for key in (*commands, "head_start_ray", "worker_start_ray")},
            **more,
        }


small = {"object_store_memory": 10**8}
worker = {"resources": {"CPU": 1, "GPU": 1, **small}, "node_config": {}}
cluster = Cluster(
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

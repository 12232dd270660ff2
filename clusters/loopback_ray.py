"""The `ray` command, for nodes that listen and talk on 127.0.0.1 and nowhere else.

Ray has a switch for listening there, but refuses to start a second node while it is on. So it is on
for the node's processes, and off for this one check.

It has no switch for the part of its API server that asks the cloud metadata addresses who the
provider is, and reports to Ray's makers. So the server is started with that part emptied.
"""

import os

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

from ray._private import ray_constants, services
from ray.scripts.scripts import main

QUIET_SERVER = """
import runpy, sys
from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead
async def nothing(*_): pass
UsageStatsHead.run = nothing
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
start_process = services.start_ray_process


def start_quietly(command, process_type, *more, **options):
    if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
        at = next(at for at, word in enumerate(command) if word.endswith("dashboard.py"))
        command = [*command[:at], "-c", QUIET_SERVER, *command[at:]]
    return start_process(command, process_type, *more, **options)


ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "127.0.0.1"
services.start_ray_process = start_quietly
main()

"""The `ray` command, for nodes that listen on 127.0.0.1 and nowhere else.

Ray has a switch for that, but refuses to start a second node while it is on. So it is on for the
node's processes, and off for this one check.
"""

import os

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

from ray._private import ray_constants, services
from ray.scripts.scripts import main

ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "127.0.0.1"
main()

"""Keeps Ray's API server from asking the cloud metadata addresses who the provider is.

Python runs this file as it starts, in every process that has this folder on its PYTHONPATH.
"""

import sys

if any(word.endswith("ray/dashboard/dashboard.py") for word in sys.orig_argv):
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    async def nothing(*_):
        pass

    UsageStatsHead.run = nothing

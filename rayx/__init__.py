"""Find equally good models that disagree, and check which conclusions of a search hold up.

import rayx

summary = rayx.rashomon(model="mlp", data="digits", out="runs/a")
model = rayx.open_run("runs/a").members[0].load()
"""

from typing import TYPE_CHECKING

from rayx.errors import InputError
from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx import searchers as searchers
    from rayx import trainables as trainables
    from rayx.jobs.optimizing import optimize as optimize
    from rayx.jobs.rashomon import rashomon as rashomon
    from rayx.jobs.training import sites as sites
    from rayx.jobs.training import train as train
    from rayx.results import open_run as open_run
    from rayx.tour import demo as demo

__version__ = "0.1.0"

_HOMES = {
    "demo": "tour",
    "open_run": "results",
    "optimize": "jobs.optimizing",
    "rashomon": "jobs.rashomon",
    "searchers": "searchers",
    "sites": "jobs.training",
    "train": "jobs.training",
    "trainables": "trainables",
}
__all__ = ["InputError", *_HOMES]
__getattr__ = exports(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__

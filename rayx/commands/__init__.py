"""The commands that write a run. Each is a folder, in which these are found by their names:

| file | has | for a command called contest |
|---|---|---|
| settings.py | its flags and help | `COMMAND` |
| job.py | its function, which does the work | `contest` |
| run.py | its folder, opened as models | `ContestRun` |
| report.py | what is said of it | `ContestReport` |

Only job.py and its solvers import torch or Ray, so that help and analysis start at once.
"""

from importlib import import_module
from typing import Any

COMMANDS = (
    "train",
    "audit",
    "stability",
    "contest",
    "alternatives",
    "rashomon",
    "nes",
    "sweep",
    "search",
)
"""In the order in which help and reports list them."""


def part(command: str, file: str) -> Any:
    """What that file of the command's folder provides, as in the table above."""
    names = {"settings": "COMMAND", "job": command}
    module = import_module(f"{__name__}.{command}.{file}")
    return getattr(module, names.get(file, f"{command.title()}{file.title()}"))

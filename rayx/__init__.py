"""Find equally good models that disagree, and check which conclusions of a search hold up.

import rayx

summary = rayx.rashomon(model="mlp", data="digits", out="runs/a")
model = rayx.open_run("runs/a").members[0].load()
"""

import lazy_loader

from rayx.commands import COMMANDS

__version__ = "0.1.0"
_PACKAGES = ["hcm", "nas", "searchers", "trainables"]
_EXPORTS = {
    **{f"commands.{name}.job": [name] for name in COMMANDS},
    "analysis.ensemble": ["analyze_ensemble"],
    "analysis.means": ["generalized_mean"],
    "analysis.selection": ["forward_selection"],
    "analyzing": ["analyze", "defend", "read_trials"],
    "cluster.session": ["ray_session"],
    "commands.rashomon.sites": ["sites"],
    "commands.run": ["open_run"],
    "core.errors": ["InputError"],
    "deploying": ["export", "predict", "uncertainty"],
    "jobs.optimizing": ["optimize"],
    "resuming": ["resume"],
    "submitting.commands": ["fetch", "logs", "status", "stop", "submit"],
    "tour": ["demo"],
    "trainables.predictions": ["log_predictions", "log_weights"],
}
# Each is imported on first use, so nobody waits for torch in vain.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, _PACKAGES, _EXPORTS)

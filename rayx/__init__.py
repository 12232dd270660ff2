"""Find equally good models that disagree, and check which conclusions of a search hold up.

import rayx

summary = rayx.rashomon(model="mlp", data="digits", out="runs/a")
model = rayx.open_run("runs/a").members[0].load()
"""

from typing import TYPE_CHECKING

from rayx.errors import InputError
from rayx.lazy import exports

if TYPE_CHECKING:
    from rayx import hcm as hcm
    from rayx import nas as nas
    from rayx import searchers as searchers
    from rayx import trainables as trainables
    from rayx.analysis.ensemble import analyze_ensemble as analyze_ensemble
    from rayx.analysis.means import generalized_mean as generalized_mean
    from rayx.analysis.selection import forward_selection as forward_selection
    from rayx.jobs.ensembles.job import nes as nes
    from rayx.jobs.optimizing import optimize as optimize
    from rayx.jobs.rashomon import rashomon as rashomon
    from rayx.jobs.resuming import resume as resume
    from rayx.jobs.submitting.commands import fetch as fetch
    from rayx.jobs.submitting.commands import logs as logs
    from rayx.jobs.submitting.commands import status as status
    from rayx.jobs.submitting.commands import stop as stop
    from rayx.jobs.submitting.commands import submit as submit
    from rayx.jobs.sweeps.job import sweep as sweep
    from rayx.jobs.training import sites as sites
    from rayx.jobs.training import train as train
    from rayx.report import analyze as analyze
    from rayx.results import open_run as open_run
    from rayx.results.adding import uncertainty as uncertainty
    from rayx.results.exporting import export as export
    from rayx.results.predicting import predict as predict
    from rayx.runs.defending import defend as defend
    from rayx.runs.trials import read_trials as read_trials
    from rayx.tour import demo as demo
    from rayx.trainables.predictions import log_predictions as log_predictions

__version__ = "0.1.0"

_HOMES = {
    "analyze": "report",
    "analyze_ensemble": "analysis.ensemble",
    "defend": "runs.defending",
    "demo": "tour",
    "export": "results.exporting",
    "forward_selection": "analysis.selection",
    "generalized_mean": "analysis.means",
    "hcm": "hcm",
    "log_predictions": "trainables.predictions",
    "nas": "nas",
    "nes": "jobs.ensembles.job",
    "open_run": "results",
    "optimize": "jobs.optimizing",
    "predict": "results.predicting",
    "rashomon": "jobs.rashomon",
    "read_trials": "runs.trials",
    "resume": "jobs.resuming",
    "searchers": "searchers",
    "sites": "jobs.training",
    "sweep": "jobs.sweeps.job",
    "train": "jobs.training",
    "trainables": "trainables",
    "uncertainty": "results.adding",
    **dict.fromkeys(("submit", "status", "logs", "stop", "fetch"), "jobs.submitting.commands"),
}
__all__ = ["InputError", *_HOMES]
__getattr__ = exports(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__

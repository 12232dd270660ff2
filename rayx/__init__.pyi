# This file is made from the code, by `python docs/generate.py`.
from . import hcm as hcm
from . import nas as nas
from . import searchers as searchers
from . import trainables as trainables
from .analysis.ensemble import analyze_ensemble as analyze_ensemble
from .analysis.means import generalized_mean as generalized_mean
from .analysis.selection import forward_selection as forward_selection
from .analyzing import analyze as analyze
from .analyzing import defend as defend
from .analyzing import read_trials as read_trials
from .cluster.session import ray_session as ray_session
from .commands.alternatives.job import alternatives as alternatives
from .commands.contest.job import contest as contest
from .commands.nes.job import nes as nes
from .commands.rashomon.job import rashomon as rashomon
from .commands.rashomon.sites import sites as sites
from .commands.run import open_run as open_run
from .commands.search.job import search as search
from .commands.stability.job import stability as stability
from .commands.sweep.job import sweep as sweep
from .commands.train.job import train as train
from .core.errors import InputError as InputError
from .deploying import export as export
from .deploying import predict as predict
from .deploying import uncertainty as uncertainty
from .jobs.optimizing import optimize as optimize
from .resuming import resume as resume
from .submitting.commands import fetch as fetch
from .submitting.commands import logs as logs
from .submitting.commands import status as status
from .submitting.commands import stop as stop
from .submitting.commands import submit as submit
from .tour import demo as demo
from .trainables.predictions import log_predictions as log_predictions
from .trainables.predictions import log_weights as log_weights

__version__: str

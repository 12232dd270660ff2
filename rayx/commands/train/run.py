"""The folder of `rayx train`. Its one member is its reference."""

from dataclasses import replace

from rayx.deployment.run import Run
from rayx.trials.log import TrialLog


class TrainRun(Run):
    def log(self, name: str = "the run") -> TrialLog:
        return replace(super().log(name), dependence=[])

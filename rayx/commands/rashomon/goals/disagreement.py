"""The goal of DIVERSE (arXiv 2601.20627)."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rayx.commands.rashomon.goals.goal import Goal
from rayx.core.task import CandidateMetrics


class Disagreement(Goal):
    """Differ from the reference as widely as can be: λ·TVD + (1 − λ)·Dis."""

    def score(self, raw: Tensor, measures: CandidateMetrics, config: Mapping[str, Any]) -> float:
        lambda_ = config.get("lambda_", self.settings.lambda_)
        return float(lambda_ * measures.tvd + (1 - lambda_) * measures.disagreement)

"""The methods of `rayx rashomon`: for each, its objective, its searcher and its size."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rayx.commands.rashomon.baselines import Retraining, UnitDropout, WeightAttack, WeightDropout
from rayx.commands.rashomon.calibration import calibrate_rate, calibrate_sigma
from rayx.commands.rashomon.coverage import CoverageObjective
from rayx.commands.rashomon.goals import goal_named
from rayx.commands.rashomon.objective import CandidateObjective, RashomonObjective
from rayx.commands.rashomon.settings import RashomonSettings
from rayx.core.feedback import progress_bar
from rayx.core.task import Task
from rayx.film.modulation import Masks, Projection, unprojected
from rayx.film.sites import Site
from rayx.jobs.objective import Problem
from rayx.searchers import LatentSearcher, Rounds
from rayx.searchers.coverage import CoverageSearcher
from rayx.searchers.grid import GridSearcher
from rayx.searchers.latent import evaluations, round_size
from rayx.searchers.listed import ListSearcher
from rayx.trainables import EvaluatorPool

Feedback = Callable[[int], tuple[np.ndarray, float] | None]
_GOLDEN = (math.sqrt(5) - 1) / 2


@contextmanager
def _probing(pool: EvaluatorPool, progress: bool) -> Iterator[Callable[[list[Any]], list[Any]]]:
    """Yield a function that says how far candidates go towards the bound. A large model takes
    minutes over them, so they are counted.
    """
    with progress_bar("Calibrating", None, show=progress) as advance:

        def reach(candidates: list[Any]) -> list[Any]:
            shares = pool.call("reach", [(candidate,) for candidate in candidates])
            advance(len(candidates), "probes")
            return shares

        yield reach


class Method:
    objective: type[CandidateObjective]
    example: dict[str, Any]
    """A typical candidate, to time."""
    chooses_depth = False
    """Whether --depth auto may leave sites out. The methods of a paper stay as it has them."""

    def __init__(self, settings: RashomonSettings) -> None:
        self.settings = settings
        self.train_samples = settings.fitness_samples
        """How many samples of train the search uses. None is all."""

    @property
    def round_size(self) -> int:
        return round_size(self.settings)

    def evaluations(self, task: Task) -> int:
        return evaluations(self.settings)

    def projection(self, sites: Sequence[Site]) -> Projection:
        return unprojected(sites)

    def calibrate(self, pool: EvaluatorPool, *, progress: bool = False) -> dict[str, Any]:
        """What is measured before the search, and kept in the manifest."""
        return {}

    def rounds(self, measured: dict[str, Any], problem: Problem, feedback: Feedback) -> Rounds:
        raise NotImplementedError


class CoverageSearch(Method):
    objective, chooses_depth = CoverageObjective, True
    example = {"aim": 0, "rival": 0, "step": 1.0, "island": 0, "generation": 0, "place": 0}  # noqa: RUF012

    def __init__(self, settings: RashomonSettings) -> None:
        super().__init__(settings)
        self.train_samples = settings.fitness_samples or 8000

    def rounds(self, measured: dict[str, Any], problem: Problem, feedback: Feedback) -> Rounds:
        shared = self.settings.model_dump(include={"dim", "budget", "islands", "seed"})
        metric = goal_named(self.settings.goal or CoverageObjective.goal).metric
        searcher = CoverageSearcher(len(problem.splits.train), feedback, metric=metric, **shared)
        return Rounds(searcher)


class Diverse(Method):
    objective = RashomonObjective

    def __init__(self, settings: RashomonSettings) -> None:
        super().__init__(settings)
        self._variants = settings.variants()
        self._dim = max(variant.dim for variant in self._variants)
        self.example = {"z": np.zeros(self._dim)}

    @property
    def round_size(self) -> int:
        return sum(map(round_size, self._variants))

    def evaluations(self, task: Task) -> int:
        return sum(map(evaluations, self._variants))

    def projection(self, sites: Sequence[Site]) -> Projection:
        return Projection.draw(sites, self._dim, self.settings.seed)

    def calibrate(self, pool: EvaluatorPool, *, progress: bool = False) -> dict[str, Any]:
        def measure(dim: int) -> float:
            rest = [0.0] * (self._dim - dim)
            with _probing(pool, progress) as reach:
                return calibrate_sigma(
                    lambda probes: reach([z + rest for z in probes]), dim, self.settings.seed
                )

        dims = sorted({v.dim for v in self._variants if v.sigma == "auto"})
        auto = {dim: measure(dim) for dim in dims}
        # Probes measure against the run's own ε, and the excess loss grows as σ².
        sigmas = [
            auto[v.dim] * math.sqrt(float(v.epsilon) / float(self.settings.epsilon))
            if v.sigma == "auto"
            else v.sigma
            for v in self._variants
        ]
        if not self.settings.grid:
            return {"sigma": sigmas[0]}
        shared = {"dim", "islands", "start", "covariance", "epsilon", "lambda_"}
        pairs = zip(self._variants, sigmas, strict=True)
        return {"variants": [v.model_dump(include=shared) | {"sigma": s} for v, s in pairs]}

    def rounds(self, measured: dict[str, Any], problem: Problem, feedback: Feedback) -> Rounds:
        settings = self.settings
        if not settings.grid:
            names = {"dim", "budget", "islands", "start", "covariance", "seed"}
            shared = settings.model_dump(include=names)
            return Rounds(LatentSearcher(sigma=measured["sigma"], **shared))
        pairs = enumerate(zip(measured["variants"], self._variants, strict=True))
        variants = [
            own | {"budget": v.budget, "seed": (settings.seed + 7919 * at) % 2**63}
            for at, (own, v) in pairs
        ]
        return Rounds(GridSearcher(variants))


class _Listed(Method):
    """A method whose candidates are numbered draws, which learn nothing from each other."""

    example = {"draw": 0, "rate": 0.01}  # noqa: RUF012
    in_a_round: int

    @property
    def round_size(self) -> int:
        return self.in_a_round * self.settings.islands

    def rounds(self, measured: dict[str, Any], problem: Problem, feedback: Feedback) -> Rounds:
        draws = range(self.evaluations(problem.predictor.task))
        configs = [self._config(draw, measured) for draw in draws]
        return Rounds(ListSearcher(configs, metric="val_loss", mode="min"), size=self.round_size)

    def _config(self, draw: int, measured: dict[str, Any]) -> dict[str, Any]:
        return {"draw": draw}


class Dropout(_Listed):
    in_a_round = 32

    def __init__(self, settings: RashomonSettings) -> None:
        super().__init__(settings)
        self.objective = UnitDropout if settings.modulates else WeightDropout

    def evaluations(self, task: Task) -> int:
        return self.settings.budget or evaluations(self.settings)

    def projection(self, sites: Sequence[Site]) -> Projection:
        return Masks(sites)

    def calibrate(self, pool: EvaluatorPool, *, progress: bool = False) -> dict[str, Any]:
        if self.settings.rate:
            return {"rates": [self.settings.rate[0], self.settings.rate[-1]]}
        power = 2 if self.settings.method == "gaussian-dropout" else 1
        with _probing(pool, progress) as reach:
            rate = calibrate_rate(reach, power)
        return {"rates": [rate * 0.5 ** (1 / power), min(0.95, rate * 1.5 ** (1 / power))]}

    def _config(self, draw: int, measured: dict[str, Any]) -> dict[str, Any]:
        """The rate of a draw is such that any number of the first draws covers the range evenly."""
        low, high = measured["rates"]
        return {"draw": draw, "rate": low + (high - low) * ((draw + 1) * _GOLDEN % 1)}


class Attack(_Listed):
    objective, in_a_round = WeightAttack, 16

    def evaluations(self, task: Task) -> int:
        return self.settings.budget or self.settings.awp_samples * task.rivals


class Retrain(_Listed):
    objective, in_a_round = Retraining, 4

    def __init__(self, settings: RashomonSettings) -> None:
        super().__init__(settings)
        self.train_samples = None

    def evaluations(self, task: Task) -> int:
        return self.settings.budget or 20


def method_of(settings: RashomonSettings) -> Method:
    goal_named(settings.goal or CoverageObjective.goal)
    kinds = {"coverage": CoverageSearch, "diverse": Diverse, "awp": Attack, "retrain": Retrain}
    return kinds.get(settings.method, Dropout)(settings)

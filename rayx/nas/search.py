"""What every method of ensemble search works with. None of it knows of Ray.

A method is a generator. It yields the trainings that it wants, and is resumed with results. So the
Searcher, a restore and a replay from a cache all drive the same few lines.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from rayx.analysis.tasks import Classification
from rayx.core.errors import InputError
from rayx.core.task import Task
from rayx.nas.candidates import Candidates
from rayx.nas.selection import by_predictions
from rayx.nas.space import Space
from rayx.nas.training import Training
from rayx.settings import MethodSettings


@dataclass(frozen=True, eq=False)
class Trained:
    """A finished training, as far as a search needs to know it. All is on validation data."""

    number: int
    training: Training
    failure: str | None = None
    accuracy: float = 0.0
    """The task's `headline` metric."""
    predicted: Any = None
    true_probs: Any = None
    """The likelihood of each target."""
    early_loss: float | None = None
    """The loss on train, after a quarter of its steps."""

    @property
    def stopped(self) -> bool:
        return self.training.stops_at(self.early_loss)

    @classmethod
    def of(
        cls,
        number: int,
        training: Training,
        outputs: np.ndarray,
        labels: np.ndarray,
        task: Task | None = None,
    ) -> "Trained":
        task = task or Classification()
        accuracy = task.metrics(outputs, labels)[task.headline]
        behaviour = task.behaviour(task.decide(outputs), labels).ravel()
        likelihoods = np.exp(task.log_likelihood(outputs, labels)).ravel()
        return cls(number, training, None, accuracy, behaviour, likelihoods)


@dataclass(frozen=True)
class Step:
    """Start `trainings`, and resume the method with the first `wait_for` of the whole search.

    That count, and not what happens to have finished, is what makes a search repeatable.
    """

    trainings: Sequence[Training]
    wait_for: int


Result = TypeVar("Result")
Steps = Generator[Step, Sequence[Trained], Result]


class Search:
    def __init__(
        self,
        space: Space,
        settings: MethodSettings,
        pool: Sequence[str] = (),
        zero_cost: Callable[[str], np.ndarray] | None = None,
    ) -> None:
        self.zero_cost = cache(zero_cost) if zero_cost and settings.zero_cost else None
        """Scores of a cell that need no training."""
        self.space, self.settings = space, settings
        self.random = np.random.default_rng([settings.seed, 0])
        self.candidates = Candidates(space, self.random, pool)
        self.asked: list[Training] = []
        self.results: Sequence[Trained] = []
        self._repeats: Counter[tuple[str, bool]] = Counter()

    @property
    def proxies(self) -> list[Trained]:
        return [t for t in self.results if not (t.training.final and self.settings.final)]

    @property
    def sound(self) -> list[Trained]:
        """The proxies so far that neither failed nor were stopped."""
        sound = [own for own in self.proxies if own.failure is None and not own.stopped]
        if not sound:
            cause = self.results[-1].failure if self.results else "the space has no connected cell"
            raise InputError(f"No network could be trained. The last cause: {cause}")
        return sound

    def train(
        self, cells: Iterable[str], *, ahead: int = 0, final: bool = False, bar: float | None = None
    ) -> Steps[range]:
        """Train each cell under its next seed, and wait for all but the last `ahead` trainings,
        which keep the cluster busy while the method thinks. Returns the trainings' numbers.

        A cell's first training is stopped if its early loss is above `bar`.
        """
        first, final = len(self.asked), final or not self.settings.final
        for cell in cells:
            key = (self.space.graph(cell).key, final)
            repeat = self._repeats[key]
            self.asked.append(Training(cell, repeat, final, None if repeat else bar))
            self._repeats[key] += 1
            self.candidates.take(cell)
        wait_for = max(len(self.results), len(self.asked) - ahead)
        self.results = yield Step(self.asked[first:], wait_for)
        return range(first, len(self.asked))

    def random_cells(self, count: int) -> list[str]:
        return self.candidates.draw(count, at_least=count)

    def best_together(self, among: Sequence[Trained], *, replace: bool = False) -> list[Trained]:
        true_probs = np.stack([trained.true_probs for trained in among])
        chosen = by_predictions(true_probs, self.settings.ensemble_size, replace=replace)
        return [among[at] for at in chosen]

"""Two ways to move a latent towards the decisions that the prices favour."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayx.commands.alternatives.objective import PathObjective
from rayx.core.rule import DecisionRule
from rayx.data import Split

_SOFTNESS = 0.5
"""The width, in logits, of the smooth stand-in for a decision."""
_STEP = 0.12
"""About how far one step of Adam moves the logits."""
_DIRECTIONS, _POPULATION = 48, 12


class Optimizer(ABC):
    def __init__(
        self, model: PathObjective, train: Split, rule: DecisionRule, divergence_weight: float
    ) -> None:
        """The divergence from the reference counts with that weight against the decisions."""
        self._model, self._train, self._divergence_weight = model, train, divergence_weight
        self._rule, self._known = rule, torch.full((len(train),), torch.nan).to(model.device)

    def _scores(self, z: Tensor, batch: Any) -> Tensor:
        """The logit of being selected, counted from the threshold. Its sigmoid is the probability
        with each class weighted by what an error on it costs, so that the decision turns at ½.
        """
        return self._rule.lead(self._model.raw(z, batch))

    def _batch(self, rows: np.ndarray) -> tuple[Any, Tensor]:
        """Those rows of train, prepared, and the reference's probabilities of selecting them."""
        batch = self._model.prepared(self._train.take(rows).inputs)
        if self._known[rows].isnan().any():
            with torch.no_grad():
                self._known[rows] = self._scores(self._model.origin, batch).sigmoid()
        return batch, self._known[rows]

    def selected_by_reference(self, rows: np.ndarray) -> np.ndarray:
        """Whom the reference selects, among rows that a step has been taken on."""
        return (self._known[rows] > 0.5).cpu().numpy()

    def _cost(self, scores: Tensor, chance: Tensor, prices: np.ndarray) -> Tensor:
        """The errors to be expected if the reference is right, and the prices of those selected."""
        worth = 2 * (chance - 0.5 - scores.new_tensor(prices))
        divergence = torch.nn.functional.binary_cross_entropy_with_logits(scores, chance)
        return (
            self._divergence_weight * divergence - (worth * (scores / _SOFTNESS).sigmoid()).mean()
        )

    @abstractmethod
    def step(self, rows: np.ndarray, prices: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """One step on those rows of train. Returns the latent, and whom it selects among them."""


class Descent(Optimizer):
    """Adam, with a step size that is measured on the logits, so that it suits any model."""

    _adam: Any = None

    def step(self, rows: np.ndarray, prices: np.ndarray) -> tuple[Tensor, np.ndarray]:
        batch, chance = self._batch(rows)
        if self._adam is None:
            self._z = self._model.origin.requires_grad_()
            self._adam = Adam(self._z, self._rate(batch))
        scores = self._scores(self._z, batch)
        self._adam.step(torch.autograd.grad(self._cost(scores, chance, prices), self._z)[0])
        return self._z.detach().clone(), (scores > 0).cpu().numpy()

    def _rate(self, batch: Any) -> float:
        scores, tiny = self._scores(self._z, batch), 1e-4
        signs = torch.autograd.grad(scores.sigmoid().sum(), self._z)[0].sign()
        with torch.no_grad():
            moved = (self._scores(tiny * signs, batch) - scores).abs().mean().item() / tiny
        return _STEP / max(moved, 1.0)


class Adam:
    """Adam on one tensor. torch.optim takes longer to import than the search of a table does."""

    def __init__(self, z: Tensor, rate: float) -> None:
        self._z, self._rate, self._steps = z, rate, 0
        self._mean, self._square = torch.zeros_like(z), torch.zeros_like(z)

    @torch.no_grad()
    def step(self, gradient: Tensor) -> None:
        gradient, self._steps = gradient.nan_to_num(0, 0, 0), self._steps + 1
        self._mean.lerp_(gradient, 0.2)
        self._square.lerp_(gradient.square(), 0.01)
        size = (self._square / (1 - 0.99**self._steps)).sqrt()
        # Entries that few samples reach would otherwise move as fast as any, and learn noise.
        self._z -= self._rate * self._mean / (size + 0.3 * size.mean() + 1e-12)


class Evolution(Optimizer):
    """For a model without gradients: a generation of CMA-ES in each step, in a random subspace."""

    _strategy: Any = None

    @torch.no_grad()
    def step(self, rows: np.ndarray, prices: np.ndarray) -> tuple[Tensor, np.ndarray]:
        batch, chance = self._batch(rows)
        if self._strategy is None:
            self._start(batch, np.random.default_rng(rows[:8]))
        offered = self._strategy.ask()
        costs = [self._cost(self._scores(self._latent(w), batch), chance, prices) for w in offered]
        self._strategy.tell(offered, torch.stack(costs).nan_to_num(1e6).tolist())
        self._strategy.sigma = float(np.clip(self._strategy.sigma, 0.5, 2))  # The goal moves.
        z = self._latent(self._strategy.mean)
        return z, (self._scores(z, batch) > 0).cpu().numpy()

    def _latent(self, weights: np.ndarray) -> Tensor:
        return self._basis.new_tensor(weights) @ self._basis

    def _start(self, batch: Any, random: np.random.Generator) -> None:
        """The directions are turned and scaled so that each moves the logits alike, its own way."""
        import cma

        origin, tiny = self._model.origin, 1e-3
        drawn = origin.new_tensor(random.normal(size=(_DIRECTIONS, len(origin))))
        scores = self._scores(origin, batch)
        effects = torch.stack([self._scores(tiny * z, batch) - scores for z in drawn]) / tiny
        turn, sizes, _ = torch.linalg.svd(effects / len(scores) ** 0.5, full_matrices=False)
        count = max(2, int((sizes > 0.02 * sizes[0]).sum()))
        self._basis = (turn.T @ drawn)[:count] / sizes[:count, None].clamp(
            min=0.02 * sizes[0] + 1e-9
        )
        self._basis *= 2 * _STEP / count**0.5
        options: dict[str, Any] = {"popsize": _POPULATION, "verbose": -9, "seed": np.nan}
        options["randn"] = lambda *shape: random.normal(size=shape)
        self._strategy = cma.CMAEvolutionStrategy(np.zeros(count), 1.0, options)

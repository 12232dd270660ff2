"""For a batch of cases: the latents that flip them, and the ends of their viable ranges."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from rayx.commands.contest.perturbed import PerturbedModel
from rayx.commands.contest.plan import MOST_RIVALS, Plan
from rayx.commands.contest.solver import Point, Solver, choose
from rayx.core.task import Task
from rayx.data import Split

_RIVALS_WEIGHED = 4
_SPREADS = (0, 0.3, 0.6, 1, 1)

Share = Callable[[np.ndarray], float]
"""How much of the bounds a latent uses on validation data."""


class Batch:
    """Cases that are solved together. `reference` is the user's model's raw outputs on them."""

    def __init__(
        self, model: PerturbedModel, plan: Plan, task: Task, cases: Split, reference: Tensor
    ) -> None:
        self._model, self._plan, self._task = model, plan, task
        # Never one sample alone: many models end in squeeze().
        rows = np.arange(max(2, len(cases))) % len(cases)
        self._cases = model.prepared(cases.take(rows).inputs)
        self._reference = reference.to(model.origin)
        self._origin = model.origin.expand(len(cases), -1)
        options = task.options(self._reference, self._reference)
        ranked = options.sort(dim=1, descending=True, stable=True).indices
        self._own, self._rivals = ranked[:, 0], ranked[:, 1 : 1 + task.rivals]

    def _against(self, rival: Tensor) -> Solver:
        def lead(raw: Tensor) -> Tensor:
            pairs = torch.stack([self._own, rival], 1)
            return self._task.options(raw, self._reference).gather(1, pairs).diff()[:, 0]

        return Solver(self._model, self._cases, lead)

    def witnesses(self, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        """A latent for each case, 0 where none was found; the option that it aims at; and whether
        the solver converged, so that no other latent is cheaper.
        """
        rivals = self._rivals[:, : MOST_RIVALS if self._plan.to_convergence else _RIVALS_WEIGHED]
        starts = [self._against(rival).at(self._origin) for rival in rivals.T]
        estimates = torch.stack([start.score.square() / start.ease for start in starts], 1)
        rivals = rivals.gather(1, estimates.argsort(dim=1, stable=True))
        if self._plan.to_convergence:
            return self._cheapest(rivals)
        return *self._cheap(rivals, steps), torch.zeros(len(rivals), dtype=torch.bool)

    def _cheapest(self, rivals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z, aimed, margin = self._origin, rivals[:, 0], self._model.margin
        least = possible = torch.full_like(z[:, 0], torch.inf)
        for rival in rivals.T:
            solver = self._against(rival)
            start = solver.project(solver.at(self._origin), margin)
            point, cost, floor = solver.converge(start, margin, least)
            z, aimed = choose(cost < least, point.z, z), choose(cost < least, rival, aimed)
            least, possible = least.minimum(cost), possible.minimum(floor)
        return z, aimed, least <= possible

    def _cheap(self, rivals: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Each case's latent for the likeliest rival that can be reached, and that rival. Where
        Newton's steps stall among units that are off or saturated, random starts are tried.
        """
        z, aimed, margin = self._origin, rivals[:, 0], self._model.margin
        found, random = torch.zeros_like(aimed, dtype=torch.bool), np.random.default_rng(0)
        for spread, rival in product(_SPREADS, rivals.T):
            start = z.new_tensor(spread * random.standard_normal(z.shape[1])).expand_as(z)
            solver = self._against(choose(found, aimed, rival))
            point = solver.project(solver.at(choose(found, z, start)), margin)
            new = solver.meets(point, margin) & ~found
            z, aimed, found = choose(new, point.z, z), choose(new, rival, aimed), found | new
            if found.all():
                break
        if found.any():
            solver = self._against(aimed)
            z = choose(found, solver.descend(solver.at(z), margin, steps).z, z)
        return z, aimed

    @torch.no_grad()
    def raw(self, z: Tensor) -> Tensor:
        """The raw outputs of each case under its own latent."""
        each = torch.arange(len(z))
        return self._model.raw(z, self._cases)[each, each]

    def ends(
        self, witnesses: Tensor, used: np.ndarray, rivals: Tensor, share: Share, room: float
    ) -> tuple[Tensor, Tensor]:
        """Latents within the bounds that take each case furthest towards its rival, and furthest
        from it. The witnesses have `used` those shares of the bounds; `room` is the spare loss.
        """
        ends = []
        for side in (-1, 1):
            solver = Solver(self._model, self._cases, partial(self._standing, side, rivals))
            start = solver.at(self._origin)
            z, known = (2 * room / start.ease).sqrt()[:, None] * start.direction, used * np.nan
            if side < 0 and not self._plan.to_convergence:
                # A witness is already a cheap way there, unless it has hardly had to move.
                far = used > 0.05
                z = choose(torch.tensor(far, device=z.device), witnesses, z)
                known = np.where(far, used, np.nan)
            z = self._stretched(z, known, share)
            if self._plan.to_convergence:
                point: Point = solver.at(z)
                z = self._stretched(solver.converge(point, point.score)[0].z, known, share)
            ends.append(z)
        return ends[0], ends[1]

    def _standing(self, side: int, rivals: Tensor, raw: Tensor) -> Tensor:
        return side * self._task.standing(raw, self._reference, rivals)

    def _stretched(self, z: Tensor, known: np.ndarray, share: Share) -> Tensor:
        passes, enough = (12, 0.995) if self._plan.to_convergence else (4, 0.85)
        factors = [
            furthest(lambda factor: share(factor * latent), first, passes, enough)  # noqa: B023
            for latent, first in zip(z.cpu().numpy(), known, strict=True)
        ]
        return z * z.new_tensor(factors)[:, None]


def furthest(share: Callable[[float], float], at_one: float, passes: int, enough: float) -> float:
    """The largest of a few factors whose share is at most 1, or else 0.

    `at_one` is share(1), or NaN. The share grows about as a power of the factor, at first 2.
    """
    low, high, factor, power, before = 0.0, np.inf, 1.0, 2.0, (np.nan, np.nan)
    for done in range(passes + (not np.isnan(at_one))):
        used = share(factor) if done or np.isnan(at_one) else at_one
        low, high = (factor, high) if used <= 1 else (low, factor)
        if enough <= used <= 1:
            break
        if min(used, before[1]) > 0 and before[1] < np.inf:
            power = float(np.clip(np.log(used / before[1]) / np.log(factor / before[0]), 1, 6))
        before, used = (factor, used), np.nan_to_num(used, nan=np.inf)
        factor *= float(np.clip(((1 + enough) / 2 / max(used, 1e-9)) ** (1 / power), 0.05, 3))
        if not low < factor < high:
            factor = (low + high) / 2
    return low

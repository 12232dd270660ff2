"""What an evaluator does with a batch of cases: find their witnesses, and judge each one."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from rayx.commands.contest.last_layer import LastLayer
from rayx.commands.contest.perturbed import PerturbedModel, PerturbedNetwork
from rayx.commands.contest.plan import BatchConfig, Plan
from rayx.commands.contest.settings import ContestSettings
from rayx.commands.contest.weights import LinearWeights
from rayx.commands.contest.witnesses import Batch
from rayx.data import Split
from rayx.film.modulation import Direct
from rayx.film.outputs import MemberOutputs
from rayx.jobs.objective import Arrays, Objective, Problem
from rayx.models.architecture import private_copy
from rayx.models.inference import true_fp32
from rayx.models.movables.additive import Weighted

_NUDGES = (1, 1.002, 1.02)
"""Where outputs are large, float32 may need a witness to go a little further."""


@dataclass(frozen=True, eq=False)
class ContestProblem(Problem[ContestSettings]):
    plan: Plan
    cases: Split
    """The distinct inputs of the blocks that have work left."""
    raw: np.ndarray
    """The user's model's raw outputs on `cases`."""


class ContestObjective(Objective[ContestSettings]):
    """Solves a batch of cases.

    Each array of the result has an entry for each case. A witness is also run on the rest of its
    block, since it may flip those more cheaply than their own witnesses do.
    """

    _problem: ContestProblem

    def __init__(self, problem: ContestProblem, device: str = "cpu") -> None:
        super().__init__(problem, device)
        predictor, train = problem.predictor, problem.splits.train
        self._model: PerturbedModel
        if problem.curvature:
            projection = cast(Direct, problem.projection)
            self._model = PerturbedNetwork(
                predictor, projection, train, problem.plan, problem.curvature, self.device
            )
        elif isinstance(model := predictor.model, Weighted):
            site = problem.projection.sites[0]
            self._model = LinearWeights(model, predictor.task, site, train)
        else:
            here = replace(predictor, model=private_copy(predictor.model).to(self.device))
            self._model = LastLayer(here, problem.projection.sites[0], train)
        self._val_raw = self._on_val(np.zeros(problem.projection.dim))[1]
        self._blocks: dict[tuple[int, ...], MemberOutputs] = {}

    @true_fp32()
    @torch.enable_grad()
    def __call__(self, config: BatchConfig) -> dict[str, Any]:
        problem, task, rows = self._problem, self._task, slice(*config["rows"])
        reference = torch.tensor(problem.raw[rows])
        batch = Batch(self._model, problem.plan, task, problem.cases.take(rows), reference)
        latents, rivals, converged = batch.witnesses(self._settings.steps)
        places = enumerate(latents.float().cpu().numpy(), rows.start)
        found = [self._judged(z, place, config) for place, z in places]
        result = {name: np.stack([each[name] for each in found]) for name in found[0]}
        result["exact"] &= converged.cpu().numpy()
        if self._settings.ranges:
            used = np.where(result["witness"], result["val_share"], np.nan)
            ends = batch.ends(latents, used, rivals, self._share_of, self._room)
            decisions = task.decide(task.outputs(reference))
            followed = [task.followed(task.outputs(batch.raw(z).float()), decisions) for z in ends]
            result["ends"] = np.stack(followed, 1)
        return result | {"flipped": int(result["witness"].sum())}

    def _on_val(self, z: np.ndarray) -> tuple[Arrays, torch.Tensor]:
        joined = self._evaluator.logits(z, "val").T
        arrays = self._problem.predictor.unpack(joined)
        return {f"val_{name}": own for name, own in arrays.items()}, joined[:, : self._task.width]

    def _on_block(self, z: np.ndarray, block: tuple[int, ...]) -> torch.Tensor:
        if block not in self._blocks:
            problem, inputs = self._problem, self._problem.cases.take(slice(*block)).inputs
            how = {"device": self.device, "fast": self._settings.fast}
            outputs = MemberOutputs(problem.predictor, problem.projection, {"it": inputs}, **how)
            self._blocks = {block: outputs}
        return self._blocks[block].evaluator.logits(z, "it").T[:, : self._task.width].cpu()

    def _judged(self, latent: np.ndarray, place: int, config: BatchConfig) -> dict[str, Any]:
        task, block = self._task, tuple(config["block"])
        reference = torch.tensor(self._problem.raw[slice(*block)])
        own, option = task.decide(task.outputs(reference)), task.options(reference, reference)
        for nudge in _NUDGES:
            raw = self._on_block(z := latent * nudge, block)
            outputs, options = task.outputs(raw), task.options(raw, reference)
            lead = options.amax(1) - options.gather(1, option.argmax(1, keepdim=True))[:, 0]
            decided, clear = task.decide(outputs).copy(), lead > self._model.margin / 4
            decided[~clear.numpy()] = own[~clear.numpy()]
            if flips := task.changed(decided, own)[place - block[0]]:
                break
        val, raw = self._on_val(z)
        test = self._arrays(z, ["test"])
        measures = self._judge(val, "val") | self._judge(test, "test")
        excess = task.excess(raw, self._val_raw).cpu().numpy()
        divergence = task.weighted(self._problem.splits.val).mean(excess)
        return {
            "witness": bool(flips and np.isfinite(measures["val_loss"])),
            "exact": self._problem.plan.exact and nudge < _NUDGES[-1],
            **measures,
            "val_share": self._share_of_bound(val),
            "val_excess_error": self._used(self._loss, val).error * self._room,
            "val_divergence": float(divergence),
            "z": z,
            "sheet_predicted": decided,
            "sheet_followed": task.followed(outputs, own),
            **(val | test if config["whole"] else {}),
        }

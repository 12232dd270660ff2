"""The baselines of a Rashomon search: dropout, adversarial weight perturbation, and retraining."""

import math
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from rayx.commands.rashomon.objective import CandidateObjective
from rayx.data.splitting import stratified_order
from rayx.jobs.objective import Arrays
from rayx.models.architecture import seeded
from rayx.models.inference import for_gradients
from rayx.models.predictor import Predictor
from rayx.models.training import train_epochs
from rayx.models.variation import drop_weights, dropout_mask, flat_state, reinitialise

_FIRST_STEP, _GROWTH, _MOST_STEPS, _RETREATS = 2e-4, 1.5, 30, 2


class UnitDropout(CandidateObjective):
    """Scores {'rate': r, 'draw': n}: one fixed mask on the channels of every site."""

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        z = self._mask(config)
        return {**self._verdict(partial(self._arrays, z)), "z": z}

    def reach(self, config: Mapping[str, Any]) -> float:
        return self._share_of(self._mask(config))

    def _mask(self, config: Mapping[str, Any]) -> np.ndarray:
        random = np.random.default_rng([self._settings.seed, 4, config["draw"]])
        size = self._problem.projection.dim
        return dropout_mask(self._settings.method, config["rate"], size, random) - 1


class _OfWeights(CandidateObjective):
    """The base for candidates that have weights of their own, and so cannot use the fast path."""

    def _logged(self, candidate: Predictor, splits: list[str]) -> Arrays:
        inputs = {name: self._problem.splits.held_out[name] for name in splits}
        return candidate.logged(inputs, self._evaluator.batch_size, familiarity=False)

    def _with_weights(self, candidate: Predictor) -> dict[str, Any]:
        result = self._verdict(partial(self._logged, candidate))
        return result | ({"weights": flat_state(candidate.model)} if result["member"] else {})


class WeightDropout(_OfWeights):
    """Scores {'rate': r, 'draw': n}: one fixed mask on every weight."""

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return self._verdict(partial(self._logged, self._dropped(config)))

    def reach(self, config: Mapping[str, Any]) -> float:
        return self._share_of_bound(self._logged(self._dropped(config), ["val"]))

    def _dropped(self, config: Mapping[str, Any]) -> Predictor:
        candidate, method, seed = self._copy(), self._settings.method, self._settings.seed
        drop_weights(candidate.model, method, config["rate"], seed, config["draw"])
        return candidate


class WeightAttack(_OfWeights):
    """Scores {'draw': n}, a pair of a test sample and a decision other than the reference's.

    It raises that decision's score by gradient steps that grow until the bound breaks, and then by
    shorter ones.
    """

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        test, candidate = self._problem.splits.test, self._copy()
        turn, other = divmod(config["draw"], self._task.rivals)
        row = int(stratified_order(test.labels, seed=0)[turn % len(test)])
        inputs = test.take(np.array([row, row])).inputs
        for_gradients(candidate.model)
        parameters: list[torch.Tensor] = list(candidate.model.requires_grad_(True).parameters())
        reference = candidate.raw(candidate.prepared(inputs)).detach()
        own = self._task.options(reference, reference)[0]
        possible = own.isfinite().nonzero()[:, 0]
        target = int(possible[(own[possible].argmax() + 1 + other) % len(possible)])
        step, retreats, moved = _FIRST_STEP * _norm(parameters), 0, False
        for _ in range(_MOST_STEPS):
            scores = self._task.options(candidate.raw(candidate.prepared(inputs)), reference)[0]
            lead = scores[target] - scores[possible].mean()
            gradients = torch.autograd.grad(lead, parameters, materialize_grads=True)
            before = [parameter.detach().clone() for parameter in parameters]
            with torch.no_grad():
                scale = step / max(_norm(gradients), 1e-12)
                torch._foreach_add_(parameters, gradients, alpha=scale)
                if self._share_of_bound(self._logged(candidate, ["val"])) <= 1:
                    step *= 0.5 if retreats else _GROWTH
                    retreats, moved = retreats + bool(retreats), True
                else:
                    torch._foreach_copy_(parameters, before)
                    # Weights in the unit of large targets make the first step far too long.
                    step, retreats = (step / 2, retreats + 1) if moved else (step / 10, 0)
            if retreats > _RETREATS:
                break
        return {**self._with_weights(candidate), "sample": row, "class": target}


def _norm(tensors: Any) -> float:
    return math.sqrt(sum(float(tensor.detach().square().sum()) for tensor in tensors))


class Retraining(_OfWeights):
    """Scores {'draw': n}: the model trained afresh, under another seed."""

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        seed = int(np.random.default_rng([self._settings.seed, 5, config["draw"]]).integers(2**31))
        candidate, settings = self._copy(), self._settings.model_copy(update={"seed": seed})
        with seeded(seed):
            reinitialise(candidate.model)
            deque(train_epochs(candidate, self._problem.splits.train, settings), maxlen=0)
        return self._with_weights(candidate)

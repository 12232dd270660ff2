"""The baselines of a Rashomon search: dropout, adversarial weight perturbation, and retraining."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.data.preprocess import to_tensors
from rayx.data.splitting import stratified_order
from rayx.film.objective import Objective, Problem
from rayx.models.architecture import private_copy, seeded
from rayx.models.heads import Scorer, loss_for
from rayx.models.inference import call_model, class_logits
from rayx.models.training import train_epochs
from rayx.models.variation import drop_weights, dropout_mask, flat_state, reinitialise

_FIRST_STEP, _GROWTH, _MOST_STEPS, _RETREATS = 2e-4, 1.5, 30, 2


class UnitDropout(Objective):
    """Scores {'rate': r, 'draw': n}: one fixed mask on the channels of every site."""

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        z = self._mask(config)
        return {
            **self._verdict(self._arrays(z, ["val"]), lambda splits: self._arrays(z, splits)),
            "z": z,
        }

    def reach(self, config: Mapping[str, Any]) -> float:
        return self._share_of_bound(self._arrays(self._mask(config), ["val"]))

    def _mask(self, config: Mapping[str, Any]) -> np.ndarray:
        random = np.random.default_rng([self._settings.seed, 4, config["draw"]])
        return (
            dropout_mask(
                self._settings.method, config["rate"], self._problem.projection.dim, random
            )
            - 1
        )


class _OfWeights(Objective):
    """For candidates that are whole models, which run the plain way."""

    def _copy(self) -> nn.Module:
        return private_copy(self._problem.model).to(self.device)

    def _of_model(self, model: nn.Module, splits: list[str]) -> dict[str, np.ndarray]:
        inputs = {name: self._problem.splits[name].inputs for name in splits}
        return Scorer(model, self._problem.head).logged(
            inputs, self._problem.preprocess, self._outputs.evaluator.batch_size
        )

    def _scored(self, model: nn.Module, *, keep_weights: bool) -> dict[str, Any]:
        result = self._verdict(
            self._of_model(model, ["val"]), lambda splits: self._of_model(model, splits)
        )
        return result | (
            {"weights": flat_state(model)} if keep_weights and result["member"] else {}
        )


class WeightDropout(_OfWeights):
    """Scores {'rate': r, 'draw': n}: one fixed mask on every weight."""

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return self._scored(self._dropped(config), keep_weights=False)

    def reach(self, config: Mapping[str, Any]) -> float:
        return self._share_of_bound(self._of_model(self._dropped(config), ["val"]))

    def _dropped(self, config: Mapping[str, Any]) -> nn.Module:
        return drop_weights(
            self._copy(), self._settings.method, config["rate"], self._settings.seed, config["draw"]
        )


class WeightAttack(_OfWeights):
    """Scores {'draw': n}, a pair of a test sample and a class other than its prediction.

    It raises that logit by gradient steps that grow until the bound breaks, and then by shorter
    ones.
    """

    def __init__(self, problem: Problem, device: str = "cpu") -> None:
        super().__init__(problem, device)
        self._order = stratified_order(problem.splits["test"].labels, seed=0)

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        classes = self._reference["test_log_probs"].shape[1]
        turn, other = divmod(config["draw"], classes - 1)
        row = int(self._order[turn % len(self._order)])
        target = int(self._predicted["test"][row] + 1 + other) % classes
        inputs = to_tensors(
            self._problem.splits["test"].take(np.array([row, row])).inputs, self.device
        )
        model = self._copy().requires_grad_(True)
        parameters: list[torch.Tensor] = list(model.parameters())
        step, retreats = _FIRST_STEP * _norm(parameters), 0
        for _ in range(_MOST_STEPS):
            logits = class_logits(call_model(model, self._problem.preprocess(inputs)))[0]
            gradients = torch.autograd.grad(
                logits[target] - logits.mean(), parameters, materialize_grads=True
            )
            before = [parameter.detach().clone() for parameter in parameters]
            with torch.no_grad():
                torch._foreach_add_(
                    parameters, gradients, alpha=step / max(_norm(gradients), 1e-12)
                )
                if self._share_of_bound(self._of_model(model, ["val"])) <= 1:
                    step *= 0.5 if retreats else _GROWTH
                    retreats += bool(retreats)
                else:
                    torch._foreach_copy_(parameters, before)
                    step, retreats = step / 2, retreats + 1
            if retreats > _RETREATS:
                break
        return {**self._scored(model, keep_weights=True), "sample": row, "class": target}


def _norm(tensors: Any) -> float:
    return math.sqrt(sum(float(tensor.detach().square().sum()) for tensor in tensors))


class Retraining(_OfWeights):
    """Scores {'draw': n}: the model trained afresh, under another seed."""

    def __call__(self, config: Mapping[str, Any]) -> dict[str, Any]:
        problem = self._problem
        seed = int(np.random.default_rng([self._settings.seed, 5, config["draw"]]).integers(2**31))
        settings = self._settings.model_copy(update={"seed": seed})
        with seeded(seed):
            model = reinitialise(self._copy())
            task = (problem.splits["train"], problem.preprocess, problem.class_weights)
            deque(train_epochs(model, *task, settings, loss_for(model, settings)), maxlen=0)
        return self._scored(model, keep_weights=True)

"""The baseline: DIVERSE as one would write it in plain PyTorch, with forward hooks."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F


class PlainObjective:
    """The same work as rayx does for a candidate. Its inputs are floats already, held in memory."""

    def __init__(self, problem, batch_size):
        self.model, self.batch_size = copy.deepcopy(problem.predictor.model), batch_size
        self.projection, self.film = problem.projection, {}
        self.data = {
            name: (problem.predictor.preprocess(split.inputs), torch.tensor(split.labels))
            for name in ("train", "val", "test")
            for split in [problem.splits[name]]
        }
        for site in problem.projection.sites:
            self.model.get_submodule(site.name).register_forward_hook(self.hook(site.name))
        zero = np.zeros(self.projection.dim)
        self.reference = {name: self.logits(zero, name).softmax(1) for name in self.data}
        self.predicted = {name: probs.argmax(1) for name, probs in self.reference.items()}
        self.loss = {name: self.measures(zero, name)[0] for name in self.data}

    def hook(self, name):
        def modulate(module, inputs, h):
            gamma, beta = (part.view(-1, *[1] * (h.ndim - 2)) for part in self.film[name])
            return gamma * h + beta

        return modulate

    @torch.inference_mode()
    def logits(self, z, split):
        self.film = self.projection.film(z)
        return torch.cat([self.model(x) for x in self.data[split][0].split(self.batch_size)])

    def measures(self, z, split):
        logits = self.logits(z, split)
        probs = logits.softmax(1)
        return (
            F.cross_entropy(logits, self.data[split][1]).item(),
            (probs - self.reference[split]).abs().sum(1).mean().item() / 2,
            (probs.argmax(1) != self.predicted[split]).float().mean().item(),
        )

    def fitness(self, z, epsilon=0.05):
        loss, tvd, disagreement = self.measures(z, "train")
        excess = (loss - self.loss["train"]) / (self.loss["train"] + 1e-8)
        return math.log((tvd + disagreement) / 2 + 1e-300) - excess**2 / (2 * epsilon**2)

    def __call__(self, z, epsilon=0.05):
        fitness = self.fitness(z, epsilon)
        member = self.measures(z, "val")[0] <= self.loss["val"] * (1 + epsilon)
        if member:
            self.measures(z, "test")
        return fitness, member

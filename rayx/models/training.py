"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.data import Inputs, Split
from rayx.data.preprocess import to_tensors
from rayx.data.split import map_inputs
from rayx.hcm import HCMLoss, mixup
from rayx.models.heads import EndToEnd
from rayx.models.inference import call_like
from rayx.models.predictor import Predictor
from rayx.settings import TrainSettings


class Epoch(NamedTuple):
    number: int
    loss: float
    last: bool


def epochs_for(settings: TrainSettings, samples: int) -> int:
    return settings.epochs or min(30, max(10, 50_000 // samples))


def share_of_peak(step: int, steps: int) -> float:
    """The learning rate warms up over 5% of the steps, and then follows a cosine to 0."""
    return min(1, (step + 1) * 20 / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def train_epochs(
    predictor: Predictor,
    train: Split,
    settings: TrainSettings,
    augment: Callable[[Inputs], Inputs] = lambda batch: batch,
) -> Iterator[Epoch]:
    """Train in place, and yield after each epoch with the model in eval mode. Validation data plays
    no part, so it stays unseen.
    """
    model, device = predictor.model, predictor.device
    inputs, labels = to_tensors(train.inputs, device), to_tensors(train.labels, device)
    epochs = epochs_for(settings, len(train))
    # Batches of nearly equal size, since batch norm cannot train on a last batch of one.
    batches = max(1, min(math.ceil(len(train) / settings.batch_size), len(train) // 2))
    steps = epochs * batches
    optimizer, loss_of = _optimizer(model, settings), _loss(predictor, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: share_of_peak(step, steps))
    shuffle = torch.Generator().manual_seed(settings.seed)
    for number in range(1, epochs + 1):
        model.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(train), generator=shuffle).to(device).tensor_split(batches):
            batch = augment(predictor.preprocess(map_inputs(itemgetter(rows), inputs)))
            loss = loss_of(batch, labels[rows])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            total += loss.detach()
        model.eval()
        yield Epoch(number, float(total) / batches, number == epochs)


def _loss(
    predictor: Predictor, settings: TrainSettings
) -> Callable[[Inputs, torch.Tensor], torch.Tensor]:
    model, task = predictor.model, predictor.task
    if not isinstance(model, EndToEnd):
        return lambda batch, labels: task.training_loss(predictor.raw(batch), labels)
    criterion = HCMLoss(
        settings.hcm_loss,
        lambda_=settings.hcm_lambda,
        p=settings.hcm_power,
        decompose=settings.mixup_target == "decomposed",
    )

    def loss(batch: Inputs, labels: torch.Tensor) -> torch.Tensor:
        targets = model.head.targets.blendable(labels)
        if settings.mixup:
            batch, targets = mixup(batch, targets, settings.mixup)
        weights = task.class_weights and targets @ targets.new_tensor(task.class_weights).flatten()
        return criterion(call_like(model, model.read, batch), targets, weights)

    return loss


def _optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError("Every parameter of the model is frozen, so there is nothing to train.")
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "adam":
        betas = (settings.momentum, 0.999)
        return torch.optim.Adam(parameters, lr, betas, weight_decay=decay, fused=True)
    momentum = settings.momentum if settings.optimizer == "heavy-ball" else 0
    return torch.optim.SGD(parameters, lr, momentum, weight_decay=decay)

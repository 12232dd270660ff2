"""The one training loop, and the fit of a new head on a frozen backbone."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from rayx.data import Inputs, Preprocess, Split
from rayx.data.preprocess import to_tensors
from rayx.data.split import map_inputs
from rayx.errors import InputError
from rayx.models.inference import call_model, class_logits, log_probabilities
from rayx.settings import TrainSettings

Loss = Callable[[nn.Module, Inputs, torch.Tensor, torch.Tensor | None], torch.Tensor]
"""Of a model on a batch, given its labels and the weights of the classes."""


def classification_loss(
    model: nn.Module, batch: Inputs, labels: torch.Tensor, weights: torch.Tensor | None
) -> torch.Tensor:
    return F.cross_entropy(class_logits(call_model(model, batch)), labels, weights)


def epochs_for(settings: TrainSettings, samples: int) -> int:
    return settings.epochs or min(30, max(10, 50_000 // samples))


def share_of_peak(step: int, steps: int) -> float:
    """The learning rate warms up over 5% of the steps, and then follows a cosine to 0."""
    return min(1, (step + 1) * 20 / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def train_epochs(
    model: nn.Module,
    train: Split,
    preprocess: Preprocess,
    class_weights: np.ndarray | None,
    settings: TrainSettings,
    loss_of: Loss = classification_loss,
) -> Iterator[float]:
    """Train in place on the model's device, yielding each epoch's mean loss with the model in
    eval mode. Validation data plays no part, so it stays unseen.
    """
    device = next(model.parameters()).device
    inputs, labels = to_tensors(train.inputs, device), to_tensors(train.labels, device)
    weights = None if class_weights is None else torch.tensor(class_weights, device=device).float()
    epochs = epochs_for(settings, len(train))
    # Batches of nearly equal size, since batch norm cannot train on a last batch of one.
    batches = max(1, min(math.ceil(len(train) / settings.batch_size), len(train) // 2))
    steps = epochs * batches
    optimizer = _optimizer(model, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: share_of_peak(step, steps))
    shuffle = torch.Generator().manual_seed(settings.seed)
    for _ in range(epochs):
        model.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(train), generator=shuffle).to(device).tensor_split(batches):
            batch = preprocess(map_inputs(lambda part: part[rows], inputs))  # noqa: B023
            loss = loss_of(model, batch, labels[rows], weights)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.detach()
        model.eval()
        yield float(total) / batches
    model.zero_grad()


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


def find_head(model: nn.Module, outputs: int) -> nn.Linear | None:
    dense = [module for module in model.modules() if isinstance(module, nn.Linear)]
    return dense[-1] if dense and dense[-1].out_features == outputs else None


def fit_head(
    model: nn.Module,
    head: nn.Linear,
    train: Split,
    preprocess: Preprocess,
    class_weights: np.ndarray | None,
) -> Iterator[int]:
    """Fit `head` by logistic regression on the frozen features, yielding counts of samples read."""
    captured: list[torch.Tensor] = []
    features = []
    with head.register_forward_pre_hook(
        lambda _, args: captured.append(args[0].flatten(1).clone())
    ):
        for start in range(0, len(train), 128):
            part = train.take(slice(start, start + 128))
            log_probabilities(model, part, preprocess, batch_size=32)
            features.append(torch.cat(captured)[: len(part)])
            captured.clear()
            yield len(part)
    x = torch.cat(features)
    centre, scale = x.mean(0), x.var(0).mean().sqrt().clamp(min=1e-6)
    x, labels = (x - centre) / scale, to_tensors(train.labels, x.device)
    weights = None if class_weights is None else x.new_tensor(class_weights)
    weight = torch.zeros_like(head.weight, requires_grad=True)
    bias = x.new_zeros(len(weight), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(class_logits(F.linear(x, weight, bias)), labels, weights)
        # A Gaussian prior under which a logit has a standard deviation of about 4.
        loss = loss + weight.square().sum() * x.shape[1] / (32 * len(x))
        loss.backward()
        return loss

    optimizer.step(objective)
    with torch.no_grad():
        head.weight.copy_(weight / scale)
        head.bias = nn.Parameter(bias - head.weight @ centre)

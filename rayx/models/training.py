"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter

import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.core.outcomes import Outcomes
from rayx.data import Inputs, Split
from rayx.data.preprocess import to_tensors
from rayx.data.split import map_inputs, parts_of
from rayx.data.splitting import cut
from rayx.hcm import HCMLoss, mixup
from rayx.models.heads import EndToEnd
from rayx.models.inference import call_like
from rayx.models.predictor import Predictor
from rayx.models.stopping import Epoch, keep_best
from rayx.models.units import in_target_units
from rayx.settings import TrainSettings

_DECAY, _VANISHED, _ENCODED_AT_ONCE = 1e-4, 1e-15, 50_000
JUDGED_AFTER = 0.25
_ASIDE, _FEWEST_TO_STOP, _MOST_STEPS = 0.15, 40, 3000


def small_data_decay(samples: int) -> float:
    """A Gaussian prior on the weights, which counts for less as the data grows."""
    return max(_DECAY, 2 / samples)


def _too_few_groups(train: Split) -> bool:
    return train.groups is not None and len(set(train.groups)) * _ASIDE < 1


def with_weight(samples: Split) -> Split:
    """The samples whose weight is not 0."""
    weights = samples.weights
    return samples if weights is None or weights.all() else samples.take(weights > 0)


def stops_early(settings: TrainSettings, train: Split) -> bool:
    flat = getattr(train.inputs, "ndim", 0) == 2
    usual = flat and settings.epochs is None and settings.early_stop == "auto"
    return (usual or settings.early_stop == "always") and len(train) >= _FEWEST_TO_STOP


def epochs_for(settings: TrainSettings, train: Split) -> int:
    """The most epochs that training may take."""
    train = with_weight(train)
    if settings.epochs or not stops_early(settings, train):
        return settings.epochs or min(30, max(10, 50_000 // len(train)))
    return max(10, _MOST_STEPS // math.ceil(len(train) * (1 - _ASIDE) / settings.batch_size))


def share_of_peak(step: int, steps: int) -> float:
    """The learning rate warms up over 5% of the steps, and then follows a cosine to 0."""
    return min(1, (step + 1) * 20 / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def train_epochs(
    predictor: Predictor,
    train: Split,
    settings: TrainSettings,
    augment: Callable[[Inputs], Inputs] = lambda batch: batch,
    hopeless: Callable[[float], bool] | None = None,
) -> Iterator[Epoch]:
    """Train in place, and yield after each epoch with the model in eval mode. Validation data plays
    no part, so it stays unseen.

    After a quarter of the steps, `hopeless` is given the mean loss of the latter half of them. If
    it answers yes, the training ends there.
    """
    train = with_weight(train)
    epochs = epochs_for(settings, train)
    with in_target_units(predictor, train) as rescale:
        if not stops_early(settings, train):
            yield from _epochs(predictor, train, settings, epochs, augment, hopeless)
            return
        train = replace(train, groups=None) if _too_few_groups(train) else train
        aside, train = cut(train, math.ceil(len(train) * _ASIDE), settings.seed)
        if settings.weight_decay is None:
            settings = settings.model_copy(update={"weight_decay": small_data_decay(len(train))})
        each = _epochs(predictor, train, settings, epochs, augment, hopeless)
        yield from keep_best(each, epochs, predictor, aside, rescale)


def _epochs(
    predictor: Predictor,
    train: Split,
    settings: TrainSettings,
    epochs: int,
    augment: Callable[[Inputs], Inputs],
    hopeless: Callable[[float], bool] | None,
) -> Iterator[Epoch]:
    model, device = predictor.model, predictor.device
    inputs, labels = to_tensors(train.inputs, device), to_tensors(train.labels, device)
    weights = weights_of(train, device)
    prepare: Callable[[Inputs], Inputs] = predictor.preprocess
    if predictor.preprocess.table and len(train) <= _ENCODED_AT_ONCE:
        inputs, prepare = prepare(inputs), lambda batch: batch
    # Batches of nearly equal size, since batch norm cannot train on a last batch of one.
    batches = max(1, min(math.ceil(len(train) / settings.batch_size), len(train) // 2))
    steps = epochs * batches
    optimizer, loss_of = _optimizer(model, settings), _loss(predictor, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: share_of_peak(step, steps))
    shuffle = torch.Generator().manual_seed(settings.seed)
    early: list[torch.Tensor] = []
    judged_at = math.ceil(steps * JUDGED_AFTER) if hopeless else 0
    for number in range(1, epochs + 1):
        model.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(train), generator=shuffle).to(device).tensor_split(batches):
            batch = augment(prepare(map_inputs(itemgetter(rows), inputs)))
            loss = loss_of(batch, labels[rows], weights[rows] if weights is not None else None)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            total += loss.detach()
            if len(early) < judged_at:
                early.append(loss.detach())
                if hopeless and len(early) == judged_at and hopeless(so_far := _latter_mean(early)):
                    model.eval()
                    yield Epoch(number, so_far, True)
                    return
        model.eval()
        _zero_the_vanished(optimizer)
        yield Epoch(number, float(total) / batches, number == epochs)


def weights_of(samples: Split, device: torch.device) -> torch.Tensor | None:
    """The samples' weights, if they have any, scaled to a mean of 1."""
    if samples.weights is None:
        return None
    return torch.tensor(Outcomes.of(samples).shares * len(samples), dtype=torch.float32).to(device)


def _latter_mean(losses: list[torch.Tensor]) -> float:
    return float(torch.stack(losses[len(losses) // 2 :]).mean())


@torch.no_grad()
def _zero_the_vanished(optimizer: torch.optim.Optimizer) -> None:
    """Weight decay drives unused weights down to subnormal floats, on which some processors are
    many times slower. At 0 they give the same outputs.
    """
    for weights in optimizer.param_groups[0]["params"]:
        weights.copy_(nn.functional.hardshrink(weights, _VANISHED))


def _loss(
    predictor: Predictor, settings: TrainSettings
) -> Callable[[Inputs, torch.Tensor, torch.Tensor | None], torch.Tensor]:
    model, task = predictor.model, predictor.task
    if not isinstance(model, EndToEnd):
        return lambda batch, *truth: task.training_loss(predictor.raw(batch), *truth)
    criterion = HCMLoss(
        settings.hcm_loss,
        lambda_=settings.hcm_lambda,
        p=settings.hcm_power,
        decompose=settings.mixup_target == "decomposed",
    )

    def loss(batch: Inputs, labels: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
        targets = model.head.targets.blendable(labels)
        if settings.mixup and weights is not None:  # A blend's weight is blended too.
            (batch, weights), targets = _blended(batch, weights, targets, settings.mixup)
        elif settings.mixup:
            batch, targets = mixup(batch, targets, settings.mixup)
        if task.class_weights:
            by_class = targets @ targets.new_tensor(task.class_weights).flatten()
            weights = by_class if weights is None else weights * by_class
        return criterion(call_like(model, model.read, batch), targets, weights)

    return loss


def _blended(
    batch: Inputs, weights: torch.Tensor, targets: torch.Tensor, alpha: float
) -> tuple[tuple[Inputs, torch.Tensor], torch.Tensor]:
    (weights, *parts), targets = mixup((weights, *parts_of(batch)), targets, alpha)
    return (map_inputs(lambda _: parts.pop(0), batch), weights), targets


def _optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError("Every parameter of the model is frozen, so there is nothing to train.")
    lr, decay = settings.lr, _DECAY if settings.weight_decay is None else settings.weight_decay
    if settings.optimizer == "adam":
        betas = (settings.momentum, 0.999)
        return torch.optim.Adam(parameters, lr, betas, weight_decay=decay, fused=True)
    momentum = settings.momentum if settings.optimizer == "heavy-ball" else 0
    return torch.optim.SGD(parameters, lr, momentum, weight_decay=decay)

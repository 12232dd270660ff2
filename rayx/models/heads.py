"""HCM on any classifier: in place of its last dense layer, or fitted afterwards beside it."""

import math
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.optim.adam import adam

from rayx.data import Inputs, Preprocess, Split
from rayx.data.preprocess import to_tensors
from rayx.data.split import count_of
from rayx.data.splitting import stratified_order
from rayx.errors import InputError
from rayx.hcm import HCMHead, HCMLoss, HCMOutput, mixup
from rayx.models.architecture import seeded
from rayx.models.checkpoints import metadata_of
from rayx.models.inference import (
    call_like,
    call_model,
    class_logits,
    equal_batches,
    logits_in,
    torch_threads,
    true_fp32,
)
from rayx.models.training import Loss, classification_loss, share_of_peak
from rayx.settings import TrainSettings

NO_LAYER = "the model does not end in a dense layer on one vector of features for each sample"
_MOST_SAMPLES = 10_000
_MIXUP = 0.4
_ADAM: Any = {
    "beta1": 0.9,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
_HIDDEN, _BATCH, _EPOCHS, _MOST_STEPS = 64, 128, 20, 400


def feature_layer(model: nn.Module, inputs: Inputs) -> str | None:
    """The name of the dense layer that makes the logits."""
    calls: list[tuple[str, torch.Size]] = []
    hooks = [
        module.register_forward_hook(lambda _, __, out, name=name: calls.append((name, out.shape)))
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
    ]
    with torch.no_grad():
        logits = call_model(model, inputs)
    for hook in hooks:
        hook.remove()
    fitting = [name for name, shape in calls if shape == (len(logits), logits[0].numel())]
    return fitting[-1] if fitting else None


def _with_features(
    model: nn.Module, layer: str, args: Any, kwargs: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """The model's logits, and what entered `layer`."""
    entered: list[torch.Tensor] = []
    with model.get_submodule(layer).register_forward_pre_hook(
        lambda _, given: entered.append(given[0])
    ):
        logits = class_logits(logits_in(model(*args, **kwargs)))
    return logits, entered[-1]


class Wrapper(nn.Module):
    """Is called as the model in it is."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @property
    def inner_forward(self) -> Any:
        return getattr(self.model, "inner_forward", self.model.forward)


class EndToEnd(Wrapper):
    """`model` with an HCM head for its last dense layer. It returns logits; `read` has u."""

    def __init__(self, model: nn.Module, layer: str | None) -> None:
        if layer is None:
            raise InputError(
                f"--head hcm cannot be used: {NO_LAYER}. Build it with rayx.hcm.HCMHead."
            )
        super().__init__(model)
        replaced: Any = model.get_submodule(layer)
        self.layer, self.head = layer, HCMHead(replaced.in_features, max(2, replaced.out_features))
        self.train(model.training)

    def read(self, *args: Any, **kwargs: Any) -> HCMOutput:
        return self.head(_with_features(self.model, self.layer, args, kwargs)[1])

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self.read(*args, **kwargs).logits


def loss_for(model: nn.Module, settings: TrainSettings) -> Loss:
    if not isinstance(model, EndToEnd):
        return classification_loss
    criterion = HCMLoss(
        settings.hcm_loss,
        lambda_=settings.hcm_lambda,
        p=settings.hcm_power,
        decompose=settings.mixup_target == "decomposed",
    )

    def loss(
        model: Any, batch: Inputs, labels: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor:
        targets = model.head.targets.encode(labels)
        if settings.mixup:
            batch, targets = mixup(batch, targets, settings.mixup)
        output = call_like(model, model.read, batch)
        return criterion(output, targets, None if weights is None else targets @ weights)

    return loss


def with_head(model: nn.Module, settings: TrainSettings, inputs: Inputs) -> nn.Module:
    """An untrained model with the head that `settings` ask for."""
    return EndToEnd(model, feature_layer(model, inputs)) if settings.head == "hcm" else model


class PostHocHead(nn.Module):
    """A hidden layer and an HCM head, on the frozen features that enter `layer`."""

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, layer: str, features: int, classes: int) -> None:
        super().__init__()
        self.layer = layer
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(()))
        self.hidden = nn.Linear(features, max(_HIDDEN, 2 * classes))
        self.head = HCMHead(self.hidden.out_features, classes)

    def forward(self, features: torch.Tensor) -> HCMOutput:
        return self.head(torch.relu(self.hidden((features - self.centre) / self.scale)))

    def to_bytes(self) -> bytes:
        state = {key: value.cpu() for key, value in self.state_dict().items()}
        return safetensors.torch.save(state, {"layer": self.layer})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        state = safetensors.torch.load(content)
        with seeded(0):
            head = cls(
                metadata_of(content)["layer"],
                len(state["centre"]),
                len(state["head.linear.bias"]) - 1,
            )
        head.load_state_dict(state)
        return head


def fit_post_hoc(
    model: nn.Module, train: Split, preprocess: Preprocess, seed: int = 0
) -> PostHocHead | None:
    """A head for a model that was trained without one; None if it has one, or no place for one.

    It learns from blends of features, since a model makes few mistakes on its own training data.
    """
    if isinstance(model, EndToEnd):
        return None
    device = next(model.parameters()).device
    train = train.take(np.sort(stratified_order(train.labels, seed)[:_MOST_SAMPLES]))
    batches = (preprocess(to_tensors(b, device)) for b in equal_batches(train.inputs, 128))
    layer = feature_layer(
        model, preprocess(to_tensors(train.take(np.zeros(2, int)).inputs, device))
    )
    if layer is None:
        return None

    def run(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return _with_features(model, layer, args, kwargs)

    with torch.no_grad():
        logits, features = (
            torch.cat(parts)[: len(train)]
            for parts in zip(*(call_like(model, run, b) for b in batches), strict=True)
        )
    with seeded(seed), torch.enable_grad(), torch_threads(1):
        head = PostHocHead(layer, features.shape[1], logits.shape[1]).to(device)
        head.centre, head.scale = features.mean(0), features.var(0).mean().sqrt().clamp(min=1e-6)
        targets = head.head.targets.encode(to_tensors(train.labels, device))
        steps = min(_MOST_STEPS, 40 + _EPOCHS * math.ceil(len(train) / _BATCH))
        parameters: list[torch.Tensor] = list(head.parameters())
        criterion = HCMLoss()
        # The function, since torch's optimizer classes spend seconds importing its compiler.
        moments = [[torch.zeros_like(p) for p in parameters] for _ in range(2)]
        counts = [torch.zeros(()) for _ in parameters]
        for step in range(steps):
            rows = torch.randint(len(train), (_BATCH,)).to(device)
            blend, wanted = mixup(features[rows], targets[rows], _MIXUP)
            gradients = list(torch.autograd.grad(criterion(head(blend), wanted), parameters))
            with torch.no_grad():
                adam(
                    parameters,
                    gradients,
                    moments[0],
                    moments[1],
                    [],
                    counts,
                    foreach=False,
                    lr=1e-2 * share_of_peak(step, steps),
                    **_ADAM,
                )
    return head.requires_grad_(False).cpu()


class Scorer(Wrapper):
    """All that is logged of a model as one tensor: its logits, then R̂ and ‖d̂‖ if it has a head."""

    def __init__(self, model: nn.Module, head: PostHocHead | None = None) -> None:
        super().__init__(model)
        self.head = head
        self.to(next(model.parameters(), torch.empty(0)).device)

    @property
    def has_hcm(self) -> bool:
        return isinstance(self.model, EndToEnd) or self.head is not None

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        if isinstance(self.model, EndToEnd):
            hcm = self.model.read(*args, **kwargs)
            logits = hcm.logits
        elif self.head:
            logits, features = _with_features(self.model, self.head.layer, args, kwargs)
            hcm = self.head(features)
        else:
            return class_logits(logits_in(self.model(*args, **kwargs)))
        return torch.cat([logits, hcm.magnitude[:, None], hcm.length[:, None]], 1)

    def unpack(self, joined: torch.Tensor) -> dict[str, np.ndarray]:
        """(columns, samples) -> `log_probs`; `hcm`, (samples, 2); and of true logits, `energy`."""
        arrays, end_to_end = {}, isinstance(self.model, EndToEnd)
        if self.has_hcm:
            joined, arrays["hcm"] = joined[:-2], joined[-2:].T
        arrays["log_probs"] = joined.log_softmax(0).T
        energy = arrays["log_probs"].amax(1) - joined.amax(0)
        if not end_to_end and not energy.abs().max() < 1e-4:  # Log-probabilities have none.
            arrays["energy"] = energy
        return {name: values.contiguous().cpu().numpy() for name, values in arrays.items()}

    def outputs(
        self, inputs: Inputs, preprocess: Preprocess, batch_size: int = 128
    ) -> dict[str, np.ndarray]:
        device, count = next(self.parameters()).device, count_of(inputs)
        # Never one sample alone: many models end in squeeze().
        batches = equal_batches(inputs, max(2, min(batch_size, count)))
        with torch.no_grad(), true_fp32():
            joined = [call_model(self, preprocess(to_tensors(batch, device))) for batch in batches]
        return self.unpack(torch.cat(joined)[:count].float().T)

    def logged(
        self, held_out: dict[str, Inputs], preprocess: Preprocess, batch_size: int = 128
    ) -> dict[str, np.ndarray]:
        """The arrays of a run folder: val_log_probs, test_hcm, ood_energy and so on."""
        return {
            f"{split}_{name}": values
            for split, inputs in held_out.items()
            for name, values in self.outputs(inputs, preprocess, batch_size).items()
        }

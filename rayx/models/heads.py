"""HCM on any model: in place of its last dense layer, or fitted afterwards beside it."""

from typing import Any, Self

import safetensors.torch
import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.core.task import Task
from rayx.data import Inputs
from rayx.hcm import Arc, HCMHead, HCMOutput
from rayx.hcm.targets import SPHERES
from rayx.models.architecture import seeded
from rayx.models.checkpoints import metadata_of
from rayx.models.familiarity import Familiarity
from rayx.models.inference import Wrapper, call_model, logits_in

NO_LAYER = "the model does not end in a dense layer on one vector of features for each sample"
_HIDDEN = 64
_LENGTH_DIVISOR = 10.0
"""A post-hoc head takes few and large steps, which would leave the length of an `Arc` noisy."""


def feature_layer(model: nn.Module, inputs: Inputs) -> str | None:
    """The name of the dense layer that makes the outputs."""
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


def with_features(
    model: nn.Module, layer: str, *args: Any, **kwargs: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """The model's output, and what entered `layer`."""
    entered: list[torch.Tensor] = []
    with model.get_submodule(layer).register_forward_pre_hook(
        lambda _, given: entered.append(given[0])
    ):
        return logits_in(model(*args, **kwargs)), entered[-1]


class EndToEnd(Wrapper):
    """`model` with an HCM head for its last dense layer. It returns the task's raw outputs, such as
    logits; `read` has u. Without the training `targets`, its weights are to be loaded.
    """

    def __init__(
        self, model: nn.Module, layer: str | None, task: Task, targets: Any = None
    ) -> None:
        if layer is None:
            raise InputError(
                f"--head hcm cannot be used: {NO_LAYER}. Build it with rayx.hcm.HCMHead."
            )
        super().__init__(model)
        replaced: Any = model.get_submodule(layer)
        sphere = SPHERES[task.sphere].for_task(len(task.names), targets)
        self.layer, self.head = layer, HCMHead(replaced.in_features, sphere)
        self.train(model.training)

    def read(self, *args: Any, **kwargs: Any) -> HCMOutput:
        return self.head(with_features(self.model, self.layer, *args, **kwargs)[1])

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self.head.targets.as_raw(self.read(*args, **kwargs))


class PostHocHead(nn.Module):
    """A hidden layer and an HCM head, on the frozen features that enter `layer`. A head that an
    earlier release fitted has no `familiarity`.
    """

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, layer: str, features: int, task: Task, targets: Any = None) -> None:
        super().__init__()
        self.layer = layer
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(()))
        self.hidden = nn.Linear(features, max(_HIDDEN, 2 * len(task.names)))
        sphere = SPHERES[task.sphere].for_task(len(task.names), targets)
        if isinstance(sphere, Arc):
            sphere.register_buffer("length_divisor", torch.tensor(_LENGTH_DIVISOR))
        self.head = HCMHead(self.hidden.out_features, sphere)
        self.familiarity: Familiarity | None = None

    def forward(self, features: torch.Tensor) -> HCMOutput:
        return self.head(torch.relu(self.hidden((features - self.centre) / self.scale)))

    def to_bytes(self) -> bytes:
        state = {key: value.cpu() for key, value in self.state_dict().items()}
        return safetensors.torch.save(state, {"layer": self.layer})

    @classmethod
    def from_bytes(cls, content: bytes, task: Task) -> Self:
        state = safetensors.torch.load(content)
        with seeded(0):
            head = cls(metadata_of(content)["layer"], len(state["centre"]), task)
        own = {k.partition(".")[2]: v for k, v in state.items() if k.startswith("familiarity.")}
        head.familiarity = Familiarity(own, task) if own else None
        head.load_state_dict(state)
        return head


class Scorer(Wrapper):
    """All that is logged of a model as one tensor: its raw outputs, then any R̂ and ‖d̂‖, and then
    any scores of `familiarity`.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        head: PostHocHead | None,
        familiarity: Familiarity | None = None,
    ) -> None:
        super().__init__(model)
        self.task, self.head, self.familiarity = task, head, familiarity

    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        if isinstance(self.model, EndToEnd):
            hcm = self.model.read(*args, **kwargs)
            output = hcm.targets.as_raw(hcm)
        elif self.head:
            output, features = with_features(self.model, self.head.layer, *args, **kwargs)
            hcm = self.head(features)
        else:
            return self.task.raw(logits_in(self.model(*args, **kwargs)))
        columns = [self.task.raw(output), hcm.magnitude[:, None], hcm.length[:, None]]
        if self.familiarity:
            columns.append(self.familiarity(features.flatten(1), columns[0]))
        return torch.cat(columns, 1)

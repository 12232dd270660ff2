"""What `--model` may name, and how each kind is built."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from rayx.core.errors import InputError, blaming, nearest
from rayx.core.model_files import names_a_model_file, text_model_in
from rayx.core.user_code import call, load_function, names_a_function
from rayx.estimators.opening import (
    estimator_of,
    from_bytes,
    is_estimator,
    read_model_file,
    text_models,
)
from rayx.models import published
from rayx.models.builtin import BUILTIN, Shape
from rayx.models.published import Recipe
from rayx.runs.manifest import ModelEntry

if TYPE_CHECKING:
    from rayx.estimators.estimator import Estimator


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for this block, and leave the caller's random stream as it was."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=devices):
        torch.manual_seed(seed)
        yield


def private_copy(model: nn.Module) -> nn.Module:
    """A deep copy, so that the user's model is never changed."""
    # Tensors computed from parameters (weight norm, pruning) refuse a deep copy.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    with blaming(
        "The model cannot be copied", "Remove open files, locks and the like from its attributes."
    ):
        model = copy.deepcopy(model, computed)
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False  # Nested tensors can be neither traced nor modulated.
    return model


@dataclass(frozen=True)
class Architecture:
    """A recipe for a network. `family` is builtin, torchvision, timm, hf or user."""

    family: str
    name: str
    source: Any = None
    """A user's module, or the function that returns it."""
    estimator: "Estimator | None" = None
    """If the user's model is one of another library, or comes with a preprocessor."""
    file: bytes | None = field(default=None, repr=False)
    """The file that the estimator was read from."""
    made: list[Any] = field(default_factory=list, compare=False, repr=False)
    """What `opened` got from the function, for the first `build` to take."""

    @classmethod
    def of(cls, model: Any) -> "Architecture":
        if isinstance(model, Architecture):
            return model
        if names_a_function(model):
            function = load_function(model)
            return cls("user", str(model).rpartition(":")[2], function)
        if name := text_model_in(model):
            return cls("hf", name if str(model).startswith("hf:") else Path(name).name, name)
        if names_a_model_file(model):
            return cls.from_file(read_model_file(model), Path(model).name)
        if is_estimator(model):
            estimator = estimator_of(model)
            return cls("user", estimator.name, estimator=estimator)
        if callable(model):
            return cls("user", getattr(model, "__name__", type(model).__name__), model)
        family, _, name = str(model).partition(":")
        if family in ("torchvision", "timm") and name:
            return cls(family, name)
        if str(model).lower() in BUILTIN:
            return cls("builtin", str(model).lower())
        raise InputError(
            f"There is no built-in model {str(model)!r}. {nearest(str(model), BUILTIN)} Other "
            "models are torchvision:NAME, timm:NAME, hf:NAME, file.py:function, or a file of "
            "XGBoost or LightGBM; weights go in --weights."
        )

    @classmethod
    def from_file(cls, content: bytes, name: str) -> "Architecture":
        estimator = from_bytes(content, name)
        return cls("hf" if estimator.tokens else "user", name, estimator=estimator, file=content)

    def opened(self, seed: int = 0, text: Sequence[str] | None = None) -> "Architecture":
        """With its `estimator`, if it is a text model or the user's function returns one."""
        function = self.source
        if self.family == "hf" and not self.estimator:
            own = text_models().from_pretrained(self.source, text)
            return replace(self, estimator=own, file=own.to_bytes())
        if text and self.family != "hf":
            raise InputError("--text is for --model hf:NAME, or a folder of a transformers model.")
        if self.estimator or self.made or isinstance(function, nn.Module | None):
            return self
        if _wants_outputs(function):
            return self
        with seeded(seed):
            made = call(function)
        if is_estimator(made):
            return replace(self, source=None, estimator=estimator_of(made))
        return replace(self, made=[made])

    @classmethod
    def saved(cls, entry: ModelEntry) -> "Architecture":
        """A manifest may be a stranger's, so it can name a network, but no file or download."""
        family, name = entry.family, entry.name.removeprefix("timm/")
        if family == "user":
            raise InputError(
                f"This run used your own model ({name}), and a run holds no code. Pass the "
                "function that builds it: load(build), or --model file.py:function."
            )
        if family not in ("builtin", "torchvision", "timm") or ":" in name or "/" in name:
            raise InputError(f"Name this run's model yourself: load('{family}:{entry.name}').")
        architecture = cls(family, name)
        architecture.check_name()
        return architecture

    @property
    def published(self) -> bool:
        return self.family in ("torchvision", "timm")

    @property
    def comes_trained(self) -> bool:
        return self.family in ("user", "hf")

    @property
    def takes_images(self) -> bool:
        return not self.comes_trained and self.name not in ("linear", "mlp")

    @property
    def wants_colour(self) -> bool:
        return self.published or (self.family, self.name) == ("builtin", "resnet50")

    def __str__(self) -> str:
        return f"{self.family}:{self.name}" if self.published else self.name

    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        """A new fp32 module on the CPU, in eval mode, for samples of `shape`."""
        if self.comes_trained:
            model = self._user(outputs)
        elif self.family == "builtin":
            model = BUILTIN[self.name](self._checked(shape), outputs)
        else:
            side = self._checked(shape)[-1]
            cure = "Pass --weights, or --no-pretrained." if pretrained else "Check its name."
            with blaming(f"{self} could not be loaded", cure):
                model = published.build(self.family, self.name, outputs, side, pretrained)
        return model.float().cpu().eval()

    @property
    def recipe(self) -> "Recipe | None":
        return published.recipe_of(self.family, self.name) if self.published else None

    def check_name(self) -> None:
        if self.family == "timm":
            timm = published.import_timm()
            known = timm.list_models()
            found = ":" in self.name or timm.is_model(self.name)
        elif self.family == "torchvision":
            from torchvision import models

            known = models.list_models(module=models)
            found = self.name in known
        else:
            return
        if not found:
            raise InputError(
                f"{self.family} has no model {self.name!r}. {nearest(self.name, known)}"
            )

    def _checked(self, shape: Any) -> Shape:
        if not isinstance(shape, tuple | list) or not all(isinstance(n, int) for n in shape):
            raise InputError(
                f"{self} takes one input, but a sample has several, of shapes {shape}. "
                "Pass your own model as file.py:function."
            )
        if self.takes_images and len(shape) != 3:
            raise InputError(
                f"{self} takes images of shape (channels, height, width), but a sample has shape "
                f"{tuple(shape)}. Reshape the data, or use mlp."
            )
        return tuple(shape)

    def _user(self, outputs: int) -> nn.Module:
        own: Any = self.estimator
        model = (own if own.tokens else own.core).network() if own else self.source
        if self.made:
            model = self.made.pop()
        elif not isinstance(model, nn.Module):
            model = call(model, **({"num_classes": outputs} if _wants_outputs(model) else {}))
        if not isinstance(model, nn.Module):
            raise InputError(f"{self}() returned a {type(model).__name__}, not an nn.Module.")
        # Wrappers for parallelism and compilation hide the layers and hold no weights of their own.
        while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        model = getattr(model, "_orig_mod", model)
        if isinstance(model, torch.jit.ScriptModule):
            raise InputError(
                "The model is TorchScript, whose layers cannot be reached. "
                "Pass the nn.Module that it was made from."
            )
        return private_copy(model)


def _wants_outputs(function: Any) -> bool:
    wanted = inspect.signature(function).parameters.get("num_classes")
    return wanted is not None and wanted.default is wanted.empty

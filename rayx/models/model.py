"""A trained model, as its owner has it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from torch import nn

from rayx.core.rule import DecisionRule
from rayx.data.schema import Encoder
from rayx.models.architecture import Architecture, private_copy


class TrainingRows(NamedTuple):
    """What a model is fitted on again."""

    inputs: Any
    """As `Model.outputs` takes them."""
    labels: np.ndarray
    weights: np.ndarray | None
    counts: np.ndarray
    """How often each row was drawn."""

    @property
    def repeated(self) -> np.ndarray:
        """The places of the rows, each as often as it was drawn."""
        return np.arange(len(self.counts)).repeat(self.counts)


class Model(Architecture):
    """What rayx says of "your model" comes from `outputs`. Searches move the network that `movable`
    gives, which must reproduce those, and `with_weights` turns a moved network into a model again.
    """

    family, comes_trained = "user", True
    rule = DecisionRule()
    """How it decides, unless the user says otherwise."""
    has_constraints = False
    """Whether it declares any that its members must keep, such as monotone trees."""
    trains_as_network = True
    """Whether training its `movable` network afresh makes a model as its owner would."""

    @abstractmethod
    def outputs(self, rows: Any) -> np.ndarray:
        """From its own predict or forward: logits or amounts, (samples, width). Logarithms of
        probabilities serve as logits.
        """

    @abstractmethod
    def movable(self) -> nn.Module:
        """The network that stands for it. Copy that before changing it."""

    @abstractmethod
    def with_weights(self, network: nn.Module) -> "Model":
        """A model of the same kind, with the weights of a network like its `movable` one."""

    def refit_obstacle(self, *, weighted: bool) -> str | None:
        """Why it has no `refit`, on rows that are `weighted` or not; None if it has."""
        return "it does not hold the settings with which it was trained"

    def refit(self, rows: TrainingRows, seed: int | None, threads: int = 1) -> "Model":
        """A model that is trained as this one was, on those rows. No `seed` means its own."""
        raise NotImplementedError

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """The class weights that it was fitted with, given each class's training rows and the sum
        of their sample weights.
        """
        return None

    def build(self, shape: Any, outputs: int, *, pretrained: bool = False) -> nn.Module:
        return private_copy(self.movable()).float().cpu().eval()


class TableModel(Model, Encoder):
    """A model that takes a table's own cells, and prepares them itself."""

    own: Any
    """The user's own object."""

    @property
    def encoder(self) -> Self:
        return self

    @abstractmethod
    def with_weights(self, network: nn.Module) -> "TableModel": ...

    def make_opaque(self) -> None:
        """From now on, stand as its outputs alone. That suits every model, but nothing can move."""

    def own_form(self, cells: Any, labels: np.ndarray) -> tuple[Any, Any]:
        """The X and y that its owner would fit it on."""
        return cells, labels

    def has_weights(self, weights: Mapping[str, Any]) -> bool:
        """Whether it can be the model whose network had that state dict."""
        return True

    @abstractmethod
    def export(
        self, network: Any, out: Path, /, rule: DecisionRule, rows: Sequence[pd.DataFrame]
    ) -> None:
        """Write the member with that network's weights, if it gives the network's outputs on those
        `rows` when it is loaded back.
        """

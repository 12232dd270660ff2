"""The last step of a user's model: what turns prepared columns into predictions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from rayx.core.errors import InputError
from rayx.core.memory import check_fits


class Core(ABC):
    """`x` is always what the user's preprocessor gives, or the columns if there is none."""

    suffixes: tuple[str, ...] = ()
    """Of its library's own files."""
    continuous = True

    def __init__(self, model: Any) -> None:
        self.model = model
        self.classes: Sequence[Any] | None = getattr(model, "classes_", None)
        self.names: Sequence[str] | None = getattr(model, "feature_names_in_", None)
        self.width: int | None = getattr(model, "n_features_in_", None)
        self.task: str | None = "regression" if self.classes is None else "classification"

    def categories(self) -> dict[int, Sequence[Any]]:
        """Of the columns, by position, that it takes as categories itself."""
        return {}

    def inputs(self, x: Any) -> np.ndarray:
        """What `network` takes."""
        check_fits(4 * x.shape[0] * x.shape[1], "The preprocessor's output")
        values = np.array(x.astype(np.float32).toarray() if hasattr(x, "toarray") else x, "float32")
        if (gaps := ~np.isfinite(values).all(1)).any():
            raise ValueError(f"{gaps.sum():,} row(s) have an empty cell that no step fills in")
        return values

    def predictions(self, x: Any) -> np.ndarray | None:
        """Its own probabilities or amounts, (samples, classes or targets)."""
        own = self.model.predict if self.classes is None else self.model.predict_proba
        return np.asarray(own(x)).reshape(x.shape[0], -1)

    @abstractmethod
    def network(self) -> nn.Module:
        """It gives logits, or amounts."""

    @abstractmethod
    def rewritten(self, network: Any) -> Any:
        """A model of the user's kind with that network's weights."""

    def to_bytes(self, model: Any, suffix: str) -> bytes:
        """A rewritten model, as a file with one of the `suffixes`."""
        raise NotImplementedError


class Torch(Core):
    """A module behind a fitted preprocessor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.task = None

    def predictions(self, x: Any) -> None:
        return None

    def network(self) -> nn.Module:
        return self.model

    def rewritten(self, network: nn.Module) -> nn.Module:
        return copy.deepcopy(network)


def unsupported(what: str) -> InputError:
    return InputError(
        f"rayx cannot take {what}. It takes torch modules; scikit-learn's linear models, MLPs and "
        "gradient boosting; and the boosted trees of XGBoost and LightGBM."
    )

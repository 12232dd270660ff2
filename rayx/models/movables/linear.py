"""scikit-learn's linear models."""

import copy
from inspect import signature
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.utils import compute_class_weight
from torch import nn

from rayx.models.movables.additive import Weighted
from rayx.models.movables.movable import Form, Movable


def dense_layer(weight: np.ndarray, bias: np.ndarray | None) -> nn.Linear:
    layer = nn.utils.skip_init(nn.Linear, weight.shape[1], len(weight), bias is not None)
    own = {"weight": weight, "bias": bias}
    layer.load_state_dict({name: torch.tensor(own[name]) for name in layer.state_dict()})
    return layer


def array_like(values: Any, like: Any) -> np.ndarray:
    values = values.detach().numpy() if torch.is_tensor(values) else values
    return values.astype(np.asarray(like).dtype).reshape(np.shape(like))


class Linear(Movable):
    """A member keeps weights of one sign, and gets no intercept where the model has none."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._positive = bool(getattr(model, "positive", False))
        self._intercept = bool(getattr(model, "fit_intercept", True))

    @property
    def has_constraints(self) -> bool:
        return self._positive or not self._intercept

    def class_weights(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """Since scikit-learn 1.7, two kinds balance the sums of the sample weights."""
        summed = "sample_weight" in signature(compute_class_weight).parameters
        summed = summed and isinstance(self.model, LogisticRegression | LinearSVC)
        return super().class_weights(weights if summed else rows, weights)

    def network(self, form: Form) -> nn.Module:
        if "coef_" not in vars(self.model):  # Such as an SVM with a kernel.
            return super().network(form)
        weight = np.atleast_2d(self.model.coef_)
        bias = self.model.intercept_ + np.zeros(len(weight))
        if not (form.sparse or form.inner or (form.constrained and self._positive)):
            return dense_layer(weight, bias if self._intercept or not form.constrained else None)
        rules = {"positive": self._positive, "intercept": self._intercept}
        return Weighted(np.vstack([weight.T, bias]), sparse=form.sparse, **rules)

    def rewritten(self, network: nn.Linear | Weighted) -> Any:
        model, (weight, bias) = copy.deepcopy(self.model), _weights_of(network)
        model.coef_ = array_like(weight, model.coef_)
        bias = bias if self._intercept else np.zeros_like(model.intercept_)
        model.intercept_ = array_like(bias, model.intercept_)[()]
        return model


def _weights_of(network: nn.Linear | Weighted) -> tuple[Any, Any]:
    if isinstance(network, nn.Linear):
        return network.weight, network.bias
    values = network.in_effect().reshape(-1, network.width)
    return values[:-1].T, values[-1]

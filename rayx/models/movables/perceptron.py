"""scikit-learn's MLPs."""

import copy
from typing import Any

from torch import Tensor, nn

from rayx.data.sparse import entries_of
from rayx.models.movables.linear import array_like, dense_layer
from rayx.models.movables.movable import Form, Movable

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}


class _Dense(nn.Module):
    """Makes sparse rows dense, a batch at a time."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self._features = features

    def forward(self, x: Tensor) -> Tensor:
        columns, amounts = entries_of(x, self._features)
        return (0 * x[:, :1]).repeat(1, self._features).scatter_add(1, columns, amounts)


class Perceptron(Movable):
    trains_as_network = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if getattr(model, "out_activation_", None) == "logistic" and model.n_outputs_ > 1:
            self.task, self.classes = "multilabel", None

    def network(self, form: Form) -> nn.Module:
        layers: list[nn.Module] = [_Dense(self.input_width())] * form.sparse
        for weight, bias in zip(self.model.coefs_, self.model.intercepts_, strict=True):
            layers += [dense_layer(weight.T, bias), _ACTIVATIONS[self.model.activation]()]
        return nn.Sequential(*layers[:-1])

    def rewritten(self, network: nn.Sequential) -> Any:
        model = copy.deepcopy(self.model)
        for at, layer in enumerate(each for each in network if isinstance(each, nn.Linear)):
            model.coefs_[at] = array_like(layer.weight.T, model.coefs_[at])
            model.intercepts_[at] = array_like(layer.bias, model.intercepts_[at])
        return model

"""scikit-learn's linear models, MLPs and gradient boosting."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn import ensemble, neural_network
from torch import nn

from rayx.core.feedback import notice
from rayx.estimators.core import Core, unsupported
from rayx.estimators.leaves import Trees

_LINEAR = ("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis")
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}


def probabilities(logits: np.ndarray) -> np.ndarray:
    logits = logits.reshape(len(logits), -1).astype(float)
    return expit(np.hstack([-logits, logits])) if logits.shape[1] == 1 else softmax(logits, axis=1)


def _dense(weight: Any, bias: Any) -> nn.Linear:
    weight = torch.tensor(np.atleast_2d(weight))
    layer = nn.utils.skip_init(nn.Linear, weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": torch.tensor(bias + np.zeros(len(weight)))})
    return layer


def _array(tensor: torch.Tensor, like: Any) -> np.ndarray:
    return tensor.detach().numpy().astype(np.asarray(like).dtype).reshape(np.shape(like))


class Linear(Core):
    def predictions(self, x: Any) -> np.ndarray | None:
        if self.classes is None or hasattr(self.model, "predict_proba"):
            return super().predictions(x)
        notice(
            f"{type(self.model).__name__} gives no probabilities, so its scores are taken as "
            "logits. Its decisions and accuracy are its own, but its loss means little."
        )
        return probabilities(self.model.decision_function(x))

    def network(self) -> nn.Module:
        return _dense(self.model.coef_, self.model.intercept_)

    def rewritten(self, network: nn.Linear) -> Any:
        model = copy.deepcopy(self.model)
        model.coef_ = _array(network.weight, model.coef_)
        model.intercept_ = network.bias.detach().numpy().astype(model.coef_.dtype)
        return model


class Perceptron(Core):
    def network(self) -> nn.Module:
        layers: list[nn.Module] = []
        for weight, bias in zip(self.model.coefs_, self.model.intercepts_, strict=True):
            layers += [_dense(weight.T, bias), _ACTIVATIONS[self.model.activation]()]
        return nn.Sequential(*layers[:-1])

    def rewritten(self, network: nn.Sequential) -> Any:
        model, layers = copy.deepcopy(self.model), list[Any](network)[::2]
        for at, layer in enumerate(layers):
            model.coefs_[at] = _array(layer.weight.T, model.coefs_[at])
            model.intercepts_[at] = _array(layer.bias, model.intercepts_[at])
        return model


class Boosting(Trees):
    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = [each.tree_ for each in self.model.estimators_.flat]
        nodes = [np.flatnonzero(tree.children_left < 0) for tree in trees]
        rate = self.model.learning_rate
        return [(at, rate * tree.value[at, 0, 0]) for tree, at in zip(trees, nodes, strict=True)]

    def base(self) -> np.ndarray:
        return self.model._raw_predict_init(np.zeros((1, self.model.n_features_in_)))[0]

    def reached(self, x: Any) -> np.ndarray:
        return self.model.apply(x.tocsr() if hasattr(x, "tocsr") else np.asarray(x, np.float32))

    def with_values(self, values: list[np.ndarray]) -> Any:
        model = copy.deepcopy(self.model)
        for each, (nodes, _), own in zip(model.estimators_.flat, self.trees, values, strict=True):
            each.tree_.value[nodes, 0, 0] = own / model.learning_rate
        return model


class HistogramBoosting(Trees):
    """It has no public way to its trees. The check against its own predictions guards this one."""

    def categories(self) -> dict[int, Sequence[Any]]:
        if self.model.is_categorical_ is None:
            return {}
        known = self.model._preprocessor.named_transformers_["encoder"].categories_
        return dict(zip(np.flatnonzero(self.model.is_categorical_).tolist(), known, strict=True))

    def leaves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        trees = [tree.nodes for tree in _predictors(self.model)]
        return [(np.flatnonzero(t["is_leaf"]), t["value"][t["is_leaf"] > 0]) for t in trees]

    def base(self) -> np.ndarray:
        return self.model._baseline_prediction.ravel()

    def reached(self, x: Any) -> np.ndarray:
        """Each tree predicts with its nodes' numbers in place of their values."""
        x, reached = self.model._preprocess_X(x, reset=False), []
        known = self.model._bin_mapper.make_known_categories_bitsets()
        for tree in map(copy.deepcopy, _predictors(self.model)):
            tree.nodes["value"] = np.arange(len(tree.nodes))
            reached.append(tree.predict(x, *known, n_threads=1))
        return np.stack(reached, 1)

    def with_values(self, values: list[np.ndarray]) -> Any:
        model = copy.deepcopy(self.model)
        for tree, (nodes, _), own in zip(_predictors(model), self.trees, values, strict=True):
            tree.nodes["value"][nodes] = own
        return model


def _predictors(model: Any) -> list[Any]:
    return [tree for step in model._predictors for tree in step]


def core_of(model: Any) -> Core:
    kinds: dict[Any, type[Core]] = {
        neural_network.MLPClassifier | neural_network.MLPRegressor: Perceptron,
        ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor: Boosting,
        ensemble.HistGradientBoostingClassifier: HistogramBoosting,
        ensemble.HistGradientBoostingRegressor: HistogramBoosting,
    }
    for kind, core in kinds.items():
        if isinstance(model, kind):
            return core(model)
    if "coef_" in vars(model) and any(c.__module__.startswith(_LINEAR) for c in type(model).mro()):
        return Linear(model)
    raise unsupported(f"a {type(model).__name__}")
